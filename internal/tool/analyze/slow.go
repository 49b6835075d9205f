package analyze

import (
	"cmp"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"time"
)

const (
	// A connection is slow if its median latency is slowFactor times that of two thirds of its class, and slowMargin more.
	slowFactor = 5
	slowMargin = 50 * time.Microsecond
	// Latencies are compared if there are so many messages, and so many other connections.
	minMessages, minPeers = 5, 2
)

// A contender is one operation of one stream.
type contender struct {
	*stream
	*latency
	median  time.Duration
	perByte float64 // the time that each byte takes while the stream is busy
	class   class
}

// A class is the contenders that can be compared. The sniffer's distance from the hosts shows in
// every latency. So only connections that are seen alike are compared: first those that share a host, and failing that all.
type class struct {
	operation            string
	size, epoch          int
	sight                sight
	local                bool // within one device
	fromHub              bool // the requester takes part in every connection, and so probably holds the sniffer
	requester, responder netip.Addr
}

// A sight is where a connection is seen: at how many points, and at which if that is one of several.
type sight struct {
	points int
	only   points
}

func (s *stream) sight() sight {
	r := s.lane.route
	switch {
	case r == nil && s.path.doubling != nil:
		return sight{points: int(s.path.doubling.views)}
	case r == nil:
		return sight{points: 1}
	case bits.OnesCount64(uint64(r.seen)) == 1:
		return sight{points: 1, only: r.seen}
	}
	return sight{points: bits.OnesCount64(uint64(r.seen))}
}

// hubOf returns a host that takes part in all the streams, or the zero address.
func hubOf(streams []*stream) netip.Addr {
	for _, s := range streams[:min(len(streams), 1)] {
		for _, host := range [...]netip.Addr{s.path.src, s.path.dst} {
			if !slices.ContainsFunc(streams, func(other *stream) bool { return other.path.src != host && other.path.dst != host }) {
				return host
			}
		}
	}
	return netip.Addr{}
}

// A standard is what is usual in a class.
type standard struct {
	members       int
	median, least time.Duration
	most, high    time.Duration // that two thirds of the medians do not exceed, and three quarters
	perByte       float64
}

// findSlow reports the connections that are far slower than comparable ones.
func findSlow(streams []*stream) {
	contenders := contendersOf(streams)
	members := map[class][]*contender{}
	for i := range contenders {
		for _, key := range contenders[i].classes() {
			members[key] = append(members[key], &contenders[i])
		}
	}
	standards := map[class]standard{}
	for key, list := range members {
		if len(list) > minPeers {
			standards[key] = standardOf(list)
		}
	}
	for i := range contenders {
		c, compared := &contenders[i], false
		for _, key := range c.classes() {
			st, known := standards[key]
			general := !key.requester.IsValid() && !key.responder.IsValid()
			if !known || general && compared {
				continue
			}
			if compared = true; general {
				st.most = max(st.most, st.high)
			}
			if c.isSlow(&st) {
				c.reportSlow(&st, key)
				break
			}
		}
	}
}

func contendersOf(streams []*stream) (all []contender) {
	hub := hubOf(streams)
	for _, s := range streams {
		if len(s.latencies) == 0 || s.lane.isGuess() {
			continue
		}
		for i := range s.latencies {
			l := &s.latencies[i]
			// Loss and pauses have findings of their own.
			explained := max(time.Duration(s.stats.Stalls.Total), s.paused) > l.busy/2
			if l.samples < minMessages || explained {
				continue
			}
			const small = 1024 // below this, size makes little difference
			size := max(l.bytes/l.samples, small)
			all = append(all, contender{
				stream: s, latency: l, median: l.median(), perByte: float64(l.busy) / float64(l.samples*size),
				class: class{
					operation: l.operation, size: bits.Len64(uint64(size - 1)), epoch: s.lane.conn.epoch,
					sight: s.sight(), local: s.path == s.path.reverse, fromHub: s.path.src == hub,
				},
			})
		}
	}
	return all
}

func (c *contender) classes() [3]class {
	byResponder, byRequester := c.class, c.class
	byResponder.responder, byRequester.requester = c.path.dst, c.path.src
	return [...]class{byResponder, byRequester, c.class}
}

func standardOf(members []*contender) standard {
	st, middle := standard{members: len(members)}, (len(members)-1)/2
	slices.SortFunc(members, func(x, y *contender) int { return cmp.Compare(x.median, y.median) })
	st.median, st.most, st.high = members[middle].median, members[(2*len(members)-1)/3].median, members[(len(members)-1)*3/4].median
	slices.SortFunc(members, func(x, y *contender) int { return cmp.Compare(x.min, y.min) })
	st.least = members[middle].min
	slices.SortFunc(members, func(x, y *contender) int { return cmp.Compare(x.perByte, y.perByte) })
	st.perByte = members[middle].perByte
	return st
}

// isSlow excuses a connection whose messages merely queue behind its own:
// its first message is as quick as any, and it moves as much. It also excuses
// one burst of messages that all waited for the same thing.
func (c *contender) isSlow(st *standard) bool {
	const clearly = 3
	return c.median >= slowFactor*st.most && c.median >= st.most+slowMargin && 2*c.busy > 3*c.median &&
		(c.min > clearly*st.least || c.perByte > clearly*st.perByte)
}

func (c *contender) reportSlow(st *standard, key class) {
	others := Number(int64(st.members-1)) + " comparable connections"
	if key.responder.IsValid() {
		others += " to the same host"
	} else if key.requester.IsValid() {
		others += " from the same host"
	}
	f := c.event(SlowConnection, c.operation, &sighting{frame: c.slowest[1], at: c.lane.firstAt}, nil, func(f *finding) {
		f.say("A %s from %s to %s takes %s at the median, against %s on %s",
			c.operation, c.path.from(), c.path.to(), Duration(c.median), Duration(st.median), others)
		f.because("its packets take a slower path or queue (compare its DSCP and UDP source port), or its memory is slow to reach")
		if c.findings.find(MixedPriority, "") != nil {
			f.because("it travels in another traffic class: see %s", MixedPriority)
		}
		for _, l := range [...]*lane{c.lane, c.lane.peer} {
			if l == nil || l.route == nil {
				continue
			}
			if h, took := l.route.slowestHop(); 3*took > c.median-st.median {
				f.Between = h.names()
				f.Cause = fmt.Sprintf("the packets from %s take %s %s", l.path.from(), Duration(took), h.between())
				break
			}
		}
	})
	f.cite(c.slowest[0])
	f.cost += time.Duration(float64(c.busy) * (1 - float64(st.median)/float64(c.median)))
}
