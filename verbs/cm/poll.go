package cm

import (
	"context"
	"errors"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/verbs"
)

// A poller lets many callers wait on one CQ with no goroutine of its own. One of
// them polls and sorts the completions for all, while the others sleep until
// something changes.
type poller struct {
	polling   bool
	interrupt context.CancelFunc // ends the wait of the one who polls
	pacer     backend.Pacer      // nil for a system device
	changed   wake.Broadcast     // wakes the others
	batch     [16]verbs.Completion
}

// update makes a change that a waiter may be waiting for.
func (q *queues) update(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	q.wake()
}

func (p *poller) wake() {
	if p.interrupt != nil {
		p.interrupt()
	}
	p.changed.All()
}

// noteEnd has a connection marked as drained once the CQ has been seen empty.
func (q *queues) noteEnd(c *Conn) { q.update(func() { q.ending = append(q.ending, c) }) }

// await returns once ready, which runs with mu held, reports true.
func (q *queues) await(ctx context.Context, ready func() bool) (err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !ready() {
		switch {
		case err != nil:
			return err
		case q.closed:
			return verbs.ErrClosed
		case q.polling:
			err = q.sleep(ctx)
		default:
			err = q.poll(ctx)
		}
	}
	return nil
}

// look is await without the wait: it polls the CQ once, unless another caller is doing so.
func (q *queues) look(ready func() bool) (ok bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case ready():
		return true, nil
	case q.closed:
		return false, verbs.ErrClosed
	case !q.polling:
		err = q.collect(q.cq.Poll)
	}
	return ready(), err
}

// sleep and poll need mu, and release it while they wait.
func (q *queues) sleep(ctx context.Context) error {
	changed := q.changed.Next()
	q.mu.Unlock()
	defer q.mu.Lock()
	if q.pacer != nil {
		return q.pacer.Sleep(ctx, changed)
	}
	return wake.Await(ctx, changed)
}

func (q *queues) poll(ctx context.Context) error {
	wait, interrupt := context.WithCancel(ctx)
	q.interrupt = interrupt
	err := q.collect(func(done []verbs.Completion) (int, error) { return q.cq.Wait(wait, done) })
	q.interrupt = nil
	if err == nil || errors.Is(err, context.Canceled) {
		return ctx.Err()
	}
	return err
}

// collect sorts the completions that fetch gives or, if connections are ending, all that
// are in the CQ. It needs mu, and releases it meanwhile.
func (q *queues) collect(fetch func([]verbs.Completion) (int, error)) (err error) {
	ending := q.ending
	q.polling, q.ending = true, nil
	q.mu.Unlock()

	if len(ending) > 0 {
		err = q.drain()
	} else {
		var n int
		n, err = fetch(q.batch[:])
		q.sort(q.batch[:n])
	}

	q.mu.Lock()
	for _, c := range ending {
		q.mark(c, func() { c.drained = true })
	}
	q.polling = false
	q.wake()
	return err
}

// drain sorts all that was in the CQ when it began, however fast more comes.
func (q *queues) drain() error {
	for left := q.cq.Size(); left > 0; {
		n, err := inside.Of(q.cq).Poll(q.batch[:])
		if q.sort(q.batch[:n]); n == 0 {
			return err
		}
		left -= n
	}
	return nil
}

// mark makes a change that may end a connection's messages. It needs mu.
func (q *queues) mark(c *Conn, change func()) {
	wasOver := c.over()
	if change(); !wasOver && q.shared {
		q.finished = append(q.finished, c)
	}
}

// sort takes each completion to its operation, or to the inbox.
func (q *queues) sort(done []verbs.Completion) {
	var idle []*verbs.MR
	var unused []int
	q.mu.Lock()
	for _, d := range done {
		c := q.conns[d.QPN]
		if c != nil && c.failure == nil && d.Status != verbs.Success {
			q.mark(c, func() { c.failure = d.Err() })
			c.expire(c.failure)
		}
		switch o := q.running[d.ID]; {
		case o != nil:
			o.completion, o.done = d, true
			if q.retire(o); o.abandoned {
				idle = append(idle, o.buffer)
			}
		case d.ID >= q.firstSend(): // a send of a connection that has been removed
		case c != nil && d.Op == verbs.OpRecvWrite && d.Status == verbs.Success:
			q.inbox = append(q.inbox, message{from: c, slot: int(d.ID)})
		case c != nil && d.Status == verbs.Success:
			q.inbox = append(q.inbox, message{c, int(d.ID), d.Len, d.SrcQPN})
		case q.shared:
			unused = append(unused, int(d.ID))
		}
	}
	q.mu.Unlock()
	for _, mr := range idle {
		q.release(mr)
	}
	for _, slot := range unused {
		q.repost(nil, slot)
	}
}
