package analyze

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

func (a *Analyzer) finish() *Report {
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
	r.Connections = make([]Connection, 0, len(a.connections))
	for _, c := range a.connections {
		if c.merged {
			continue
		}
		for _, s := range c.streams() {
			s.conclude(a.now)
			unanswered[s.path] = unanswered[s.path] || s.silentTimeouts > 0
			r.addFindings(s.findings, c.id, s.path)
		}
		r.Connections = append(r.Connections, c.describe())
	}
	for _, pa := range a.pathList {
		pa.concludeICRC(unanswered[pa])
		r.addFindings(pa.findings, 0, pa)
	}
	a.concludeCapture()
	r.addFindings(a.findings, 0, nil)
	slices.SortStableFunc(r.Findings, func(x, y Finding) int {
		return cmp.Or(cmp.Compare(x.Severity.rank(), y.Severity.rank()), cmp.Compare(y.Cost, x.Cost), cmp.Compare(y.Count, x.Count))
	})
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
	if n := a.report.Packets.Unfollowed; n > 0 {
		f := a.findings.add(Limit, "", &sighting{})
		f.say("Some packets were counted but not followed").
			because("the capture has more than %s QPs or %s pairs of hosts: filter it first", Number(maxLanes), Number(maxPaths/2))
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
		FirstFrame: c.firstFrame, Start: Seconds(c.first), Duration: Seconds(c.last - c.first),
	}
	if l.peer != nil {
		d.A.QP = new(l.peer.qp)
	}
	if h := l.handshake; h != nil {
		d.Service, d.Closed = h.service.String(), h.closedAt != 0
	}
	directions := [...]*Direction{&d.AToB, &d.BToA}
	for i, each := range c.lanes() {
		*directions[i] = each.stream.stats
		directions[i].Bytes = max(each.bytes, 0)
		if each.hasRequests {
			directions[i].FirstPSN = new(uint32(each.base))
		}
		d.Packets += each.packets
		d.Bytes += directions[i].Bytes
		d.MTU = max(d.MTU, each.apparentMTU())
	}
	if d.Duration > 0 {
		d.Goodput = float64(d.Bytes) * 8 / time.Duration(d.Duration).Seconds()
	}
	return d
}
