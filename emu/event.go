package emu

import (
	"time"

	"github.com/softrdma/softrdma/internal/base/timers"
	"github.com/softrdma/softrdma/internal/engine/fabric"
	"github.com/softrdma/softrdma/wire"
)

// An event is a step of a link's engine, or else an action of [Network.After]. The switch keeps the packets' events.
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

// After has the network call action once d has passed in the network's time, at a moment when no
// packet moves and no device works. Actions of one time run in the order of their calls of After.
// The result cancels the action, and reports whether that was in time.
//
// An action may change the network, its links and its devices, and post work. It must not poll or
// wait, since the network stands still until it returns: to do that, start a goroutine.
func (n *Network) After(d time.Duration, action func()) (stop func() bool) {
	if action == nil {
		panic("emu: After was given no action")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	e := &event{action: action}
	if at := fabric.Later(n.Now(), max(d, 0)); at != wire.Never {
		n.schedule(e, at)
		n.rouse()
	}
	return func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		pending := e.timer.Pending()
		n.events.Stop(&e.timer)
		return pending
	}
}
