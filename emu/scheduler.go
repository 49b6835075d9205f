package emu

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/wire"
)

// A driver is the part of a network that decides who runs events, and when.
//
// One goroutine drives at a time. Others that wait sleep, and whoever stops
// driving or adds an event rouses one of them, who passes that on in turn. So
// while an event is left and somebody waits, somebody is awake or has an alarm set.
//
// Holding back only pauses the network: it never changes the order of events,
// so wall time cannot reach the wire.
type driver struct {
	driving  bool
	turn     sync.Cond // for calls that drive up to a set time; they go before waits
	inLine   int       // calls that wait on turn
	sleepers []*sleeper
	spare    []*sleeper

	unready []*Link // those whose engine turns a peer away
}

type sleeper struct {
	roused wake.Signal
	alarm  *time.Timer
}

// A scheduler is a link's [wire.Scheduler].
type scheduler struct{ link *Link }

func (s scheduler) Now() time.Duration { return s.link.network.Now() }

func (s scheduler) Uint64() uint64 {
	s.link.network.mu.Lock()
	defer s.link.network.mu.Unlock()
	return s.link.random.Uint64()
}

func (s scheduler) Attach(engine wire.Engine) {
	n := s.link.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if !s.link.closed {
		s.link.engine = engine
		s.link.stepAt(n.Now())
		n.rouse()
	}
}

func (s scheduler) Poll() {
	if !s.link.network.poll() {
		runtime.Gosched() // the caller may spin on what only another goroutine can do
	}
}

func (s scheduler) Wait(ctx context.Context, done <-chan struct{}) error {
	n := s.link.network
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.wait(ctx, done)
}

// poll runs events until one has stepped an engine, since the others show a
// poller nothing. It reports whether one did.
func (n *Network) poll() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.driving || n.inLine > 0 {
		return false
	}
	n.driving = true
	defer n.stopDriving()
	for n.pause() == 0 {
		if n.runNext() == stepEngine {
			return true
		}
	}
	return false
}

// Advance runs the network for d of virtual time, whether or not an application
// is ready. With [wire.Never] it runs until no event is left, which is never if
// a sender retries without end.
func (n *Network) Advance(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.advance(d, nil)
}

// advance stops early if a link is given and something stirs it.
func (n *Network) advance(d time.Duration, l *Link) {
	n.inLine++
	for n.driving {
		n.turn.Wait()
	}
	n.inLine--
	n.driving = true
	defer n.stopDriving()
	end := later(n.Now(), max(d, 0))
	for l == nil || !l.stirred() {
		if n.events.empty() || n.events.next() > end {
			if end != wire.Never {
				n.clock.Store(int64(end))
			}
			return
		}
		n.runNext()
	}
}

func (n *Network) stopDriving() {
	n.driving = false
	n.flush()
	n.rouse()
}

// rouse finds somebody to drive, if nobody does.
func (n *Network) rouse() {
	switch {
	case n.driving:
	case n.inLine > 0:
		n.turn.Signal()
	case len(n.sleepers) > 0 && !n.events.empty():
		n.sleepers[0].roused.Set()
	}
}

func (n *Network) wait(ctx context.Context, done <-chan struct{}) error {
	defer n.rouse()
	for {
		if over, err := ended(ctx, done); over {
			return err
		}
		pause := wire.Never
		if !n.driving && n.inLine == 0 {
			pause = n.pause()
		}
		if pause == 0 {
			if over, err := n.drive(ctx, done); over {
				return err
			}
		} else if n.sleep(ctx, done, pause) {
			return nil
		}
	}
}

func ended(ctx context.Context, done <-chan struct{}) (bool, error) {
	select {
	case <-done:
		return true, nil
	default:
		err := ctx.Err()
		return err != nil, err
	}
}

// drive runs at least one event, and goes on until the wait is over or has to sleep.
func (n *Network) drive(ctx context.Context, done <-chan struct{}) (over bool, err error) {
	n.driving = true
	defer n.stopDriving()
	for {
		n.runNext()
		if over, err = ended(ctx, done); over || n.inLine > 0 || n.pause() != 0 {
			return over, err
		}
	}
}

// sleep blocks for at most d of wall time, and reports whether it received from done.
func (n *Network) sleep(ctx context.Context, done <-chan struct{}, d time.Duration) (received bool) {
	var s *sleeper
	if last := len(n.spare) - 1; last >= 0 {
		s, n.spare = n.spare[last], n.spare[:last]
	} else {
		s = &sleeper{roused: wake.NewSignal(), alarm: time.NewTimer(wire.Never)}
	}
	n.sleepers = append(n.sleepers, s)
	n.mu.Unlock()
	if d != wire.Never {
		s.alarm.Reset(d)
	}
	select {
	case <-done:
		received = true
	case <-ctx.Done():
	case <-s.roused:
	case <-s.alarm.C:
	}
	s.alarm.Stop()
	n.mu.Lock()
	i := slices.Index(n.sleepers, s)
	n.sleepers, n.spare = slices.Delete(n.sleepers, i, i+1), append(n.spare, s)
	return received
}

// pause returns how much wall time must pass before the next event may run.
// A timer is held back only when no packet is on its way, since to deliver a
// later packet is to pass the timer anyway.
func (n *Network) pause() time.Duration {
	switch {
	case n.events.empty():
		return wire.Never
	case n.events.next() <= n.Now() || !n.events.onlySteps():
		return 0
	}
	var longest time.Duration
	for _, l := range n.unready {
		if l.giveUp.IsZero() {
			l.giveUp = time.Now().Add(n.config.Patience)
		}
		longest = max(longest, time.Until(l.giveUp))
	}
	return longest
}

func (n *Network) setUnready(l *Link, unready bool) {
	switch {
	case unready && !l.unready:
		n.unready, l.giveUp = append(n.unready, l), time.Time{}
	case !unready && l.unready:
		n.unready = slices.DeleteFunc(n.unready, func(other *Link) bool { return other == l })
	}
	l.unready = unready
}

// runNext runs the first event.
func (n *Network) runNext() eventKind {
	n.clock.Store(int64(n.events.next()))
	e := n.events.pop()
	kind := e.kind
	switch kind {
	case stepEngine:
		n.step(e.link)
	case reachSwitch:
		n.enter(e)
	case reachLink:
		e.link.arrive(e)
	case releaseHeld:
		n.filter(nil)
	}
	return kind
}

func (n *Network) step(l *Link) {
	received := l.received
	next, unready := n.callEngine(l.engine)
	if l.closed {
		return
	}
	n.setUnready(l, unready)
	if len(l.inbox) > l.read && l.received != received {
		n.events.schedule(&l.step, n.Now())
	}
	l.stepAt(next)
}

func (n *Network) callEngine(engine wire.Engine) (next time.Duration, unready bool) {
	n.mu.Unlock()
	defer n.mu.Lock()
	return engine.Step(), n.config.Patience > 0 && engine.Unready()
}
