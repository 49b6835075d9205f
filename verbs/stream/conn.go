package stream

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
)

// The gaps between the probes of a writer that has no room double from the first to the last.
const (
	firstProbe = time.Second
	lastProbe  = time.Minute
)

// A Conn is a [net.Conn] over one QP.
type Conn struct {
	link    *cm.Conn
	pd      *verbs.PD
	cq      *verbs.CQ
	qp      *verbs.QP
	in, out ring
	peer    hello
	stopped chan struct{} // closed when the pump has ended

	writing wake.Lock // keeps the bytes of one Write together

	mu                          sync.Mutex
	changed                     wake.Broadcast
	readDeadline, writeDeadline time.Time
	calls                       int // Reads and Writes that wait
	closed                      bool
	broken                      error // why the QP is out of use
	flow
}

// Read reads what has arrived, and gives [io.EOF] once the peer has closed its side.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.take(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		inside.Of(c.pd.Device()).Idle() // the caller may be spinning
	}
	return n, err
}

func (c *Conn) take(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.await(&c.readDeadline, time.Time{}, func() bool { return len(p) == 0 || c.read < c.arrived || c.peerEnded || c.broken != nil })
	switch {
	case err != nil:
		return 0, c.opError("read", err)
	case len(p) == 0 || c.read < c.arrived:
		p = p[:min(uint64(len(p)), c.arrived-c.read)]
		c.in.get(c.read, p)
		c.read += uint64(len(p))
		c.transmit()
		return len(p), nil
	case c.peerEnded:
		return 0, io.EOF
	}
	return 0, c.opError("read", c.broken)
}

// Write returns once the peer has room for all of p, and p has been copied.
func (c *Conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	n := 0
	for first := true; first || n < len(p); first = false {
		err := c.awaitRoom(func() bool { return len(p) == 0 || c.writable() > 0 || c.ending || c.broken != nil })
		switch {
		case err != nil:
			return n, c.opError("write", err)
		case c.broken != nil:
			return n, c.opError("write", c.broken)
		case c.ending:
			return n, c.opError("write", syscall.EPIPE)
		}
		part := p[n:][:min(len(p)-n, c.writable())]
		c.out.put(c.written, part)
		c.written += uint64(len(part))
		c.room -= len(part)
		n += len(part)
		c.transmit()
	}
	return n, nil
}

// LocalAddr returns this end's [Addr].
func (c *Conn) LocalAddr() net.Addr { return Addr{c.link.LocalAddr()} }

// RemoteAddr returns the peer's [Addr].
func (c *Conn) RemoteAddr() net.Addr { return Addr{c.link.RemoteAddr()} }

// SetDeadline sets both deadlines. They are in the time of package time, which
// an emulated network shares only with emu.Config.RealTime.
func (c *Conn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline sets the time at which present and future Reads give up.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(&c.readDeadline, t) }

// SetWriteDeadline sets the time at which present and future Writes give up.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.writeDeadline, t) }

func (c *Conn) setDeadline(deadline *time.Time, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("set", net.ErrClosed)
	}
	*deadline = t
	c.changed.All()
	return nil
}

// awaitRoom, await and sleep need mu.
//
// A writer that waits for room has nothing in flight, and so would never learn that its peer
// has vanished. As TCP does for a closed window, it sends a probe now and then.
func (c *Conn) awaitRoom(ready func() bool) error {
	for gap := firstProbe; ; gap = min(2*gap, lastProbe) {
		if err := c.await(&c.writeDeadline, time.Now().Add(gap), ready); err != nil || ready() {
			return err
		}
		c.probe()
	}
}

// await returns no error when ready reports true, or at the time until, unless that is zero.
func (c *Conn) await(deadline *time.Time, until time.Time, ready func() bool) error {
	c.calls++
	defer func() { c.calls-- }()
	for {
		switch {
		case c.closed:
			return net.ErrClosed
		case passed(*deadline):
			return os.ErrDeadlineExceeded
		case ready() || passed(until):
			return nil
		case until.IsZero() || !deadline.IsZero() && deadline.Before(until):
			c.sleep(*deadline)
		default:
			c.sleep(until)
		}
	}
}

func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

func (c *Conn) sleep(deadline time.Time) {
	changed := c.changed.Next()
	c.mu.Unlock()
	defer c.mu.Lock()
	var expired <-chan time.Time
	if !deadline.IsZero() {
		expired = time.After(time.Until(deadline))
	}
	select {
	case <-changed:
	case <-expired:
	}
}

func (c *Conn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}
