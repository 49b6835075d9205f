package cm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/verbs"
)

var errOwnQP = refusal.Invalid("the connection uses your own QP: post to that and poll its CQ")

// Send delivers one message to the peer's Recv. On RC it returns once the peer's
// device has the message, and on UC and UD once it has left. Here as in the
// other transfers, work that has started goes on when the context ends.
func (c *Conn) Send(ctx context.Context, message []byte) error {
	if err := c.checkMessage(message); err != nil {
		return err
	}
	return c.transfer(ctx, "send", message, nil, verbs.Send)
}

func (c *Conn) checkMessage(message []byte) error {
	if c.q == nil {
		return errOwnQP
	}
	limit, cure := c.q.messageSize, "raise Config.MessageSize at both ends, or use Write"
	if c.config.Transport == verbs.UD && c.q.mtu <= limit {
		limit, cure = c.q.mtu, "a datagram must fit the path MTU"
	}
	if len(message) > limit {
		return refusal.New(syscall.EMSGSIZE, "send: the message has %d bytes, and the limit is %d: %s", len(message), limit, cure)
	}
	return nil
}

// Write copies data into the peer's memory, whose application is not told.
func (c *Conn) Write(ctx context.Context, data []byte, to verbs.Remote) error {
	if c.config.Transport == verbs.UD {
		return refusal.Invalid("write: UD carries only messages of one packet, with no address in them: use Send, or connect with RC or UC")
	}
	return c.transfer(ctx, "write", data, nil, func(s verbs.Span) verbs.SendRequest { return verbs.Write(s, to) })
}

// Read fills buf from the peer's memory. Only RC can.
func (c *Conn) Read(ctx context.Context, buf []byte, from verbs.Remote) error {
	if t := c.config.Transport; t != verbs.RC {
		return refusal.Invalid("read: a READ needs a response, and on %v the peer never responds: connect with RC, or have the peer send the data", t)
	}
	return c.transfer(ctx, "read", nil, buf, func(s verbs.Span) verbs.SendRequest { return verbs.Read(s, from) })
}

// FetchAdd adds to an aligned 64-bit word in the peer's memory, atomically, and returns the word's
// earlier value. Only RC can, and the peer's region needs [verbs.RemoteAtomic].
func (c *Conn) FetchAdd(ctx context.Context, word verbs.Remote, add uint64) (old uint64, err error) {
	return c.atomic(ctx, "fetch and add", func(s verbs.Span) verbs.SendRequest { return verbs.FetchAdd(s, word, add) })
}

// CompareSwap sets a word in the peer's memory to swap if it equals compare, which
// was so if the result is compare. Otherwise it is like [Conn.FetchAdd].
func (c *Conn) CompareSwap(ctx context.Context, word verbs.Remote, compare, swap uint64) (old uint64, err error) {
	return c.atomic(ctx, "compare and swap", func(s verbs.Span) verbs.SendRequest { return verbs.CompareSwap(s, word, compare, swap) })
}

func (c *Conn) atomic(ctx context.Context, name string, request func(verbs.Span) verbs.SendRequest) (uint64, error) {
	if t := c.config.Transport; t != verbs.RC {
		return 0, refusal.Invalid("%s: an atomic needs a response, and on %v the peer never responds: connect with RC", name, t)
	}
	var old [8]byte
	err := c.transfer(ctx, name, nil, old[:], request)
	return binary.NativeEndian.Uint64(old[:]), err
}

