package analyze

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
)

// A points is a set of points of capture, with a bit for each.
type points uint64

func (set points) has(point int) bool { return set>>point&1 != 0 }

// A network is what several points of capture show about the ways between hosts.
type network struct {
	plan    *lineup.Plan
	start   time.Time
	courses map[hosts]*course
	routes  map[routeKey]*route
	hops    []*hop
}

// A course is the points that one host's packets to another pass.
type course struct {
	net      *network
	reverse  *course // nil until it has packets
	seen     points
	lag      []time.Duration // usual at each point, since a packet's first sighting
	hopLimit []uint8
	hops     map[[2]int]*hop
}

// A route is the part of a course that the packets for one QP take. With ECMP, routes differ.
type route struct {
	*course
	seen points
	legs []leg
}

type routeKey struct {
	course *course
	qp     uint32
}

// A leg is one route's use of a hop.
type leg struct {
	*hop
	points  [2]int
	packets int64
	total   time.Duration
}

func (n *network) routeOf(p *sighting) *route {
	key := hosts{p.Src, p.Dst}
	c := n.courses[key]
	if c == nil {
		size := len(n.plan.Points)
		c = &course{net: n, reverse: n.courses[hosts{p.Dst, p.Src}], lag: make([]time.Duration, size), hopLimit: make([]uint8, size), hops: map[[2]int]*hop{}}
		if n.courses[key] = c; c.reverse != nil {
			c.reverse.reverse = c
		}
	}
	r := n.routes[routeKey{c, p.DestQP}]
	if r == nil {
		if r = (&route{course: c}); len(n.routes) < maxLanes {
			n.routes[routeKey{c, p.DestQP}] = r
		}
	}
	return r
}

// usualLag returns how long after a sighting the packet is due at another point.
func (n *network) usualLag(p *sighting, point int) time.Duration {
	if c := n.courses[hosts{p.Src, p.Dst}]; c != nil && c.seen.has(point) {
		return c.lag[point] - c.lag[p.point]
	}
	return 0
}

// learn moves the usual lags towards a journey's, in steps so small that one late packet changes no order.
func (c *course) learn(journey []*sighting) {
	for _, p := range journey {
		lag, usual := p.at-journey[0].at, &c.lag[p.point]
		if step := *usual/8 + time.Microsecond; !c.seen.has(p.point) {
			*usual = lag
		} else if len(journey) == bits.OnesCount64(uint64(c.seen)) || len(journey) > 2 {
			*usual += min(max((lag-*usual)/2, -step), step)
		}
		c.hopLimit[p.point] = p.HopLimit
	}
	for _, p := range journey {
		c.seen |= 1 << p.point
	}
}

// compare orders two points as the course's packets pass them. An error of the
// clocks adds to the lags of both directions alike, and so cancels out.
func (c *course) compare(x, y int) int {
	var hopLimit, lag int64
	if c.seen.has(x) && c.seen.has(y) {
		hopLimit, lag = int64(c.hopLimit[y])-int64(c.hopLimit[x]), int64(c.lag[x]-c.lag[y])
	}
	if back := c.reverse; back != nil && back.seen.has(x) && back.seen.has(y) {
		hopLimit, lag = hopLimit-int64(back.hopLimit[y])+int64(back.hopLimit[x]), lag-int64(back.lag[x]-back.lag[y])
	}
	return cmp.Or(cmp.Compare(hopLimit, 0), cmp.Compare(lag, 0))
}

// order lists the points as the course's packets pass them.
func (c *course) order(set points) []int {
	list := members(uint64(set))
	slices.SortStableFunc(list, c.compare)
	return list
}

// A trail is the points that saw one sending of a packet intact.
type trail struct {
	route *route // nil unless there are several points
	seen  points
}

// A place is where a packet was lost: after one file's point and before another's. Either may be unknown.
type place struct{ after, before string }

// lostWhere returns where the trail ends. A point should have seen the packet if it lies further along the
// route and was recording at some time between from and to. Of a route that has never delivered
// anything, all the points that saw either direction between the hosts are taken to lie on the way.
func (t trail) lostWhere(from, to time.Duration, delivered bool) (where place) {
	r := t.route
	if r == nil {
		return where
	}
	n, expected := r.net, r.seen
	if !delivered {
		if expected = r.course.seen; r.reverse != nil {
			expected |= r.reverse.seen
		}
	}
	for _, point := range r.order(expected) {
		switch p := n.plan.Points[point]; {
		case t.seen.has(point):
			where = place{after: p.FileAt(n.start.Add(from)).Name}
		case where.before == "" && p.Ran(n.start.Add(from), n.start.Add(to)):
			where.before = p.FileAt(n.start.Add(from)).Name
		}
	}
	// With two captures and no packet in common, the one that holds nothing of these hosts is taken for the far end's.
	if !delivered && len(n.plan.Points) == 2 && expected == t.seen && bits.OnesCount64(uint64(expected)) == 1 && to == endOfTime {
		where.before = n.plan.Points[1-bits.TrailingZeros64(uint64(expected))].FileAt(n.start.Add(from)).Name
	}
	return where
}

// travel takes one sending of a packet. It returns the sighting nearest the sender, with what the others add to it.
func (a *Analyzer) travel(journey []*sighting) *sighting {
	first := journey[0]
	pa := a.pathOf(first.Src, first.Dst)
	for _, p := range journey[1:] {
		a.count(p)
		a.report.Packets.Copies++
	}
	if pa == nil {
		return first
	}
	r := a.network.routeOf(first)
	r.learn(journey)
	frame, at := first.frame, first.at // they keep the packets in order
	slices.SortStableFunc(journey, func(x, y *sighting) int { return r.compare(x.point, y.point) })
	if journey[0] != first {
		a.report.ICRC.add(journey[0].ICRC, -1)
		a.report.ICRC.add(first.ICRC, 1)
	}
	first = journey[0]
	first.frame, first.at, first.route = frame, at, r
	damaged := false
	for i, p := range journey {
		if i > 0 {
			r.pass(pa, journey[i-1], p)
			damaged = damaged || p.ICRC == dissect.Wrong && journey[i-1].ICRC == dissect.Valid
		}
		if r.seen |= 1 << p.point; !damaged && (i == 0 || !p.lost()) {
			first.seen, first.arrival = first.seen|1<<p.point, max(p.at, at)
		}
		if first.comment == "" {
			first.comment = p.comment
		}
	}
	if first.seen != r.seen {
		r.stopped(first)
	}
	return first
}

// stopped counts a packet that some point of the route has not seen, unless that point was not recording.
func (r *route) stopped(p *sighting) {
	order, when := r.order(r.seen), r.net.start.Add(p.at)
	for i := len(order) - 1; i > 0 && !p.seen.has(order[i]); i-- {
		if p.seen.has(order[i-1]) && r.net.plan.Points[order[i]].Ran(when, when) {
			r.hop(hosts{p.Src, p.Dst}, order[i-1], order[i]).missing++
			p.stopped = true
		}
	}
}

// slowestHop returns the hop on which the route's packets spend longest, and their mean time there.
func (r *route) slowestHop() (slowest *hop, took time.Duration) {
	for _, l := range r.legs {
		if mean := l.total / time.Duration(l.packets); mean > took {
			slowest, took = l.hop, mean
		}
	}
	return slowest, took
}
