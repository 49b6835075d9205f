package cm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/verbs"
)

// A Conn is one end of a connection. On UD it is a QP with one destination,
// which receives from anybody and never hears that its peer has gone.
type Conn struct {
	connDoor
	config  *Config
	session *session
	qp      *verbs.QP
	q       *queues // nil if the QP is the caller's

	// Set during the handshake.
	local, remote netip.AddrPort
	private       []byte
	tuning        roce.QPAttr
	toRTS         transition
	started       atomic.Bool // the QP has been given a peer
	qkey          uint32
	group         netip.Addr
	destination   atomic.Pointer[destination]

	life    context.Context // ends with the session, or with the QP's failure as its cause
	expire  context.CancelCauseFunc
	unwatch func()

	mu      wake.Lock // held while resources are made or released
	regions regions
	closed  bool

	traffic // guarded by q.mu
}

// LocalAddr returns this end's address and port.
func (c *Conn) LocalAddr() netip.AddrPort { return c.local }

// RemoteAddr returns the peer's address and port, or the multicast group.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.remote }

// Private returns the peer's [Config.Private], padded with zeros.
func (c *Conn) Private() []byte { return c.private }

// QP returns the queue pair. Unless it came from [Config.QP], post only through [Conn.Do].
func (c *Conn) QP() *verbs.QP { return c.qp }

// Register registers memory, for [Conn.Do] or for the peer to reach, until the
// region or the connection is closed. The peers of one [Shared] can all use it, if they learn its key.
func (c *Conn) Register(buf []byte, access verbs.Access) (*verbs.MR, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, verbs.ErrClosed
	}
	return c.regions.register(c.qp.PD(), buf, access)
}

// Wait blocks until the connection is over, and returns nil if the peer disconnected.
// A connection is also over when its QP has failed, for instance with [verbs.RetryExceeded].
func (c *Conn) Wait(ctx context.Context) error {
	if err := c.session.connector.Wait(ctx, c.life.Done()); err != nil {
		return err
	}
	if err := c.cause(); !errors.Is(err, ErrDisconnected) {
		return err
	}
	return nil
}

// cause returns why the connection is over, or nil.
func (c *Conn) cause() error { return cmp.Or(c.session.cause(), context.Cause(c.life)) }

// failed takes the back end's word that the QP is out of use, under the rules for events.
func (c *Conn) failed(status roce.Status, why string) {
	c.expire(fmt.Errorf("QP %#06x has failed: %w: %s", c.qp.Number(), verbs.Status(status), why))
	if c.q != nil {
		c.q.noteEnd(c)
	}
}

// Close disconnects and releases all that the endpoint made. It does not wait
// for the peer: work that has not completed is lost. A connected QP of the
// caller's is left in ERR, where its requests are flushed.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	c.closed = true
	var errs []error
	if c.session != nil {
		c.session.end(verbs.ErrClosed)
	}
	if c.unwatch != nil {
		c.unwatch()
	}
	if c.started.Load() || c.q != nil && c.qp != nil {
		errs = append(errs, c.qp.SetState(verbs.StateError))
	}
	if c.group.IsValid() {
		_ = c.qp.DetachMulticast(c.group) // attaching may be what failed
	}
	if c.session != nil {
		errs = append(errs, c.session.close())
	}
	if c.q != nil {
		errs = append(errs, c.q.remove(c))
	}
	if d := c.destination.Load(); d != nil {
		errs = append(errs, d.ah.Close())
	}
	errs = append(errs, c.regions.close())
	if c.q != nil && c.config.Shared == nil {
		errs = append(errs, c.q.close())
	}
	return firstFailure(errs)
}

// firstFailure picks the error that matters from those of a teardown, in which "already closed" is none.
func firstFailure(errs []error) error {
	for _, err := range errs {
		if err != nil && !errors.Is(err, verbs.ErrClosed) {
			return err
		}
	}
	return nil
}
