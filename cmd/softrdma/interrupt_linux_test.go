package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

// A foregroundJob is the real program in a process group of its own, as a shell would start it.
type foregroundJob struct {
	*exec.Cmd
	t      *testing.T
	output *bufio.Reader // both kinds
}

func startForeground(t *testing.T, args ...string) *foregroundJob {
	program := testenv.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, err := cmd.StdoutPipe()
	if cmd.Stderr = cmd.Stdout; err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	return &foregroundJob{cmd, t, bufio.NewReader(output)}
}

func (j *foregroundJob) await(text string) {
	j.t.Helper()
	for seen := ""; !strings.Contains(seen, text); {
		line, err := j.output.ReadString('\n')
		if seen += line; err != nil {
			j.t.Fatalf("it ended without saying %q:\n%s", text, seen)
		}
	}
}

func (j *foregroundJob) signal(s syscall.Signal) {
	if err := syscall.Kill(-j.Process.Pid, s); err != nil {
		j.t.Error(err)
	}
}

func (j *foregroundJob) finish() transcript {
	rest, _ := io.ReadAll(j.output) // what it has read is enough
	_ = j.Wait()                    // the status says it all
	return transcript{status: j.ProcessState.ExitCode(), stdout: string(rest)}
}

// fifo makes a named pipe. Opening it for writing waits until the program has opened it too.
func fifo(t *testing.T) (path string, open func() *os.File) {
	path = filepath.Join(t.TempDir(), "pipe")
	if err := unix.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	return path, func() *os.File {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { file.Close() })
		return file
	}
}

func TestASignalStopsACommandCleanly(t *testing.T) {
	for _, s := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		j := startForeground(t, "pingpong", "--port", freeTCPPort(t), "--fault", "drop=1%")
		j.await("waiting for a client")
		j.signal(s)
		j.finish().want(t, 128+int(s), "never fired", "softrdma: interrupted\n")
	}
}

func TestCtrlCIsTheNormalEndOfAServer(t *testing.T) {
	for line, ready := range map[string]string{"stat --watch --json": "devices", "agent --soft --listen 127.0.0.1:0": "listens"} {
		j := startForeground(t, strings.Fields(line)...)
		j.await(ready)
		j.signal(syscall.SIGINT)
		j.finish().want(t, 0)
	}
}

func TestASecondCtrlCEndsAStuckCommand(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	path, open := fifo(t)
	j := startForeground(t, "sim", "--scenario", path) // which reads without regard to its context
	open()
	j.signal(syscall.SIGINT)
	j.signal(syscall.SIGTERM)
	j.await("Ctrl-C again")
	j.signal(syscall.SIGINT)
	j.finish().want(t, 130)
}

func TestRunLeavesEveryCtrlCToItsProgram(t *testing.T) {
	j := startForeground(t, "run", "sh", "-c", `trap 'echo heard' INT; trap 'exit 7' TERM; echo ready; while kill -0 $PPID; do sleep 0.02; done`)
	j.await("ready")
	for range 2 {
		j.signal(syscall.SIGINT)
		j.await("heard")
		time.Sleep(2 * echoTime)
	}
	j.signal(syscall.SIGTERM)
	j.finish().want(t, 7)
}

func TestColourOnlyOnATerminal(t *testing.T) {
	const capture = "../../wire/testdata/rxe/rc-no-response.pcap"
	if piped := invoke(t, "analyze", capture); piped.stdout == "" || strings.Contains(piped.stdout+piped.stderr, "\x1b") {
		t.Errorf("a pipe got %q", piped.stdout+piped.stderr)
	}
	for _, c := range []struct {
		term, noColour string
		colour         bool
	}{{"xterm", "", true}, {"xterm", "1", false}, {"dumb", "", false}} {
		t.Setenv("TERM", c.term)
		t.Setenv("NO_COLOR", c.noColour)
		screen, tty := testenv.Terminal(t)
		go func() {
			defer tty.Close()
			execute(t.Context(), []string{"analyze", capture}, tty, io.Discard)
		}()
		shown, _ := io.ReadAll(screen) // which ends in EIO
		if len(shown) == 0 || strings.Contains(string(shown), "\x1b[") != c.colour {
			t.Errorf("%+v: the terminal got %q", c, shown)
		}
	}
}
