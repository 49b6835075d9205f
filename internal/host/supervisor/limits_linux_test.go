package supervisor_test

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

// alone prepares a program to run as a user that no other process has.
func alone(t *testing.T, program string, args ...string) *exec.Cmd {
	testenv.Root(t)
	testenv.Programs(t, program)
	u := newUser(t)
	softrdma := u.binary
	u.binary, u.privileged = program, true
	cmd := u.softrdma(args...)
	cmd.Env = append(cmd.Env, "SOFTRDMA="+softrdma)
	loner := 1<<30 + rand.Uint32N(1<<29)
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: loner, Gid: loner}
	return cmd
}

// limited runs softrdma alone under prlimit, and returns its output.
func limited(t *testing.T, limit string, args ...string) (string, error) {
	out, err := alone(t, "prlimit", append([]string{limit, testenv.Binary(t)}, args...)...).CombinedOutput()
	return string(out), err
}

func TestLimitsOfAddressesAndThreads(t *testing.T) {
	program := compileFile(t, "process.c")
	for limit, env := range map[string]string{"--as=8000000000": "TWELVE=1", "--nproc=40": "ALL=1"} {
		if out, err := limited(t, limit, "run", "env", env, program, "crowd"); err != nil {
			t.Errorf("%s: %v\n%.2000s", limit, err, out)
		}
	}
	out, _ := limited(t, "--nproc=15", "run", "true")
	contains(t, out, "raise ulimit -u")
}

func TestFullTMPDIRIsPassedOver(t *testing.T) {
	testenv.Root(t)
	testenv.Programs(t, "unshare", "mount")
	u := newUser(t)
	for _, full := range []string{"size=64k", "nr_inodes=8"} {
		cmd := exec.Command("unshare", "--mount", "sh", "-c", `mount -t tmpfs -o "$1" full "$2" && TMPDIR=$2 "$0" run cat /sys/class/infiniband/rxe0/node_desc`,
			u.binary, full, u.tmp)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", full, err, out)
		}
	}
}

func TestCaptureOutlivesItsReader(t *testing.T) {
	u := newUser(t)
	pipe := filepath.Join(u.tmp, "pipe")
	must(t, unix.Mkfifo(pipe, 0o666))
	must(t, os.Chmod(pipe, 0o666))
	j := u.start("--pcap", pipe, "sh", "-c", `read -r _; "$0" transfer`, compile(t))
	reader, err := os.Open(pipe)
	must(t, err)
	_, err = reader.Read(make([]byte, 8))
	must(t, err)
	must(t, reader.Close())
	must(t, j.input.Close())
	contains(t, j.finish(), "the capture stops here")
}
