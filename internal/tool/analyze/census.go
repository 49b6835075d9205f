package analyze

import (
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/wire"
)

// A census is what the packets ahead show about the two paths between two hosts.
type census struct {
	lags                      [2][]time.Duration // of each path's second sightings
	packets, thirds           int
	requests, responses, acks int // among the second sightings
	alternations              int // how often a new packet follows a second sighting
	early                     int // responses that come before their request's second sighting
	from, to                  ring.Place
}

// judge decides whether the path and its reverse are doubled, by the packets from a place on.
func (t *twins) judge(pa *path, from ring.Place) bool {
	if pa.reverse == pa || from < pa.judgedTo {
		return false
	}
	c := t.count(pa, from)
	pa.judgedTo = from + (t.notes.Tail()-from)/8
	pa.reverse.judgedTo = pa.judgedTo
	const few = 3
	seconds := c.requests + c.responses
	if min(c.requests, c.responses, len(c.lags[0]), len(c.lags[1])) < few || 10*seconds < 3*c.packets || c.thirds > seconds/2 {
		return false
	}
	originals := 0
	for i := c.from; i <= c.to; i++ {
		if n := t.notes.At(i); n.prev == 0 && (n.path == pa || n.path == pa.reverse) {
			originals++
		}
	}
	const many = 64
	if seconds < many {
		// A short run of repeats is no proof, unless it is nearly all that the hosts have sent.
		originals = int(pa.packets+pa.reverse.packets) - seconds - c.thirds
	}
	var lag, spread [2]time.Duration
	for i, lags := range c.lags {
		slices.Sort(lags)
		lag[i], spread[i] = lags[len(lags)/2], lags[len(lags)*3/4]-lags[len(lags)/4]
	}
	// Going back repeats one run of packets, with one lag for both directions. Two ends take turns,
	// or else their lags differ by the round trip between them.
	skewed, difference := 2*c.early > c.responses, (lag[0] - lag[1]).Abs()
	takeTurns := c.alternations >= few && max(lag[0].Abs(), lag[1].Abs()) < patience
	differ := difference > 3*max(spread[0], spread[1]) && (c.acks >= few || c.alternations >= few)
	if 10*seconds < 7*originals || !takeTurns && !differ {
		return false
	}
	for i, each := range [...]*path{pa, pa.reverse} {
		d := &doubling{lag: lag[i], slack: lag[i].Abs() / 2, skewed: skewed, senderBehind: skewed && lag[i] < lag[1-i]}
		if each.doubling = d; skewed {
			d.slack = max(difference/4, 4*spread[i], time.Microsecond)
		}
	}
	t.doubled = true
	return true
}

func (t *twins) count(pa *path, from ring.Place) (c census) {
	c.from = from
	inSeconds := false
	for i := from; i < t.notes.Tail(); i++ {
		n := t.notes.At(i)
		if n.path != pa && n.path != pa.reverse {
			continue
		}
		c.packets++
		first := t.at(n.prev)
		switch {
		case first == nil:
			if inSeconds {
				c.alternations++
			}
			inSeconds = false
			continue
		case first.prev != 0:
			c.thirds++
			continue
		case n.op.Has(wire.IsResponse):
			c.addResponse(t, n)
		default:
			c.requests++
		}
		inSeconds, c.from, c.to = true, min(c.from, n.prev), max(c.to, n.prev)
		side := 0
		if n.path != pa {
			side = 1
		}
		c.lags[side] = append(c.lags[side], n.at-first.at)
	}
	return c
}

// addResponse counts the second sighting of a response.
func (c *census) addResponse(t *twins, n *twinNote) {
	if c.responses++; n.op == wire.RCAck {
		c.acks++
	}
	const reach = 256
	for i := n.prev - 1; t.at(i) != nil && n.prev-i < reach; i-- {
		if r := t.at(i); r.path == n.path.reverse && r.op.Has(wire.IsRequest) && r.prev == 0 && n.psn.Sub(r.psn) >= 0 && n.psn.Sub(r.psn) < reach {
			if r.next > n.prev {
				c.early++
			}
			return
		}
	}
}
