package live

import (
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/wire"
)

// timerGrain is how late one of Go's timers may fire in a process that is otherwise idle.
const timerGrain = time.Millisecond

// A sleeper keeps times that are too short for Go's timers, such as a latency or the gap between paced packets.
type sleeper struct{ timer *time.Timer }

func newSleeper() sleeper { return sleeper{time.NewTimer(wire.Never)} }

// sleep returns when the time has passed or the signal is set. It may return early.
func (s sleeper) sleep(d time.Duration, signal wake.Signal) {
	if d == wire.Never {
		<-signal
		return
	}
	if d <= timerGrain {
		select {
		case <-signal:
		default:
			nap(d)
		}
		return
	}
	s.timer.Reset(d - timerGrain)
	select {
	case <-signal:
		s.timer.Stop()
	case <-s.timer.C:
	}
}
