package analyze

import (
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/wire"
)

// A census is what the packets ahead show about the two paths between two hosts.
type census struct {
	views           uint8      // how often most packets come
	packets, copies int        // all up to the last copy, and those that may be copies
	alternations    int        // how often a first sighting follows a copy
	from, to        ring.Place // the sightings that the copies follow

	// Of the packets that come exactly once for each view.
	lags                      [2][]time.Duration // on each path
	requests, responses, acks int
	rewound, turns            int // ACKs with an old MSN, and how often the next of those is for another QP
	rewoundQP                 uint32
	matched, inTime           int // responses whose requests were found, and those that follow the request's second sighting
}

// judge decides whether the path and its reverse are doubled, by the packets from a place on.
// The rival explanation is a sender that has gone back, and to mistake that would hide a fault.
func (t *twins) judge(pa *path, from ring.Place) bool {
	if pa.reverse == pa || from < pa.judgedTo {
		return false
	}
	c := t.count(pa, from)
	pa.judgedTo = from + (t.notes.Tail()-from)/8
	pa.reverse.judgedTo = pa.judgedTo
	const few, many, hundreds, manyLags = 3, 16, 200, 8
	copied := c.copies / int(c.views-1)
	if min(c.requests, c.responses, len(c.lags[0]), len(c.lags[1])) < few || 10*c.copies < 3*c.packets || 5*(c.requests+c.responses) < copied {
		return false
	}
	var lag, spread [2]time.Duration
	for i, lags := range c.lags {
		slices.Sort(lags)
		lag[i], spread[i] = lags[len(lags)/2], lags[len(lags)*3/4]-lags[len(lags)/4]
	}
	longest, difference, widest := max(lag[0].Abs(), lag[1].Abs()), (lag[0] - lag[1]).Abs(), max(spread[0], spread[1])
	skewed, span := c.views == 2 && 2*c.inTime <= c.matched, t.notes.At(c.to).at-t.notes.At(c.from).at

	// Nearly all that the hosts have sent must come twice, or all for a long time. Going back repeats one lag's worth.
	covers := func(firsts int) bool { return 20*copied >= 17*firsts }
	whole := covers(int(pa.packets+pa.reverse.packets)-c.copies) || c.acks >= hundreds && covers(t.firsts(pa, c.views, t.notes.Head(), c.to))
	lasting := copied >= 4*many && span > manyLags*longest && covers(t.firsts(pa, c.views, c.from, c.to))
	// A responder answers a repeat with its present MSN, so old MSNs on several QPs at once are another view's.
	replayed := c.rewound >= many && c.turns >= few && covers(t.firsts(pa, c.views, c.from, c.to))

	// The two ends take turns, or their lags differ by the round trip between them, or the copies keep their spacing.
	takeTurns := c.alternations >= few && longest < patience
	differ := difference > 3*widest && (c.acks >= few || c.alternations >= few)
	keepSpacing := c.responses >= many && span > manyLags*widest && (c.acks >= few || c.requests >= many)
	if !whole && !lasting && !replayed || !takeTurns && !differ && !keepSpacing {
		return false
	}
	for i, each := range [...]*path{pa, pa.reverse} {
		d := &doubling{views: c.views, lag: lag[i], slack: lag[i].Abs() / 2, skewed: skewed, senderBehind: skewed && lag[i] < lag[1-i]}
		if each.doubling = d; skewed {
			d.slack = max(difference/4, 4*spread[i], time.Microsecond)
		}
	}
	t.doubled = true
	return true
}

// firsts counts the first sightings between the two hosts, from one place to another.
func (t *twins) firsts(pa *path, views uint8, from, to ring.Place) (count int) {
	for i := from; i <= to; i++ {
		if n := t.notes.At(i); n.depth%views == 0 && n.isBetween(pa) {
			count++
		}
	}
	return count
}

func (n *twinNote) isBetween(pa *path) bool {
	return n.path == pa.number || n.path == pa.reverse.number
}

// views returns how often most of the repeated ACKs and other positive responses come, from a place on.
func (t *twins) views(pa *path, from ring.Place) uint8 {
	var chains [maxViews + 1]int
	views := uint8(2)
	for i := from; i < t.notes.Tail(); i++ {
		if n := t.notes.At(i); n.positive && n.next == 0 && n.depth > 0 && n.depth < maxViews && n.isBetween(pa) {
			if chains[n.depth+1]++; chains[n.depth+1] > chains[views] {
				views = n.depth + 1
			}
		}
	}
	return views
}

// firstOf returns the earliest lookalike of a note, or nil if that is forgotten.
func (t *twins) firstOf(n *twinNote) *twinNote {
	for n != nil && n.prev != 0 {
		n = t.at(n.prev)
	}
	return n
}

func (t *twins) count(pa *path, from ring.Place) (c census) {
	c.views, c.from = t.views(pa, from), from
	packets, isCopy := 0, false
	for i := from; i < t.notes.Tail(); i++ {
		n := t.notes.At(i)
		if !n.isBetween(pa) {
			continue
		}
		if packets++; isCopy && n.depth%c.views == 0 {
			c.alternations++
		}
		if isCopy = n.depth%c.views != 0; !isCopy || t.at(n.prev) == nil {
			continue
		}
		c.packets, c.copies, c.from, c.to = packets, c.copies+1, min(c.from, n.prev), max(c.to, n.prev)
		if n.depth != c.views-1 || n.next != 0 {
			continue
		}
		first := t.firstOf(n)
		if first == nil {
			continue
		}
		side, reverse := 0, pa.reverse
		if n.path != pa.number {
			side, reverse = 1, pa
		}
		if n.op.Has(wire.IsResponse) {
			c.addResponse(t, n, reverse)
		} else {
			c.requests++
		}
		c.lags[side] = append(c.lags[side], n.at-first.at)
	}
	return c
}

// addResponse counts the last sighting of a response. Its request came by the reverse path.
func (c *census) addResponse(t *twins, n *twinNote, reverse *path) {
	if c.responses++; n.op == wire.RCAck {
		c.acks++
	}
	if n.rewound {
		if c.rewound++; c.rewound > 1 && n.qp != c.rewoundQP {
			c.turns++
		}
		c.rewoundQP = n.qp
	}
	const reach = 256
	for i := n.prev - 1; t.at(i) != nil && n.prev-i < reach; i-- {
		if r := t.at(i); r.path == reverse.number && r.op.Has(wire.IsRequest) && r.prev == 0 && n.psn.Sub(r.psn) >= 0 && n.psn.Sub(r.psn) < reach {
			if c.matched++; r.next != 0 && r.next < n.prev {
				c.inTime++
			}
			return
		}
	}
}
