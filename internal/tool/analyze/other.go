package analyze

import (
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

// addOther takes a frame that has no BTH.
func (a *Analyzer) addOther(r *reading) {
	p := &sighting{frame: a.report.Packets.Total, at: a.latest}
	switch r.content {
	case dissect.UnknownLink:
		a.linkType = r.linkType
	case dissect.Pause:
		p = a.slot()
		p.pause = r.pause
		a.submit(p)
	case dissect.UDP:
		if r.stray != nil {
			a.addStray(p, r.stray)
		}
	case dissect.Malformed:
		if f := a.findings.add(Malformed, "", p); f != nil {
			f.say("A packet for RoCE has IP options, is a fragment, or has lengths that disagree").
				because("adapters drop such packets; fragments come from a link whose MTU is too small")
		}
	case dissect.Unreachable:
		c := r.complaint
		if pa := a.pathOf(c.Src, c.Dst); pa != nil {
			pa.complaint = c
			if f := pa.findings.add(ICMPError, "", p); f != nil {
				f.say("An ICMP error came back for a packet from %s to %s", pa.from(), pa.to()).because("%s", pa.complaintText())
			}
		}
	}
}

// addStray takes what looks like RoCE in a UDP packet for another port.
func (a *Analyzer) addStray(p *sighting, s *dissect.Stray) {
	// A host that has sent from the port may be in the matcher still, but then the packet's ICRC has to speak for it.
	asked := a.paths[hosts{s.Dst, s.Src}]
	isAnswer := asked != nil && asked.srcPorts[s.Port>>6&3]>>(s.Port&63)&1 != 0
	if !s.Sure && (!isAnswer || !s.Opcode.Has(wire.IsResponse)) || !isAnswer && a.matcher == nil {
		return
	}
	if pa := a.pathOf(s.Src, s.Dst); pa != nil {
		pa.wrongPort = s.Port
		if f := pa.findings.add(WrongPort, "", p); f != nil {
			f.say("%s sent %v to UDP port %d of %s, the source port of the request", pa.from(), s.Opcode, s.Port, pa.to()).
				because("it swaps the ports as a UDP server would, but RoCEv2 goes to port %d in both directions, so the adapter never sees the answer", wire.Port)
		}
	}
}
