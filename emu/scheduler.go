package emu

import (
	"context"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// A scheduler is what the [wire.Scheduler] of a link does on either clock.
type scheduler struct{ link *Link }

func (s scheduler) Now() time.Duration { return s.link.network.Now() }

func (s scheduler) Uint64() uint64 {
	s.link.network.mu.Lock()
	defer s.link.network.mu.Unlock()
	return s.link.random.Uint64()
}

func (s scheduler) Attach(engine wire.Engine) {
	l, n := s.link, s.link.network
	l.orders.Lock()
	defer l.orders.Unlock()
	n.mu.Lock()
	if !l.dead {
		l.engine = engine
		l.stepAt(n.Now())
		n.rouse()
	}
	n.mu.Unlock()
	if l.device, _ = engine.(device); l.dead || l.down {
		l.tellDevice()
	}
}

// HoldsDeviceBack has a device keep its packets while a lossless switch has paused its link.
func (s scheduler) HoldsDeviceBack() bool {
	l, n := s.link, s.link.network
	if !n.config.Lossless {
		return false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	defer n.rouse()
	return !l.dead && l.port.Blocked(n.Now())
}

// A virtualScheduler serves a network that keeps its own time.
type virtualScheduler struct{ scheduler }

func (s virtualScheduler) Poll() { s.link.network.poll() }

func (s virtualScheduler) Wait(ctx context.Context, done <-chan struct{}) error {
	n := s.link.network
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.wait(ctx, done)
}

// A realScheduler serves a network that follows package time.
type realScheduler struct{ scheduler }

// Poll has nothing to do, because the network runs on a timer.
func (realScheduler) Poll() {}

func (s realScheduler) Wait(ctx context.Context, done <-chan struct{}) error {
	if ctx.Err() != nil {
		s.Idle() // the wait is a poll
	}
	return s.link.network.pump.wait(ctx, done)
}

// Idle follows a poll that found nothing. It may sleep.
func (s realScheduler) Idle() { s.link.network.pump.idle(s.link) }

// InBubble reports whether the clock is that of a synctest bubble.
func (s realScheduler) InBubble() bool { return s.link.network.pump.bubble }

// Epoch returns the moment of time 0.
func (s realScheduler) Epoch() time.Time { return s.link.network.pump.start }

// StableOrder asks the device to put work that was posted at one time in an order of its own.
func (realScheduler) StableOrder() {}
