package cm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/verbs"
)

// Dial connects to a listener. A refusal is a [*RejectError], and a peer that
// stays silent gives [syscall.ETIMEDOUT]. The context bounds only this call.
//
// UD has no connections: there Dial asks the listener for its QP, to which Send then goes.
func Dial(ctx context.Context, device *verbs.Device, addr netip.AddrPort, config *Config) (*Conn, error) {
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
		return nil, fmt.Errorf("dial %v: %w", addr, err)
	}
	return &Attempt{addr: addr, conn: c}, nil
}

// Wait takes the handshake further, and returns the connection once. If the
// context ends first, the attempt goes on at the next call. Calls must not overlap.
func (a *Attempt) Wait(ctx context.Context) (*Conn, error) {
	err := verbs.ErrClosed
	if !a.over.Load() {
		err = a.advance(ctx)
	}
	if err == nil && a.over.Swap(true) {
		err = verbs.ErrClosed
	}
	if err != nil {
		if !errors.Is(err, ctx.Err()) {
			_ = a.Close() // err says more
		}
		return nil, fmt.Errorf("dial %v: %w", a.addr, err)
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

func (a *Attempt) advance(ctx context.Context) error {
	c, s := a.conn, a.conn.session
	if !a.resolved {
		if _, err := s.next(ctx); err != nil {
			return err
		}
		a.resolved, c.local, c.remote = true, s.id.LocalAddr(), s.id.RemoteAddr()
		if err := s.id.Connect(c.params()); err != nil {
			return err
		}
	}
	answer, err := s.next(ctx)
	if err != nil {
		return err
	}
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
