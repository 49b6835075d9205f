package lab

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"
)

// agentVariable is set by init.sh alone.
const agentVariable = "SOFTRDMA_LAB_AGENT"

// init turns any program that can start a lab into the agent, when it is run by a guest's process 1.
func init() {
	if os.Getenv(agentVariable) == "" || os.Getppid() != 1 {
		return
	}
	// Commands are served from init, and so is the whole life of this process.
	fmt.Fprintln(os.Stderr, "agent:", new(agent).serve())
	os.Exit(1)
}

// An agent runs the host's commands in the guest.
type agent struct {
	groups sync.Map // of running commands: from a stream's ID (uint32) to a process group (int)
}

func (a *agent) serve() error {
	var line *os.File
	err := await(func() (err error) {
		ports, _ := filepath.Glob("/dev/vport*p1")
		if len(ports) == 0 {
			return errors.New("no serial port: the kernel needs virtio_console")
		}
		line, err = os.OpenFile(ports[0], os.O_RDWR, 0)
		return err
	})
	if err != nil {
		return err
	}
	if _, err := line.Write([]byte{greeting}); err != nil {
		return err
	}
	session, err := yamux.Server(line, lineConfig())
	if err != nil {
		return err
	}
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return err
		}
		go a.answer(stream)
	}
}

// await repeats a check of something that the kernel finishes in the background.
func await(check func() error) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (a *agent) answer(stream *yamux.Stream) {
	defer stream.Close()
	input := bufio.NewReader(stream) // gob would otherwise read ahead into a buffer of its own
	var r request
	if err := gob.NewDecoder(input).Decode(&r); err != nil {
		return
	}
	events := &eventWriter{encoder: gob.NewEncoder(stream)}
	var last event
	var err error
	switch {
	case r.SetUp != nil:
		last.Facts, err = setUpGuest(r.SetUp)
	case r.Run != nil:
		last.Status, err = a.run(stream.StreamID(), r.Run, input, events)
	case r.Listener != nil:
		for !listening(r.Listener.Port) {
			_ = stream.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
			if _, err := input.ReadByte(); !errors.Is(err, yamux.ErrTimeout) {
				return
			}
		}
	case r.Signal != nil:
		if group, ok := a.groups.Load(r.Signal.Stream); ok {
			_ = syscall.Kill(-group.(int), r.Signal.Signal) // it may just have ended
		}
		return
	}
	if err != nil {
		last.Err = err.Error()
	}
	_ = events.send(last) // if the line is gone, so is the guest
}

func (a *agent) run(id uint32, r *runRequest, input io.Reader, events *eventWriter) (status int, err error) {
	if len(r.Args) == 0 {
		return 0, errors.New("no command")
	}
	cmd := exec.Command(r.Args[0], r.Args[1:]...)
	if cmd.Dir = r.Dir; r.Dir == "" && exists(r.HostDir) {
		cmd.Dir = r.HostDir
	}
	cmd.Env = append(cmd.Environ(), r.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Stdout = writerFunc(func(p []byte) error { return events.send(event{Stdout: p}) })
	cmd.Stderr = writerFunc(func(p []byte) error { return events.send(event{Stderr: p}) })
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}

	// No output may overtake the event that reports the start.
	events.mu.Lock()
	if err = cmd.Start(); err == nil {
		a.groups.Store(id, cmd.Process.Pid)
		defer a.groups.Delete(id)
		_ = events.encoder.Encode(event{})
	}
	events.mu.Unlock()
	if err != nil {
		return 0, err
	}
	go func() {
		_, _ = io.Copy(stdin, input)
		stdin.Close()
	}()
	_ = cmd.Wait() // the status says it all
	return shellStatus(cmd.ProcessState), nil
}

type eventWriter struct {
	mu      sync.Mutex
	encoder *gob.Encoder
}

func (w *eventWriter) send(e event) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.encoder.Encode(e)
}

type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) { return len(p), f(p) }
