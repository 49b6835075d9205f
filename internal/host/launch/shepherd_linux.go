package launch

import (
	"encoding/gob"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	shepherdName         = "softrdma-shepherd"
	clientFD, lifelineFD = 3, 4
)

// init does a shepherd's work and exits, if this process was started as one.
func init() {
	if len(os.Args) != 2 || os.Args[0] != shepherdName {
		return
	}
	runtime.LockOSThread() // capabilities and the parent-death signal belong to the thread that forks
	for _, fd := range inherited()[3:] {
		unix.CloseOnExec(fd)
	}
	unix.CloseOnExec(clientFD) // even without /proc
	unix.CloseOnExec(lifelineFD)
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // known since Linux 3.4
	s := &shepherd{client: os.NewFile(clientFD, "client"), orders: make(chan received), signals: make(chan relayed)}
	s.tend()
	KillDescendants()
	os.Exit(0)
}

type shepherd struct {
	client  *os.File
	orders  chan received // closed if the client leaves without one
	signals chan relayed
	command int // its process ID, while it runs
}

type received struct {
	order
	files []int
}

// tend returns when no process is left, or when those that are left must die.
func (s *shepherd) tend() {
	deaths, stop := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGCHLD)
	signal.Notify(stop, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	cut := make(chan struct{})
	go func() {
		_, _ = os.NewFile(lifelineFD, "lifeline").Read(make([]byte, 1)) // a byte and the end mean the same
		close(cut)
	}()
	go s.listen()
	for {
		select {
		case o, ok := <-s.orders:
			if !ok || !s.start(o) {
				return
			}
		case r := <-s.signals:
			s.relay(r)
		case <-deaths:
			if !s.reap() {
				return
			}
		case <-stop:
			return
		case <-cut:
			return
		}
	}
}

func (s *shepherd) listen() {
	var r received
	var err error
	messages := gob.NewDecoder(s.client)
	if r.files, err = receiveFiles(s.client); err != nil || messages.Decode(&r.order) != nil || len(r.files) != len(r.Numbers) {
		close(s.orders)
		return
	}
	s.orders <- r
	for {
		var signal relayed
		if messages.Decode(&signal) != nil {
			// The client stands for the command, so whatever killed the client was meant for the command.
			s.signals <- relayed{Signal: syscall.SIGKILL}
			return
		}
		s.signals <- signal
	}
}

func (s *shepherd) start(r received) (started bool) {
	attr := &syscall.ProcAttr{
		Env: r.Env, Files: slices.Repeat([]uintptr{^uintptr(0)}, slices.Max(r.Numbers)+1),
		Sys: &syscall.SysProcAttr{
			Setpgid: r.Group != 0, Pgid: r.Group, Setsid: r.Group == 0, Setctty: r.Terminal, Pdeathsig: syscall.SIGKILL,
		},
	}
	for i, fd := range r.files {
		defer unix.Close(fd) // the shepherd may live on, and must not keep a pipe open
		attr.Files[r.Numbers[i]] = uintptr(fd)
	}
	for _, ignored := range r.Ignored {
		signal.Ignore(ignored)
	}
	unix.Umask(r.Umask)
	dropCapabilities()
	err := unix.Chdir(r.Dir)
	inDir := err != nil
	if err == nil {
		s.command, err = syscall.ForkExec(r.Path, r.Args, attr)
	}
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line
		s.command, err = syscall.ForkExec("/bin/sh", append([]string{"sh", r.Path}, r.Args[1:]...), attr)
	}
	if err != nil {
		errno := syscall.EINVAL
		errors.As(err, &errno)
		s.report(outcome{Errno: errno, InDir: inDir})
	}
	return err == nil
}

// dropCapabilities keeps the command from inheriting those with which the supervisor builds nodes.
// Linux clears the ambient set along with the inheritable one.
func dropCapabilities() {
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if unix.Capget(&header, &sets[0]) == nil {
		sets[0].Inheritable, sets[1].Inheritable = 0, 0
		_ = unix.Capset(&header, &sets[0]) // dropping is always allowed
	}
}

func (s *shepherd) relay(r relayed) {
	switch {
	case s.command == 0:
	case r.Group:
		_ = syscall.Kill(-s.command, r.Signal) // a command that has just ended needs no signal
	default:
		_ = syscall.Kill(s.command, r.Signal)
	}
}

// reap collects the children that have ended, and reports whether any are left.
func (s *shepherd) reap() (more bool) {
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil); {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return err == nil
		case pid == s.command:
			s.command = 0
			s.report(outcome{Status: status})
		}
	}
}

func (s *shepherd) report(o outcome) { _ = gob.NewEncoder(s.client).Encode(o) } // the client may have gone
