package cm

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	core "github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/verbs"
)

// A Listener receives the requests for one port.
type Listener struct {
	listenerDoor
	device   *verbs.Device
	config   *Config
	session  *session
	addr     netip.AddrPort
	parallel int // the most handshakes that Accept has under way

	mu         sync.Mutex // taken under the back end's locks
	requests   []*Request
	handshakes []*Conn // accepted, and not yet returned by Accept
	closed     bool
}

// Listen starts to receive requests. Port 0 picks a free port. The address
// 0.0.0.0 means all of the device's IPv4 addresses, and "::" or the zero value
// all of either family. The configuration is for the connections of [Listener.Accept].
func Listen(device *verbs.Device, addr netip.AddrPort, config *Config) (*Listener, error) {
	if !addr.Addr().IsValid() {
		addr = netip.AddrPortFrom(netip.IPv6Unspecified(), addr.Port())
	}
	l := &Listener{device: device}
	l.listenerDoor = inside.New(listenerInside{l})
	if err := l.listen(addr, config); err != nil {
		return nil, fmt.Errorf("listen on %v: %w", addr, err)
	}
	return l, nil
}

func (l *Listener) listen(addr netip.AddrPort, config *Config) (err error) {
	if l.parallel = maxHandshakes; config != nil && config.Backlog != 0 {
		l.parallel = config.Backlog
	}
	if l.config, err = config.complete(l.device); err != nil {
		return err
	}
	if l.config.QP != nil && l.config.Transport != verbs.UD {
		return refusal.Invalid("a QP serves one connection, so pass it to Request.Accept")
	}
	if err := l.config.checkAcceptance(); err != nil {
		return err
	}
	if l.session, err = open(l.device, l.config, l.config.idOptions()); err != nil {
		return err
	}
	if err := l.session.id.Listen(addr, l.config.Backlog, l.enqueue); err != nil {
		_ = l.session.close() // err says more
		return err
	}
	l.addr = l.session.id.LocalAddr()
	return nil
}

func (l *Listener) enqueue(id backend.CMID, params core.Params) func(backend.CMEvent) {
	s := newSession(l.session.connector)
	s.id = id
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests = append(l.requests, &Request{listener: l, session: s, params: params})
	l.session.changed.Set()
	return s.report
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Accept returns the next connection. While it waits it answers 128 requests at once, or
// as many as a Backlog that was set, so a peer that stalls or vanishes in mid-handshake delays no other.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	for {
		var c *Conn
		var failure error
		err := l.await(ctx, func() (progress bool) {
			c, progress, failure = l.acceptStep()
			return progress
		})
		if c != nil {
			return c, nil
		}
		if err = cmp.Or(err, failure, ctx.Err()); err != nil {
			return nil, l.failure(err)
		}
	}
}

// acceptStep finishes one handshake or else begins one, and reports whether it had either to do.
func (l *Listener) acceptStep() (accepted *Conn, progress bool, err error) {
	if c := l.takeAnswered(); c != nil {
		if _, ended := c.session.take(); c.finishAccept(ended) != nil {
			return nil, true, nil
		}
		return c, true, nil
	}
	if r := l.takeRequest(true); r != nil {
		return nil, true, l.begin(r)
	}
	return nil, false, nil
}

func (l *Listener) failure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("accept on %v: %w", l.addr, err)
}

// begin answers a request. It fails only for what is no fault of that one peer.
func (l *Listener) begin(r *Request) error {
	c, err := r.endpoint(l.config)
	if err != nil {
		return err
	}
	c.session.wakes(l.session.changed)
	if c.beginAccept(r.params) != nil {
		return nil
	}
	l.mu.Lock()
	closed := l.closed
	if !closed {
		l.handshakes = append(l.handshakes, c)
	}
	l.mu.Unlock()
	if closed {
		return c.Close()
	}
	return nil
}

// Next returns the next request, for the caller to accept or reject.
func (l *Listener) Next(ctx context.Context) (r *Request, err error) {
	if err = l.await(ctx, func() bool { r = l.takeRequest(false); return r != nil }); err != nil {
		return nil, l.failure(err)
	}
	return r, nil
}

func (l *Listener) await(ctx context.Context, found func() bool) error {
	s := l.session
	defer s.changed.Set() // there may be more, for another waiter
	for {
		if err := s.cause(); err != nil || found() {
			return err
		}
		if err := s.connector.Wait(ctx, s.changed); err != nil {
			return err
		}
	}
}

// takeRequest returns the oldest request whose peer still waits, if there is one.
func (l *Listener) takeRequest(forHandshake bool) *Request {
	for {
		l.mu.Lock()
		if len(l.requests) == 0 || forHandshake && len(l.handshakes) >= l.parallel {
			l.mu.Unlock()
			return nil
		}
		r := l.requests[0]
		l.requests[0], l.requests = nil, l.requests[1:]
		l.mu.Unlock()
		if r.session.cause() == nil {
			r.session.id.Claim()
			r.remote = r.session.id.RemoteAddr()
			return r
		}
		_ = r.session.close() // nobody is left to tell
	}
}

func (l *Listener) takeAnswered() *Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.handshakes, func(c *Conn) bool { return c.session.hasNews() })
	if i < 0 {
		return nil
	}
	c := l.handshakes[i]
	l.handshakes = slices.Delete(l.handshakes, i, i+1)
	return c
}

// Close stops listening, and turns away the peers that Accept and Next have not returned.
func (l *Listener) Close() error {
	err := l.session.close()
	l.mu.Lock()
	requests, handshakes := l.requests, l.handshakes
	l.requests, l.handshakes, l.closed = nil, nil, true
	l.mu.Unlock()
	for _, r := range requests {
		err = cmp.Or(err, r.session.close())
	}
	for _, c := range handshakes {
		err = cmp.Or(err, c.Close())
	}
	return err
}
