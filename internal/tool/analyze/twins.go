package analyze

import (
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
	"github.com/softrdma/softrdma/wire"
)

// A file into which two ends' captures were merged holds nearly every packet
// twice, and often nothing in the frames says so. The first stage notes each
// packet. Once responses come twice it links the notes that look alike, and the
// second stage judges from the packets ahead whether a path is doubled. With
// more points of capture merged, a doubled path has as many views of each packet.

const (
	twinMemory = 1 << 16 // packets
	maxAlike   = 16      // that one search walks through
	maxViews   = 8
	// lateTwin is how much longer than usual a packet may take to its second sighting.
	lateTwin = 10 * time.Millisecond
)

// A twinNote has no pointers, so that the garbage collector need not look at a full memory of them.
type twinNote struct {
	hash       uint64
	at         time.Duration
	path       uint64     // its number
	prev, next ring.Place // the nearest that look alike; 0 if none
	psn        wire.PSN
	qp         uint32
	vantage    uint32
	id         uint16
	op         wire.Opcode
	depth      uint8 // how many lookalikes precede it
	copies     uint8 // that it has had
	spent      bool  // it is a copy, or has had all its copies
	rewound    bool
	positive   bool // it is a response, and no NAK
}

type twins struct {
	notes    ring.Ring[twinNote] // from place 1
	latest   map[uint64]ring.Place
	suspect  int        // rises with each response that does not advance
	linkedTo ring.Place // links are kept up until this place, or for good if a path is doubled
	doubled  bool
	ended    bool
}

// A doubling describes a path whose packets the file holds twice, or more often.
type doubling struct {
	views      uint8
	lag, slack time.Duration // between the first sighting and the last
	// The clocks differ by more than the time on the way, so one end's view runs behind the other's.
	skewed bool
	// The view that runs behind is the sender's, and so has packets that the other lacks.
	senderBehind bool
}

// note takes a packet in the first stage.
func (t *twins) note(p *sighting, stale bool) {
	if t.notes.Tail() == 0 || t.notes.Len() == twinMemory {
		t.forgetOldest()
	}
	p.note = t.notes.Tail()
	*t.notes.Push() = twinNote{
		hash: lineup.Hash(&p.Packet) + uint64(p.AETH.Syndrome)<<32 + p.path.number*0x9e3779b97f4a7c15,
		at:   p.at, path: p.path.number, psn: p.PSN, qp: p.DestQP, vantage: p.Vantage, id: p.ID, op: p.Opcode,
		positive: p.Opcode.Has(wire.IsResponse) && !p.isNak(), rewound: p.rewound,
	}
	if stale {
		t.suspect += 2
	} else if p.Opcode.Has(wire.IsResponse) {
		t.suspect = max(t.suspect-1, 0)
	}
	const suspicious = 4
	if t.suspect >= suspicious {
		t.suspect, t.linkedTo = 0, p.note+2*lookahead
	}
	switch {
	case !t.doubled && p.note >= t.linkedTo:
		t.latest = nil
	case t.latest != nil:
		t.link(p.note)
	default:
		t.latest = map[uint64]ring.Place{}
		for i := t.notes.Head(); i <= p.note; i++ {
			t.link(i)
		}
	}
}

func (t *twins) forgetOldest() {
	if t.notes.Tail() == 0 {
		t.notes.Push()
	} else if oldest := t.notes.Front(); t.latest != nil && t.latest[oldest.hash] == t.notes.Head() {
		delete(t.latest, oldest.hash)
	}
	t.notes.Pop()
}

func (t *twins) link(place ring.Place) {
	n := t.notes.At(place)
	// A sender that numbers its IP packets gives a second sending a new ID.
	if before := t.at(t.latest[n.hash]); before != nil && (before.id == n.id || before.vantage != n.vantage) {
		n.prev, n.depth, before.next = t.latest[n.hash], before.depth+1, place
	}
	t.latest[n.hash] = place
}

// at returns nil for a note that is forgotten, and for place 0.
func (t *twins) at(place ring.Place) *twinNote {
	if place < t.notes.Head() {
		return nil
	}
	return t.notes.At(place)
}

// isCopy reports, in the second stage, whether the packet is a later sighting on a doubled path.
func (t *twins) isCopy(p *sighting) bool {
	n, pa := t.at(p.note), p.path
	if n == nil || pa.doubling == nil && (n.prev == 0 || !t.judge(pa, p.note)) {
		return false
	}
	d, l := pa.doubling, p.lane
	var best *twinNote
	var bestPlace ring.Place
	for place, i := n.prev, 0; t.at(place) != nil && i < maxAlike; place, i = t.at(place).prev, i+1 {
		first := t.at(place)
		late := n.at - first.at - d.lag
		inTurn := l == nil || place > l.twinned || d.views > 2
		if !first.spent && (late.Abs() <= d.slack || inTurn && late < lateTwin && (late > 0 || !d.skewed)) &&
			(best == nil || late.Abs() < (n.at-best.at-d.lag).Abs()) {
			best, bestPlace = first, place
		}
	}
	if best == nil {
		n.spent = d.senderBehind && l != nil && t.isBehind(p, n)
		return n.spent
	}
	best.copies, n.spent = best.copies+1, true
	if best.spent = best.copies == d.views-1; !best.spent {
		return true
	}
	if d.lag += min(max(n.at-best.at-d.lag, -d.slack), d.slack) / 8; l != nil {
		l.twinned, l.twinnedPSN = max(l.twinned, bestPlace), p.PSN
	}
	return true
}

// isBehind reports whether a packet without an earlier twin belongs to the view that runs behind.
// The other view has told its story already, and it would pass for a repeat.
func (t *twins) isBehind(p *sighting, n *twinNote) bool {
	l := p.lane
	s := &l.stream
	if p.Opcode.Has(wire.IsResponse) && l.peer != nil {
		s = &l.peer.stream
	}
	pos, lag := s.position(p.PSN), p.path.doubling.lag
	for next, i := n.next, 0; next != 0 && i < maxAlike; next, i = t.notes.At(next).next, i+1 {
		if (t.notes.At(next).at - n.at - lag).Abs() < min(lateTwin, lag/2) {
			return false
		}
	}
	switch waited := t.notes.At(t.notes.Tail()-1).at - n.at; {
	case pos >= s.next:
		return false
	case p.Opcode.Has(wire.IsResponse) && pos >= s.acked && p.at-s.lastRequestAt < lag/2:
		return false
	case t.ended || waited > lag+lateTwin:
		return true
	}
	behind := pos - s.position(l.twinnedPSN)
	return max(behind, -behind) < s.next-pos
}
