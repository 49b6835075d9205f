package supervisor_test

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

func TestExecPassesEverythingOn(t *testing.T) {
	inBothModes(t, func(t *testing.T, u *user, flags ...string) {
		c := u.cluster(append(flags, "--nodes", "2")...)
		dir := testenv.PublicDir(t)
		must(t, os.WriteFile(filepath.Join(dir, "five"), []byte("from five\n"), 0o644))
		cmd := c.softrdma()
		cmd.Path, cmd.Dir, cmd.Stdin = "/bin/sh", dir, strings.NewReader("input\n")
		cmd.Env = append(cmd.Env, "ODD=a \xff\nb")
		cmd.Args = []string{"sh", "-c", `umask 027; trap '' HUP
			"$SOFTRDMA" exec node2 sh -c 'cat; cat <&5; pwd; umask; echo "$ODD" "$1" $SOFTRDMA_NODE; kill -HUP $$; exit 7' sh "$ODD" 5<five
			echo $?`}
		if got, want := c.succeed(cmd), "input\nfrom five\n"+dir+"\n0027\na \xff\nb a \xff\nb node2\n7"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}

		for command, want := range map[string]int{"no-such-program": 127, "/etc/passwd": 126} {
			if cmd := c.softrdma("exec", "node2", "--", command); cmd.Run() == nil || cmd.ProcessState.ExitCode() != want {
				t.Errorf("%s: %v, want status %d", command, cmd.ProcessState, want)
			}
		}
	})
}

func TestExecStandsForItsCommand(t *testing.T) {
	t.Parallel()
	c := newUser(t).cluster("--nodes", "2")
	j := startJob(t, c.on("node2", `trap 'echo heard' USR1; echo $$; while :; do read -r _; done`))
	pid := j.number()

	// Under Yama, only an ancestor may reach the command's memory.
	for above := pid; above != c.job.Process.Pid; above = parentOf(t, above) {
		if above == 1 {
			t.Fatal("the cluster is no ancestor of the command")
		}
	}
	must(t, j.Process.Signal(syscall.SIGUSR1))
	j.expect("heard")
	must(t, j.Process.Signal(syscall.SIGTSTP))
	eventually(t, "both to stop", func() bool { return statFields(pid)[0] == "T" && statFields(j.Process.Pid)[0] == "T" })
	must(t, j.Process.Signal(syscall.SIGCONT))
	must(t, j.Process.Signal(syscall.SIGTERM))
	if _ = j.wait(); j.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTERM {
		t.Errorf("exec ended with %v, want the command's SIGTERM", j.ProcessState)
	}

	j = startJob(t, c.on("node2", `echo $$; exec sleep 600`))
	pid = j.number()
	must(t, j.Process.Kill())
	eventually(t, "the command to die with exec", func() bool { return !running(pid) })
}

// The command has a controlling terminal of the right size, reads from it, and gets one Ctrl-C once.
func TestExecOnATerminal(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "stty")
	const script = `trap 'echo interrupted' INT; echo "size $(stty size </dev/tty)"; read -r word || read -r word; echo "read $word"`
	u := newUser(t)
	u.cluster("--nodes", "2", "--name", "outer")
	for name, args := range map[string][]string{
		"outside": {"exec", "--in", "outer", "node2", "sh", "-c", script},
		"inside":  {"cluster", "-q", "--nodes", "2", u.binary, "exec", "node2", "sh", "-c", script},
	} {
		keyboard, tty := testenv.Terminal(t)
		must(t, unix.IoctlSetWinsize(int(tty.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 31, Col: 97}))
		before, err := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS)
		must(t, err)
		cmd := u.softrdma(args...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = tty, tty, tty, true
		must(t, cmd.Start())
		ended := make(chan error, 1)
		go func() {
			ended <- cmd.Wait()
			_, _ = io.WriteString(tty, "the end\n") // so that no read below waits for ever
		}()
		screen, shown := bufio.NewReader(keyboard), ""
		for _, step := range [][2]string{{"size 31 97", "\x03"}, {"interrupted", "hello\r"}, {"read hello"}} {
			for !strings.Contains(shown, step[0]) {
				line, _ := screen.ReadString('\n')
				if shown += line; strings.Contains(line, "the end") {
					t.Fatalf("%s: the terminal shows %q, and no %q", name, shown, step[0])
				}
			}
			_, err := io.WriteString(keyboard, step[1])
			must(t, err)
		}
		must(t, <-ended)
		if after, _ := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS); *after != *before || strings.Count(shown, "interrupted") != 1 {
			t.Errorf("%s: the terminal shows %q, and its modes went from %v to %v", name, shown, before, after)
		}
	}
}

func TestExecInANamedRun(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	u := newUser(t)
	r := u.drive(u.start("--name", "bench", "--devices", "2", "cat"))
	contains(t, u.succeed(u.softrdma("exec", "bench", "--", "ls", "/sys/class/infiniband")), "rxe0\nrxe1")
	contains(t, u.refused(u.softrdma("run", "--name", "bench", "true")), `"bench" is taken`, r.in)
	contains(t, u.refused(u.softrdma("exec", "bnech", "true")), `did you mean "bench"?`)
	contains(t, r.refused(r.softrdma("exec", "node2", "true")), "this is a run", "exec bench")
	contains(t, r.refused(r.softrdma("ctl", "partition", "node2")), "needs a cluster")

	guest := startJob(t, u.softrdma("exec", "bench", "sh", "-c", "echo here; exec sleep 600"))
	guest.expect("here")
	must(t, r.job.input.Close())
	r.job.finish()
	if _ = guest.wait(); guest.ProcessState.ExitCode() != 137 {
		t.Errorf("a command whose run ended gave %v: %s", guest.ProcessState, &guest.errors)
	}
}