// transfer runs a request on a buffer of its own, so that the device never
// touches the caller's memory, not even after the context has ended.
func (c *Conn) transfer(ctx context.Context, name string, out, in []byte, request func(verbs.Span) verbs.SendRequest) error {
	if c.q == nil {
		return errOwnQP
	}
	n := len(out) + len(in)
	o, err := c.reserve(ctx)
	if err == nil {
		defer c.q.abandon(o)
		err = c.q.lend(o, n)
	}
	if err == nil {
		copy(o.buffer.Bytes(), out)
		err = c.run(ctx, o, request(o.buffer.Slice(0, n)))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	copy(in, o.buffer.Bytes())
	return nil
}

// Do posts a request and waits for its completion: immediate data, a flush,
// or a transfer without a copy, from a region of [Conn.Register]. It sets the
// request's ID, has it signaled and, on UD, sets its destination.
func (c *Conn) Do(ctx context.Context, request verbs.SendRequest) (verbs.Completion, error) {
	if c.q == nil {
		return verbs.Completion{}, errOwnQP
	}
	o, err := c.reserve(ctx)
	if err != nil {
		return verbs.Completion{}, err
	}
	defer c.q.abandon(o)
	if err := c.run(ctx, o, request); err != nil {
		return verbs.Completion{}, err
	}
	return o.completion, nil
}

// reserve waits for a place in the send queue.
func (c *Conn) reserve(ctx context.Context) (o *operation, err error) {
	if err := cmp.Or(c.session.cause(), ctx.Err(), c.checkSending()); err != nil {
		return nil, err
	}
	err = c.q.await(ctx, func() bool {
		o = c.takePlace()
		return o != nil || c.removed
	})
	if err == nil && o == nil {
		err = verbs.ErrClosed
	}
	return o, c.session.explain(err)
}

func (c *Conn) checkSending() error {
	if c.config.Transport == verbs.UD && c.destination.Load() == nil {
		return errNoDestination
	}
	return nil
}

// takePlace returns nil if the send queue has no place free. It needs q.mu.
func (c *Conn) takePlace() *operation {
	if c.sending == sendDepth || c.removed {
		return nil
	}
	return c.q.newOperation(c)
}

func (c *Conn) post(o *operation, request verbs.SendRequest) error {
	_, err := c.qp.PostSend(c.WithDestination(request).WithID(o.id).Signaled())
	o.posted = err == nil
	return c.session.explain(err)
}

func (c *Conn) run(ctx context.Context, o *operation, request verbs.SendRequest) error {
	if err := c.post(o, request); err != nil {
		return err
	}
	var done bool
	var failure error
	err := c.q.await(ctx, func() bool {
		done, failure = o.done, c.failure
		return done || c.removed
	})
	switch {
	case err != nil:
		return err
	case !done:
		return verbs.ErrClosed
	case o.completion.Status == verbs.Flushed:
		return cmp.Or(c.session.cause(), failure)
	}
	return o.completion.Err()
}

// Recv returns the next message, which is the caller's to keep. After the last
// message of a peer that has disconnected, it returns [io.EOF]. A WRITE with
// immediate data arrives as an empty message.
func (c *Conn) Recv(ctx context.Context) ([]byte, error) {
	if c.q == nil {
		return nil, errOwnQP
	}
	var next inbound
	if err := c.q.await(ctx, func() bool { return next.take(c) }); err != nil {
		return nil, err
	}
	return next.open(c)
}

// An inbound is a connection's next message or, if it holds none, the end of its messages.
type inbound struct {
	message message
	found   bool
}

// take reports whether either has come. It needs q.mu.
func (in *inbound) take(c *Conn) bool {
	in.message, in.found = c.q.take(func(from *Conn) bool { return from == c })
	return in.found || c.over()
}

func (in *inbound) open(c *Conn) ([]byte, error) {
	if !in.found {
		return nil, c.whyOver()
	}
	return c.q.open(in.message)
}

// whyOver returns what ends the messages of a connection that is over.
func (c *Conn) whyOver() error {
	cause := c.session.cause()
	c.q.mu.Lock()
	defer c.q.mu.Unlock()
	switch {
	case c.removed:
		return verbs.ErrClosed
	case errors.Is(cause, backend.ErrKilled):
		return cause
	case c.failure != nil && (cause == nil || !errors.Is(c.failure, verbs.Flushed)):
		if errors.Is(c.failure, verbs.LocalLengthError) {
			return fmt.Errorf("the peer sent a message of more than %d bytes: give both ends the same Config.MessageSize (%w)", c.q.messageSize, verbs.LocalLengthError)
		}
		return c.failure
	case errors.Is(cause, ErrDisconnected):
		return io.EOF
	}
	return c.cause()
}

// open copies a message out, and gives its buffer back to the device.
func (q *queues) open(m message) ([]byte, error) {
	defer q.repost(m.from, m.slot)
	if err := m.from.session.cause(); errors.Is(err, backend.ErrKilled) {
		return nil, err // a crashed host reads no more messages
	}
	data := q.slotsOf(m.slot).bytes(m.slot)[:m.length]
	if m.from.config.Transport != verbs.UD {
		return bytes.Clone(data), nil
	}
	return bytes.Clone(data[verbs.GRHLen:]), m.from.learnDestination(data, m.srcQPN)
}
