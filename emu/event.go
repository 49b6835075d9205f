package emu

import (
	"time"

	"github.com/softrdma/softrdma/internal/base/timers"
	"github.com/softrdma/softrdma/internal/engine/fabric"
	"github.com/softrdma/softrdma/wire"
)

// An event is a step of a link's engine, or else an action of [Network.After] in virtual time. The switch keeps the packets' events.
type event struct {
	timer  timers.Timer[*event]
	stamp  fabric.Stamp
	link   *Link
	action func()
}

// schedule adds the event, or brings it forward. It never puts one off.
func (n *Network) schedule(e *event, at time.Duration) {
	if !e.timer.Pending() || at < e.timer.At() {
		e.stamp = n.fabric.Stamp()
		n.events.Schedule(&e.timer, e, at)
	}
}

// idle reports whether nothing is left to happen.
func (n *Network) idle() bool { return n.events.Len() == 0 && n.fabric.Idle() }

// next returns the time of the first event, or [wire.Never].
func (n *Network) next() time.Duration { return min(n.events.Next(), n.fabric.Deadline()) }

// run releases the lock while the event's engine or action is at work.
func (n *Network) run(e *event) {
	if e.link != nil {
		n.step(e.link)
		return
	}
	n.mu.Unlock()
	defer n.mu.Lock()
	e.action()
}

func (n *Network) step(l *Link) {
	received := l.received
	next, unready := n.callEngine(l.engine)
	if l.dead {
		return
	}
	n.setUnready(l, unready)
	if l.port.Arrived(fabric.RoCE) > 0 && l.received != received {
		n.schedule(&l.step, n.Now())
	}
	l.stepAt(next)
}

func (n *Network) callEngine(engine wire.Engine) (next time.Duration, unready bool) {
	n.mu.Unlock()
	defer n.mu.Lock()
	return engine.Step(), n.config.Patience > 0 && engine.Unready()
}
