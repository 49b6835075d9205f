package roce

import (
	"fmt"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/wire"
)

// A responder carries out the peer's requests. This file puts them in sequence,
// message.go and answer.go execute them, and response.go sends what is owed.
type responder struct {
	qp       *QP
	expected seqNum
	msn      uint32

	// The SEND or WRITE in progress.
	kind    wire.Trait // IsSend or IsWrite; 0 between messages
	message uint64     // counts the messages that were begun
	offset  uint64
	target  wire.RETH
	receive RecvRequest
	room    uint64 // the length of the receive
	holding bool   // the receive has been taken and not completed
	fault   memoryFault

	answers   ring.Ring[answer] // the latest READs and atomics, oldest first
	answering ring.Place        // no answer before this one has packets left to send
	lostKey   string            // why an answer was cut short, until the QP is next reviewed

	owed     wire.Syndrome // to be sent after the answers, if owes is set
	owes     bool
	asked    []ack  // with Model.AcksEach, the packets that have asked since the last ACK
	fatalSeq seqNum // the request that a fatal NAK is about
	furthest seqNum // the latest request that was dropped for coming early

	nakSent     bool // a NAK has asked for expected, so later requests get none
	starved     bool // the last request found no receive
	established bool
}

// A rejection is why a request was not carried out. Each transport has its own way to react.
type rejection struct {
	cause  Counter // accepted if the request was carried out
	status Status  // for the receive in use; Success leaves that to be flushed
	why    string
}

func (rejected rejection) nak() wire.Syndrome {
	switch {
	case rejected.cause == DropAccessDenied:
		return wire.NakRemoteAccess
	case rejected.cause == DropReceiveFailed && rejected.status != LocalLengthError:
		return wire.NakRemoteOperation
	}
	return wire.NakInvalidRequest
}

func invalidRequest(format string, args ...any) rejection {
	return rejection{DropInvalidRequest, RemoteInvalidRequest, fmt.Sprintf(format, args...)}
}

func accessDenied(why string) rejection { return rejection{cause: DropAccessDenied, why: why} }

var noReceive = rejection{cause: DropNoReceive, why: "no receive was posted"}

func (r *responder) receiveReliable(p *wire.Packet, condition Condition) Counter {
	qp := r.qp
	seq := seqNear(r.expected, p.PSN)
	switch {
	case seq < r.expected:
		return r.receiveDuplicate(p, seq)
	case seq > r.expected:
		r.furthest = max(r.furthest, seq)
		if !r.nakSent {
			r.nakSent = true
			r.owe(wire.NakSequence)
		}
		return DropOutOfSequence
	}
	rejected := r.execute(p, condition)
	qp.device.verdict.why = rejected.why
	r.starved = rejected.cause == DropNoReceive && condition != ForceRNR
	switch rejected.cause {
	case accepted:
		r.nakSent = false
		if r.owes && r.owed.IsRNR() {
			r.owed = wire.Ack
		}
		if p.Opcode.Has(wire.IsSend | wire.IsWrite) {
			r.acknowledge(p, seq)
		}
	case DropNoReceive:
		r.nakSent = true
		r.owe(wire.RNRNak(qp.attr.MinRNRTimer & maxTimerCode))
		qp.markUnready()
	default:
		r.refuse(p, seq, rejected)
	}
	return rejected.cause
}

// receiveDuplicate repeats the response to a request, and never its effect.
func (r *responder) receiveDuplicate(p *wire.Packet, seq seqNum) Counter {
	r.qp.count(Duplicates, 1)
	r.qp.device.verdict.repeat = true
	switch {
	case !p.Opcode.Known():
		return DropInvalidRequest
	case p.Opcode.Has(wire.IsSend | wire.IsWrite):
		r.oweAck()
		return accepted
	}
	return r.answerAgain(p, seq)
}

// receiveUnreliable handles UC, where any first packet starts afresh and any
// trouble silently costs the rest of the message. Its receive serves the next.
func (r *responder) receiveUnreliable(p *wire.Packet, condition Condition) Counter {
	switch {
	case p.Opcode.Has(wire.IsFirst):
		r.kind, r.expected = 0, firstSeq(p.PSN)
	case r.kind == 0 || p.PSN != psnOf(r.expected):
		r.kind = 0
		return DropOutOfSequence
	}
	return r.dropMessage(p, r.execute(p, condition))
}

