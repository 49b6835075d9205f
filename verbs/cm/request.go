package cm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	core "github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/verbs"
)

// A Request is a peer's wish to connect. It needs one call of Accept or Reject.
type Request struct {
	listener *Listener
	session  *session
	params   core.Params
	remote   netip.AddrPort
	answered atomic.Bool
}

var errAnswered = refusal.Invalid("the request has already been accepted or rejected")

// RemoteAddr returns the address that the peer gives as its own.
func (r *Request) RemoteAddr() netip.AddrPort { return r.remote }

// Private returns the peer's [Config.Private], padded with zeros.
func (r *Request) Private() []byte { return r.params.Private }

// Accept accepts the request and waits for the peer to confirm. A nil
// configuration means the listener's. If it fails, the peer is rejected.
func (r *Request) Accept(ctx context.Context, config *Config) (*Conn, error) {
	c, err := r.endpoint(cmp.Or(config, r.listener.config))
	if err == nil {
		err = c.beginAccept(r.params)
	}
	if err == nil {
		_, err = c.session.next(ctx)
		err = c.finishAccept(err)
	}
	if err != nil {
		return nil, fmt.Errorf("accept %v: %w", r.RemoteAddr(), err)
	}
	return c, nil
}

// Reject refuses the request. Up to 148 bytes (136 on UD) reach the peer's
// [RejectError]; with more, the peer gets none and the call fails.
func (r *Request) Reject(private []byte) error {
	if r.answered.Swap(true) {
		return errAnswered
	}
	err := r.session.id.Reject(private)
	if r.session.cause() != nil {
		err = nil // the peer gave up first
	}
	return cmp.Or(err, r.session.close())
}

// endpoint makes the endpoint that takes the request over, or else rejects it.
func (r *Request) endpoint(config *Config) (c *Conn, err error) {
	if r.answered.Swap(true) {
		return nil, errAnswered
	}
	l := r.listener
	if config, err = config.complete(l.device); err == nil {
		err = config.checkAcceptance()
	}
	if err == nil && config.Transport != l.config.Transport {
		err = refusal.Invalid("the request is for %v, not %v", l.config.Transport, config.Transport)
	}
	if err == nil {
		c, err = newConn(l.device, config)
	}
	if err != nil {
		_ = r.session.close() // err says more
		return nil, err
	}
	c.attach(r.session)
	c.local, c.remote, c.private = r.session.id.LocalAddr(), r.RemoteAddr(), r.params.Private
	return c, nil
}

// beginAccept sends the answer, or closes the endpoint.
func (c *Conn) beginAccept(peer core.Params) (err error) {
	s := c.session
	c.tuning.PeerReadDepth = min(c.tuning.PeerReadDepth, peer.ResponderResources)
	c.tuning.ReadDepth = min(c.tuning.ReadDepth, peer.InitiatorDepth)
	if c.config.Transport == verbs.UD {
		s.report(backend.CMEvent{Kind: core.Established}) // a lookup is never confirmed
	} else {
		err = c.readyToReceive()
	}
	if err == nil {
		err = s.id.Accept(c.params())
	}
	if err = s.explain(err); err != nil {
		_ = c.Close() // err says more
	}
	return err
}

// finishAccept takes the outcome of the wait for the peer to confirm, and closes the endpoint if that
// failed. The QP stays in RTR until then, where data that overtakes the RTU confirms as well.
func (c *Conn) finishAccept(err error) error {
	if err == nil && c.config.Transport != verbs.UD {
		err = c.session.explain(c.readyToSend())
	}
	// A peer that has come and gone may have left messages.
	if err != nil && !errors.Is(err, ErrDisconnected) {
		_ = c.Close() // err says more
		return err
	}
	c.publish()
	return nil
}
