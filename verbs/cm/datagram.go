package cm

import (
	"syscall"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/verbs"
)

// A destination is where the datagrams of a UD endpoint go.
type destination struct {
	ah        *verbs.AH
	qpn, qkey uint32
}

var errNoDestination = refusal.New(syscall.EDESTADDRREQ,
	"a listener learns a UD peer's QP from its first datagram, so receive before sending")

// WithDestination returns a SEND with the destination of a UD endpoint, for posting to
// your own QP. On RC and UC, and where no destination is known, it changes nothing.
func (c *Conn) WithDestination(r verbs.SendRequest) verbs.SendRequest {
	if d := c.destination.Load(); d != nil {
		return r.To(d.ah, d.qpn, d.qkey)
	}
	return r
}

// aim sets the destination that a lookup or a join has found.
func (c *Conn) aim(e backend.CMEvent) error {
	// The answers will carry that Q_Key. An active QP of the caller's may have other peers, so it keeps its own.
	if e.Params.QKey != c.qkey && c.config.QP == nil {
		if err := c.qp.Modify(verbs.QPAttr{QKey: e.Params.QKey}, verbs.AttrQKey); err != nil {
			return err
		}
	}
	return c.setDestination(verbs.Path(e.Path), e.Params.QPN, e.Params.QKey)
}

// learnDestination takes the first datagram from the peer's address as the one to answer.
func (c *Conn) learnDestination(grh []byte, qpn uint32) error {
	if c.destination.Load() != nil {
		return nil
	}
	path, err := verbs.ReplyPath(grh)
	// A program on this host may know itself by a loopback address that is not its device's.
	if peer := c.remote.Addr(); err != nil || path.Dst != peer && !peer.IsLoopback() {
		return err
	}
	return c.setDestination(path, qpn, c.qkey)
}

func (c *Conn) setDestination(path verbs.Path, qpn, qkey uint32) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.destination.Load() != nil {
		return nil
	}
	ah, err := c.qp.PD().CreateAH(path)
	if err == nil {
		c.destination.Store(&destination{ah, qpn, qkey})
	}
	return err
}
