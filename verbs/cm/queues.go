package cm

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/verbs"
)

const (
	// sendDepth is how many calls one connection can have in progress. Others wait their turn.
	sendDepth = 16
	// flushPatience bounds the wait for an adapter to flush a QP that is closing.
	flushPatience = time.Second
)

// queues are the PD, CQ and buffers behind one connection or, with an SRQ, many.
type queues struct {
	pd          *verbs.PD
	cq          *verbs.CQ
	shared      bool
	slots       *slots
	datagrams   *slots // nil until srqFor needs them
	depth       int
	messageSize int
	mtu         int

	members sync.Mutex // held while a QP is made or destroyed
	count   int

	// The back end's events take mu, so it is never held across a call into verbs.
	mu       sync.Mutex
	conns    map[uint32]*Conn // by QP number
	inbox    []message
	ending   []*Conn // over, but with completions perhaps still in the CQ
	finished []*Conn // over, and not yet reported by Shared.Recv
	closed   bool
	poller
	operations
}

// traffic is the state that a connection has in its queues.
type traffic struct {
	sending   int
	published bool
	drained   bool  // it is over, and its completions have been seen
	failure   error // the first completion that failed
	removed   bool
}

func (t *traffic) over() bool { return t.drained || t.failure != nil || t.removed }

// A message is a receive that has completed.
type message struct {
	from         *Conn
	slot, length int
	srcQPN       uint32
}

func newQueues(device *verbs.Device, config *Config, shared bool) (*queues, error) {
	pd, err := device.AllocPD()
	if err != nil {
		return nil, err
	}
	q := &queues{pd: pd, shared: shared, depth: config.Depth, messageSize: config.MessageSize, mtu: device.Info().MTU, conns: map[uint32]*Conn{}}
	q.running, q.buffers = map[uint64]*operation{}, map[*verbs.MR]struct{}{}
	q.pacer, _ = inside.Of(device).Backend().(backend.Pacer)
	if q.cq, err = device.CreateCQ(q.depth + sendDepth); err == nil {
		q.slots, err = newSlots(pd, 0, q.depth, q.messageSize, shared)
	}
	if err != nil {
		_ = q.close() // err says more
		return nil, err
	}
	return q, nil
}

// The ID of a receive is its slot. Those of the datagrams' slots follow the others, and the IDs of sends lie above both.
func (q *queues) firstSend() uint64 { return 2 * uint64(q.depth) }

func (q *queues) slotsOf(slot int) *slots {
	if slot < q.depth {
		return q.slots
	}
	return q.datagrams
}

// repost can fail only for a queue that is closed, which needs no receives.
func (q *queues) repost(c *Conn, slot int) {
	if s := q.slotsOf(slot); s.srq != nil {
		_, _ = s.srq.PostRecv(s.receive(slot))
	} else {
		_, _ = c.qp.PostRecv(s.receive(slot))
	}
}

// srqFor returns the SRQ for a new QP, or nil. Anybody can send to a UD QP, and a datagram that is too long
// for its receive would break it, so shared UD QPs get receives of their own where messages are short.
func (q *queues) srqFor(transport verbs.Transport) (srq *verbs.SRQ, err error) {
	if !q.shared || transport != verbs.UD || q.messageSize >= q.mtu {
		return q.slots.srq, nil
	}
	if q.datagrams == nil {
		if q.datagrams, err = newSlots(q.pd, q.depth, q.depth, q.mtu, true); err != nil {
			return nil, err
		}
	}
	return q.datagrams.srq, nil
}

// add makes a connection's QP.
func (q *queues) add(c *Conn) (err error) {
	q.members.Lock()
	defer q.members.Unlock()
	srq, err := q.srqFor(c.config.Transport)
	if err != nil {
		return err
	}
	receives := q.depth
	if q.datagrams != nil {
		receives *= 2
	}
	if need := receives + (q.count+1)*sendDepth; need > q.cq.Size() {
		if err := q.cq.Resize(max(need, min(2*need, q.pd.Device().Info().MaxCQSize))); err != nil {
			return err
		}
	}
	c.qp, err = q.pd.CreateQP(verbs.QPConfig{
		Transport: c.config.Transport, SendCQ: q.cq, SRQ: srq, SendDepth: sendDepth, RecvDepth: q.depth, RecvSpans: 1,
	})
	if err == nil {
		q.count++
		q.update(func() { q.conns[c.qp.Number()] = c })
	}
	return err
}

// remove destroys the QP of a connection, which must be in ERR.
func (q *queues) remove(c *Conn) error {
	if c.qp == nil {
		return nil
	}
	if q.shared {
		// Destroying a QP may discard its completions, and with them the SRQ's buffers.
		q.update(func() { c.drained, c.published, q.ending = false, false, append(q.ending, c) })
		ctx, cancel := context.WithTimeout(context.Background(), flushPatience)
		defer cancel()
		_ = q.await(ctx, func() bool { return c.drained }) // it has to go in any case
	}
	q.members.Lock()
	defer q.members.Unlock()
	var unread []message
	q.update(func() {
		c.removed = true
		delete(q.conns, c.qp.Number())
		q.finished = slices.DeleteFunc(q.finished, func(other *Conn) bool { return other == c })
		q.inbox = slices.DeleteFunc(q.inbox, func(m message) bool {
			if m.from == c {
				unread = append(unread, m)
			}
			return m.from == c
		})
	})
	err := c.qp.Close()
	q.count--
	q.cancelOperations(c)
	for _, m := range unread {
		q.repost(c, m.slot)
	}
	return err
}

// take removes the oldest message whose connection is wanted. It needs mu.
func (q *queues) take(wanted func(*Conn) bool) (m message, ok bool) {
	i := slices.IndexFunc(q.inbox, func(m message) bool { return wanted(m.from) })
	if i < 0 {
		return m, false
	}
	m = q.inbox[i]
	q.inbox = slices.Delete(q.inbox, i, i+1)
	return m, true
}

func (q *queues) close() error {
	var errs []error
	var buffers map[*verbs.MR]struct{}
	q.lending.Lock()
	defer q.lending.Unlock()
	q.update(func() { q.closed, buffers, q.buffers, q.spare = true, q.buffers, nil, nil })
	for mr := range buffers {
		errs = append(errs, mr.Close())
	}
	errs = append(errs, q.slots.close(), q.datagrams.close())
	if q.cq != nil {
		errs = append(errs, q.cq.Close())
	}
	return firstFailure(append(errs, q.pd.Close()))
}
