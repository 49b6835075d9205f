package analyze

import (
	"fmt"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

// A packet is delayed if a hop takes it minDelay, and delayFactor times the hop's least, longer than that least.
const (
	minDelay    = time.Millisecond
	delayFactor = 10
)

// A hop is the way of one host's packets to another, from one point of capture to the next.
type hop struct {
	hosts
	after, before              string // the points, by their first files
	delays                     histogram
	missing, marked, rewritten int64
}

func (h *hop) names() []string { return []string{h.after, h.before} }
func (h *hop) between() string { return fmt.Sprintf("between %s and %s", h.after, h.before) }

func (c *course) hop(key hosts, from, to int) *hop {
	h := c.hops[[2]int{from, to}]
	if h == nil {
		all := c.net.plan.Points
		h = &hop{hosts: key, after: all[from].Files[0].Name, before: all[to].Files[0].Name}
		c.hops[[2]int{from, to}], c.net.hops = h, append(c.net.hops, h)
	}
	return h
}

// A delay is one packet's long time on a hop.
type delay struct {
	at, length time.Duration
	*hop
}

// delays are a path's latest, less those that end within a longer one.
type delays []delay

func (list *delays) add(d delay) {
	const remembered = 64
	if n := len(*list); n == 0 || d.at > (*list)[n-1].at+(*list)[n-1].length/2 || d.length > (*list)[n-1].length {
		*list = append((*list)[max(n-remembered, 0):], d)
	}
}

// during returns a delay that covers half of a time or more, or nil.
func (list delays) during(from, to time.Duration) *delay {
	at := slices.IndexFunc(list, func(d delay) bool { return 2*(min(d.at+d.length, to)-max(d.at, from)) >= to-from })
	if at < 0 {
		return nil
	}
	return &list[at]
}

// pass compares two sightings of one packet, at neighbouring points.
func (r *route) pass(pa *path, x, y *sighting) {
	at := slices.IndexFunc(r.legs, func(l leg) bool { return l.points == [2]int{x.point, y.point} })
	if at < 0 {
		at, r.legs = len(r.legs), append(r.legs, leg{hop: r.hop(pa.hosts, x.point, y.point), points: [2]int{x.point, y.point}})
	}
	l, took := &r.legs[at], max(y.at-x.at, 0)
	l.packets, l.total = l.packets+1, l.total+took
	l.delays.add(took)

	report := func(kind Kind, variant string, say func(f *finding, between string)) *finding {
		variant += l.between()
		if f := pa.findings.add(kind, variant, y); f != nil {
			f.Between = []string{x.file.Name, y.file.Name}
			f.cite(x.frame)
			say(f, fmt.Sprintf("between %s and %s", x.file.Name, y.file.Name))
		}
		return pa.findings.find(kind, variant)
	}
	if least := l.delays.min; took-least >= max(minDelay, delayFactor*least) {
		pa.delayed.add(delay{x.at, took, l.hop})
		if f := report(Delay, "", func(*finding, string) {}); took > f.longest {
			f.longest = took
			f.say("Packets from %s to %s took up to %s %s, where the quickest took %s", pa.from(), pa.to(), Duration(took), l.between(), Duration(least)).
				because("they waited in a queue there, or behind a paused port")
		}
	}
	if y.Congested && !x.Congested {
		l.marked++
		report(Congestion, "ecn", func(f *finding, between string) {
			f.say("A switch %s marked a packet from %s to %s as congested (ECN)", between, pa.from(), pa.to()).because(whyMarked)
		})
	}
	if y.ICRC == dissect.Wrong && x.ICRC == dissect.Valid && x.Src == y.Src && x.Dst == y.Dst {
		report(BadICRC, "", func(f *finding, between string) {
			f.say("A packet from %s to %s was damaged %s: its ICRC is right before and wrong after", pa.from(), pa.to(), between).
				because("a cable, a port or a box that edits packets")
		})
	}
	changes := rewrites(x, y)
	for _, c := range changes {
		report(RewrittenHeaders, c.field, func(f *finding, between string) {
			f.say("The %s of a packet from %s to %s changed from %s to %s %s", c.field, pa.from(), pa.to(), c.from, c.to, between).because("%s", c.effect)
		})
	}
	if len(changes) > 0 {
		l.rewritten++
	}
}

type rewrite struct{ field, from, to, effect string }

// rewrites lists the header fields that differ between two sightings, but for those that every router changes.
func rewrites(x, y *sighting) (all []rewrite) {
	const (
		newQueue = "a switch there does not trust or keep it, so from there on the packet may travel without PFC and ECN"
		breaks   = "a NAT or a mirror changed it. The ICRC covers it, so a receiver drops a packet that was changed on the wire"
	)
	number := func(field string, from, to uint16, effect string) {
		if from != to {
			all = append(all, rewrite{field, fmt.Sprint(from), fmt.Sprint(to), effect})
		}
	}
	number("DSCP", uint16(x.DSCP()), uint16(y.DSCP()), newQueue)
	if x.Tagged && y.Tagged {
		number("VLAN priority", uint16(x.PCP()), uint16(y.PCP()), newQueue)
	}
	if y.ECN() != wire.ECNCongested {
		number("ECN field", uint16(x.ECN()), uint16(y.ECN()), "a switch or a tunnel there clears it, so congestion control cannot work")
	}
	if x.Src != y.Src {
		all = append(all, rewrite{"source address", dissect.Name(x.Src), dissect.Name(y.Src), breaks})
	}
	if x.Dst != y.Dst {
		all = append(all, rewrite{"destination address", dissect.Name(x.Dst), dissect.Name(y.Dst), breaks})
	}
	number("UDP source port", x.SrcPort, y.SrcPort, breaks)
	// A UDP socket's packets get their ID, and the ICRC for it, after the sender has recorded them.
	if x.ICRC != dissect.Valid || y.ICRC != dissect.Valid {
		number("IPv4 ID", x.ID, y.ID, breaks)
	}
	if x.MayFragment != y.MayFragment {
		words := map[bool]string{false: "set", true: "clear"}
		all = append(all, rewrite{"DF flag", words[x.MayFragment], words[y.MayFragment], breaks})
	}
	return all
}

func (h *hop) describe() Hop {
	return Hop{
		From: h.from(), To: h.to(), Between: h.names(),
		Packets: h.delays.samples, Missing: h.missing, Marked: h.marked, Rewritten: h.rewritten, Delay: h.delays.spread(),
	}
}
