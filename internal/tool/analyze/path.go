package analyze

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

type hosts struct{ src, dst netip.Addr }

// A path is all that one host sends to another.
type path struct {
	hosts
	reverse *path // itself, between two QPs of one device
	lanes   map[uint32]*lane
	single  []*lane // the lanes that have no peer yet, oldest first

	packets        int64
	valid, invalid int64 // ICRCs
	lastAt         time.Duration
	largestAcked   int  // the size of the largest packet that is known to have arrived
	answered       bool // some packet is known to have arrived
	complaint      *dissect.Complaint
	refusal        string // why the receiver last refused a packet, by its comment

	findings findings
	trace    *Trace
}

func (a *Analyzer) pathOf(src, dst netip.Addr) *path {
	key := hosts{src, dst}
	if last := a.lastPath; last != nil && last.hosts == key {
		return last
	} else if last != nil && last.reverse.hosts == key {
		return last.reverse
	}
	p := a.paths[key]
	if p == nil {
		if len(a.paths) >= maxPaths {
			return nil
		}
		p = a.newPath(key)
		if p.reverse = p; src != dst {
			p.reverse = a.newPath(hosts{dst, src})
			p.reverse.reverse = p
		}
	}
	a.lastPath = p
	return p
}

func (a *Analyzer) newPath(key hosts) *path {
	p := &path{hosts: key, lanes: map[uint32]*lane{}}
	a.paths[key], a.pathList = p, append(a.pathList, p)
	return p
}

func (h hosts) from() string { return dissect.Name(h.src) }
func (h hosts) to() string   { return dissect.Name(h.dst) }

// damaged tallies the packet's ICRC and reports whether to distrust its
// headers. Where no ICRC is ever right, the cause is not damage on the wire.
func (pa *path) damaged(p *sighting) bool {
	pa.packets++
	pa.lastAt = p.at
	switch p.ICRC {
	case dissect.Unchecked:
	case dissect.Valid:
		pa.valid++
	default:
		pa.invalid++
	}
	const coincidence = 2
	return p.ICRC == dissect.Wrong && (pa.valid > 0 || pa.invalid <= coincidence)
}

// arrived notes that a packet of this size was answered.
func (pa *path) arrived(size int) {
	pa.answered, pa.largestAcked = true, max(pa.largestAcked, size)
}

// observe finds what one packet shows by itself.
func (pa *path) observe(p *sighting) {
	if p.ICRC > dissect.Valid {
		pa.observeICRC(p)
	}
	if p.comment != "" {
		pa.observeComment(p)
	}
	switch {
	case p.mark == Damaged || p.mark == Copy:
	case p.Opcode == wire.CNP:
		p.mark = Congested
		if f := pa.findings.add(Congestion, "cnp", p); f != nil {
			f.say("%s told %s to slow down, with a congestion notification (CNP)", pa.from(), pa.to()).
				because("a switch on the way to %s is marking packets because its queue is long", pa.from())
		}
	case p.Congested:
		if f := pa.findings.add(Congestion, "ecn", p); f != nil {
			f.say("A switch marked a packet from %s to %s as congested (ECN)", pa.from(), pa.to()).
				because("more traffic heads for one of its ports than the port can carry")
		}
	}
}

// The variants of a finding about ICRCs.
const (
	icrcOtherPort = "UDP source port"
	icrcOtherID   = "IPv4 ID"
	icrcWrong     = "wrong"
)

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
	field := icrcOtherPort
	if p.ICRC == dissect.OtherID {
		field = icrcOtherID
	}
	if f := pa.findings.add(RewrittenHeaders, field, p); f != nil {
		f.say("The ICRC of a packet from %s to %s is right for another %s, so its data is intact", pa.from(), pa.to(), field).
			because("the mirror or the sniffer rewrote that field in its own copy")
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
		case f.variant == icrcWrong && pa.valid == 0 && f.Count > 2:
			f.because("no packet of %s has the right one: it computes the ICRC wrongly, or a NAT rewrites its address", pa.from())
		case f.Kind == RewrittenHeaders && unanswered && !pa.answered:
			f.Severity = Error
			f.because("nothing is answered, so the real packets are probably the same: the ICRC covers the %s, "+
				"and a NAT or the sender's own IP stack changed it", f.variant)
		}
	}
}

