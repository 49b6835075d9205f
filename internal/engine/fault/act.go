package fault

import (
	"time"

	"github.com/softrdma/softrdma/wire"
)

// dropper returns the first of the chosen rules that drops the packet, if any
// does. The other actions then have nothing to act on and do not count.
func (inj *Injector) dropper(way way, packet []byte) (first *liveRule) {
	for _, r := range inj.chosen {
		switch r.action {
		case drop:
		case down:
			r.upAt = wire.Never
			if r.time > 0 {
				r.upAt = later(inj.now, r.time)
			}
		case delay, rate:
			if inj.lanes[way].hasRoom(packet) && (r.action == delay || r.queueTakes(inj.now, way, packet)) {
				continue
			}
		default:
			continue
		}
		r.fired++
		if first == nil {
			first = r
		}
	}
	return first
}

func (r *liveRule) queueTakes(now time.Duration, way way, packet []byte) bool {
	return r.idleAt[way]-now <= r.timeFor(r.queue-int64(len(packet)))
}

// timeFor returns how long so many bytes take at the rule's rate.
func (r *liveRule) timeFor(bytes int64) time.Duration {
	return time.Duration((bytes*8*int64(time.Second) + r.rate - 1) / r.rate)
}

// act applies the chosen rules to a packet that none of them drops.
func (inj *Injector) act(way way, packet []byte) {
	var (
		l      = &inj.lanes[way]
		due    = inj.now
		gap    int
		m      mark
		weight int
		copyBy *liveRule
	)
	for _, r := range inj.chosen {
		r.fired++
		switch r.action {
		case dup:
			copyBy = r
			continue
		case reorder:
			gap = max(gap, r.gap)
		case corrupt:
			inj.corrupt(r, packet)
		case delay:
			due = later(due, r.time-r.jitter+time.Duration(r.random.Int64N(int64(2*r.jitter+1))))
		case ecn:
			wire.MarkCongested(packet)
		case rate:
			r.idleAt[way] = later(max(r.idleAt[way], inj.now), r.timeFor(int64(len(packet))))
			due = later(due, r.idleAt[way]-inj.now)
		default:
			m.outcome = max(m.outcome, r.action.outcome())
		}
		if w := r.action.weight(); w > weight {
			m.note, weight = r.note, w
		}
	}
	if due > inj.now || gap > 0 {
		l.hold(inj.now, due, gap, packet, m)
	} else {
		l.emit(packet, m)
		l.overtake()
	}
	if copyBy != nil && l.hasRoom(packet) {
		if weight < corrupt.weight() {
			m.note = copyBy.note
		}
		l.hold(inj.now, due, gap, packet, m)
	}
}

// weight decides which of several actions a packet's one note tells of.
func (a action) weight() int {
	switch a {
	case delay, rate:
		return 1
	case ecn:
		return 2
	case reorder:
		return 3
	case corrupt:
		return 5 + int(DeviceFailure)
	}
	return 4 + int(a.outcome())
}

// corrupt flips one bit after the UDP header, such that every receiver finds
// the ICRC wrong: even one that has to solve for the IPv4 ID.
func (inj *Injector) corrupt(r *liveRule, packet []byte) {
	const unprotected = 4 // the byte of the BTH that the ICRC leaves out
	var ip wire.IP
	body, err := ip.DecodeIP(packet)
	if err != nil || len(body) < wire.BTHLen+wire.ICRCLen {
		packet[len(packet)-1] ^= 1
		return
	}
	for tries := 8; ; tries-- {
		at, bit := r.random.IntN(len(body)-1), byte(1)<<r.random.IntN(8)
		if at >= unprotected {
			at++
		}
		body[at] ^= bit
		inj.scratch = append(inj.scratch[:0], packet...)
		if tries == 0 || !wire.RecoverID(inj.scratch) {
			return
		}
		body[at] ^= bit
	}
}
