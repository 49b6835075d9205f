package cm

import (
	"time"

	"github.com/softrdma/softrdma/internal/base/timers"
)

// A timer is the one pending deadline of an exchange.
type timer struct {
	delay   time.Duration // what it will be armed with; 0 if it is not to be
	unarmed bool          // the exchange is in Manager.unarmed
	running timers.Timer[*exchange]
}

// after makes expire run once d has passed. The wait starts at the next call
// of [Manager.Next], so that the application's calls need not know the time.
func (x *exchange) after(d time.Duration) {
	x.stopTimer()
	x.delay = d
	if !x.unarmed {
		x.unarmed = true
		x.m.unarmed = append(x.m.unarmed, x)
	}
}

func (x *exchange) stopTimer() {
	x.delay = 0
	x.m.timers.Stop(&x.running)
}

func (m *Manager) armTimers(now time.Duration) {
	for _, x := range m.unarmed {
		if x.delay > 0 {
			m.timers.Schedule(&x.running, x, now+x.delay)
		}
		x.delay, x.unarmed = 0, false
	}
	m.unarmed = nil
}
