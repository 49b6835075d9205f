package fault

import (
	"time"

	"github.com/softrdma/softrdma/internal/base/timers"
	"github.com/softrdma/softrdma/wire"
)

// Limits on what one direction holds back. A packet beyond them is dropped.
const (
	maxHeld      = 16384
	maxHeldBytes = 32 << 20
)

const (
	// A reordered packet that nothing overtakes goes on after reorderWait, or
	// when maxAside such packets have gathered.
	reorderWait = time.Millisecond
	maxAside    = 32
)

// A way is a direction, or the path of packets that have none.
type way uint8

const (
	inbound  = way(wire.Inbound)
	outbound = way(wire.Outbound)
	local    = outbound + 1
)

// A mark is what befell a packet that goes on.
type mark struct {
	note    string
	outcome Outcome
}

// A held packet is a copy that the injector owns.
type held struct {
	data  []byte
	mark  mark
	delay timers.Timer[*held]
	due   time.Duration // when it stops standing aside
	gap   int           // packets that have yet to overtake it
}

// A lane holds back the packets of one way. A packet first waits out its delay
// and then, if it is to be reordered, stands aside.
type lane struct {
	delayed timers.Heap[*held]
	aside   []*held
	bytes   int // in delayed

	out   [][]byte       // the result of the call in progress
	marks map[*byte]mark // of the packets that the latest call returned
	lent  []*held        // the copies among them
	free  []*held
}

// begin takes back what the previous call returned.
func (l *lane) begin(out [][]byte) {
	l.out = out
	if len(l.marks) > 0 {
		clear(l.marks)
	}
	for _, h := range l.lent {
		if cap(h.data) <= 2*wire.MaxPacket {
			l.free = append(l.free, h)
		}
	}
	clear(l.lent)
	l.lent = l.lent[:0]
}

// release lets the packets go that are due.
func (l *lane) release(now time.Duration) {
	if len(l.aside) > 0 && l.aside[0].due <= now {
		l.releaseAside()
	}
	for l.delayed.Next() <= now {
		h := l.delayed.Pop()
		l.bytes -= len(h.data)
		l.advance(now, h)
	}
}

// releaseAside goes from the newest, so that the packets overtake each other if nothing else did.
func (l *lane) releaseAside() {
	for i := len(l.aside) - 1; i >= 0; i-- {
		l.lend(l.aside[i])
	}
	l.aside = l.aside[:0]
}

func (l *lane) hasRoom(packet []byte) bool {
	return l.delayed.Len() < maxHeld && l.bytes+len(packet) <= maxHeldBytes
}

// hold sends a copy of the packet on its way.
func (l *lane) hold(now, due time.Duration, gap int, packet []byte, m mark) {
	var h *held
	if n := len(l.free); n > 0 {
		h, l.free = l.free[n-1], l.free[:n-1]
	} else {
		h = new(held)
	}
	*h = held{data: append(h.data[:0], packet...), mark: m, gap: gap}
	if due <= now {
		l.advance(now, h)
		return
	}
	l.bytes += len(packet)
	l.delayed.Schedule(&h.delay, h, due)
}

// advance moves on a packet whose delay is over.
func (l *lane) advance(now time.Duration, h *held) {
	if h.gap == 0 {
		l.lend(h)
		l.overtake()
		return
	}
	h.due = later(now, reorderWait)
	if l.aside = append(l.aside, h); len(l.aside) == maxAside {
		l.releaseAside()
	}
}

// overtake tells the packets that stand aside that another has passed.
func (l *lane) overtake() {
	kept := l.aside[:0]
	for _, h := range l.aside {
		if h.gap--; h.gap == 0 {
			l.lend(h)
		} else {
			kept = append(kept, h)
		}
	}
	l.aside = kept
}

func (l *lane) lend(h *held) {
	l.lent = append(l.lent, h)
	l.emit(h.data, h.mark)
}

func (l *lane) emit(packet []byte, m mark) {
	l.out = append(l.out, packet)
	if m.note == "" {
		return
	}
	if l.marks == nil {
		l.marks = make(map[*byte]mark)
	}
	l.marks[&packet[0]] = m
}

func (l *lane) markOf(packet []byte) mark {
	if len(l.marks) == 0 || len(packet) == 0 {
		return mark{}
	}
	return l.marks[&packet[0]]
}

func (l *lane) deadline() time.Duration {
	next := l.delayed.Next()
	if len(l.aside) > 0 {
		next = min(next, l.aside[0].due)
	}
	return next
}
