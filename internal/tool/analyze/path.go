package analyze

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/internal/tool/analyze/pause"
	"github.com/softrdma/softrdma/internal/tool/analyze/replay"
	"github.com/softrdma/softrdma/wire"
)

type hosts struct{ src, dst netip.Addr }

// A path is all that one host sends to another.
type path struct {
	hosts
	reverse *path // itself, between two QPs of one device
	lanes   map[uint32]*lane
	number  uint64 // in the order of their first packets
	newest  []*lane
	shelves shelves
	pauses  *pause.Ports
	ledger  *replay.Ledger

	lastRefuser *lane // it carried the latest NAK, of the lanes that have clues
	lastNakAt   time.Duration
	doubling    *doubling
	judgedTo    ring.Place
	delayed     delays
	habits      habits    // of the packets outside any connection
	srcPorts    [4]uint64 // a bit for the low byte of each source port
	wrongPort   uint16    // that answers have gone to

	cmPSN     wire.PSN // of the latest CM message, if sentCM
	sentCM    bool
	numbersCM bool // its CM messages have had different PSNs

	packets        int64
	valid, invalid int64 // ICRCs
	lastAt         time.Duration
	largestAcked   int  // the size of the largest packet that is known to have arrived
	answered       bool // some packet is known to have arrived
	complaint      *dissect.Complaint
	refusedForDF   bool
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
	p := &path{hosts: key, lanes: map[uint32]*lane{}, number: uint64(len(a.pathList)), shelves: shelves{}, pauses: &a.pauses, ledger: a.ledger}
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
	pa.srcPorts[p.SrcPort>>6&3] |= 1 << (p.SrcPort & 63)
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

const whyMarked = "more traffic heads for one of its ports than the port can carry"

// observe finds what one packet shows by itself.
func (pa *path) observe(p *sighting) {
	if p.ICRC > dissect.Valid {
		pa.observeICRC(p)
	}
	if p.comment != "" {
		pa.observeComment(p)
	}
	if p.MayFragment && p.ICRC == dissect.Valid && p.mark != Copy {
		pa.observeNoDF(p)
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
				because(whyMarked)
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
	case pa.reverse.wrongPort != 0:
		return fmt.Sprintf("%s sends its answers to UDP port %d: see %s", pa.to(), pa.reverse.wrongPort, WrongPort)
	case pa.refusedForDF:
		return fmt.Sprintf("%s leaves the DF flag clear: see %s", pa.from(), NoDF)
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
