package supervisor

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/softrdma/softrdma/internal/base/eintr"
	"golang.org/x/sys/unix"
)

const shell = "/bin/sh"

// A terminal tells the signals that the keyboard sent to the whole process group, the command
// included, from those that were sent to the supervisor alone. Relaying the former would turn one
// Ctrl-C into two.
//
// Go does not reveal a signal's sender, so an idle cat in the same group stands witness: if it has
// died of SIGINT, so the command has had one too.
type terminal struct {
	tty         *os.File // nil if there is none
	witness     *companion
	interrupted bool // the last witness died of SIGINT
}

func openTerminal() *terminal {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return &terminal{}
	}
	return &terminal{tty: tty, witness: startWitness()}
}

func startWitness() *companion {
	cat, _ := exec.LookPath("cat")
	return startCompanion(cat, []string{"cat"}, nil)
}

// sent reports whether a signal that has just arrived went to the command as well.
func (t *terminal) sent(s syscall.Signal) bool {
	if t.tty == nil || s != syscall.SIGINT && s != syscall.SIGQUIT {
		return false
	}
	if s == syscall.SIGQUIT || t.witness == nil && !t.interrupted {
		foreground, err := unix.IoctlGetUint32(int(t.tty.Fd()), unix.TIOCGPGRP)
		return err == nil && int(foreground) == syscall.Getpgrp()
	}
	seen := t.interrupted || t.witness.stop().Signal() == syscall.SIGINT
	t.witness, t.interrupted = startWitness(), false
	return seen
}

// reaped takes note of a child that has been waited for.
func (t *terminal) reaped(pid int, status syscall.WaitStatus) {
	if t.witness != nil && t.witness.pid == pid {
		t.witness.input.Close()
		t.witness, t.interrupted = nil, status.Signal() == syscall.SIGINT
	}
}

func (t *terminal) close() {
	t.witness.stop()
	t.tty.Close()
}

// A companion is a small process that reads a pipe from the supervisor, and so learns of its death.
type companion struct {
	pid   int
	input *os.File
}

// startCompanion returns nil if it fails: a run can do without companions.
func startCompanion(path string, args []string, sys *syscall.SysProcAttr) *companion {
	r, w, err := os.Pipe()
	if err != nil {
		return nil
	}
	defer r.Close()
	// Its output is the same pipe's reading end, so that it holds nothing of the user's open.
	pid, err := syscall.ForkExec(path, args, &syscall.ProcAttr{
		Dir: "/", Env: []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}, Files: []uintptr{r.Fd(), r.Fd(), r.Fd()}, Sys: sys,
	})
	if err != nil {
		w.Close()
		return nil
	}
	return &companion{pid, w}
}

// startJanitor starts a process that removes the folder should the supervisor be killed.
func startJanitor(f *folder) *companion {
	return startCompanion(shell, []string{"sh", "-c", `read -r _; exec rm -rf -- "$0"`, f.path}, &syscall.SysProcAttr{Setsid: true})
}

// dismiss ends the janitor. It first has it remove a folder that the supervisor could not, as when
// that has run out of descriptors.
func (c *companion) dismiss(f *folder) {
	if _, err := os.Lstat(f.path); c == nil || err != nil {
		c.stop()
		return
	}
	c.input.Close()
	_ = eintr.Retry(func() error { _, err := syscall.Wait4(c.pid, nil, 0, nil); return err }) // it may be dead already
}

// stop ends the companion and returns how it ended.
func (c *companion) stop() (status syscall.WaitStatus) {
	if c == nil {
		return 0
	}
	defer c.input.Close()
	// Only a child that is still running, and so still owns its ID, may be signalled.
	if pid, _ := syscall.Wait4(c.pid, &status, syscall.WNOHANG, nil); pid != 0 {
		return status
	}
	_ = syscall.Kill(c.pid, syscall.SIGKILL)                                                      // it cannot have been waited for
	_ = eintr.Retry(func() error { _, err := syscall.Wait4(c.pid, &status, 0, nil); return err }) // it is our child
	return status
}

// Mimic ends this process by the signal that ended the command, if one did, so that a shell or a test
// sees the same. It returns if the signal does not kill, as in the first process of a container.
func (r Result) Mimic() {
	s := r.Signal
	if s == 0 {
		return
	}
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // at worst there is a second core
	// The Go runtime keeps a handler even after signal.Reset. A struct sigaction of zeros is SIG_DFL.
	var action [4]uint64
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), s)
}
