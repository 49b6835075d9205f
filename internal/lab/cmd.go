package lab

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/hashicorp/yamux"
)

// A Cmd is a command in the guest. It is used like an exec.Cmd, and runs as root.
type Cmd struct {
	Args []string // the program, looked up in the guest's PATH, and its arguments
	// Env is added to the guest's environment, which has the host's PATH, and a HOME and TMPDIR
	// that can be written.
	Env []string
	Dir string // the default is the host's current folder, or / if the guest does not see that

	// Stdin may still be in a Read when Wait returns. The default is empty.
	Stdin io.Reader
	// One goroutine writes both of these, so they may be one buffer. The default discards.
	Stdout, Stderr io.Writer

	ctx     context.Context
	machine *machine
	stream  *yamux.Stream
	pipe    *io.PipeWriter
	done    chan struct{}
	err     error
}

// An ExitError says that a command ran and did not succeed.
type ExitError struct {
	Status int // the exit status, or 128 plus the signal that ended it
}

func (e *ExitError) Error() string { return fmt.Sprintf("exit status %d", e.Status) }

// A StartError says that the guest could not start a command.
type StartError struct{ Reason string }

func (e *StartError) Error() string { return "in the guest: " + e.Reason }

// Command prepares a command. When the context ends, the command's process group is killed.
func (l *Lab) Command(ctx context.Context, name string, args ...string) *Cmd {
	return &Cmd{Args: append([]string{name}, args...), ctx: ctx, machine: l.machine}
}

// Shell prepares a command line for the guest's /bin/sh.
func (l *Lab) Shell(ctx context.Context, script string) *Cmd {
	return l.Command(ctx, "/bin/sh", "-c", script)
}

// StdoutPipe returns the standard output of a command that has not started. It reaches its end with
// the command. Read all of it, or close it: output that nobody reads holds up Wait.
func (c *Cmd) StdoutPipe() io.ReadCloser {
	r, w := io.Pipe()
	c.Stdout, c.pipe = w, w
	return r
}

// Start returns once the command is running.
func (c *Cmd) Start() error {
	if c.done != nil {
		return errors.New("the command was started before")
	}
	c.done = make(chan struct{})
	started := make(chan error, 1)
	go func() {
		defer close(c.done)
		defer c.closePipe()
		events, err := c.start()
		started <- err
		if c.err = err; err == nil {
			c.err = c.follow(events)
		}
	}()
	select {
	case err := <-started:
		return err
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

func (c *Cmd) start() (*gob.Decoder, error) {
	if err := c.ctx.Err(); err != nil {
		return nil, err
	}
	run := &runRequest{Args: c.Args, Env: c.Env, Dir: c.Dir}
	run.HostDir, _ = os.Getwd()
	stream, events, err := c.machine.ask(request{Run: run})
	if err != nil {
		return nil, err
	}
	c.stream = stream
	var started event
	if err := events.Decode(&started); err != nil {
		return nil, c.machine.lost(err)
	}
	if started.Err != "" {
		stream.Close()
		return nil, &StartError{started.Err}
	}
	return events, nil
}

// follow passes on input and output until the command ends.
func (c *Cmd) follow(events *gob.Decoder) error {
	defer c.stream.Close()
	defer context.AfterFunc(c.ctx, func() {
		c.closePipe()
		_ = c.Signal(syscall.SIGKILL) // fails only if the guest is gone
	})()
	go func() {
		if c.Stdin != nil {
			_, _ = io.Copy(c.stream, c.Stdin) // a command need not read all its input
		}
		c.stream.Close() // closes this direction alone
	}()

	var writeErr error
	write := func(w io.Writer, data []byte) {
		if w == nil || writeErr != nil {
			return
		}
		if _, err := w.Write(data); err != nil && !errors.Is(err, io.ErrClosedPipe) {
			writeErr = err
			_ = c.Signal(syscall.SIGPIPE)
		}
	}
	for {
		var e event
		switch err := events.Decode(&e); {
		case err != nil:
			return c.machine.lost(err)
		case e.Stdout != nil:
			write(c.Stdout, e.Stdout)
		case e.Stderr != nil:
			write(c.Stderr, e.Stderr)
		case e.Status == 0:
			return writeErr
		case c.ctx.Err() != nil:
			return c.ctx.Err()
		default:
			return &ExitError{e.Status}
		}
	}
}

func (c *Cmd) closePipe() {
	if c.pipe != nil {
		c.pipe.Close()
	}
}

// Signal signals the process group of a command that has started. After its end, nothing happens.
func (c *Cmd) Signal(signal syscall.Signal) error {
	if c.stream == nil {
		return errors.New("the command has not started")
	}
	stream, _, err := c.machine.ask(request{Signal: &signalRequest{c.stream.StreamID(), signal}})
	if err != nil {
		return err
	}
	return stream.Close()
}

// Wait waits for the command's end and the last of its output. The error is an [*ExitError], the
// context's error, or says that the guest is gone. Unlike exec.Cmd's, it may be called again.
func (c *Cmd) Wait() error {
	if c.done == nil {
		return errors.New("the command has not started")
	}
	select {
	case <-c.done:
	case <-c.ctx.Done():
		c.machine.awaitOrStop(c.done)
	}
	return c.err
}

// Run starts the command and waits for it.
func (c *Cmd) Run() error {
	err := c.Start()
	if ended := c.Wait(); err == nil {
		return ended
	}
	return err
}

// Output runs the command and returns its standard output. Unless Stderr is set, an error quotes
// the standard error.
func (c *Cmd) Output() ([]byte, error) {
	var stdout, stderr bytes.Buffer
	c.Stdout = &stdout
	if c.Stderr == nil {
		c.Stderr = &stderr
	}
	err := c.Run()
	if err != nil && stderr.Len() > 0 {
		err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.Bytes(), err
}

// CombinedOutput runs the command and returns its standard output and error together.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	var out bytes.Buffer
	c.Stdout, c.Stderr = &out, &out
	err := c.Run()
	return out.Bytes(), err
}
