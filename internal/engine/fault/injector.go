package fault

import (
	"math/rand/v2"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// An Injector applies rules to the packets of one device or network. It is not
// safe for concurrent use, and the times that it is given must never go back.
//
// Every rule judges every packet as it was offered, with random numbers of its
// own, so one rule never changes which packets another selects.
type Injector struct {
	rules   []liveRule
	seeds   rand.PCG
	now     time.Duration // the latest time given
	lanes   [local + 1]lane
	flows   flowTable
	streams *streamTable // nil unless flows are separate
	decode  bool         // some rule reads headers
	number  bool         // some rule reads positions or attempts
	flaps   bool         // some rule takes the port down
	down    bool         // SetDown has

	view    view
	chosen  []*liveRule
	scratch []byte
}

// A liveRule is a rule with its state.
type liveRule struct {
	Rule
	start   time.Duration // when the rule was set
	seed    uint64
	*stream // of the present packet
	shared  *stream
	streams map[uint64]*stream // by the flow's name
	matched uint64
	fired   uint64
	upAt    time.Duration            // when the port recovers from this rule
	idleAt  [local + 1]time.Duration // when the rate's queue is empty
}

// New returns an injector whose rules count time from 0.
func New(rules []Rule, seed uint64) *Injector {
	inj := new(Injector)
	inj.seeds.Seed(seed, 0x6661756c74)
	inj.Replace(0, rules)
	return inj
}

// Filter appends to out the packets that go on now: those of in that pass, and
// held packets of that direction that are due. It may change packets in place.
// What it returns is valid until the next call for the same direction, and out
// must not share memory with in. It calls note, unless that is nil, for each
// packet that it drops.
func (inj *Injector) Filter(now time.Duration, dir wire.Direction, in, out [][]byte, note func(packet []byte, note string)) [][]byte {
	return inj.filter(now, way(dir), in, out, note)
}

// FilterLocal is [Injector.Filter] for packets that both leave and arrive: each
// has one chance at each rule, whatever the rule's direction. It counts as a
// third direction, so only FilterLocal releases the packets that it holds.
func (inj *Injector) FilterLocal(now time.Duration, in, out [][]byte, note func(packet []byte, note string)) [][]byte {
	return inj.filter(now, local, in, out, note)
}

func (inj *Injector) filter(now time.Duration, way way, in, out [][]byte, note func([]byte, string)) [][]byte {
	inj.now = now
	l := &inj.lanes[way]
	l.begin(out)
	l.release(now)
	if r := inj.downBy(); r != nil {
		for _, packet := range l.out[len(out):] {
			r.report(packet, note)
		}
		l.out = l.out[:len(out)]
	}
	for _, packet := range in {
		if len(packet) == 0 {
			l.emit(packet, mark{})
			continue
		}
		inj.forget(packet)
		if r := inj.downBy(); r != nil {
			r.report(packet, note)
			continue
		}
		inj.choose(way, packet)
		if r := inj.dropper(way, packet); r != nil {
			r.report(packet, note)
			continue
		}
		inj.act(way, packet)
	}
	out, l.out = l.out, nil
	return out
}

func (r *liveRule) report(packet []byte, note func([]byte, string)) {
	if note != nil {
		note(packet, r.dropNote)
	}
}

// forget removes the mark of an earlier packet that lay in the same buffer.
func (inj *Injector) forget(packet []byte) {
	for i := range inj.lanes {
		if marks := inj.lanes[i].marks; len(marks) > 0 {
			delete(marks, &packet[0])
		}
	}
}

// choose finds the rules that select the packet.
func (inj *Injector) choose(way way, packet []byte) {
	p := &inj.view
	if p.valid = inj.decode && p.Decode(packet) == nil; p.valid && inj.number {
		inj.flows.number(p)
	}
	inj.chosen = inj.chosen[:0]
	name, separate := uint64(0), false
	if inj.streams != nil && p.valid {
		name, separate = inj.streams.name(p)
	}
	for i := range inj.rules {
		r := &inj.rules[i]
		if !r.matches(inj.now-r.start, way, p) {
			continue
		}
		if r.stream = r.shared; separate {
			r.follow(name)
		}
		if r.takesMatch() {
			inj.chosen = append(inj.chosen, r)
		}
	}
}

// takesMatch applies the selectors that keep state.
func (r *liveRule) takesMatch() bool {
	r.matched++
	if r.burstLeft == 0 {
		if !r.nth.holds(r.matched) || r.chance < 1 && r.random.Float64() >= r.chance {
			return false
		}
		r.burstLeft = r.burst
	}
	r.burstLeft--
	return true
}

// Note says what befell a packet that the latest call for any direction returned, or is empty.
func (inj *Injector) Note(packet []byte) string {
	for i := range inj.lanes {
		if m := inj.lanes[i].markOf(packet); m.note != "" {
			return m.note
		}
	}
	return ""
}

// Forced returns the outcome ordered for a packet that the latest inbound or local call returned.
func (inj *Injector) Forced(packet []byte) Outcome {
	return max(inj.lanes[inbound].markOf(packet).outcome, inj.lanes[local].markOf(packet).outcome)
}

// PortDown reports whether SetDown or a rule has the port down. Every packet is then dropped.
func (inj *Injector) PortDown(now time.Duration) bool {
	inj.now = now
	return inj.downBy() != nil
}

// SetDown takes the port down, or ends that. A rule may still keep the port down.
func (inj *Injector) SetDown(down bool) { inj.down = down }

// byOrder stands for SetDown where a rule is asked for.
var byOrder = liveRule{Rule: Rule{dropNote: "fault: drop (down)"}}

func (inj *Injector) downBy() *liveRule {
	if inj.down {
		return &byOrder
	}
	if !inj.flaps {
		return nil
	}
	for i := range inj.rules {
		r := &inj.rules[i]
		if inside, _, _ := r.span.at(inj.now - r.start); r.byClock && inside || inj.now < r.upAt {
			return r
		}
	}
	return nil
}

// Deadline returns when a held packet is next due or the port next changes, or [wire.Never].
func (inj *Injector) Deadline() time.Duration {
	next := min(inj.lanes[inbound].deadline(), inj.lanes[outbound].deadline(), inj.lanes[local].deadline())
	if !inj.flaps {
		return next
	}
	for i := range inj.rules {
		if r := &inj.rules[i]; r.byClock {
			_, _, change := r.span.at(inj.now - r.start)
			next = min(next, later(r.start, change))
		} else if r.upAt > inj.now {
			next = min(next, r.upAt)
		}
	}
	return next
}

// Idle reports whether every packet would pass untouched and none is held back,
// so that the caller may go round the injector until it next changes the rules.
func (inj *Injector) Idle() bool {
	return len(inj.rules) == 0 && !inj.down && inj.Deadline() == wire.Never
}

// Sending reports whether a packet that has left the device is still held back.
func (inj *Injector) Sending() bool { return inj.lanes[outbound].deadline() != wire.Never }
