package conformance

import (
	"time"

	"github.com/softrdma/softrdma/wire"
)

// No verdict may depend on the speed of the device or of this machine. So what
// must come is given up on only after the device has been seen to work on for a
// while, and what must not come is looked for after the device has answered a later packet.
const (
	basePatience = time.Second
	lastChances  = 10 // rounds of markers, after the patience has run out
	quietTime    = 10 * time.Millisecond
	markerTime   = time.Minute
)

// Now returns the time since the case began.
func (t *T) Now() time.Duration { return t.target.now() - t.start }

// Sleep lets time pass. Packets that arrive meanwhile are kept.
func (t *T) Sleep(d time.Duration) {
	for end := t.Now() + d; t.Now() < end; {
		t.listen(end - t.Now())
	}
}

// Allow has the case's later expectations wait for d longer, because a timer of the device must run out first.
func (t *T) Allow(d time.Duration) { t.patience = basePatience + d }

// Took checks an interval that a timer of the device decides. Start it before
// the timer can have started, so that slowness only makes it longer. The lower
// bound has a quarter of slack, for coarse clocks. The upper one counts only in virtual time.
func (t *T) Took(interval, least, most time.Duration) {
	t.Require(interval >= least*3/4, "expected a wait of at least %v, saw %v", least, interval)
	t.Require(interval <= most || t.target.clock == nil, "expected a wait of at most %v, saw %v", most, interval)
}

// Settle returns once the device has dealt with the packets so far. It sends
// markers, which are empty WRITEs to a QP of their own, and waits for their ACKs.
func (t *T) Settle() {
	if t.marker == nil {
		t.marker = t.newQP(wire.RC, nil, true)
	}
	for range 2 { // a device may serve QPs side by side, so the first can overtake
		qp := t.marker
		qp.Inject(Op(wire.RCWriteOnly, qp.acked+1))
		if !t.within(markerTime, func() bool { return len(qp.inbox) > 0 }) {
			t.unanswered = true
			t.Failf("the device does not acknowledge an empty WRITE%s", t.linkTrouble())
		}
		qp.Expect(Ack(qp.acked + 1))
	}
}

// quiet gives what must not happen its chance.
func (t *T) quiet() {
	t.Settle()
	t.Sleep(quietTime)
	t.Settle()
}

func (t *T) within(d time.Duration, happened func() bool) bool {
	end := t.Now() + d
	for pause := 200 * time.Microsecond; !happened(); pause = min(2*pause, 50*time.Millisecond) {
		if t.Now() >= end {
			return false
		}
		t.listen(pause)
	}
	return true
}

// await reports whether something that must happen did.
func (t *T) await(happened func() bool) bool {
	if t.within(t.patience, happened) {
		return true
	}
	for range lastChances {
		if t.quiet(); happened() {
			return true
		}
	}
	return false
}

func (t *T) linkTrouble() string {
	if t.sendErr == nil {
		return ""
	}
	return " (" + t.sendErr.Error() + ")"
}
