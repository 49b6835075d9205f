package supervisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/host/control"
	"github.com/softrdma/softrdma/internal/host/launch"
	"github.com/softrdma/softrdma/internal/host/threads"
)

// admit starts a shepherd on a host, for the client at the other end of a connection. It needs the supervisor's lock.
func (s *supervisor) admit(h *host, program string, client *os.File) (*control.Environment, error) {
	if err := h.alive(); err != nil {
		return nil, err
	}
	// The Go runtime dies if it cannot start a thread, and a host needs some for its first command.
	if h.calls == nil {
		if !threads.Take() {
			return nil, fmt.Errorf("there is no room for the threads that would serve %s: raise ulimit -u, or the container's limit of processes", h.name)
		}
		threads.Give()
	}
	if err := h.wake(); err != nil {
		return nil, err
	}
	if file := new(unix.Stat_t); unix.Stat(program, file) == nil {
		if line := h.judge(program, program, file, true); line != "" {
			h.explain(line)
		}
	}
	h.shepherds = slices.DeleteFunc(h.shepherds, (*launch.Shepherd).Ended)
	start := func() error {
		shepherd, err := launch.Start(client, s.folder.join(controlSocket))
		if err == nil {
			h.shepherds = append(h.shepherds, shepherd)
		}
		return err
	}
	if h.space != nil {
		return s.environment(h), h.space.Enter(start)
	}
	return s.environment(h), start()
}

// killProcesses ends all that the hosts' shepherds have started.
func killProcesses(hosts ...*host) {
	for _, h := range hosts {
		for _, shepherd := range h.shepherds {
			shepherd.Kill()
		}
	}
	for _, h := range hosts {
		for _, shepherd := range h.shepherds {
			shepherd.Wait()
		}
		h.shepherds = nil
	}
}

// runOn runs the cluster's command, with the supervisor as the shepherd's client.
func (s *supervisor) runOn(h *host, signals <-chan os.Signal) (Result, error) {
	path, err := findCommand(s.config.Command[0])
	if err != nil {
		return Result{}, err
	}
	ours, theirs, err := launch.Pair()
	if err != nil {
		return Result{}, err
	}
	defer ours.Close()
	s.mu.Lock()
	env, err := s.admit(h, path, theirs)
	s.mu.Unlock()
	if theirs.Close(); err != nil {
		return Result{}, err
	}
	result, err := runThrough(ours, path, s.config.Command, env, signals)
	if errors.Is(err, launch.ErrKilled) { // somebody has killed the shepherd
		return Result{Status: result.Status}, nil
	}
	return result, err
}

// runThrough has the shepherd at the other end of a connection run a program.
func runThrough(conn *os.File, path string, args []string, env *control.Environment, signals <-chan os.Signal) (Result, error) {
	command := launch.Command{Path: path, Args: args, Env: applied(env)}
	for _, s := range ignored {
		command.Ignored = append(command.Ignored, s.(syscall.Signal))
	}
	terminal := openTerminal()
	defer terminal.close()
	status, err := launch.Run(conn, command, launch.Signals{Caught: signals, ToGroup: terminal.sent})
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // only a bare one is the program's
		return Result{}, &StartError{args[0], errno}
	}
	return resultOf(status), err
}

func resultOf(status syscall.WaitStatus) Result {
	if status.Signaled() {
		return Result{Status: 128 + int(status.Signal()), Signal: status.Signal()}
	}
	return Result{Status: status.ExitStatus()}
}
