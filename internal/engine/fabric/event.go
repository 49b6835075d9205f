package fabric

import (
	"math"
	"math/bits"
	"time"

	"github.com/softrdma/softrdma/internal/base/timers"
	"github.com/softrdma/softrdma/wire"
)

type eventKind uint8

const (
	reachSwitch    eventKind = iota // a packet has crossed its sender's cable
	reachPort                       // a packet has arrived
	releaseDelayed                  // a packet that a fault rule held back is due
	admitWaiting                    // a full queue has room again
	resumeSender                    // a busy cable has room again
)

// An event is something that happens at a time. One that carries a packet owns its buffer.
type event struct {
	timer    timers.Timer[*event]
	stamp    Stamp
	kind     eventKind
	from, to *Port

	data     []byte
	class    Class
	note     string // what the fault rules did to the packet
	recorded bool   // it is a copy of a multicast packet
}

// A Stamp numbers events in the order of their scheduling. It lets a driver
// put events of its own in that order too.
type Stamp uint64

// Stamp returns a stamp that is later than all before it.
func (s *Switch) Stamp() Stamp {
	s.stamp++
	return s.stamp
}

// Precedes reports whether the switch's next event comes before one with the given time and stamp.
func (s *Switch) Precedes(at time.Duration, stamp Stamp) bool {
	next := s.events.Next()
	return next < at || next == at && s.events.Len() > 0 && s.events.First().stamp < stamp
}

// Idle reports whether nothing is on its way.
func (s *Switch) Idle() bool { return s.events.Len() == 0 }

// Deadline returns when the switch next has work, or [wire.Never].
func (s *Switch) Deadline() time.Duration { return s.events.Next() }

// Advance does all the work that is due. Each event happens at its own time, however late the call.
func (s *Switch) Advance(now time.Duration) {
	for !s.Idle() && s.Deadline() <= now {
		s.Step()
	}
	s.now = now
}

// Step runs the next event, whatever its time. The switch must not be idle.
func (s *Switch) Step() {
	s.now = max(s.now, s.Deadline())
	switch e := s.events.Pop(); e.kind {
	case reachSwitch:
		s.enter(e)
	case reachPort:
		e.to.arrive(e)
	case releaseDelayed:
		s.filter(nil)
	case admitWaiting:
		e.to.admit()
	case resumeSender:
		e.from.resume()
	}
}

// schedule adds the event, or brings it forward. It never puts one off.
func (s *Switch) schedule(e *event, at time.Duration) {
	if at != wire.Never && (!e.timer.Pending() || at < e.timer.At()) {
		e.stamp = s.Stamp()
		s.events.Schedule(&e.timer, e, at)
	}
}

// A pool keeps spare packets by size. Class c holds a payload of 128<<c bytes with its headers.
type pool [8][]*event

const headroom = 128

func sizeClass(length int) int { return bits.Len(uint(max(length-headroom-1, 0) / 128)) }

// get returns an event with a copy of the packet.
func (p *pool) get(packet []byte) *event {
	class := sizeClass(len(packet))
	last := len(p[class]) - 1
	if last < 0 {
		return &event{data: append(make([]byte, 0, headroom+128<<class), packet...)}
	}
	e := p[class][last]
	p[class] = p[class][:last]
	e.data = append(e.data[:0], packet...)
	return e
}

func (p *pool) put(e *event) {
	*e = event{data: e.data}
	class := sizeClass(cap(e.data))
	p[class] = append(p[class], e)
}

// Later adds two times that are not negative, and stops at [wire.Never].
func Later(t, d time.Duration) time.Duration { return t + min(d, math.MaxInt64-t) }
