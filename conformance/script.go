package conformance

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/softrdma/softrdma/wire"
)

// Inject sends packets to the device, back to back.
func (qp *QP) Inject(packets ...Packet) {
	var batch [][]byte
	for _, p := range qp.Cut(packets...) {
		w := qp.usual(p)
		p.apply(&w)
		qp.needsToTake(&w)
		b := w.Append(nil)
		if p.mangle != nil {
			b = p.mangle(b)
		}
		qp.note(toDevice, "%s%s", describe(&w, p.psn), p.extras())
		batch = append(batch, b)
	}
	qp.t.injected = true
	qp.t.transmit(batch...)
}

// usual returns what a healthy peer would send.
func (qp *QP) usual(p Packet) wire.Packet {
	s := &qp.setup
	w := wire.Packet{IP: qp.t.ip(s.Path.Dst, s.Path.Src)}
	w.BTH = wire.BTH{Opcode: p.op, PKey: wire.DefaultPKey, DestQP: qp.number, PSN: s.RecvPSN.Add(p.psn)}
	w.DETH = wire.DETH{QKey: s.QKey, SrcQP: s.DestQPN}
	if !p.op.Has(wire.IsResponse) {
		w.AckReq = p.op.Transport() == wire.RC && p.op.Has(wire.IsLast)
		return w
	}
	w.PSN, w.AETH.Syndrome = s.SendPSN.Add(p.psn), wire.Ack
	probe := w
	p.apply(&probe)
	completed, ends := slices.BinarySearch(qp.ends, p.psn)
	if ends && probe.AETH.Syndrome.IsAck() {
		completed++
	}
	w.AETH.MSN = uint32(completed)
	return w
}

func (t *T) ip(src, dst netip.Addr) wire.IP {
	return wire.IP{Src: src, Dst: dst, HopLimit: 64, SrcPort: cmp.Or(t.Link().SrcPort, 0xc123)}
}

const maxMSN = 1<<24 - 1

func (qp *QP) arrive(a Arrival) {
	s := &qp.setup
	switch {
	case a.Opcode == wire.CNP:
		qp.cnps = append(qp.cnps, a)
		return
	case a.Opcode.Has(wire.IsResponse):
		a.Seq = a.PSN.Sub(s.RecvPSN)
		if a.Opcode.Has(wire.HasAETH) {
			a.AETH.MSN = (a.AETH.MSN - qp.msnBase) & maxMSN
			qp.t.refused = qp.t.refused || a.AETH.Syndrome.IsNak() && a.AETH.Syndrome != wire.NakSequence
		}
	default:
		a.Seq = a.PSN.Sub(s.SendPSN)
		if a.Opcode.Has(wire.IsLast) && (len(qp.ends) == 0 || a.Seq > qp.ends[len(qp.ends)-1]+qp.lastSpan) {
			qp.ends, qp.lastSpan = append(qp.ends, a.Seq), 0
			if a.Opcode == wire.RCReadRequest {
				qp.lastSpan = (int(a.RETH.Length) - 1) / s.MTU
			}
		}
	}
	if a.flaw == "" && a.Src != s.Path.Src {
		a.flaw = "it comes from " + a.Src.String()
	}
	qp.note(fromDevice, "%v", a)
	qp.inbox = append(qp.inbox, a)
}

// Expect requires these to be the QP's next packets, and returns the last.
//
// A responder may acknowledge any packet, and may repeat itself. So an ACK is
// passed over if its PSN comes before the expected one or was covered already.
func (qp *QP) Expect(packets ...Packet) (last Arrival) {
	for _, p := range qp.Cut(packets...) {
		_, last = qp.ExpectAny(p)
	}
	return last
}

// ExpectAny requires the next packet to be one of several, and says which it was. Each packet of a message is a choice.
func (qp *QP) ExpectAny(choices ...Packet) (index int, seen Arrival) {
	choices = qp.Cut(choices...)
	var texts []string
	harmless := qp.acked
	for _, p := range choices {
		texts = append(texts, p.String())
		if p.op.Has(wire.IsResponse) {
			harmless = max(harmless, p.psn-1)
		}
	}
	expected := strings.Join(texts, " or ")
	for {
		seen = qp.next(expected)
		var why string
		for i, p := range choices {
			detail, differs := p.mismatch(&seen)
			if !differs {
				qp.covered(&seen)
				return i, seen
			}
			why = cmp.Or(why, detail)
		}
		qp.t.Require(seen.acks(harmless), "%sexpected %s, saw %v%s", qp.label, expected, seen, why)
	}
}

// Next returns the QP's next packet, whatever it is.
func (qp *QP) Next() Arrival {
	a := qp.next("a packet")
	qp.t.Require(a.flaw == "", "%ssaw %v", qp.label, a)
	qp.covered(&a)
	return a
}

func (qp *QP) next(expected string) Arrival {
	if !qp.t.await(func() bool { return len(qp.inbox) > 0 }) {
		qp.t.unanswered = true
		qp.t.Failf("%sexpected %s, saw nothing%s", qp.label, expected, qp.t.linkTrouble())
	}
	a := qp.inbox[0]
	qp.inbox = qp.inbox[1:]
	return a
}

// acks reports whether this is a plain ACK that goes no further than a PSN.
func (a *Arrival) acks(upTo int) bool {
	return a.flaw == "" && a.Opcode == wire.RCAck && a.AETH.Syndrome.IsAck() && a.Seq <= upTo
}

func (qp *QP) covered(a *Arrival) {
	switch {
	case !a.Opcode.Has(wire.IsResponse):
	case a.AETH.Syndrome.IsAck():
		qp.acked = max(qp.acked, a.Seq)
	default:
		qp.acked = max(qp.acked, a.Seq-1)
	}
}

// ExpectNothing requires that the QP has sent no more, once the device has had its time.
func (qp *QP) ExpectNothing() {
	qp.t.quiet()
	qp.checkInbox()
}

func (qp *QP) checkInbox() {
	for _, a := range qp.inbox {
		qp.t.Require(qp.drained || a.acks(qp.acked), "%sexpected nothing, saw %v", qp.label, a)
	}
	qp.inbox = nil
}

// Discard forgets what the QP has sent so far, once the device has had its time.
func (qp *QP) Discard() {
	qp.t.quiet()
	qp.inbox = nil
}

// IgnoreRest lets the QP send anything from now on, such as the repeats of a timer that the peer was too slow for.
func (qp *QP) IgnoreRest() { qp.drained = true }
