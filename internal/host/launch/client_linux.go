package launch

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Command is a program to start. It also gets the client's descriptors, working folder and umask.
type Command struct {
	Path      string
	Args, Env []string
	Ignored   []syscall.Signal
}

// Signals are the client's signals, which go on to the command.
type Signals struct {
	Caught <-chan os.Signal
	// ToGroup reports whether a signal that has just been caught went to the client's whole process group.
	ToGroup func(syscall.Signal) bool
}

// ErrKilled says that the command was killed with its node, its run or its cluster.
var ErrKilled = errors.New("the command was killed")

// Run has the shepherd at the other end of a connection run a command, and waits for it. The error is
// a bare [syscall.Errno] if the program could not be executed.
//
// If the shepherd is in the client's session, the command joins the client's process group, and so
// shares its terminal and its job control. A terminal cannot be shared with another session. There the
// command gets a terminal of its own if the client is interactive, and otherwise the client's files.
func Run(conn *os.File, command Command, signals Signals) (syscall.WaitStatus, error) {
	dir, err := os.Getwd()
	if err != nil {
		return 0, fmt.Errorf("the command cannot start in this folder: %w", err)
	}
	o := order{Command: command, Dir: dir, Umask: umask(), Numbers: inherited()}
	files := slices.Clone(o.Numbers)
	jobControl := make(chan os.Signal, 2)
	var terminal *terminal
	if sameSession(conn) {
		o.Group = syscall.Getpgrp()
	} else if terminal = openTerminal(); terminal != nil {
		defer terminal.close()
		o.Terminal = true
		terminal.substitute(files)
	} else {
		signal.Notify(jobControl, syscall.SIGTSTP, syscall.SIGCONT)
	}

	messages := gob.NewEncoder(conn)
	if err = sendFiles(conn, files); err == nil {
		err = messages.Encode(o)
	}
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return killed, ErrKilled
	} else if err != nil {
		return 0, err
	}
	ended := make(chan *outcome, 1)
	go func() {
		result := new(outcome)
		if gob.NewDecoder(conn).Decode(result) != nil {
			result = nil
		}
		ended <- result
	}()

	send := func(s syscall.Signal, group bool) { _ = messages.Encode(relayed{s, group}) } // the outcome tells of trouble
	for {
		select {
		case caught := <-signals.Caught:
			switch s := caught.(syscall.Signal); {
			case s == syscall.SIGWINCH && terminal != nil:
				terminal.resize()
			case !signals.ToGroup(s):
				send(s, false)
			case o.Group == 0:
				send(s, true)
			}
		case s := <-jobControl:
			if s == syscall.SIGCONT {
				send(syscall.SIGCONT, true)
			} else { // Linux discards SIGTSTP for a group that has no parent in its session
				send(syscall.SIGSTOP, true)
				_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // cannot fail
			}
		case result := <-ended:
			return result.unpack(dir)
		}
	}
}

const killed = syscall.WaitStatus(syscall.SIGKILL)

func (o *outcome) unpack(dir string) (syscall.WaitStatus, error) {
	switch {
	case o == nil:
		return killed, ErrKilled
	case o.InDir:
		return 0, fmt.Errorf("the command cannot start in %q (%s): change to another folder", dir, o.Errno.Error())
	case o.Errno != 0:
		return 0, o.Errno
	}
	return o.Status, nil
}

// umask reads the mask, which Linux allows only by setting it. Meanwhile the mask is stricter, never laxer.
func umask() int {
	mask := unix.Umask(0o077)
	unix.Umask(mask)
	return mask
}

// sameSession reports whether the process that made the other end of a connection is in this one's session.
func sameSession(conn *os.File) bool {
	peer, err := unix.GetsockoptUcred(int(conn.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || peer.Pid == 0 || syscall.Getpgrp() == 0 { // 0 is a process of another PID namespace
		return false
	}
	ours, _ := unix.Getsid(0)
	theirs, err := unix.Getsid(int(peer.Pid))
	return err == nil && ours == theirs
}
