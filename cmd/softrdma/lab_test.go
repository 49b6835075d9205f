package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/dev/labtest"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/lab"
)

func TestLabRefusesBadUsage(t *testing.T) {
	for line, want := range map[string]string{
		"lab":                           "needs a command",
		"lab --cpus 65 -- true":         "1 to 64 CPUs",
		"lab --loss 101 -- true":        "from 0 to 100",
		"lab --share /no/such -- true":  "cannot share",
		"lab --share lab_test.go -- ls": "name a folder",
	} {
		var out bytes.Buffer
		if status := execute(t.Context(), strings.Fields(line), &out, &out); status != exitUsage || !strings.Contains(out.String(), want) {
			t.Errorf("%s: status %d, %q; want %q", line, status, &out, want)
		}
	}
}

func TestBisectSkipsAKernelThatDoesNotBoot(t *testing.T) {
	labtest.Needs(t, lab.Config{})
	image := make([]byte, 1<<17) // a header with no kernel behind it, which QEMU refuses at once
	copy(image[0x202:], "HdrS")
	copy(image[0x200:], "7")
	path := filepath.Join(t.TempDir(), "bzImage")
	if err := os.WriteFile(path, image, 0o644); err != nil {
		t.Fatal(err)
	}
	for flag, want := range map[string]int{"--bisect=false": exitUsage, "--bisect": exitUntestable} {
		cmd := exec.CommandContext(t.Context(), testenv.Binary(t), "lab", flag, "--kernel", path, "--", "true")
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != want || !bytes.Contains(out, []byte("booting Linux 7")) {
			t.Errorf("%s: status %d, want %d\n%s", flag, cmd.ProcessState.ExitCode(), want, out)
		}
	}
}

// TestSocketAgainstRxe has QEMU's own "-netdev stream" at the other end of --socket, and rxe behind it.
// The programs check all their data. rping connects through the connection manager, and uses SEND, READ and WRITE.
func TestSocketAgainstRxe(t *testing.T) {
	labtest.Needs(t, lab.Config{}, "rping", "rdma", "ibv_rc_pingpong")
	program, socket := testenv.Binary(t), filepath.Join(testenv.PublicDir(t), "cable")
	testenv.LockGuest(t)
	const host = `set -e
		until busybox nc -w 1 198.18.0.2 7000 </dev/null 2>/dev/null; do sleep 0.1; done
		"$PROGRAM" run --socket "$SOCKET" --addr 198.18.0.3 -- rping -c -a 198.18.0.2 -C 20 -S 5000 -V
		"$PROGRAM" pingpong --socket "$SOCKET" --addr fd00:18::3 --link-mtu 4200 -c -n 20 -m 4096 -s 100001`
	const guest = `set -e
		rping -s -a 198.18.0.2 -C 20 -S 5000 -V &
		until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
		busybox nc -l -p 7000 </dev/null
		wait $!
		until ibv_rc_pingpong -e -g $LAB_GID6 -c -n 20 -m 4096 -s 100001 198.18.0.1; do sleep 0.1; done`
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "lab", "--socket", socket, "--host", host, "--", "sh", "-c", guest)
	cmd.Env = append(os.Environ(), "PROGRAM="+program, "SOCKET="+socket)
	out, err := cmd.CombinedOutput()
	if err != nil || !bytes.Contains(out, []byte("every byte received was right")) || bytes.Contains(out, []byte("mismatch")) {
		t.Errorf("%v\n%s", err, out)
	}
}

// TestLabCommand passes a line from standard input through the guest and the bridge to the host's
// command, which would then run for ever if the guest's failure did not stop it.
func TestLabCommand(t *testing.T) {
	labtest.Needs(t, lab.Config{}, "bash")
	program := testenv.Binary(t)
	testenv.LockGuest(t)
	cmd := exec.CommandContext(t.Context(), program, "lab",
		"--host", `busybox nc -l -p 7000 -e sh -c 'read -r line; echo "$line and back, GID $LAB_GID"'; sleep 1000`,
		"--", "bash", "-c", `until exec 3<>/dev/tcp/`+lab.HostIP+`/7000; do sleep 0.1; done; cat >&3; cat <&3; exit 7`)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader("there\n"), &stderr
	out, err := cmd.Output()
	if want := "there and back, GID 1\n"; string(out) != want || cmd.ProcessState.ExitCode() != 7 {
		t.Errorf("printed %q, %v; want %q and status 7\n%s", out, err, want, &stderr)
	}
}
