package stream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
)

// backlog is how many connections may be half made or waiting for Accept.
const backlog = 64

// A Listener is a [net.Listener] for streams. Like the kernel for TCP, it
// completes up to 64 connections before Accept asks for them.
type Listener struct {
	inner    *cm.Listener
	accepted chan *Conn
	ctx      context.Context // ends, with the cause, when the listener does
	stop     context.CancelCauseFunc
	workers  sync.WaitGroup
}

// Listen listens on an address as [cm.Listen] does.
func Listen(device *verbs.Device, addr netip.AddrPort, config *Config) (*Listener, error) {
	complete, err := config.complete(device)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Addr: Addr{addr}, Err: err}
	}
	inner, err := cm.Listen(device, addr, &cm.Config{Options: complete.Options})
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Addr: Addr{addr}, Err: bare(err)}
	}
	l := &Listener{inner: inner, accepted: make(chan *Conn)}
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	l.workers.Go(func() { l.stop(l.serve(device, complete)) })
	return l, nil
}

func (l *Listener) serve(device *verbs.Device, config Config) error {
	places := make(chan struct{}, backlog)
	for {
		places <- struct{}{} // every handshake ends with the listener, and then frees its place
		request, err := l.inner.Next(l.ctx)
		if err != nil {
			return err
		}
		l.workers.Go(func() {
			l.answer(device, config, request)
			<-places
		})
	}
}

// answer has nobody to report a failure to but the peer, who is rejected.
func (l *Listener) answer(device *verbs.Device, config Config, request *cm.Request) {
	if _, err := decodeHello(request.Private()); err != nil {
		_ = request.Reject([]byte("this port serves softrdma streams, version 1"))
		return
	}
	c, err := establish(device, config, func(c *cm.Config) (*cm.Conn, error) { return request.Accept(l.ctx, c) })
	if err != nil {
		_ = request.Reject(nil) // unless the handshake has done so
		return
	}
	select {
	case l.accepted <- c:
	case <-l.ctx.Done():
		_ = c.abort()
	}
}

// Accept returns the next connection, which is a [*Conn].
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.accepted:
		return c, nil
	case <-l.ctx.Done():
		err := context.Cause(l.ctx)
		if errors.Is(err, backend.ErrKilled) {
			err = fmt.Errorf("%w: %w", net.ErrClosed, backend.ErrKilled)
		} else if errors.Is(err, verbs.ErrClosed) {
			err = net.ErrClosed
		}
		return nil, &net.OpError{Op: "accept", Net: network, Addr: l.Addr(), Err: err}
	}
}

// Addr returns the [Addr] that the listener is bound to.
func (l *Listener) Addr() net.Addr { return Addr{l.inner.Addr()} }

// Close stops listening, and resets the connections that Accept has not returned.
func (l *Listener) Close() error {
	l.stop(net.ErrClosed)
	err := l.inner.Close()
	l.workers.Wait()
	return err
}
