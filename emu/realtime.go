package emu

import (
	"context"
	"runtime"
	"time"

	"github.com/softrdma/softrdma/internal/base/timers"
	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/wire"
)

// A pump runs the events of a network that follows package time, from a timer.
//
// In a synctest bubble the clock moves only when every goroutine is blocked, and all that
// happens at one instant happens in an order that Go's scheduler picks. So the network and the
// application never share an instant. The network runs only at odd nanoseconds, and later than
// the call that gave it work. A goroutine that the network wakes sleeps for one more nanosecond.
// The network thus sees all that the application did at an instant, and the other way round.
//
// The network's lock guards a pump.
type pump struct {
	network *Network
	start   time.Time
	bubble  bool // the clock stands still while a goroutine runs
	timer   *time.Timer
	armed   time.Duration // when the timer fires, or wire.Never
	running bool
	ranAt   time.Duration // the instant of the latest run, in a bubble
	ran     wake.Broadcast

	actions timers.Heap[*event]
	acting  bool

	spinSince time.Duration // since when somebody has polled in vain while the network was quiet
	spinUntil time.Duration // when the latest nap ends
}

// wallSpin is the longest wait for which the pump stays awake in wall time, where a timer may fire a millisecond late.
const wallSpin = 100 * time.Microsecond

func newPump(n *Network) *pump {
	p := &pump{network: n, start: time.Now(), bubble: true, armed: wire.Never, ranAt: -1, spinUntil: -1}
	// Only a bubble's clock stands still. A coarse wall clock may pass for one, and the network then still works, with naps that it does not need.
	for i := 0; i < 1000 && p.bubble; i++ {
		p.bubble = p.now() == 0
	}
	return p
}

func (p *pump) now() time.Duration { return time.Since(p.start) }

// arm has the timer fire for the first event.
func (p *pump) arm() {
	next := p.network.next()
	if p.running || next == wire.Never {
		return
	}
	now := p.now()
	if next = max(next, now+1) | 1; next >= p.armed {
		return
	}
	if p.armed = next; p.timer == nil {
		p.timer = time.AfterFunc(next-now, p.run)
	} else {
		p.timer.Reset(next - now)
	}
}

// run does all that is due: the switch's work first, then the engines' in the order of their links.
func (p *pump) run() {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.armed = wire.Never; p.running {
		return
	}
	p.running = true
	for {
		now := p.now()
		p.ranAt = now
		if n.fabric.Advance(now); n.events.Next() <= now {
			n.run(n.events.Pop())
			continue
		}
		n.fabric.Flush()
		p.ran.All()
		if p.bubble || n.next()-now > wallSpin {
			break
		}
		n.mu.Unlock()
		runtime.Gosched()
		n.mu.Lock()
	}
	p.running, p.spinUntil = false, -1
	p.arm()
}

// wait and the methods below it take the lock themselves.
func (p *pump) wait(ctx context.Context, done <-chan struct{}) error {
	err := wake.Await(ctx, done)
	p.settle()
	return err
}

// settle lets the network finish an instant in which it is running.
func (p *pump) settle() {
	if !p.bubble {
		return
	}
	p.network.mu.Lock()
	shared := p.ranAt == p.now()
	p.network.mu.Unlock()
	if shared {
		time.Sleep(time.Nanosecond)
	}
}

// sleep blocks until done can be received from or d has passed.
func (p *pump) sleep(done <-chan struct{}, d time.Duration) {
	var expired <-chan time.Time
	if d != wire.Never {
		expired = time.After(d)
	}
	select {
	case <-done:
	case <-expired:
	}
	p.settle()
}

// advance sleeps for d, and then until the events of that time have run.
func (p *pump) advance(d time.Duration) {
	end := wire.Never - 1
	if d != wire.Never {
		time.Sleep(d)
		end = p.now()
	}
	for n := p.network; ; {
		n.mu.Lock()
		// In wall time a busy network may never stop running, and what is no longer due has at least begun.
		busy := p.acting || p.running && (p.bubble || d == wire.Never)
		over, ran := min(n.next(), p.actions.Next()) > end && !busy, p.ran.Next()
		n.mu.Unlock()
		if over {
			p.settle()
			return
		}
		p.sleep(ran, wire.Never)
	}
}

// freePolls is how many vain polls of one link may share an instant. The next is taken for a spin.
const freePolls = 128

// idle lets a bubble's clock move under a goroutine that spins, by a nap that ends when the network
// next runs. Naps grow with the spin, so that a long one is cheap and still notices a deadline in good time.
func (p *pump) idle(l *Link) {
	if !p.bubble {
		runtime.Gosched()
		return
	}
	n := p.network
	n.mu.Lock()
	now := p.now()
	if l.polledAt != now {
		l.polledAt, l.polls = now, 0
	}
	if l.polls++; l.polls <= freePolls {
		n.mu.Unlock()
		return
	}
	if now > p.spinUntil {
		p.spinSince = now
	}
	spun := now - p.spinSince
	nap := max(time.Microsecond, min(spun/8, time.Millisecond), spun/1024) &^ 1
	p.spinUntil = max(p.spinUntil, now+nap)
	ran := p.ran.Next()
	n.mu.Unlock()
	p.sleep(ran, nap)
}
