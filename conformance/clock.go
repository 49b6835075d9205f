package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
)

// A case counts in the device's time. That is the agent's clock if it has one,
// and otherwise the link's time, wall or virtual, divided by the time scale.

// MaxTimeScale limits [Options.TimeScale].
const MaxTimeScale = 1e6

const (
	defaultReactionTime = 50 * time.Millisecond
	callTime            = time.Minute // that a remote agent has for a call, in the device's time
	keepAliveTime       = time.Minute // of wall time; an agent hangs up on a caller that stays silent
	maxStalls           = 1000        // waits in a row that leave the agent's clock where it was
)

func (t *Target) configure(options *Options) error {
	if t.options = (Options{}); options != nil {
		t.options = *options
	}
	o := &t.options
	o.TimeScale = cmp.Or(o.TimeScale, 1)
	o.ReactionTime = cmp.Or(o.ReactionTime, time.Duration(t.info.ReactionTime), defaultReactionTime)
	switch {
	case !(o.TimeScale >= 1 && o.TimeScale <= MaxTimeScale):
		return fmt.Errorf("the time scale is from 1 to %.0f, not %v", MaxTimeScale, o.TimeScale)
	case o.ReactionTime < 0 || o.ReactionTime > time.Hour:
		return fmt.Errorf("the reaction time is from 0 to an hour, not %v", o.ReactionTime)
	}
	if t.own != nil {
		t.own.link.SlowDown(o.TimeScale)
	}
	if t.remote != nil {
		if t.remote.Patience = t.stretch(callTime); t.hasClock() {
			t.remote.Patience = 0 // a simulation takes as long as it takes
		}
	}
	return nil
}

func (t *Target) hasClock() bool { return t.has(protocol.HasClock) }

// isExact reports whether the peer sees each packet at the very time that the device has sent it.
func (t *Target) isExact() bool { return t.clock != nil && !t.hasClock() && t.options.TimeScale == 1 }

// stretch turns the device's time into the link's.
func (t *Target) stretch(d time.Duration) time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	return time.Duration(min(float64(d)*t.options.TimeScale, float64(century)))
}

func (t *Target) now() time.Duration {
	if t.hasClock() {
		return t.agentTime
	}
	elapsed := time.Since(t.epoch)
	if t.clock != nil {
		elapsed = t.clock.Now()
	}
	return time.Duration(float64(elapsed) / t.options.TimeScale)
}

// Now returns the time since the case began, on the device's clock.
func (t *T) Now() time.Duration { return t.target.now() - t.start }

// listen lets at most d pass, and hands the packets that come to their QPs. It may return early.
func (t *T) listen(d time.Duration) {
	target := t.target
	if !target.hasClock() {
		t.read(target.stretch(d))
		if target.remote != nil && time.Since(target.lastCall) > keepAliveTime {
			t.poll()
		}
		return
	}
	for before, stalls := target.agentTime, 0; target.agentTime == before; stalls++ {
		if stalls == maxStalls {
			t.abort(errors.New(`the agent's clock stands still: it must advance during the call "wait", and each reply needs "time_ns"`))
		}
		t.call(protocol.Call{Verb: protocol.VerbWait, Duration: protocol.Duration(max(d, 1))})
	}
}

// setClock takes the time of an agent's reply, and with it the packets that the device has sent by then.
func (t *T) setClock(now time.Duration) {
	if before := t.target.agentTime; now < before {
		t.abort(fmt.Errorf(`the agent's clock went back from %v to %v: each reply needs "time_ns", and a reset must not restart it`, before, now))
	}
	t.target.agentTime = now
	for more := true; more; {
		more = t.read(0)
	}
	t.deliver()
}

// Sleep lets time pass. Packets that arrive meanwhile are kept.
func (t *T) Sleep(d time.Duration) {
	for end := t.Now() + d; t.Now() < end; {
		t.listen(end - t.Now())
	}
}

// Took checks an interval that a timer of the device decides. Start it before
// the timer can have started, so that slowness only makes it longer. The lower
// bound has a quarter of slack, for coarse clocks, and is not stretched by the time
// scale, which is only an estimate. The upper one counts only in virtual time.
func (t *T) Took(interval, least, most time.Duration) {
	unscaled := interval
	if !t.target.hasClock() {
		unscaled = t.target.stretch(interval)
	}
	t.Require(unscaled >= least*3/4, "expected a wait of at least %v, saw %v", least, interval)
	t.Require(interval <= most || !t.target.isExact(), "expected a wait of at most %v, saw %v", most, interval)
}
