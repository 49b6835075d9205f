package supervisor

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// relayed lists the signals that pass from the supervisor to the command. One that the process was
// started to ignore, as under nohup, stays ignored in both.
var relayed, ignored = splitIgnored(append(realTimeSignals(), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT,
	syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGABRT, syscall.SIGPWR, syscall.SIGWINCH,
	syscall.SIGVTALRM, syscall.SIGIO, syscall.SIGSYS, syscall.SIGTRAP)...)

// realTimeSignals lists those that the Go runtime lets a program catch, which start at glibc's SIGRTMIN+1.
func realTimeSignals() (signals []os.Signal) {
	for s := syscall.Signal(35); s <= 64; s++ {
		signals = append(signals, s)
	}
	return signals
}

func splitIgnored(signals ...os.Signal) (heard, ignored []os.Signal) {
	for _, s := range signals {
		if signal.Ignored(s) {
			ignored = append(ignored, s)
		} else {
			heard = append(heard, s)
		}
	}
	return heard, ignored
}

// findCommand looks for a program as a shell does.
func findCommand(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil && !errors.Is(err, exec.ErrDot) {
		for errors.Unwrap(err) != nil {
			err = errors.Unwrap(err)
		}
		return "", &StartError{name, err}
	}
	return path, nil
}

// CheckCommand returns the [*StartError] that [Run] would give for a command that it cannot find.
func CheckCommand(name string) error {
	_, err := findCommand(name)
	return err
}

// catchSignals holds back the signals to relay until there is a command.
func catchSignals() <-chan os.Signal {
	for _, s := range ignored {
		signal.Ignore(s)
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // the device must outlive a closed standard error
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, relayed...)
	catchRTMin(signals)
	return signals
}

// runCommand runs a program in the supervisor's process group, on its standard files, and waits.
func runCommand(path string, args, env []string, signals <-chan os.Signal) (syscall.WaitStatus, error) {
	// Under Yama only an ancestor may reach a process's memory, so orphans must come here.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // without Yama it does not matter
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGCHLD)
	terminal := openTerminal()
	defer terminal.close()

	attr := &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}}
	pid, err := syscall.ForkExec(path, args, attr)
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line
		pid, err = syscall.ForkExec(shell, append([]string{"sh", path}, args[1:]...), attr)
	}
	if err != nil {
		return 0, &StartError{args[0], err}
	}
	for {
		select {
		case s := <-signals:
			if s := s.(syscall.Signal); !terminal.sent(s) {
				_ = syscall.Kill(pid, s) // a command that has just ended needs no signal
			}
		case <-deaths:
			if status, ended := reap(pid, terminal); ended {
				return status, nil
			}
		}
	}
}

// reap collects the children that have ended, up to the command.
func reap(command int, t *terminal) (status syscall.WaitStatus, ended bool) {
	for {
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return 0, false
		case pid == command:
			return status, true
		default:
			t.reaped(pid, status)
		}
	}
}

// environment returns this process's environment with library first in LD_PRELOAD, in place of the
// shim of any run around this one.
func environment(library string) []string {
	preloads := strings.FieldsFunc(os.Getenv("LD_PRELOAD"), func(r rune) bool { return r == ':' || r == ' ' })
	preloads = slices.DeleteFunc(preloads, func(p string) bool { return filepath.Base(p) == libraryName })
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LD_PRELOAD=") })
	return append(env, "LD_PRELOAD="+strings.Join(append([]string{library}, preloads...), ":"))
}
