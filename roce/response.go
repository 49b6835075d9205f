package roce

import (
	"fmt"

	"github.com/softrdma/softrdma/wire"
)

// Responses leave in the order of their requests: first the answers, then one
// ACK or NAK. That takes its PSN when it is sent, so it covers all that came meanwhile.

func (r *responder) owe(syndrome wire.Syndrome) {
	r.owed, r.owes = syndrome, true
	r.qp.scheduleResponder()
}

// An ack is what the ACK of one packet says.
type ack struct {
	seq seqNum
	msn uint32
}

// acknowledge owes what the model sends for a SEND or WRITE packet that was carried out.
func (r *responder) acknowledge(p *wire.Packet, seq seqNum) {
	m := &r.qp.device.model
	if !p.AckReq && (m.AcksOnlyWhenAsked || !p.Opcode.Has(wire.IsLast)) {
		return
	}
	if m.AcksEach && len(r.asked) < turnPackets {
		r.asked = append(r.asked, ack{seq, r.msn})
	}
	r.oweAck()
}

// sendEarlierAcks sends the ACKs that the one that is owed would otherwise stand for.
func (r *responder) sendEarlierAcks() {
	for _, a := range r.asked {
		if r.owed == wire.Ack && a.seq+1 < r.expected {
			p := r.qp.newPacket(wire.RCAck, a.seq)
			p.AETH = wire.AETH{Syndrome: wire.Ack, MSN: a.msn}
			r.qp.emit(p, 0, &r.fault)
		}
	}
	r.asked = r.asked[:0]
}

// oweAck asks for an ACK, unless a NAK that says as much is due.
func (r *responder) oweAck() {
	if !r.owes {
		r.owe(wire.Ack)
	}
}

// oweFatal asks for a NAK that ends the connection. Answers to earlier requests still go before it.
func (r *responder) oweFatal(nak wire.Syndrome, seq seqNum) {
	end := r.answers.Head()
	for end < r.answers.Tail() && r.answers.At(end).end <= seq {
		end++
	}
	r.answers.Truncate(end)
	r.fatalSeq = seq
	r.owe(nak)
}

// refuseRepeat answers a duplicate READ with a NAK, and leaves the QP as it is. The duplicate
// may be a stray copy of a READ that succeeded, and its requester then ignores the NAK.
func (r *responder) refuseRepeat(rejected rejection, seq seqNum) {
	if acks := &r.qp.device.looseAcks; acks.Len() < batchPackets {
		p := r.qp.newPacket(wire.RCAck, seq)
		p.AETH = wire.AETH{Syndrome: rejected.nak(), MSN: r.msn}
		*acks.Push() = *p
		r.qp.count(FatalNaksSent, 1)
	}
}

// abandonResponses stops all reading of memory for the peer.
func (r *responder) abandonResponses() { r.answering = r.answers.Tail() }

// leaveLastAck hands what is owed to the device, for a QP that is about to forget it.
func (r *responder) leaveLastAck() {
	if r.owes {
		*r.qp.device.looseAcks.Push() = *r.ackPacket()
	}
}

func (r *responder) hasWork() bool {
	if r.qp.pacer.owesCNP {
		return true
	}
	if r.answering < r.answers.Tail() {
		return !r.qp.paused(asResponder)
	}
	return r.owes
}

// transmit takes one turn at sending.
func (r *responder) transmit() {
	qp, b := r.qp, &r.qp.device.batch
	qp.sendCNP()
	for start := b.size(); r.answering < r.answers.Tail(); {
		switch a := r.answers.At(r.answering); {
		case a.next == a.to:
			r.answering++
		case b.turnIsOver(start) || qp.paused(asResponder):
			return
		default:
			r.sendAnswer(a, start)
		}
	}
	if r.owes {
		r.sendEarlierAcks()
		qp.emit(r.ackPacket(), 0, &r.fault)
	}
}

// ackPacket prepares the ACK or NAK that is owed, and counts it as sent.
func (r *responder) ackPacket() *wire.Packet {
	qp := r.qp
	syndrome, seq := r.owed, r.expected
	switch {
	case syndrome == wire.Ack, syndrome == wire.NakSequence && r.furthest < seq: // the gap may have closed meanwhile
		syndrome = wire.Ack
		seq--
	case syndrome == wire.NakSequence:
		r.nakSent = true
		qp.count(SequenceNaksSent, 1)
	case syndrome.IsRNR():
		qp.count(RNRNaksSent, 1)
	default:
		seq = r.fatalSeq
		qp.count(FatalNaksSent, 1)
	}
	r.owes = false
	p := qp.newPacket(wire.RCAck, seq)
	p.AETH = wire.AETH{Syndrome: syndrome, MSN: r.msn}
	return p
}

// sendAnswer adds an answer's next packet to the batch and, after a middle packet, those like it that fit the turn.
func (r *responder) sendAnswer(a *answer, start batchSize) {
	qp, b := r.qp, &r.qp.device.batch
	n := min(a.source.Length, uint32(qp.attr.MTU))
	c := readClaim(a.source)
	extents, why := qp.locateRemote(c, int(n))
	if why != "" && a.delivered {
		r.refuseRepeat(accessDenied(""), a.next)
		a.next = a.to
		return
	}
	if why != "" {
		// The QP fails only when it is reviewed, because the batch may hold other packets of its own.
		r.lostKey = fmt.Sprintf("while the peer's READ was being answered, %s", c.explain(why))
		r.oweFatal(wire.NakRemoteAccess, a.next)
		qp.touch()
		return
	}
	code := wire.RCReadResponseMiddle
	switch first, last := a.next == a.from, a.next+1 == a.to; {
	case a.request.Has(wire.IsAtomic):
		code = wire.RCAtomicAck
	case first && last:
		code = wire.RCReadResponseOnly
	case first:
		code = wire.RCReadResponseFirst
	case last:
		code = wire.RCReadResponseLast
	}
	p := qp.newPacket(code, a.next)
	p.AETH, p.AtomicAck = wire.AETH{Syndrome: wire.Ack, MSN: a.msn}, a.found
	o := origin{qp: qp, fault: &r.fault, seq: a.next, packet: len(b.packets), remote: true}
	b.reads.add(extents, qp.emit(p, int(n), &r.fault), o)
	count := 1
	if code == wire.RCReadResponseMiddle {
		count += qp.emitMiddles(a.next, int(a.to-a.next)-2, start)
	}
	n *= uint32(count)
	a.source.Addr += uint64(n)
	a.source.Length -= n
	a.next += seqNum(count)
	a.delivered = a.delivered || a.next == a.end
}
