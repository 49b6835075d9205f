package roce

import (
	"time"

	"github.com/softrdma/softrdma/wire"
)

// A Condition is what the caller of [Device.Receive] knows about a packet, or wants done with it.
type Condition uint8

// The conditions. The forced ones let an application try its error paths.
const (
	Intact           Condition = iota
	Damaged                    // the ICRC is wrong
	ForceRNR                   // answer a request as if no receive were posted
	ForceAccessError           // answer a request as if its key were wrong
	ForceQPFailure             // break the QP that the packet is for
)

// Receive takes one IP packet, whose ICRC the caller has checked. The packet
// must stay unchanged until [Device.Commit]. If it is dropped, the cause is
// counted and returned.
func (d *Device) Receive(now time.Duration, packet []byte, condition Condition) (cause Counter, dropped bool) {
	d.now = now
	p := &d.in
	p.DestQP = 0
	err := p.Decode(packet)
	qp := d.qps[p.DestQP]
	v := &d.verdict
	v.repeat, v.why = false, ""
	switch {
	case condition == Damaged:
		cause = DropBadICRC
	case err != nil || p.Version != 0:
		cause = DropMalformed
	case p.PKey|0x8000 != wire.DefaultPKey: // a limited member may talk to a full one
		cause = DropBadPKey
	case p.Dst.IsMulticast():
		qp, cause = nil, d.receiveMulticast(p, packet)
	case !d.Owns(p.Dst):
		qp, cause = nil, DropWrongAddress
	case p.DestQP == wire.ManagementQPN:
		cause = d.receiveManagement(p)
	case qp == nil:
		cause = DropNoQP
	default:
		cause = qp.receive(p, packet, condition)
	}
	d.counters.values[PacketsReceived]++
	d.counters.values[cause]++
	if qp != nil {
		qp.counters.values[PacketsReceived]++
		qp.counters.values[cause]++
	}
	v.device, v.qp, v.err, v.cause = d, qp, err, cause
	return cause, cause != accepted
}

// managementQKey is the well-known Q_Key of QP 1.
const managementQKey = 0x80010000

func (d *Device) receiveManagement(p *wire.Packet) Counter {
	switch {
	case d.config.Management == nil || d.failure != "":
		return DropNoQP
	case p.Opcode != wire.UDSendOnly:
		return DropWrongTransport
	case p.DETH.QKey != managementQKey:
		return DropBadQKey
	}
	d.catchUp()
	d.config.Management(d.now, p)
	return accepted
}

// receive makes the checks that all packets share, and passes the packet to the role that it is for.
func (qp *QP) receive(p *wire.Packet, packet []byte, condition Condition) Counter {
	transport := qp.config.Transport
	switch {
	case p.Opcode.Transport() != transport && (p.Opcode != wire.CNP || transport == wire.UD):
		return DropWrongTransport
	case qp.attr.State < StateRTR:
		if transport == wire.RC {
			qp.markUnready()
		}
		return DropWrongState
	case qp.attr.State == StateError:
		return DropWrongState
	case transport != wire.UD && (p.Src != qp.attr.Path.Dst || p.Dst != qp.attr.Path.Src):
		qp.hint(DropWrongAddress, func() string {
			return "dropped a packet from " + p.Src.String() + " to " + p.Dst.String() + ": its path is " + qp.attr.Path.String()
		})
		return DropWrongAddress
	case condition == ForceQPFailure:
		qp.device.catchUp()
		qp.breakDown("a fault rule ordered the QP to fail")
		return DropWrongState
	case transport == wire.UD:
		return qp.responder.receiveDatagram(p, packet, condition)
	case p.Opcode == wire.CNP:
		qp.slowDown()
		return accepted
	}
	if p.TrafficClass&wire.ECNCongested == wire.ECNCongested {
		qp.noteCongestion()
	}
	if p.Opcode.Has(wire.IsResponse) {
		return qp.requester.receive(p)
	}
	if qp.attr.State == StateRTR && !qp.responder.established {
		qp.responder.established = true
		qp.raise(EventCommEstablished)
	}
	if transport == wire.UC {
		return qp.responder.receiveUnreliable(p, condition)
	}
	return qp.responder.receiveReliable(p, condition)
}
