package cm

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/verbs"
)

// Dial connects to a listener. A refusal is a [*RejectError], and a peer that
// stays silent gives [syscall.ETIMEDOUT]. The context bounds only this call. If the context
// has already ended, Dial sends nothing.
//
// UD has no connections: there Dial asks the listener for its QP, to which Send then goes.
func Dial(ctx context.Context, device *verbs.Device, addr netip.AddrPort, config *Config) (*Conn, error) {
	if err := ctx.Err(); err != nil && device != nil {
		inside.Of(device).Idle() // as in StartDial
		return nil, fmt.Errorf("dial %v: %w", addr, err)
	}
	attempt, err := StartDial(device, addr, config)
	if err != nil {
		return nil, err
	}
	defer attempt.Close()
	return attempt.Wait(ctx)
}

// An Attempt is a [Dial] in progress. With it one goroutine can play both ends,
// which is what makes a run on an emulated network repeatable: given a context
// that has ended, [Attempt.Wait] and [Listener.Accept] do what they can without waiting.
type Attempt struct {
	attemptDoor
	addr     netip.AddrPort
	conn     *Conn
	resolved bool
	over     atomic.Bool // the connection has been returned or closed
}

// StartDial begins to connect, and returns at once.
func StartDial(device *verbs.Device, addr netip.AddrPort, config *Config) (*Attempt, error) {
	c, err := newActiveConn(device, config)
	if err == nil {
		if err = c.session.id.Resolve(c.config.Options.Source, addr); err != nil {
			_ = c.Close() // err says more
		}
	}
	if err != nil {
		if device != nil {
			inside.Of(device).Idle() // the caller may dial again at once, even on a device that is dead
		}
		return nil, fmt.Errorf("dial %v: %w", addr, err)
	}
	a := &Attempt{addr: addr, conn: c}
	a.attemptDoor = inside.New(attemptInside{a})
	return a, nil
}

// Wait takes the handshake further, and returns the connection once. If the
// context ends first, the attempt goes on at the next call. Calls must not overlap.
func (a *Attempt) Wait(ctx context.Context) (*Conn, error) {
	for {
		if c, err := a.poll(); c != nil || err != nil {
			return c, err
		}
		if err := a.conn.session.await(ctx); err != nil {
			return nil, fmt.Errorf("dial %v: %w", a.addr, err)
		}
	}
}

// poll takes the handshake as far as it goes without waiting.
func (a *Attempt) poll() (*Conn, error) {
	connected, err := false, verbs.ErrClosed
	if !a.over.Load() {
		connected, err = a.advance()
	}
	if err == nil && connected && a.over.Swap(true) {
		err = verbs.ErrClosed
	}
	switch {
	case err != nil:
		_ = a.Close() // err says more
		return nil, fmt.Errorf("dial %v: %w", a.addr, err)
	case !connected:
		return nil, nil
	}
	a.conn.publish()
	return a.conn, nil
}

// Close abandons the attempt, unless Wait has returned its connection.
func (a *Attempt) Close() error {
	if a.over.Swap(true) {
		return nil
	}
	return a.conn.Close()
}

func (a *Attempt) advance() (connected bool, err error) {
	c, s := a.conn, a.conn.session
	for err == nil && s.hasNews() {
		var event backend.CMEvent
		switch event, err = s.take(); {
		case err != nil:
		case a.resolved:
			return true, c.finishDial(event)
		default:
			a.resolved, c.local, c.remote = true, s.id.LocalAddr(), s.id.RemoteAddr()
			err = s.id.Connect(c.params())
		}
	}
	return false, err
}

// finishDial takes the listener's answer.
func (c *Conn) finishDial(answer backend.CMEvent) (err error) {
	s := c.session
	c.private = answer.Params.Private
	if c.config.Transport == verbs.UD {
		return c.aim(answer)
	}
	if err = c.readyToReceive(); err == nil {
		err = c.readyToSend()
	}
	if err == nil {
		err = s.id.Establish()
	}
	return s.explain(err)
}

// Join joins a multicast group, with a UD QP whatever [Config.Transport] says.
// Send then reaches every member, this one included, and Close leaves.
func Join(ctx context.Context, device *verbs.Device, group netip.Addr, config *Config) (*Conn, error) {
	datagram := *cmp.Or(config, &Config{})
	datagram.Transport = verbs.UD
	c, err := newActiveConn(device, &datagram)
	if err == nil {
		if err = c.join(ctx, group.Unmap()); err != nil {
			_ = c.Close() // err says more
		}
	}
	if err != nil {
		return nil, fmt.Errorf("join %v: %w", group, err)
	}
	c.publish()
	return c, nil
}

func (c *Conn) join(ctx context.Context, group netip.Addr) error {
	if c.config.Transport != verbs.UD {
		return refusal.Invalid("the QP is %v: only UD has multicast", c.config.Transport)
	}
	addrs, src := c.qp.PD().Device().Info().Addrs, c.config.Options.Source
	if !src.IsValid() {
		src = addrs[max(0, slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Is4() == group.Is4() }))]
	}
	s := c.session
	if err := s.id.Join(src, group); err != nil {
		return err
	}
	joined, err := s.next(ctx)
	if err != nil {
		return err
	}
	c.local, c.remote = s.id.LocalAddr(), netip.AddrPortFrom(group, 0)
	if err := c.aim(joined); err != nil {
		return err
	}
	c.group = group
	return c.qp.AttachMulticast(group)
}
