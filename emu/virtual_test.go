package emu_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/wire"
)

// An alarm is an engine with one timer.
type alarm struct {
	clock   wire.Scheduler
	at      time.Duration
	rung    chan struct{}
	once    sync.Once
	unready atomic.Bool
}

func setAlarm(l *emu.Link, at time.Duration, unready bool) *alarm {
	a := &alarm{clock: l.Info().Scheduler, at: at, rung: make(chan struct{})}
	a.unready.Store(unready)
	a.clock.Attach(a)
	return a
}

func (a *alarm) Unready() bool { return a.unready.Load() }

func (a *alarm) Step() time.Duration {
	if a.clock.Now() < a.at {
		return a.at
	}
	a.once.Do(func() { close(a.rung) })
	return wire.Never
}

func TestTimersRunInOrder(t *testing.T) {
	network, links := plug(emu.Config{}, 50)
	var alarms []*alarm
	for i, l := range links {
		alarms = append(alarms, setAlarm(l, time.Duration(1+i*37%50)*time.Hour, false))
	}
	slices.SortFunc(alarms, func(a, b *alarm) int { return int((a.at - b.at) / time.Hour) })
	for _, a := range alarms {
		if err := a.clock.Wait(t.Context(), a.rung); err != nil || network.Now() != a.at {
			t.Fatalf("the alarm for %v rang at %v (%v)", a.at, network.Now(), err)
		}
	}
}

// In the tests below, synctest stands in for wall time.

func TestIdleWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, links := plug(emu.Config{}, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := links[0].Info().Scheduler.Wait(ctx, nil); !errors.Is(err, context.DeadlineExceeded) || network.Now() != 0 {
			t.Errorf("got %v at %v", err, network.Now())
		}
	})
}

func TestPatience(t *testing.T) {
	for name, c := range map[string]struct{ patience, readyAfter, want time.Duration }{
		"until the application acts": {0, time.Second, time.Second},
		"but not for ever":           {0, time.Hour, 2 * time.Second},
		"or not at all":              {emu.NoPatience, time.Hour, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, links := plug(emu.Config{Patience: c.patience}, 2)
				slow, peer := setAlarm(links[0], wire.Never, true), setAlarm(links[1], time.Millisecond, false)
				defer time.AfterFunc(c.readyAfter, func() {
					slow.unready.Store(false)
					links[0].Wake()
				}).Stop()
				start := time.Now()
				if err := peer.clock.Wait(t.Context(), peer.rung); err != nil || time.Since(start) != c.want {
					t.Errorf("the timer was held for %v (%v), want %v", time.Since(start), err, c.want)
				}
			})
		})
	}
}

func TestPatienceWithALinkIsSpentOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, links := plug(emu.Config{}, 3)
		stuck := setAlarm(links[0], time.Millisecond, true)
		check(stuck.clock.Wait(t.Context(), stuck.rung))
		start := time.Now()
		slow, peer := setAlarm(links[1], wire.Never, true), setAlarm(links[2], time.Second, false)
		time.AfterFunc(time.Second, func() {
			slow.unready.Store(false)
			links[1].Wake()
		})
		if check(peer.clock.Wait(t.Context(), peer.rung)); time.Since(start) != time.Second {
			t.Errorf("the timer was held for %v, want only the slow link's second", time.Since(start))
		}
	})
}

func TestPollHoldsTimersAndAdvanceDoesNot(t *testing.T) {
	network, links := plug(emu.Config{Patience: time.Hour}, 1)
	a := setAlarm(links[0], time.Second, true)
	for range 10 {
		a.clock.Poll()
	}
	if network.Now() != 0 {
		t.Errorf("polling ran the clock to %v", network.Now())
	}
	if network.Advance(wire.Never); network.Now() != time.Second {
		t.Errorf("Advance stopped at %v", network.Now())
	}
}

func TestWakeAndCloseEndAWait(t *testing.T) {
	synctest.Test(t, func(*testing.T) {
		_, links := plug(emu.Config{}, 1)
		links[0].Wake()
		links[0].Wait(wire.Never)
		time.AfterFunc(time.Second, links[0].Wake)
		links[0].Wait(wire.Never)
		time.AfterFunc(time.Second, func() { links[0].Close() })
		links[0].Wait(wire.Never) // synctest fails a wait that nothing ends
	})
}

// A lost wake-up would leave the ring blocked, which synctest reports.
func TestGoroutinesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const laps = 300
		_, links := plug(emu.Config{}, 8)
		var wg sync.WaitGroup
		for i, l := range links {
			wg.Go(func() {
				for range laps {
					send(t, l, addr(links[(i+1)%len(links)]), 1, 0)
					for in := make([][]byte, 1); must(l.Receive(in)) == 0; {
						l.Wait(wire.Never)
					}
				}
			})
		}
		wg.Wait()
		if got := links[0].Stats(); got != (emu.Stats{Sent: laps, Delivered: laps}) {
			t.Errorf("got %+v", got)
		}
	})
}
