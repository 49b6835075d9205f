package poll

import (
	"encoding/binary"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const never time.Duration = math.MaxInt64

// A Poller waits for a fixed set of descriptors, and guards all the
// descriptors of its owner against being closed while they are in use.
type Poller struct {
	event int           // an eventfd that interrupts Wait
	fds   []unix.PollFd // event, then the owner's; Wait's alone
	start time.Time

	// Wait sets sleeping and then reads woken and due; Wake and Schedule do the
	// reverse. So one side always sees the other, and the eventfd is written
	// only when somebody sleeps.
	sleeping atomic.Bool
	woken    atomic.Bool
	due      atomic.Int64

	inUse   sync.RWMutex
	closed  atomic.Bool
	closing sync.Once
}

// New returns a poller that watches fds for input.
func New(fds ...int) (*Poller, error) {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	p := &Poller{event: event, start: time.Now()}
	p.due.Store(int64(never))
	for _, fd := range append([]int{event}, fds...) {
		p.fds = append(p.fds, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	return p, nil
}

// Enter reports whether the descriptors are open. If so, they stay open until
// Exit. It never blocks, so calls may nest.
func (p *Poller) Enter() bool {
	if !p.inUse.TryRLock() {
		return false
	}
	if p.closed.Load() {
		p.inUse.RUnlock()
		return false
	}
	return true
}

// Exit ends a successful Enter.
func (p *Poller) Exit() { p.inUse.RUnlock() }

// Now returns the time since the poller was made.
func (p *Poller) Now() time.Duration { return time.Since(p.start) }

// Schedule sets the time, on the clock of Now, from which Wait does not block
// because the owner has work of its own. Calls must not overlap.
func (p *Poller) Schedule(due time.Duration) {
	old := time.Duration(p.due.Load())
	if due == old {
		return
	}
	p.due.Store(int64(due))
	if due < old && p.sleeping.Load() {
		p.interrupt()
	}
}

// Wake ends the current Wait or, if there is none, the next.
func (p *Poller) Wake() {
	if !p.woken.Swap(true) && p.sleeping.Load() {
		p.interrupt()
	}
}

func (p *Poller) interrupt() {
	if p.Enter() {
		p.signal()
		p.Exit()
	}
}

func (p *Poller) signal() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(p.event, one[:]) // fails only if the counter is full, which wakes too
}

// Wait blocks until a descriptor has input, the scheduled time comes, Wake or
// Close is called or the timeout passes. It may return early. It reports
// whether a descriptor is in error. Calls must not overlap.
func (p *Poller) Wait(timeout time.Duration) (failed bool) {
	if !p.Enter() {
		return false
	}
	defer p.Exit()
	p.sleeping.Store(true)
	defer p.sleeping.Store(false)
	if due := time.Duration(p.due.Load()); due != never {
		timeout = min(timeout, due-p.Now())
	}
	if p.woken.Swap(false) || timeout <= 0 {
		return false
	}
	limit := unix.NsecToTimespec(int64(min(timeout, 24*time.Hour)))
	n, err := unix.Ppoll(p.fds, &limit, nil)
	p.woken.Store(false)
	if n <= 0 || err != nil {
		return false
	}
	if p.fds[0].Revents != 0 {
		var count [8]byte
		_, _ = unix.Read(p.event, count[:]) // only resets it
	}
	for _, fd := range p.fds[1:] {
		failed = failed || fd.Revents&unix.POLLERR != 0
	}
	return failed
}

// Close wakes Wait, waits for every Exit and then calls release, which closes
// the owner's descriptors. Later calls wait for the first and return nil.
func (p *Poller) Close(release func() error) (err error) {
	p.closing.Do(func() {
		p.closed.Store(true)
		p.signal()
		p.inUse.Lock()
		defer p.inUse.Unlock()
		unix.Close(p.event)
		err = release()
	})
	return err
}
