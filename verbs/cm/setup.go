package cm

import (
	"context"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/wake"
	core "github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/verbs"
)

// newConn makes an endpoint whose QP has its receives posted and awaits a peer.
func newConn(device *verbs.Device, config *Config) (*Conn, error) {
	c := &Conn{config: config, qp: config.QP, mu: wake.NewLock()}
	c.life, c.expire = context.WithCancelCause(context.Background())
	c.connDoor = inside.New(connInside{c})
	if err := c.prepare(device); err != nil {
		_ = c.Close() // err says more
		return nil, err
	}
	return c, nil
}

// newActiveConn makes an endpoint with an ID of its own.
func newActiveConn(device *verbs.Device, config *Config) (*Conn, error) {
	config, err := config.complete(device)
	if err != nil {
		return nil, err
	}
	c, err := newConn(device, config)
	if err != nil {
		return nil, err
	}
	options := config.idOptions()
	options.AckTimeout = c.tuning.Timeout
	s, err := open(device, config, options)
	if err != nil {
		_ = c.Close() // err says more
		return nil, err
	}
	c.attach(s)
	return c, nil
}

func (c *Conn) prepare(device *verbs.Device) (err error) {
	if c.qp == nil {
		if c.config.Shared != nil {
			c.q = c.config.Shared.q
		} else if c.q, err = newQueues(device, c.config, false); err != nil {
			return err
		}
		if err := c.q.add(c); err != nil {
			return err
		}
	}
	if c.tuning, err = inside.Of(c.qp).Tuning(&c.config.Options); err != nil {
		return err
	}
	if err := c.leaveReset(); err != nil {
		return err
	}
	if c.q != nil && !c.q.shared {
		return c.q.slots.post(c.qp)
	}
	return nil
}

func (c *Conn) leaveReset() error {
	now, err := c.qp.Query()
	switch datagram := c.config.Transport == verbs.UD; {
	case err != nil:
		return err
	case datagram && now.State == verbs.StateReset:
		c.qkey = core.DefaultQKey
		return c.qp.Activate(c.qkey)
	case datagram && now.State == verbs.StateRTS:
		c.qkey = now.QKey
		return nil
	case !datagram && now.State == verbs.StateReset:
		return c.qp.Init()
	case !datagram && now.State == verbs.StateInit:
		return nil
	}
	return refusal.Invalid("QP %#06x is in %v: move it to RESET first", c.qp.Number(), now.State)
}

// attach gives the endpoint its ID.
func (c *Conn) attach(s *session) {
	c.session = s
	s.whenEnded(func() {
		if c.expire(nil); c.q != nil {
			c.q.noteEnd(c)
		}
	})
	if qp, ok := inside.Of(c.qp).Backend().(backend.Watchable); ok {
		c.unwatch = qp.Watch(c.failed)
	}
	if c.config.Transport != verbs.UD {
		s.id.Guard(inside.Of(c.qp).Backend())
	}
}

// params returns what to tell the peer.
func (c *Conn) params() core.Params {
	return core.Params{
		QPN: c.qp.Number(), QKey: c.qkey, Private: c.config.Private, SRQ: c.qp.Config().SRQ != nil,
		ResponderResources: c.tuning.PeerReadDepth, InitiatorDepth: c.tuning.ReadDepth,
		Retry: c.tuning.RetryCount, RNRRetry: c.tuning.RNRRetry,
	}
}

// A transition is the arguments of one Modify.
type transition struct {
	attr roce.QPAttr
	mask roce.AttrMask
}

// plan returns what the handshake has agreed for a state, within this end's options.
func (c *Conn) plan(to roce.State) (transition, error) {
	a, mask, err := c.session.id.QPAttr(to)
	a.MinRNRTimer = c.tuning.MinRNRTimer
	a.ReadDepth, a.PeerReadDepth = min(a.ReadDepth, c.tuning.ReadDepth), min(a.PeerReadDepth, c.tuning.PeerReadDepth)
	if c.config.Options.Timeout != 0 {
		a.Timeout = c.tuning.Timeout
	}
	return transition{a, mask}, err
}

func (c *Conn) apply(t transition) error { return inside.Of(c.qp).Backend().Modify(t.attr, t.mask) }

// readyToReceive moves a connected QP to RTR, once the peer has made its offer.
// It plans RTS too, since the ID forgets the attributes when the peer leaves.
func (c *Conn) readyToReceive() error {
	toRTR, err := c.plan(roce.StateRTR)
	if err == nil {
		c.toRTS, err = c.plan(roce.StateRTS)
	}
	if err != nil {
		return err
	}
	c.started.Store(true)
	return c.apply(toRTR)
}

func (c *Conn) readyToSend() error { return c.apply(c.toRTS) }

// publish lets [Shared.Recv] name the endpoint, now that the application gets it.
func (c *Conn) publish() {
	if c.q != nil {
		c.q.update(func() { c.published = true })
	}
}
