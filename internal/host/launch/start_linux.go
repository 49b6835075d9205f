package launch

import (
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/eintr"
)

// A Shepherd is the supervisor's hold on one command and all its descendants.
type Shepherd struct {
	lifeline *os.File
	done     chan struct{}
}

// Start starts a shepherd, in the namespaces of the calling thread, for the client at the other end of
// a connection. The shepherd's descendants get the label from [Enclosing].
func Start(client *os.File, label string) (*Shepherd, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	lifeline, theirs, err := pair(syscall.SOCK_NONBLOCK) // so that no thread waits for it
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	pid, err := syscall.ForkExec("/proc/self/exe", []string{shepherdName, label}, &syscall.ProcAttr{
		Dir: "/", Env: []string{"GOMAXPROCS=1"},
		Files: []uintptr{null.Fd(), null.Fd(), null.Fd(), clientFD: client.Fd(), lifelineFD: theirs.Fd()},
		// In a group of its own, it outlives a signal that kills the supervisor's whole group.
		Sys: &syscall.SysProcAttr{Setpgid: true},
	})
	if err != nil {
		lifeline.Close()
		return nil, fmt.Errorf("cannot start a process: %w", err)
	}
	s := &Shepherd{lifeline, make(chan struct{})}
	go func() {
		defer close(s.done)
		_, _ = io.Copy(io.Discard, lifeline) // ends when the shepherd does
		lifeline.Close()
		_ = eintr.Retry(func() error { _, err := syscall.Wait4(pid, nil, 0, nil); return err }) // a run reaps all its children itself
	}()
	return s, nil
}

// Kill orders the shepherd to kill every process that it has.
func (s *Shepherd) Kill() { _, _ = s.lifeline.Write([]byte{0}) } // fails only if the shepherd has ended

// Wait returns when the shepherd and all its processes have ended.
func (s *Shepherd) Wait() { <-s.done }

// Ended reports whether Wait would return at once.
func (s *Shepherd) Ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}
