package analyze

import (
	"github.com/softrdma/softrdma/internal/link/icrc"
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
)

const icrcWrong = "wrong" // the variant of a finding about damage

var rewrittenFields = map[icrc.Fault]string{icrc.OtherPort: "UDP source port", icrc.OtherID: "IPv4 ID", icrc.OtherDF: "DF flag"}

func (pa *path) observeICRC(p *sighting) {
	if p.ICRC == dissect.Wrong {
		if pa.valid > 0 {
			p.mark = Damaged // in case the first stage could not know yet
		}
		if f := pa.findings.add(BadICRC, icrcWrong, p); f != nil {
			f.say("A packet from %s to %s has a wrong ICRC, so the receiver drops it in silence", pa.from(), pa.to()).
				because("it was damaged before the point of capture: suspect a cable, a port or a box that edits packets")
		}
		return
	}
	if p.ICRC == dissect.Miscomputed {
		if f := pa.findings.add(BadICRC, p.Fault.String(), p); f != nil {
			f.say("%s computes the ICRC of its packets to %s wrongly, so the receiver drops them in silence", pa.from(), pa.to()).because("%v", p.Fault)
		}
		return
	}
	if p.Fault == icrc.OtherDF && !p.MayFragment && p.comment == refusedPrefix+refusedICRC {
		pa.observeNoDF(p) // a UDP socket does not show the flag, and the link has assumed it
		return
	}
	field := rewrittenFields[p.Fault]
	if f := pa.findings.add(RewrittenHeaders, field, p); f != nil {
		f.say("The ICRC of a packet from %s to %s is right for another %s, so its data is intact", pa.from(), pa.to(), field).
			because("the mirror or the sniffer rewrote that field in its own copy")
	}
}

// observeNoDF takes a packet that was sent with DF clear, and with the right ICRC for that.
func (pa *path) observeNoDF(p *sighting) {
	if f := pa.findings.add(NoDF, "", p); f != nil {
		f.say("%s sends to %s without the IPv4 DF flag, which RoCEv2 requires", pa.from(), pa.to()).
			because("its IP header leaves the flag clear; on a socket, set IP_MTU_DISCOVER to IP_PMTUDISC_DO")
	}
	if p.comment == refusedPrefix+refusedICRC && !pa.refusedForDF {
		f := pa.findings.find(NoDF, "")
		pa.refusedForDF, f.Severity = true, Warning
		f.Message += ", and a softrdma device on a UDP socket refuses such packets"
	}
}

// concludeICRC decides between a fault on the wire and one in the capture,
// now that it is known whether the receiver took the packets.
func (pa *path) concludeICRC(unanswered bool) {
	for _, f := range pa.findings {
		switch {
		case f.variant == icrcWrong && pa.valid == 0 && pa.answered && !unanswered && f.Count > 1:
			f.Kind, f.Severity = RewrittenHeaders, Note
			f.say("No packet from %s to %s has the right ICRC, yet the receiver accepts them", pa.from(), pa.to()).
				because("the mirror or the sniffer changed its own copies, or recorded them before the adapter wrote the ICRC")
		case f.variant == icrc.Zero.String() && pa.answered && !unanswered:
			f.Kind, f.Severity = RewrittenHeaders, Note
			f.say("The packets from %s to %s have an ICRC of zero, yet the receiver accepts them", pa.from(), pa.to()).
				because("they were recorded before the adapter wrote the ICRC, or the sender leaves it zero and the receiver does not check it")
		case f.variant == icrcWrong && pa.valid == 0 && f.Count > 2:
			f.because("no packet of %s has the right one: it computes the ICRC wrongly, or a NAT rewrites its address", pa.from())
		case f.Kind == RewrittenHeaders && f.Between == nil && unanswered && !pa.answered:
			f.Severity = Error
			f.because("nothing is answered, so the real packets are probably the same: the ICRC covers the %s, "+
				"and a NAT or the sender's own IP stack changed it", f.variant)
		}
	}
}
