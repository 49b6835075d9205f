package analyze

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
	"github.com/softrdma/softrdma/internal/tool/analyze/pause"
	"github.com/softrdma/softrdma/wire"
)

func (a *Analyzer) finish(plan *lineup.Plan) *Report {
	r := &a.report
	r.Format, r.Findings = FormatVersion, []Finding{}
	if r.Packets.Total > 0 {
		r.Capture.Start, r.Capture.Duration = a.start.UTC().Format(time.RFC3339Nano), Seconds(a.now)
	}
	a.finishCounts()

	unanswered := map[*path]bool{}
	for _, h := range a.requests {
		h.conclude()
		unanswered[h.path] = unanswered[h.path] || !h.answered && len(h.repeats) > 0
	}
	a.settleGuesses()
	a.connections = slices.DeleteFunc(a.connections, func(c *connection) bool { return c.merged })
	var streams []*stream
	for _, c := range a.connections {
		streams = append(streams, c.streams()...)
	}
	usual := usualRoundTrip(streams)
	for _, s := range streams {
		s.conclude(a.now)
		s.concludeStalls(usual)
		unanswered[s.path] = unanswered[s.path] || s.silentTimeouts > 0
	}
	if isOwnLive(plan, a.start) {
		excuseScheduling(streams)
	}
	numberEpochs(a.connections)
	findMixedPriorities(a.connections)
	findSlow(streams)
	r.Connections = make([]Connection, len(a.connections))
	for i, c := range a.connections {
		if r.Connections[i] = c.describe(); c.nvme != nil {
			r.Connections[i].NVMe = c.nvme.conclude(c, a.now)
		}
		for _, s := range c.streams() {
			r.addFindings(s.findings, c.id, s.path)
		}
	}
	for _, pa := range a.pathList {
		pa.concludeICRC(unanswered[pa])
		r.addFindings(pa.findings, 0, pa)
	}
	a.concludePauses()
	a.concludeCapture()
	r.addFindings(a.findings, 0, nil)
	slices.SortStableFunc(r.Findings, func(x, y Finding) int {
		return cmp.Or(cmp.Compare(x.Severity.rank(), y.Severity.rank()), cmp.Compare(y.Cost, x.Cost), cmp.Compare(y.Count, x.Count))
	})
	if a.network != nil {
		for _, h := range a.network.hops {
			r.Hops = append(r.Hops, h.describe())
		}
	}
	if a.ledger != nil {
		r.Rules = a.ledger.Rules()
	}
	if r.profile != nil {
		a.finishProfile()
	}
	r.Traces = a.tracer.finish()
	return new(*r) // a pointer into the Analyzer would keep all its state alive
}

func (a *Analyzer) finishCounts() {
	p := &a.report.Packets
	p.ByContent, p.ByOpcode = map[string]int64{}, map[string]int64{}
	for content, n := range a.contents {
		name := dissect.Content(content).String()
		if dissect.Content(content) == dissect.UnknownLink {
			name = fmt.Sprintf("%s %d", name, a.linkType)
		}
		if n > 0 {
			p.ByContent[name] = n
		}
	}
	for code, n := range a.opcodes {
		if op := wire.Opcode(code); n > 0 {
			if p.ByOpcode[op.String()] = n; !op.Known() {
				p.UnknownOpcodes += n
			}
		}
	}
}

func (a *Analyzer) concludeCapture() {
	if n := a.report.Capture.SnifferDropped; n > 0 {
		f := a.findings.add(CaptureLoss, "", &sighting{})
		f.say("The sniffer's own statistics say that it dropped packets, of any protocol").
			because("it could not keep up: give it a larger buffer (-B) or a shorter snap length (-s 400)")
		f.Count = int64(min(n, 1<<53))
	}
	if n := a.report.Packets.Unfollowed + a.pauses.Unfollowed; n > 0 {
		f := a.findings.add(Limit, "", &sighting{})
		f.say("Some packets were counted but not followed").
			because("the capture has more than %s QPs, %s pairs of hosts or %s pausing ports: filter it first", Number(maxLanes), Number(maxPaths/2), Number(pause.MaxPorts))
		f.Count = n
	}
}

func (r *Report) addFindings(list findings, connection int, pa *path) {
	for _, f := range list {
		f.Connection, f.Cost = connection, Seconds(f.cost)
		if pa != nil {
			f.From, f.To = pa.from(), pa.to()
		}
		r.Findings = append(r.Findings, f.Finding)
	}
}

// numberEpochs groups the connections by time. Those that a pause in all traffic
// separates belong to different jobs, and are not compared with each other.
func numberEpochs(connections []*connection) {
	const gap = 250 * time.Millisecond
	epoch, until := 0, unknownTime
	for _, c := range slices.SortedFunc(slices.Values(connections), func(x, y *connection) int { return cmp.Compare(x.first, y.first) }) {
		if c.first > until {
			epoch++
		}
		c.epoch, until = epoch, max(until, c.first+gap)
		for _, l := range c.lanes() {
			until = max(until, l.followedTo+gap)
		}
	}
}

// lanes returns the connection's lanes, that from A first. A QP that is connected to itself has one.
func (c *connection) lanes() []*lane {
	if peer := c.lane.peer; peer != nil && peer != c.lane {
		return []*lane{c.lane, peer}
	}
	return []*lane{c.lane}
}

func (c *connection) streams() (all []*stream) {
	for _, l := range c.lanes() {
		if all = append(all, &l.stream); l.orphans != nil {
			all = append(all, l.orphans)
		}
	}
	return all
}

func (c *connection) describe() Connection {
	l := c.lane
	d := Connection{
		ID: c.id, Transport: l.transport.String(), PairedBy: cmp.Or(l.pairing, Unpaired),
		A: End{Address: l.path.from()}, B: End{Address: l.path.to(), QP: new(l.qp)},
		FirstFrame: c.firstFrame, Start: Seconds(c.first), Protocol: c.protocol(),
	}
	if l.peer != nil {
		d.A.QP = new(l.peer.qp)
	}
	if h := l.handshake; h != nil {
		d.Service, d.Closed = h.service.String(), h.closedAt != 0
	}
	directions := [...]*Direction{&d.AToB, &d.BToA}
	for i, each := range c.lanes() {
		*directions[i] = each.describe()
		d.Duration, d.Paused = max(d.Duration, Seconds(each.followedTo-c.first)), max(d.Paused, Seconds(each.stream.paused))
		d.Packets += each.packets
		d.Bytes += directions[i].Bytes
		d.MTU = max(d.MTU, each.apparentMTU())
	}
	if d.Duration > 0 {
		d.Goodput = float64(d.Bytes) * 8 / time.Duration(d.Duration).Seconds()
	}
	return d
}

func (l *lane) describe() Direction {
	d, m := l.stream.stats, l.habits.marking()
	d.Bytes, d.DSCP, d.VLANPriority, d.Marked = max(l.bytes, 0), members(m.dscp), members(m.pcp), l.marks
	if l.hasRequests {
		d.FirstPSN = new(uint32(l.base))
	}
	if l.peer != nil {
		d.CNPs = l.peer.cnps
	}
	for i := range l.stream.latencies {
		each := &l.stream.latencies[i]
		d.Latency = append(d.Latency, Latency{Operation: each.operation, Spread: each.spread()})
	}
	return d
}
