package emu

import (
	"time"

	"github.com/softrdma/softrdma/internal/engine/fabric"
	"github.com/softrdma/softrdma/wire"
)

// After has the network call action once d has passed in the network's time. Actions run one at
// a time, and those of one moment in the order of their calls of After. The result cancels the
// action, and reports whether that was in time.
//
// An action may change the network, its links and its devices, and post work. It must not poll
// or wait, since the network may stand still until it returns: to do that, start a goroutine.
func (n *Network) After(d time.Duration, action func()) (stop func() bool) {
	if action == nil {
		panic("emu: After was given no action")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	e, at := &event{action: action}, fabric.Later(n.Now(), max(d, 0))
	cancel := func() { n.events.Stop(&e.timer) }
	switch {
	case at == wire.Never:
	case n.pump != nil:
		cancel = n.pump.plan(e, at)
	default:
		n.schedule(e, at)
		n.rouse()
	}
	return func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		defer cancel()
		return e.timer.Pending()
	}
}

// plan gives an action an even nanosecond, since it is the application's code. See [pump].
func (p *pump) plan(e *event, at time.Duration) (cancel func()) {
	at += at & 1
	p.actions.Schedule(&e.timer, e, at)
	timer := time.AfterFunc(at-p.now(), p.act)
	return func() {
		p.actions.Stop(&e.timer)
		timer.Stop()
		p.ran.All()
	}
}

// act runs the actions that are due, unless another goroutine is at it.
func (p *pump) act() {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.acting {
		return
	}
	for p.acting = true; p.actions.Next() <= p.now(); {
		n.run(p.actions.Pop())
	}
	p.acting = false
	p.ran.All()
}