// dropMessage is how UC and UD react to a rejection. A peer cannot break their QPs.
func (r *responder) dropMessage(p *wire.Packet, rejected rejection) Counter {
	qp := r.qp
	qp.device.verdict.why = rejected.why
	switch rejected.cause {
	case accepted:
		return accepted
	case DropReceiveFailed:
		if rejected.status == Success { // the receive stays for the next message
			break
		}
		if rejected.status != LocalLengthError {
			r.refuse(p, r.expected, rejected)
			return rejected.cause
		}
		if qp.device.catchUp(); r.holding {
			r.failReceive(rejected.status, rejected.why)
		}
	}
	r.kind = 0
	qp.hint(rejected.cause, func() string { return fmt.Sprintf("dropped %v from %v: %s", p.Opcode, p.Src, rejected.why) })
	return rejected.cause
}

// execute checks and carries out the request numbered expected.
func (r *responder) execute(p *wire.Packet, condition Condition) rejection {
	code := p.Opcode
	switch {
	case !code.Has(wire.IsRequest):
		return invalidRequest("the opcode is not supported")
	case r.kind == 0 && !code.Has(wire.IsFirst):
		return invalidRequest("no message is in progress")
	case r.kind != 0 && (code.Has(wire.IsFirst) || !code.Has(r.kind)):
		return invalidRequest("another message is in progress")
	case condition == ForceRNR:
		return noReceive
	case condition == ForceAccessError:
		return accessDenied("a fault rule ordered an access error")
	case code.Has(wire.IsSend | wire.IsWrite):
		return r.executeMessage(p)
	}
	return r.executeAnswered(p)
}

// refuse fails the QP because of a request, after all before it have taken effect.
func (r *responder) refuse(p *wire.Packet, seq seqNum, rejected rejection) {
	rejected.why = fmt.Sprintf("the peer's %v with PSN %d: %s", p.Opcode, p.PSN, rejected.why)
	if r.qp.device.catchUp(); r.qp.attr.State != StateError {
		r.fail(seq, rejected)
	}
}

// fail tells the peer with a NAK, and the application with a completion or else an event.
func (r *responder) fail(seq seqNum, rejected rejection) {
	qp := r.qp
	event := EventQPRequestError
	if rejected.cause == DropAccessDenied {
		event = EventQPAccessError
	}
	if qp.config.Transport == wire.RC {
		r.oweFatal(rejected.nak(), seq)
	}
	switch {
	case r.holding && rejected.status != Success:
		r.failReceive(rejected.status, rejected.why)
	case rejected.cause != DropReceiveFailed:
		qp.announce(event, rejected.why)
	}
	qp.fail(rejected.why)
}

const faultText = "the memory is no longer mapped or lacks the permission, or its process has ended"

// reportFault fails the QP if memory could not be read or written for the peer.
func (r *responder) reportFault() {
	if why := r.lostKey; why != "" {
		r.lostKey = ""
		r.qp.announce(EventQPAccessError, why)
		r.qp.fail(why)
	}
	f := &r.fault
	if !f.hit {
		return
	}
	f.hit = false
	rejected := rejection{cause: DropReceiveFailed, why: fmt.Sprintf("the peer's request with PSN %d: %s", psnOf(f.at.seq), faultText)}
	if f.at.remote {
		rejected.cause = DropAccessDenied
	} else if f.at.message == r.message {
		rejected.status = LocalProtectionError
	}
	r.fail(f.at.seq, rejected)
}

// judgeArrival spoils the completion of a message that did not reach memory.
func (r *responder) judgeArrival(message uint64, c *Completion) {
	f := &r.fault
	if !f.hit || message < f.at.message {
		return
	}
	*c = Completion{ID: c.ID, Op: c.Op, Status: Flushed, Why: faultText}
	if message == f.at.message {
		c.Status = LocalProtectionError
		if f.at.remote {
			c.Status = LocalAccessError
		}
	}
}
