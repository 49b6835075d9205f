package supervisor_test

// These tests need no RDMA library: they treat "softrdma run" as a wrapper of processes.

import (
	"cmp"
	"fmt"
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

func (u *user) leftovers() []string {
	found, _ := filepath.Glob(filepath.Join(u.tmp, "*"))
	return found
}

func TestEndsAsItsCommand(t *testing.T) {
	u := newUser(t)
	for _, c := range []struct{ command, end, says string }{
		{"sh|-c|exit 0", "exit status 0", ""},
		{"sh|-c|exit 42", "exit status 42", ""},
		{"sh|-c|kill -TERM $$", "signal: terminated", ""},
		{"sh|-c|ulimit -c 0; kill -SEGV $$", "signal: segmentation fault", ""},
		{"sh|-c|(sleep 0.1 >&- 2>&- &); exit 3", "exit status 3", ""},
		{"no-such-program", "exit status 127", `cannot run "no-such-program"`},
		{"/etc/passwd", "exit status 126", "permission denied"},
		{"--fault|dorp|true", "exit status 2", "drop"},
		{"--pcap|client|127.0.0.1", "exit status 127", "cannot run"},
		{"--pcap|--|true", "exit status 2", "--pcap needs a name to write to"},
		{"--fault|down|false", "exit status 1", "add --seed "},
		{"--", "exit status 2", "needs a command"},
	} {
		cmd := u.softrdma(append([]string{"run"}, strings.Split(c.command, "|")...)...)
		out, _ := cmd.CombinedOutput()
		if end := cmd.ProcessState.String(); end != c.end || !strings.Contains(string(out), c.says) || c.says == "" && len(out) > 0 {
			t.Errorf("%s: %s and %q, want %s and %q", c.command, end, out, c.end, c.says)
		}
	}
	if left := u.leftovers(); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestInputAndSignalsPassThrough(t *testing.T) {
	j := newUser(t).start("sh", "-c", `for s in INT HUP USR1 ABRT WINCH 34 37; do trap "echo $s" $s; done; trap 'exit 0' TERM
		read -r line; echo "$line"; while :; do sleep 0.02; done`)
	fmt.Fprintln(j.input, "hello")
	j.expect("hello")
	for _, s := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGABRT, syscall.SIGWINCH, 34, 34, 37} {
		must(t, j.Process.Signal(s))
		j.expect(cmp.Or(strings.TrimPrefix(unix.SignalName(s), "SIG"), fmt.Sprint(int(s))))
	}
	must(t, j.Process.Signal(syscall.SIGTERM))
	j.finish()
}

// The command leaves the terminal's process group, so it hears only what the supervisor relays.
func TestCtrlCIsNotRelayedAndKillIs(t *testing.T) {
	testenv.Programs(t, "setsid")
	keyboard, tty := testenv.Terminal(t)
	cmd := newUser(t).softrdma("run", "setsid", "sh", "-c",
		`for s in INT TERM; do trap "echo $s" $s; done; trap 'exit 0' HUP; echo ready; while kill -0 $PPID; do sleep 0.02; done`)
	cmd.Stdin, cmd.SysProcAttr.Setctty = tty, true
	j := startJob(t, cmd)
	j.expect("ready")
	relay := func(s syscall.Signal) {
		must(t, j.Process.Signal(s))
	}
	for range 3 {
		fmt.Fprint(keyboard, "\x03")
		if _, err := keyboard.Read(make([]byte, 2)); err != nil { // its echo follows the signal
			t.Fatal(err)
		}
		relay(syscall.SIGTERM)
		j.expect("TERM")
		relay(syscall.SIGINT)
		j.expect("INT")
	}
	relay(syscall.SIGHUP)
	if rest := j.finish(); rest != "" {
		t.Errorf("it also heard %q", rest)
	}
}

func TestShellSeesSysfs(t *testing.T) {
	out := newUser(t).run("--fault", "down", "sh", "-c", `cd /sys/class/infiniband/rxe0 && cat node_desc ports/1/gids/1 &&
		cat /sys/class/infiniband/rxe0/ports/1/state /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts &&
		ls /sys/class/infiniband /dev/infiniband && test -c /dev/infiniband/uverbs0`)
	contains(t, out, "softrdma\n0000:0000:0000:0000:0000:ffff:7f00:", "1: DOWN\n0\n", "rxe0\n", "rdma_cm\nuverbs0\n")
}

func TestRunsNest(t *testing.T) {
	out := newUser(t).run("-q", "sh", "-c", `gid=/sys/class/infiniband/rxe0/ports/1/gids/0; cat $gid; "$SOFTRDMA" run cat $gid`)
	if gids := strings.Fields(out); len(gids) != 2 || gids[0] == gids[1] {
		t.Errorf("want two devices, got %q", out)
	}
}

func TestStaticProgramIsTold(t *testing.T) {
	u := newUser(t)
	source, static := filepath.Join(u.tmp, "static.go"), filepath.Join(u.tmp, "static")
	must(t, os.WriteFile(source, []byte("package main; func main() {}"), 0o644))
	if out, err := exec.Command("go", "build", "-o", static, source).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	contains(t, u.run(static), "is statically linked")
	if out := u.run("--quiet", static); out != "" {
		t.Errorf("--quiet said %q", out)
	}
}

func TestFolderIsPrivateAndOutlivesNoKill(t *testing.T) {
	u := newUser(t)
	j := u.start("sh", "-c", "echo ready; read -r _")
	j.expect("ready")
	left := u.leftovers()
	if info, err := os.Stat(left[0]); err != nil || len(left) != 1 || info.Mode().Perm() != 0o700 {
		t.Errorf("the run has %v, of which the first is %v (%v)", left, info.Mode(), err)
	}
	must(t, j.Cancel())
	eventually(t, "the folder to go", func() bool { return len(u.leftovers()) == 0 })
}

func TestFolderGoesWhenDescriptorsHaveRunOut(t *testing.T) {
	u := newUser(t)
	testenv.Programs(t, "prlimit")
	u.run("sh", "-c", "prlimit --pid $PPID --nofile=3")
	if left := u.leftovers(); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

// switches counts the times that a process's threads have been given a processor.
func switches(t *testing.T, pid int) (total string) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, path := range threads {
		text, _ := os.ReadFile(path)
		_, counts, _ := strings.Cut(string(text), "\nvoluntary_ctxt_switches")
		total += counts
	}
	if total == "" {
		testenv.Missing(t, "counts of context switches in /proc")
	}
	return total
}

func awaitSleep(t *testing.T, j *job) {
	t.Helper()
	eventually(t, "the supervisor to sleep", func() bool {
		before := switches(t, j.Process.Pid)
		time.Sleep(300 * time.Millisecond)
		return switches(t, j.Process.Pid) == before
	})
}

func TestIdleRunSleeps(t *testing.T) {
	j := newUser(t).start("sh", "-c", "exec 3<>/dev/infiniband/uverbs0 4</dev/infiniband/rdma_cm && echo ready; read -r _")
	j.expect("ready")
	awaitSleep(t, j)
}
