package poll

import (
	"io"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A Wait that should end and does not is caught by the test binary's timeout.

func newPipePoller(t *testing.T) (p *Poller, pipe [2]int) {
	t.Helper()
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	p, err := New(pipe[0])
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = p.Close(func() error { return nil })
		unix.Close(pipe[0])
		unix.Close(pipe[1])
	})
	return p, pipe
}

func TestWhatEndsAWait(t *testing.T) {
	for name, end := range map[string]func(p *Poller, pipe [2]int){
		"input":    func(_ *Poller, pipe [2]int) { _, _ = unix.Write(pipe[1], []byte{1}) },
		"Wake":     func(p *Poller, _ [2]int) { p.Wake() },
		"Schedule": func(p *Poller, _ [2]int) { p.Schedule(p.Now() + time.Millisecond) },
		"Close":    func(p *Poller, _ [2]int) { _ = p.Close(func() error { return nil }) },
	} {
		t.Run(name, func(t *testing.T) {
			p, pipe := newPipePoller(t)
			end(p, pipe)
			if p.Wait(never) {
				t.Error("a descriptor is said to be in error")
			}

			p, pipe = newPipePoller(t)
			done := make(chan bool, 1)
			go func() { done <- p.Wait(never) }()
			for !p.sleeping.Load() && len(done) == 0 {
				runtime.Gosched()
			}
			end(p, pipe)
			if <-done {
				t.Error("a descriptor is said to be in error")
			}
		})
	}
}

func TestNoWakeIsLostAndNoneLingers(t *testing.T) {
	p, _ := newPipePoller(t)
	var work atomic.Int32
	taken := make(chan struct{})
	const rounds = 2000
	go func() {
		for range rounds {
			work.Add(1)
			p.Wake()
			<-taken
		}
	}()
	for range rounds {
		for work.Swap(0) == 0 {
			p.Wait(never)
		}
		taken <- struct{}{}
	}

	waits := 0
	for end := p.Now() + 20*time.Millisecond; p.Now() < end; waits++ {
		p.Wait(end - p.Now())
	}
	if waits > 10 {
		t.Errorf("an idle Wait returned %d times", waits)
	}
}

func TestWaitShowsAnError(t *testing.T) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	unix.Close(pipe[0])
	p, err := New(pipe[1])
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close(func() error { return unix.Close(pipe[1]) })
	for !p.Wait(never) { // a signal can end it early
		runtime.Gosched()
	}
}

func TestCloseWaitsForUsers(t *testing.T) {
	p, _ := newPipePoller(t)
	if !p.Enter() {
		t.Fatal("cannot enter an open poller")
	}
	var exited atomic.Bool
	result := make(chan error)
	go func() {
		result <- p.Close(func() error {
			if !exited.Load() {
				t.Error("released while in use")
			}
			return io.EOF
		})
	}()
	for p.Enter() { // a nested Enter fails and does not block
		p.Exit()
		runtime.Gosched()
	}
	p.Wake()
	exited.Store(true)
	p.Exit()
	if first, second := <-result, p.Close(nil); first != io.EOF || second != nil { //nolint:errorlint // the very error
		t.Errorf("Close returned %v and then %v", first, second)
	}
}
