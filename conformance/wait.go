package conformance

import (
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/wire"
)

// No verdict should depend on the speed of the device or of this machine.
//
// A device with QPs to spare and empty WRITEs is sent markers. What must come is then
// given up on only after the device has been seen to work on for a while, and what must
// not come is looked for after the device has answered a later packet.
// For any other device, its declared reaction time stands in for a marker.
const (
	markedPatience = 20  // latencies
	timedPatience  = 100 // latencies, with no markers to follow
	lastChances    = 10  // rounds of markers, after the patience has run out
	markerTime     = time.Minute
	spareQPs       = 8 // more than any case uses
)

func (t *T) usesMarkers() bool {
	info := &t.target.info
	return t.has(protocol.HasRC, protocol.CanServeWrite, protocol.HasEmptyRDMA) && info.Fixed.IsZero() && (info.MaxQPs == 0 || info.MaxQPs >= spareQPs)
}

func (t *T) reactionTime() time.Duration { return t.target.options.ReactionTime }

// Allow has the case's later expectations wait for d longer, because a timer of the device must run out first.
func (t *T) Allow(d time.Duration) { t.allowed = d }

// Settle returns once the device has dealt with the packets so far. If it can, it sends markers, which are
// empty WRITEs to a QP of their own, and waits for their ACKs. Otherwise it waits for the device's reaction time.
func (t *T) Settle() {
	if !t.usesMarkers() {
		t.Sleep(t.reactionTime())
		return
	}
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
	if t.usesMarkers() {
		t.Sleep(t.reactionTime() / 5)
		t.Settle()
	}
}

// within polls ever less often, so that neither a quick device nor a long timer costs much.
func (t *T) within(d time.Duration, happened func() bool) bool {
	end, longest := t.Now()+d, max(t.reactionTime(), min(d/16, defaultReactionTime))
	for pause := max(t.reactionTime()/250, 1); !happened(); pause = min(2*pause, longest) {
		if t.Now() >= end {
			return false
		}
		t.listen(pause)
	}
	return true
}

// await reports whether something that must happen did.
func (t *T) await(happened func() bool) bool {
	if !t.usesMarkers() {
		return t.within(timedPatience*t.reactionTime()+t.allowed, happened)
	}
	if t.within(markedPatience*t.reactionTime()+t.allowed, happened) {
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
