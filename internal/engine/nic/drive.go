package nic

import (
	"context"
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/wire"
)

// While the application polls, its own goroutine takes the steps, and the
// background goroutine would only compete with it for the lock and a CPU. It
// then stands by, and looks now and then whether the polling has stopped.
const (
	standbyPolls = 4
	standbyTime  = time.Millisecond
	// spinTime is how long a wait polls before it sleeps. Waking costs about as much.
	spinTime = 50 * time.Microsecond
)

// Now returns the device's time. It needs no lock.
func (n *NIC) Now() time.Duration {
	if n.scheduler != nil {
		return n.scheduler.Now()
	}
	return time.Since(n.start)
}

// run is the background goroutine.
func (n *NIC) run() {
	defer close(n.stopped)
	timer := time.NewTimer(wire.Never)
	defer timer.Stop()
	for {
		n.mu.Lock()
		switch {
		case n.closed:
			n.mu.Unlock()
			return
		case n.linkBroken:
			n.mu.Unlock()
			<-n.resume
		case n.polled():
			n.wakesAt = 0
			n.mu.Unlock()
			n.standBy(timer)
		default:
			next := n.step(false)
			n.wakesAt = next
			n.mu.Unlock()
			if next == wire.Never {
				n.link.Wait(wire.Never)
			} else if now := n.Now(); next > now {
				n.link.Wait(next - now)
			}
		}
	}
}

func (n *NIC) polled() bool { return n.polls.Swap(0) >= standbyPolls }

func (n *NIC) standBy(timer *time.Timer) {
	for !n.relieved.Load() {
		timer.Reset(standbyTime)
		select {
		case <-n.resume:
			return
		case <-timer.C:
			if !n.polled() {
				return
			}
		}
	}
	<-n.resume
}

// Poll takes a step on behalf of a caller that found nothing to do, unless
// somebody else is at work. It waits for nothing but a [courier]'s receiver to end a step, and must not be called with the lock.
func (n *NIC) Poll() {
	if n.scheduler != nil {
		n.scheduler.Poll()
		return
	}
	n.polls.Add(1)
	if !n.mu.TryLock() {
		return
	}
	n.errand.possible = n.courier != nil
	n.step(true)
	visit := n.errand.visit
	n.errand = errand{}
	n.Unlock()
	if visit != nil {
		visit()
	}
}

// Relieve promises polling until the next Resume, so that the background
// goroutine need not look. With no CPU to spare, each look delays a message.
func (n *NIC) Relieve() { n.relieved.Store(true) }

// Resume hands the stepping back to the background goroutine at once. A poller calls it before it sleeps.
func (n *NIC) Resume() {
	n.relieved.Store(false)
	n.polls.Store(0)
	n.resume.Set()
}

// SendNow transmits what is ready, which spares a lone request the wait for the next step. It needs the lock.
func (n *NIC) SendNow() {
	if n.scheduler == nil && !n.closed {
		now := n.Now()
		n.replies.sent(now)
		n.transmit(now)
		n.journal.flush()
	}
}

// Wait keeps the device going until it can receive from done or the context
// ends. It must not be called with the lock.
func (n *NIC) Wait(ctx context.Context, done <-chan struct{}) error {
	if n.scheduler != nil {
		return n.scheduler.Wait(ctx, done)
	}
	if ctx.Err() != nil { // the wait is a poll
		n.Poll()
		return wake.Await(ctx, done)
	}
	for end := n.Now() + spinTime; n.Now() < end && ctx.Err() == nil; n.Poll() {
		select {
		case <-done:
			return nil
		default:
		}
	}
	n.Resume()
	return wake.Await(ctx, done)
}
