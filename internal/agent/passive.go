package agent

import (
	"context"
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/wire"
)

// A PassiveLink is a link in virtual time whose device never moves the clock.
// Only the scripted peer then does, and no timer runs out behind its back.
type PassiveLink struct {
	wire.Link
	scheduler *passiveScheduler
}

// Passive wraps a link in virtual time.
func Passive(link wire.Link) PassiveLink {
	return PassiveLink{link, &passiveScheduler{Scheduler: link.Info().Scheduler, slowdown: 1}}
}

// Info describes the link, with the device's own view of the scheduler.
func (l PassiveLink) Info() wire.LinkInfo {
	info := l.Link.Info()
	info.Scheduler = l.scheduler
	return info
}

// SlowDown has the device's clock run that many times slower than the network's, from
// now on. Call it while the network stands still and the device has no timer running.
func (l PassiveLink) SlowDown(factor float64) {
	s := l.scheduler
	s.deviceStart, s.networkStart, s.slowdown = s.Now(), s.Scheduler.Now(), factor
}

type passiveScheduler struct {
	wire.Scheduler
	slowdown                  float64
	deviceStart, networkStart time.Duration // the two clocks when the slowdown was set
}

func (s *passiveScheduler) Now() time.Duration {
	return s.deviceStart + time.Duration(float64(s.Scheduler.Now()-s.networkStart)/s.slowdown)
}

func (s *passiveScheduler) Attach(engine wire.Engine) { s.Scheduler.Attach(slowEngine{engine, s}) }

func (*passiveScheduler) Poll() {}

func (*passiveScheduler) Wait(ctx context.Context, done <-chan struct{}) error {
	return wake.Await(ctx, done)
}

// A slowEngine gives its deadlines in the network's time.
type slowEngine struct {
	wire.Engine
	clock *passiveScheduler
}

func (e slowEngine) Step() time.Duration {
	s, deadline := e.clock, e.Engine.Step()
	if deadline == wire.Never {
		return deadline
	}
	wait := float64(deadline-s.Now()) * s.slowdown
	return s.Scheduler.Now() + time.Duration(min(wait, float64(wire.Never/2)))
}
