package nic

import (
	"context"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/wire"
)

// A realTimeScheduler is a [wire.Scheduler] whose clock is package time's, and perhaps that of a synctest bubble.
// A device on it must behave the same whatever the order of the calls that are made at one instant.
type realTimeScheduler interface {
	// Epoch returns the moment of the scheduler's time 0.
	Epoch() time.Time
	// Idle follows a poll that found nothing. It may sleep, since a bubble's clock stands still under a spin.
	Idle()
	// InBubble reports whether the clock is a bubble's.
	InBubble() bool
}

// Idle ends a call of the application's that has polled in vain. It may sleep, so the caller must hold no mutex.
func (n *NIC) Idle() {
	if n.realTime != nil {
		n.realTime.Idle()
	}
}

// Sleep is Wait for a caller who knows that somebody else keeps the device going.
func (n *NIC) Sleep(ctx context.Context, done <-chan struct{}) error {
	if n.realTime != nil {
		return n.scheduler.Wait(ctx, done)
	}
	return wake.Await(ctx, done)
}

// sortByDestination hides the order in which goroutines gave rise to packets for different peers.
func sortByDestination(packets [][]byte) {
	slices.SortStableFunc(packets, func(a, b []byte) int { return wire.Destination(a).Compare(wire.Destination(b)) })
}

// scheduled is the device as a [wire.Scheduler] sees it.
type scheduled struct{ *NIC }

func (s scheduled) Step() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wakesAt = max(s.step(false), s.Now())
	return s.wakesAt
}

func (s scheduled) Unready() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unready = !s.closed && s.turnsPeerAway()
	return s.unready
}

func (n *NIC) turnsPeerAway() bool { return n.engine.Unready() || n.manager.Unready() }

// SetDown, Kill and Unplug take the scheduler's word of what has befallen the link.

func (s scheduled) SetDown(down bool) {
	s.Lock()
	defer s.Unlock()
	if !s.closed {
		s.NIC.SetDown(down)
	}
}

func (s scheduled) Kill() {
	s.Lock()
	defer s.Unlock()
	if !s.closed {
		s.NIC.Kill()
	}
}

func (s scheduled) Unplug() {
	s.Lock()
	defer s.Unlock()
	if !s.closed {
		s.NIC.Unplug()
	}
}
