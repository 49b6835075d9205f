package uverbs

import (
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/engine/check"
	"github.com/softrdma/softrdma/internal/host/hang"
	"github.com/softrdma/softrdma/wire"
)

// This file tells the checker when to release the requests that --check holds back.

// answeredDoorbells releases what a thread is waiting for.
func (in *inspector) answeredDoorbells() {
	if in == nil {
		return
	}
	if thread, asleep, progress := in.shared.TakeWaiter(); thread != 0 {
		in.Waiting(check.Wait{Thread: thread, Asleep: asleep, Outdated: progress != in.page.shared.Progress.Load()}, in.device.nic.Now())
	}
	in.setTimer()
}

func (in *inspector) setTimer() {
	switch due := in.Due(); {
	case due == wire.Never:
		in.shared.Holding.Store(0)
	case due < in.timerDue:
		in.timerDue = due
		in.timer.Reset(due - in.device.nic.Now())
	}
}

// expire releases requests whose time is up. On a busy machine their thread may have had none of that time, so it gets a turn first.
func (in *inspector) expire() {
	n := in.device.nic
	n.Lock()
	defer n.Unlock()
	due := n.Now()
	for _, thread := range in.Overdue(due) {
		n.Unlock()
		hang.AwaitTurn(int(thread), func() bool { return in.calling(thread) })
		n.Lock()
	}
	if in.timerDue = wire.Never; !in.page.closed.Load() {
		in.page.answerDoorbells()
		in.Expire(due, n.Now())
		in.setTimer()
	}
}

// calling takes the lock itself, which keeps the page mapped.
func (in *inspector) calling(thread uint32) bool {
	in.device.nic.Lock()
	defer in.device.nic.Unlock()
	return !in.page.closed.Load() && in.shared.Calling(thread)
}

// handOver follows a call that has closed a region. The call lasts until the requests that this has released are
// polled, so that they take no longer, as their thread sees it, than they would without --check.
func (in *inspector) handOver(c *call) error {
	if in == nil {
		return nil
	}
	const longest, step = 250 * time.Millisecond, 200 * time.Microsecond
	awaited := in.HandOver(in.shared.Calling)
	unpolled := func(qp *check.QP) bool {
		for cq := range in.page.cqs.All() {
			if cq.checked == qp.SendCQ {
				return !qp.Finished() || cq.live() > 0
			}
		}
		return false
	}
	for end := time.Now().Add(longest); slices.ContainsFunc(awaited, unpolled) && time.Now().Before(end); {
		in.device.nic.SendNow()
		if err := c.unlocked(func() error { time.Sleep(step); return nil }); err != nil {
			return err
		}
	}
	return nil
}

// ReleaseHeld sends the requests that --check is holding back, because a process is about to exit.
func (d *Device) ReleaseHeld() {
	d.nic.Lock()
	defer d.nic.Unlock()
	d.answerDoorbells()
	for p := range d.pages.All() {
		p.inspector.Release()
	}
	d.nic.SendNow()
}
