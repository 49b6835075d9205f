package agent

import (
	"errors"
	"io"
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
)

// An endpoint is an application of the connection manager, which listens or
// dials. It never waits, and goes as far as it can at each poll.
type endpoint struct {
	handle   protocol.Handle
	listener *cm.Listener
	holds    bool // leaves requests unanswered
	held     []*cm.Request
	attempt  *cm.Attempt
	conn     *cm.Conn // the first
	over     bool     // the end of conn has been reported
	others   []io.Closer
}

// Linux adds the ACK timeout of a side that dials to its wait for the REP, so only a listener's can be out of every case's way.
const (
	listenTimeout = time.Minute
	dialTimeout   = time.Second
)

func cmConfig(app *protocol.App, timeout time.Duration) *cm.Config {
	options := verbs.ConnectOptions{Source: app.Addr, Timeout: timeout}
	return &cm.Config{Transport: verbs.Transport(app.Transport), Private: app.Private, Depth: 4, Options: options}
}

func (a *Agent) listen(c *protocol.Call, r *protocol.Reply) error {
	if c.App == nil {
		return missing("app")
	}
	l, err := cm.Listen(a.device, netip.AddrPortFrom(c.App.Addr, 0), cmConfig(c.App, listenTimeout))
	if err == nil {
		e := &endpoint{listener: l, holds: c.App.Hold}
		e.handle = a.keep(e)
		r.Object, r.Port = e.handle, l.Addr().Port()
	}
	return err
}

func (a *Agent) dial(c *protocol.Call, r *protocol.Reply) error {
	if c.App == nil {
		return missing("app")
	}
	attempt, err := cm.StartDial(a.device, netip.AddrPortFrom(c.App.Peer, c.App.Port), cmConfig(c.App, dialTimeout))
	if err == nil {
		e := &endpoint{attempt: attempt}
		e.handle = a.keep(e)
		r.Object = e.handle
	}
	return err
}

func (*Agent) reject(e *endpoint, c *protocol.Call, _ *protocol.Reply) error {
	if len(e.held) == 0 {
		return errors.New("the endpoint holds no request")
	}
	request := e.held[0]
	e.held = e.held[1:]
	return request.Reject(c.Data)
}

func (*Agent) message(e *endpoint, c *protocol.Call, _ *protocol.Reply) error {
	if e.conn == nil {
		return errors.New("the endpoint has no connection")
	}
	return inside.Of(e.conn).Post(c.Data)
}

// Close releases everything, which rejects what is held and disconnects what is connected.
func (e *endpoint) Close() error {
	var errs []error
	for _, request := range e.held {
		errs = append(errs, request.Reject(nil))
	}
	if e.attempt != nil {
		e.others = append(e.others, e.attempt)
	}
	if e.listener != nil {
		e.others = append(e.others, e.listener)
	}
	for _, c := range e.others {
		errs = append(errs, c.Close())
	}
	*e = endpoint{handle: e.handle}
	return errors.Join(errs...)
}

func (e *endpoint) poll(r *protocol.Reply) {
	report := func(n protocol.Notice) {
		n.Object = e.handle
		r.Notices = append(r.Notices, n)
	}
	switch conn, request, err := e.next(); {
	case conn != nil:
		if e.others = append(e.others, conn); e.conn == nil {
			e.conn = conn
		}
		report(protocol.Notice{Kind: protocol.NoticeConnected, Data: conn.Private()})
	case request != nil:
		e.held = append(e.held, request)
		report(protocol.Notice{Kind: protocol.NoticeRequested, Data: request.Private()})
	case err != nil:
		if rejection, ok := errors.AsType[*cm.RejectError](err); ok {
			report(protocol.Notice{Kind: protocol.NoticeRejected, Data: rejection.Private, Reason: uint16(rejection.Reason)})
		} else {
			report(protocol.Notice{Kind: protocol.NoticeFailed, Text: err.Error()})
		}
	}
	if e.conn == nil || e.over {
		return
	}
	switch data, found, err := inside.Of(e.conn).PollRecv(); {
	case found:
		report(protocol.Notice{Kind: protocol.NoticeReceived, Data: data})
	case errors.Is(err, io.EOF):
		e.over = true
		report(protocol.Notice{Kind: protocol.NoticeDisconnected})
	case err != nil:
		e.over = true
		report(protocol.Notice{Kind: protocol.NoticeFailed, Text: err.Error()})
	}
}

func (e *endpoint) next() (conn *cm.Conn, request *cm.Request, err error) {
	switch {
	case len(e.others)+len(e.held) >= MaxObjects:
	case e.attempt != nil:
		if conn, err = inside.Of(e.attempt).Poll(); conn != nil || err != nil {
			e.attempt = nil
		}
	case e.listener != nil && e.holds:
		request, err = inside.Of(e.listener).PollNext()
	case e.listener != nil:
		conn, err = inside.Of(e.listener).PollAccept()
	}
	return conn, request, err
}
