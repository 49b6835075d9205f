package cm

import (
	"cmp"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/verbs"
)

// Calls that never wait, for the rest of this module, through package inside. With them one
// goroutine serves several connections. Each gives nil and no error if there is nothing yet.

type (
	connDoor     = inside.Door[connInside]
	listenerDoor = inside.Door[listenerInside]
	attemptDoor  = inside.Door[attemptInside]

	connInside     struct{ conn *Conn }
	listenerInside struct{ listener *Listener }
	attemptInside  struct{ attempt *Attempt }
)

// Post starts a [Conn.Send] and leaves it to go on. It fails if the send queue is full.
func (i connInside) Post(message []byte) error {
	c := i.conn
	if err := cmp.Or(c.checkMessage(message), c.session.cause(), c.checkSending()); err != nil {
		return err
	}
	c.q.mu.Lock()
	o := c.takePlace()
	c.q.mu.Unlock()
	if o == nil {
		return refusal.New(syscall.ENOMEM, "send: %d messages are already on their way, or the connection is closed", sendDepth)
	}
	defer c.q.abandon(o)
	if err := c.q.lend(o, len(message)); err != nil {
		return err
	}
	copy(o.buffer.Bytes(), message)
	return c.post(o, verbs.Send(o.buffer.Slice(0, len(message))))
}

// PollRecv is [Conn.Recv]. A message may be empty, so found says whether there was one.
func (i connInside) PollRecv() (data []byte, found bool, err error) {
	c := i.conn
	if c.q == nil {
		return nil, false, errOwnQP
	}
	var next inbound
	if ready, err := c.q.look(func() bool { return next.take(c) }); !ready {
		return nil, false, err
	}
	data, err = next.open(c)
	return data, err == nil, err
}

// PollAccept is [Listener.Accept].
func (i listenerInside) PollAccept() (*Conn, error) {
	l := i.listener
	for {
		if err := l.session.cause(); err != nil {
			return nil, l.failure(err)
		}
		if c, progress, err := l.acceptStep(); c != nil || !progress || err != nil {
			return c, l.failure(err)
		}
	}
}

// PollNext is [Listener.Next].
func (i listenerInside) PollNext() (*Request, error) {
	l := i.listener
	if err := l.session.cause(); err != nil {
		return nil, l.failure(err)
	}
	return l.takeRequest(false), nil
}

// Poll is [Attempt.Wait].
func (i attemptInside) Poll() (*Conn, error) { return i.attempt.poll() }
