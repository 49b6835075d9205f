package roce

import (
	"encoding/binary"
	"fmt"

	"github.com/softrdma/softrdma/wire"
)

// receive takes a response. Every response acknowledges all the packets before
// it, but cannot stand in for a READ's or an atomic's own response: if it would,
// that response was lost, which is an implied NAK.
func (r *requester) receive(p *wire.Packet) Counter {
	if r.qp.attr.State == StateRTR || r.halted {
		return DropWrongState
	}
	seq := seqNear(r.acked, p.PSN)
	switch syndrome := p.AETH.Syndrome; {
	case seq >= r.high:
		return DropGhostResponse
	case seq < r.acked:
		return DropStaleResponse
	case p.Opcode == wire.RCAck && len(p.Payload) > 0:
		return DropMalformed
	case p.Opcode == wire.RCAck && syndrome.IsAck():
		// The ACK of a duplicate has the responder's latest PSN, and so overtakes answers that are still to be repeated.
		if !r.acknowledge(seq+1) && seq >= r.repeatsEnd {
			r.impliedNak()
		}
		return accepted
	case p.Opcode == wire.RCAck:
		return r.receiveNak(syndrome, seq)
	case !syndrome.IsAck():
		return DropBadResponse
	case !r.acknowledge(seq):
		r.impliedNak()
		return DropOutOfSequence
	}
	return r.receiveAnswer(p)
}

// current returns the request that holds acked, which must be less than high.
func (r *requester) current() *wqe {
	for r.queue.At(r.acking).end <= r.acked {
		r.acking++
	}
	return r.queue.At(r.acking)
}

// acknowledge takes the packets before upTo as delivered. It reports false if it
// had to stop at a request that still waits for its own response.
func (r *requester) acknowledge(upTo seqNum) bool {
	for r.acked < upTo {
		w := r.current()
		if w.op.answered {
			return false
		}
		r.advance(w, min(upTo, w.end))
	}
	return true
}

// advance moves acked forward within one request.
func (r *requester) advance(w *wqe, upTo seqNum) {
	r.noteAnswered(w, upTo)
	r.acked, r.next = upTo, max(r.next, upTo)
	r.retries, r.rnrRetries, r.timedOut, r.recovering, r.waitingRNR = 0, 0, false, false, false
	r.restartTimer()
	r.qp.touch()
}

// receiveAnswer takes the READ response or atomic ACK numbered acked.
func (r *requester) receiveAnswer(p *wire.Packet) Counter {
	qp, d, w := r.qp, r.qp.device, r.current()
	start, end := r.window.readPart(w, r.acked)
	offset, n := w.bytes(r.acked, r.acked+1, qp.attr.MTU)
	if !w.op.fetches {
		n = 0
	}
	data, atomic := p.Payload, w.op.only.Has(wire.IsAtomic)
	if p.Opcode == wire.RCAtomicAck && len(data) == 0 {
		data = binary.NativeEndian.AppendUint64(d.word[:0], p.AtomicAck)
	}
	first, last := p.Opcode.Has(wire.IsFirst), p.Opcode.Has(wire.IsLast)
	switch {
	case !w.op.answered || atomic != p.Opcode.Has(wire.IsAtomic):
		r.halt(BadResponse, fmt.Sprintf("the peer answered PSN %d with %v", p.PSN, p.Opcode))
		return DropBadResponse
	case uint64(len(data)) != n:
		r.halt(BadResponse, fmt.Sprintf("the response with PSN %d has %d bytes, not %d: do both ends have the path MTU %d?",
			p.PSN, len(data), n, qp.attr.MTU))
		return DropBadResponse
	case last != (r.acked+1 == end), r.acked == start && !first, r.acked != start && first && !w.resumed:
		r.halt(BadResponse, fmt.Sprintf("%v is out of place at PSN %d", p.Opcode, p.PSN))
		return DropBadResponse
	}
	extents, problem := qp.pd.locate(w.Spans, offset, n, LocalWrite)
	if problem != "" {
		r.halt(LocalProtectionError, problem)
		return DropReceiveFailed
	}
	d.writes.add(extents, data, origin{qp: qp, fault: &r.fault, request: r.acking})
	qp.count(BytesReceived, len(p.Payload))
	if last && r.acked < r.next {
		r.reads--
	}
	r.advance(w, r.acked+1)
	if atomic {
		d.catchUp() // d.word is free again afterwards
	}
	return accepted
}

// retire completes the requests that have ended, in order. Their bytes are in memory by now.
func (r *requester) retire() {
	qp := r.qp
	if f := &r.fault; f.hit {
		f.hit = false
		r.queue.At(f.at.request).fail(LocalProtectionError, faultText)
		r.sending = min(r.sending, f.at.request)
	}
	for r.queue.Head() < r.started {
		w := r.queue.Front()
		if why := w.why; w.status != Success {
			r.finish(w.status, why)
			qp.failSending(why)
			return
		}
		if r.acked < w.end {
			break
		}
		r.finish(Success, "")
	}
	r.acking, r.sending = max(r.acking, r.queue.Head()), max(r.sending, r.queue.Head())
	if qp.attr.Draining && r.queue.Head() == r.started {
		qp.attr.Draining = false
		if qp.attr.NotifyDrained {
			qp.raise(EventSQDrained)
		}
	}
}

// finish ends the oldest request.
func (r *requester) finish(status Status, why string) {
	qp, w := r.qp, r.queue.Front()
	r.queue.Pop()
	if status == Success && w.Flags&Signaled == 0 && !qp.config.SignalAll {
		r.unsignaled++
		return
	}
	qp.device.completion = Completion{
		ID: w.ID, Status: status, Why: why, Op: w.op.completion, Len: w.length, Slots: r.unsignaled + 1,
	}
	r.unsignaled = 0
	qp.complete(qp.config.SendSink)
}

// flush ends every request, and leaves the requester ready to go on after the last packet sent.
func (r *requester) flush() {
	for r.queue.Len() > 0 {
		r.finish(Flushed, r.qp.why)
	}
	end := r.queue.Tail()
	r.acking, r.sending, r.started = end, end, end
	r.acked, r.next, r.tail = r.high, r.high, r.high
	r.reads, r.held, r.deadline, r.fault.hit = 0, 0, wire.Never, false
	r.setInFlight(0)
}
