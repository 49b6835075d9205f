package verbs

import (
	"context"
	"slices"
	"sync"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
)

// A CQ is a completion queue. Any number of QPs may share one.
type CQ struct {
	cqDoor
	device  *Device
	backend backend.CQ

	mu      sync.Mutex
	scratch []roce.Completion
}

// CreateCQ makes a queue for at least size completions. Give it room for every
// request that can be outstanding: one that overruns breaks, and its QPs with it.
func (d *Device) CreateCQ(size int) (*CQ, error) {
	b, err := d.backend.CreateCQ(size)
	if err != nil {
		return nil, err
	}
	cq := &CQ{device: d, backend: b}
	cq.cqDoor = inside.New(cqInside{cq})
	return remember(d, d.cqs, b, cq), nil
}

// Poll moves completions into done, oldest first, and returns how many. It never blocks,
// except that in a synctest bubble a loop that spins on it lets the clock move.
func (cq *CQ) Poll(done []Completion) (int, error) {
	n, err := cq.poll(done)
	if n == 0 {
		deviceInside{cq.device}.Idle()
	}
	return n, err
}

func (cq *CQ) poll(done []Completion) (int, error) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.scratch = slices.Grow(cq.scratch[:0], len(done))[:len(done)]
	n, err := cq.backend.Poll(cq.scratch)
	for i := range n {
		done[i].set(&cq.scratch[i])
	}
	return n, err
}

// Wait is Poll that blocks until there is at least one completion or the context ends.
// Test its error with [errors.Is]: to a deadline it may add what holds a request up.
// On a device that has failed it gives EIO once the queue is empty.
func (cq *CQ) Wait(ctx context.Context, done []Completion) (int, error) {
	if len(done) == 0 {
		return 0, refusal.Invalid("wait for completions: the slice has no room for one")
	}
	for {
		if n, err := cq.poll(done); n > 0 || err != nil {
			return n, err
		}
		if err := cq.backend.Wait(ctx); err != nil {
			return 0, err
		}
	}
}

// Next waits for one completion. If its request failed, the error is [Completion.Err].
func (cq *CQ) Next(ctx context.Context) (Completion, error) {
	var done [1]Completion
	if _, err := cq.Wait(ctx, done[:]); err != nil {
		return Completion{}, err
	}
	return done[0], done[0].Err()
}

// Arm asks for one event at the next completion or, with solicitedOnly, at the
// next that is solicited or failed. Those already in the queue make none, so
// poll after arming. Do not mix this with Wait and Next, which may arm the queue themselves.
func (cq *CQ) Arm(solicitedOnly bool) error { return cq.backend.Arm(solicitedOnly) }

// WaitEvent waits for an event that Arm asked for. One that is already there counts even if the context has ended.
func (cq *CQ) WaitEvent(ctx context.Context) error { return cq.backend.WaitEvent(ctx) }

// Size returns how many completions the queue can hold.
func (cq *CQ) Size() int { return cq.backend.Size() }

// Resize changes how many completions the queue can hold, and keeps those that are in it.
func (cq *CQ) Resize(size int) error { return cq.backend.Resize(size) }

// Close fails with EBUSY while a QP uses the queue.
func (cq *CQ) Close() error { return forget(cq.device, cq.device.cqs, cq.backend) }
