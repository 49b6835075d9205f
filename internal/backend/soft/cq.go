package soft

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/internal/engine/check"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/roce"
)

type arming uint8

const (
	disarmed arming = iota
	armedForSolicited
	armedForAll
)

type engineCQ struct {
	engineObject
	size    int
	entries ring.Ring[cqEntry]
	users   int
	senders map[*engineQP]struct{}
	overran bool
	armed   arming
	events  int

	checked check.CQ
	armedAt *diag.Stack

	// pollable says that Poll has something to return, so that an empty one needs no lock.
	pollable        atomic.Bool
	ready, notified wake.Signal
}

type cqEntry struct {
	roce.Completion
	slots *int // the count of its QP's send slots in use
}

// CreateCQ makes a completion queue.
func (e *Engine) CreateCQ(size int) (backend.CQ, error) {
	if err := refusal.InRange("the CQ's size", size, 1, e.info.MaxCQSize); err != nil {
		return nil, err
	}
	cq := &engineCQ{engineObject: engineObject{engine: e}, size: size, ready: wake.NewSignal(), notified: wake.NewSignal()}
	cq.senders = make(map[*engineQP]struct{})
	if err := e.do(func() error {
		if err := e.room(profile.CQs, "CQs", len(e.cqs)); err != nil {
			return err
		}
		e.cqs[cq] = struct{}{}
		e.inspector.sizedCQ(cq)
		cq.pollable.Store(e.failed.Load())
		return nil
	}); err != nil {
		return nil, err
	}
	return cq, nil
}

// A cqFeed leads from one QP into a CQ.
type cqFeed struct {
	cq *engineCQ
	qp *engineQP
}

func (f *cqFeed) Push(c *roce.Completion) bool {
	cq := f.cq
	if c.Status != roce.Success {
		f.qp.suspect(c.Status)
	}
	if cq.entries.Len() == cq.size && !cq.overran {
		cq.overran = true
		cq.engine.raise(backend.Event{Kind: roce.EventCQError, CQ: cq, Why: backend.ErrOverrun.Error()})
		cq.notify(true) // no later completion can wake the waiter
	}
	if cq.overran {
		return false
	}
	*cq.entries.Push() = cqEntry{*c, f.qp.slots}
	cq.engine.inspector.pushed(c)
	cq.notify(c.Solicited)
	return true
}

// notify makes the event that the queue is armed for, if any.
func (cq *engineCQ) notify(solicited bool) {
	if cq.armed == armedForAll || cq.armed == armedForSolicited && solicited {
		cq.armed = disarmed
		cq.events++
		cq.notified.Set()
	}
}

func (f *cqFeed) Publish() {
	f.cq.pollable.Store(true)
	f.cq.ready.Set()
}

func (cq *engineCQ) Poll(out []roce.Completion) (n int, err error) {
	if !cq.pollable.Load() {
		cq.engine.inspector.waiting()
		if cq.engine.nic.Poll(); !cq.pollable.Load() {
			return 0, nil
		}
	}
	if err := cq.lock(); err != nil {
		cq.ready.Set()
		return 0, err
	}
	defer cq.unlock()
	for ; n < len(out) && cq.entries.Len() > 0; n++ {
		entry := cq.entries.Front()
		out[n] = entry.Completion
		*entry.slots -= entry.Slots
		cq.entries.Pop()
	}
	if cq.entries.Len() > 0 || cq.overran {
		cq.ready.Set()
	} else {
		cq.pollable.Store(cq.engine.failed.Load())
	}
	if n == 0 && cq.entries.Len() == 0 && cq.overran {
		return 0, backend.ErrOverrun
	}
	return n, nil
}

func (cq *engineCQ) Wait(ctx context.Context) error {
	cq.engine.inspector.blocking()
	err := cq.engine.await(ctx, cq.ready, func() bool { return cq.entries.Len() == 0 })
	if errors.Is(err, context.DeadlineExceeded) {
		return cq.explainTimeout(err)
	}
	return err
}

// explainTimeout adds the one cause that no completion will report, since a QP may wait for a receive for ever.
func (cq *engineCQ) explainTimeout(err error) error {
	cq.engine.nic.Lock()
	defer cq.engine.nic.Unlock()
	var held []uint32
	for q := range cq.senders {
		if q.qp.AwaitsReceive() {
			held = append(held, q.Number())
		}
	}
	if len(held) == 0 {
		return err
	}
	return fmt.Errorf("%w: QP %#06x is still sending to a peer that has no receive posted", err, slices.Min(held))
}

func (cq *engineCQ) Arm(solicitedOnly bool) error {
	how := armedForAll
	if solicitedOnly {
		how = armedForSolicited
	}
	return cq.do(func() error {
		cq.armed = max(cq.armed, how)
		cq.engine.inspector.armed(cq)
		return nil
	})
}

func (cq *engineCQ) PollEvent() (found bool, err error) {
	err = cq.do(func() error {
		if found = cq.events > 0; found {
			cq.events--
		}
		return nil
	})
	if found || err != nil {
		cq.notified.Set() // for another waiter
	}
	return found, err
}

func (cq *engineCQ) WaitEvent(ctx context.Context) error {
	cq.engine.inspector.sleeping(cq)
	for {
		if found, err := cq.PollEvent(); found || err != nil {
			return err
		}
		if err := cq.engine.await(ctx, cq.notified, func() bool { return cq.events == 0 }); err != nil {
			return err
		}
	}
}

// purge removes the completions of a QP.
func (cq *engineCQ) purge(qpn uint32) {
	for range cq.entries.Len() {
		if entry := cq.entries.Take(); entry.QPN != qpn {
			*cq.entries.Push() = entry
		}
	}
}

func (cq *engineCQ) Size() int {
	cq.engine.nic.Lock()
	defer cq.engine.nic.Unlock()
	return cq.size
}

func (cq *engineCQ) Resize(size int) error {
	return cq.do(func() error {
		if n := cq.entries.Len(); size < n {
			return refusal.Invalid("resize CQ to %d: it holds %d completions: poll them first", size, n)
		}
		err := refusal.InRange("the CQ's size", size, 1, cq.engine.info.MaxCQSize)
		if err == nil {
			cq.size = size
			cq.engine.inspector.sizedCQ(cq)
		}
		return err
	})
}

func (cq *engineCQ) Close() error {
	return cq.close(func() error {
		if cq.users > 0 {
			return refusal.New(syscall.EBUSY, "close CQ: %d queues of open QPs still use it", cq.users)
		}
		delete(cq.engine.cqs, cq)
		cq.wakeAll()
		return nil
	})
}

func (cq *engineCQ) wakeAll() {
	cq.pollable.Store(true)
	cq.ready.Set()
	cq.notified.Set()
}
