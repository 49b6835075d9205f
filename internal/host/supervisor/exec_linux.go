package supervisor

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/host/control"
	"github.com/softrdma/softrdma/internal/host/launch"
)

// admit starts a shepherd on a host, for the client at the other end of a connection. It needs the supervisor's lock.
func (s *supervisor) admit(h *host, program string, client *os.File) (*control.Environment, error) {
	if err := h.alive(); err != nil {
		return nil, err
	}
	if err := h.sysfs.wake(); err != nil {
		return nil, fmt.Errorf("preparing %s: %w", h.folder.path, err)
	}
	if file := new(unix.Stat_t); unix.Stat(program, file) == nil {
		if line := judge(program, program, file, true, h.space != nil); line != "" {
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

// Exec runs a command on a node or in a run, and waits for it. In says which cluster or run, as for [Control].
func Exec(in, place string, command []string, log io.Writer) (Result, error) {
	socket, target, err := findPlace(in, place)
	if err != nil {
		return Result{}, err
	}
	path, err := findCommand(command[0])
	if err != nil {
		return Result{}, err
	}
	conn, env, err := requestShepherd(socket, target, path)
	if err != nil {
		return Result{}, err
	}
	defer conn.Close()
	result, err := runThrough(conn, path, command, env, catchSignals())
	if errors.Is(err, launch.ErrKilled) {
		fmt.Fprintf(log, "softrdma: %q was killed, because %s has ended\n", command[0], place)
		return Result{Status: result.Status}, nil
	}
	return result, err
}

// requestShepherd returns a connection to a new shepherd on a host.
func requestShepherd(socket, target, path string) (*os.File, *control.Environment, error) {
	conn, err := dial(socket)
	if err != nil {
		return nil, nil, err
	}
	defer conn.Close()
	program, err := filepath.Abs(path)
	if err != nil {
		return nil, nil, err
	}
	response, err := call(conn, control.Request{Op: control.Exec, Target: target, Program: program}, callTime)
	if err != nil {
		return nil, nil, err
	}
	fd, err := conn.File()
	return fd, response.Environment, err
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

// applied returns this process's environment, changed to suit a host.
func applied(e *control.Environment) []string {
	changes := maps.Clone(e.Set)
	for name, value := range e.Defaults {
		if _, given := os.LookupEnv(name); !given {
			changes[name] = value
		}
	}
	env := slices.DeleteFunc(environment(e.Preload), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		_, changed := changes[name]
		return changed
	})
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		env = append(env, name+"="+changes[name])
	}
	return env
}

func resultOf(status syscall.WaitStatus) Result {
	if status.Signaled() {
		return Result{Status: 128 + int(status.Signal()), Signal: status.Signal()}
	}
	return Result{Status: status.ExitStatus()}
}