// What softrdma's own captures say about a packet.
const (
	faultPrefix   = "fault: "
	refusedPrefix = "refused: "
)

func (pa *path) observeComment(p *sighting) {
	if rule, ok := strings.CutPrefix(p.comment, faultPrefix); ok {
		if f := pa.findings.add(InjectedFault, p.comment, p); f != nil {
			f.say("A fault rule acted on a packet from %s to %s: %s", pa.from(), pa.to(), Printable(rule))
		}
	} else if cause, ok := strings.CutPrefix(p.comment, refusedPrefix); ok && !isAftermath(p, cause) {
		if f := pa.findings.add(Refused, p.comment, p); f != nil {
			f.say("%s refused a packet from %s, and counted it as %s", pa.to(), pa.from(), Printable(cause))
			pa.refusal = Printable(cause)
		}
	}
}

// isAftermath reports whether a refusal is only part of what another finding tells.
func isAftermath(p *sighting, cause string) bool {
	switch cause {
	case "out-of-sequence", "no-receive", "stale-request", "stale-response", "invalid-request", "access-denied", "receive-failed":
		return p.Opcode.Transport() == wire.RC
	}
	return p.ICRC == dissect.Wrong
}

// lost reports whether the packet's comment says that it never arrived.
func (p *sighting) lost() bool {
	action, ok := strings.CutPrefix(p.comment, faultPrefix)
	return ok && (strings.HasPrefix(action, "drop") || strings.HasPrefix(action, "down") || strings.HasPrefix(action, "corrupt"))
}

// addOther takes a frame that has no BTH.
func (a *Analyzer) addOther(content dissect.Content, frame *capture.Record, p *sighting) {
	switch content {
	case dissect.UnknownLink:
		a.linkType = frame.LinkType
	case dissect.Pause:
		if f := a.findings.add(Congestion, "pause", p); f != nil {
			f.say("A port asked its neighbour to pause (PFC or 802.3x)").because("the buffers of the port that sent the frame are filling")
		}
	case dissect.Malformed:
		if f := a.findings.add(Malformed, "", p); f != nil {
			f.say("A packet for RoCE has IP options, is a fragment, or has lengths that disagree").
				because("adapters drop such packets; fragments come from a link whose MTU is too small")
		}
	case dissect.Unreachable:
		c := a.dissector.Complaint
		if pa := a.pathOf(c.Src, c.Dst); pa != nil {
			pa.complaint = &c
			if f := pa.findings.add(ICMPError, "", p); f != nil {
				f.say("An ICMP error came back for a packet from %s to %s", pa.from(), pa.to()).because("%s", pa.complaintText())
			}
		}
	}
}

func (pa *path) complaintText() string {
	switch c := pa.complaint; {
	case c.MTU > 0:
		return fmt.Sprintf("ICMP says that a link on the way carries only %s bytes: lower the path MTU", Number(int64(c.MTU)))
	case c.PortClosed:
		return fmt.Sprintf("ICMP says that nothing listens on UDP port %d of %s: it has no RoCE device there", wire.Port, pa.to())
	}
	return fmt.Sprintf("ICMP says that %s cannot be reached: check the route and any firewall", pa.to())
}

// silence gives the likeliest reason why a packet of this size got no answer, or "".
func (pa *path) silence(size int) string {
	const ethernetMTU = 1500
	switch {
	case pa.complaint != nil:
		return pa.complaintText()
	case pa.refusal != "":
		return fmt.Sprintf("%s refused packets as %s", pa.to(), pa.refusal)
	case pa.invalid > 0 && pa.valid == 0 && !pa.answered:
		return "the packets' ICRCs are wrong, and a receiver drops those in silence"
	case !pa.answered || size <= pa.largestAcked:
	case size > ethernetMTU && pa.largestAcked <= ethernetMTU:
		return fmt.Sprintf("only packets above 1,500 bytes go unanswered (this one has %s): "+
			"a link on the way has no jumbo frames, so lower the path MTU to 1024", Number(int64(size)))
	case size > ethernetMTU && size > pa.largestAcked+wire.MaxOverhead:
		return fmt.Sprintf("packets of up to %s bytes are answered and this one has %s: a link on the way may have a smaller MTU",
			Number(int64(pa.largestAcked)), Number(int64(size)))
	}
	return ""
}
