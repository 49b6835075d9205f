package lab

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"testing"
)

// TestHostCommandDiesWithTheLab kills a process in RunOnHost. The pipe reaches its end only when
// the command's children, which hold it too, are gone.
func TestHostCommandDiesWithTheLab(t *testing.T) {
	if os.Getenv("SUBJECT") != "" {
		t.Fatal(RunOnHost(t.Context(), "sleep 1000 & echo ready; wait", nil, os.Stdout, os.Stdout))
	}
	cmd := exec.Command(os.Args[0], "-test.run=^TestHostCommandDiesWithTheLab$")
	cmd.Env = append(os.Environ(), "SUBJECT=1")
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	_ = cmd.Process.Kill()
	rest, err := io.ReadAll(stdout)
	_ = cmd.Wait()
	if line != "ready\n" || len(rest) > 0 || err != nil {
		t.Errorf("read %q, then %q, %v", line, rest, err)
	}
}
