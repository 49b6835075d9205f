package lineup

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"time"
)

// A clock says how far a point's timestamps are ahead of the plan's.
type clock struct {
	since  time.Time // by the point's clock
	offset time.Duration
	drift  float64 // seconds a second
}

func (c *clock) ahead(t time.Time) time.Duration {
	if c.drift == 0 {
		return c.offset
	}
	return c.offset + time.Duration(c.drift*float64(t.Sub(c.since)))
}

func (c *clock) correct(t time.Time) time.Time { return t.Add(-c.ahead(t)) }

// A reading is one packet that a point shares with a point whose clock is known.
type reading struct {
	match
	ahead time.Duration // of the known point's sighting: the clock's error, plus or minus the time on the way
}

// align sets the clocks, each by the aligned point with which it shares most.
// Points that share nothing with the others keep their clocks.
func (p *Plan) align(shared overlaps) {
	sizes := map[[2]*Point]int{}
	for _, x := range p.Points {
		for _, y := range p.Points {
			if x != y {
				sizes[[2]*Point{x, y}] = len(x.readings(y, shared))
			}
		}
	}
	known, rest := p.Points[:1:1], slices.Clone(p.Points[1:])
	for len(rest) > 0 {
		var by *Point
		next, most := 0, 0
		for i, x := range rest {
			for _, y := range known {
				if n := sizes[[2]*Point{x, y}]; n > most {
					next, by, most = i, y, n
				}
			}
		}
		if x := rest[next]; by != nil {
			x.clock, x.Aligned, by.Aligned = fit(x.readings(by, shared), x.packets() > by.packets()), true, true
		}
		known = append(known, rest[next])
		rest = slices.Delete(rest, next, next+1)
	}
}

func (p *Point) packets() (n int64) {
	for _, f := range p.Files {
		n += f.sample.total
	}
	return n
}

// readings are in the order of time. They leave out packets that were sent
// several times, whose sightings may be of different sendings, if there are others.
func (p *Point) readings(known *Point, shared overlaps) (all []reading) {
	for _, f := range p.Files {
		for _, g := range known.Files {
			for _, m := range shared.between(f, g) {
				all = append(all, reading{m, m.here.at.Sub(known.clock.correct(m.there.at))})
			}
		}
	}
	repeated := func(r reading) bool { return r.here.repeated || r.there.repeated }
	if slices.ContainsFunc(all, func(r reading) bool { return !repeated(r) }) {
		all = slices.DeleteFunc(all, repeated)
	}
	slices.SortStableFunc(all, func(x, y reading) int { return x.here.at.Compare(y.here.at) })
	return all
}

// fit finds the clock under which the quickest packets take as long one way as the other.
func fit(all []reading, seesMore bool) clock {
	var ways [][]reading
	index := map[[2]netip.Addr]int{}
	for _, r := range all {
		key := [2]netip.Addr{r.there.src, r.there.dst}
		if _, known := index[key]; !known {
			index[key], ways = len(ways), append(ways, nil)
		}
		ways[index[key]] = append(ways[index[key]], r)
	}
	slices.SortStableFunc(ways, func(x, y []reading) int { return len(y) - len(x) })
	c := clock{since: all[0].here.at}
	for _, way := range ways {
		first := way[0].there
		at := slices.IndexFunc(ways, func(back []reading) bool { return back[0].there.src == first.dst && back[0].there.dst == first.src })
		if at < 0 || first.src == first.dst {
			continue
		}
		// A queue that grows moves the two directions apart, and drift moves them together.
		back := ways[at]
		if x, y := slope(way), slope(back); x*y > 0 {
			c.drift = math.Copysign(min(math.Abs(x), math.Abs(y)), x)
		}
		if c.quantile(way, 0.5) < c.quantile(back, 0.5) {
			way, back = back, way
		}
		c.offset = c.quantile(way, quick)/2 + c.quantile(back, 1-quick)/2
		return c
	}
	// With one direction, the time on the way cannot be told from the clock's error.
	// The quickest packets are given the least time that keeps the points in order.
	way, least := ways[0], time.Microsecond
	if c.drift = slope(way); isUpstream(way[0], seesMore) {
		c.offset = c.quantile(way, 1-quick) + least
	} else {
		c.offset = c.quantile(way, quick) - least
	}
	return c
}

// quick is the quantile of the packets that met no queue.
const quick = 0.1

// isUpstream reports whether a packet passed the point that is being aligned before the known one.
func isUpstream(r reading, seesMore bool) bool {
	switch {
	case r.here.hopLimit != r.there.hopLimit:
		return r.here.hopLimit > r.there.hopLimit
	case r.here.outbound != r.there.outbound:
		return r.here.outbound
	}
	return seesMore
}

// quantile orders the readings with the clock's drift taken out.
func (c *clock) quantile(readings []reading, q float64) time.Duration {
	values := make([]time.Duration, len(readings))
	for i, r := range readings {
		values[i] = r.ahead - time.Duration(c.drift*float64(r.here.at.Sub(c.since)))
	}
	slices.Sort(values)
	return values[int(math.Round(q*float64(len(values)-1)))]
}

// slope returns the median rate at which the readings grow, or 0 if that is no clock's drift.
func slope(readings []reading) float64 {
	const enough, shortest, worstClock = 8, 100 * time.Millisecond, 1e-3
	var slopes []float64
	for i, r := range readings {
		// Each is compared with the reading half way to the end, since the anchors crowd at the start.
		target := r.here.at.Add(readings[len(readings)-1].here.at.Sub(readings[0].here.at) / 2)
		j, _ := slices.BinarySearchFunc(readings[i:], target, func(r reading, t time.Time) int { return r.here.at.Compare(t) })
		if j += i; j < len(readings) && readings[j].here.at.Sub(r.here.at) >= shortest {
			slopes = append(slopes, float64(readings[j].ahead-r.ahead)/float64(readings[j].here.at.Sub(r.here.at)))
		}
	}
	if len(slopes) < enough {
		return 0
	}
	slices.SortFunc(slopes, cmp.Compare)
	if median := slopes[len(slopes)/2]; math.Abs(median) < worstClock {
		return median
	}
	return 0
}
