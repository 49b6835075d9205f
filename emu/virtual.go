package emu

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/internal/engine/fabric"
	"github.com/softrdma/softrdma/wire"
)

// A driver is the part of a network that decides who runs events in virtual time, and when.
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

// poll runs events until one has stepped an engine, since the others show a poller nothing.
func (n *Network) poll() {
	if !n.runToStep() {
		runtime.Gosched() // the caller may spin on what only another goroutine can do
	}
}

func (n *Network) runToStep() (stepped bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.driving || n.inLine > 0 {
		return false
	}
	n.driving = true
	defer n.stopDriving()
	for !stepped && n.pause() == 0 {
		stepped = n.runNext()
	}
	return stepped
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
	end := fabric.Later(n.Now(), max(d, 0))
	for l == nil || !l.stirred() {
		if n.idle() || n.next() > end {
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
	n.fabric.Flush()
	n.rouse()
}

// rouse follows a call that may have added an event. It finds somebody to drive, if nobody does.
func (n *Network) rouse() {
	switch {
	case n.pump != nil:
		n.pump.arm()
	case n.driving:
	case n.inLine > 0:
		n.turn.Signal()
	case len(n.sleepers) > 0 && !n.idle():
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
	case n.idle():
		return wire.Never
	case n.next() <= n.Now() || !n.fabric.Idle():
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

// runNext runs the first event, and reports whether that was an engine's step or an action.
// Events of one time run in the order of their scheduling.
func (n *Network) runNext() bool {
	n.clock.Store(int64(n.next()))
	if n.events.Len() == 0 || n.fabric.Precedes(n.events.Next(), n.events.First().stamp) {
		n.fabric.Step()
		return false
	}
	n.run(n.events.Pop())
	return true
}
