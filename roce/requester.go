package roce

import (
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/wire"
)

// A requester turns send requests into packets. Its half that takes responses
// is in completer.go.
//
// Sequence numbers obey acked ≤ next ≤ high ≤ tail. To retry is to set next back to acked.
type requester struct {
	qp    *QP
	queue ring.Ring[wqe]

	acked seqNum // the first packet that is not acknowledged
	next  seqNum // the packet to send next
	high  seqNum // the first that has never been sent
	tail  seqNum // the first of the next request to be posted

	unseen seqNum // the first from which on the peer certainly has none

	// Places in the queue.
	acking  ring.Place // at or before the request that holds acked
	sending ring.Place // at or before the request that holds next
	started ring.Place // the first request that has not begun

	held       int // the newest requests, which may not begin
	unsignaled int // requests that have ended since the last completion
	reads      int // requests from acked to next that wait for a response of their own
	window     sendWindow
	charge     charge
	peer       *peer
	timed      timedPacket
	fault      memoryFault

	deadline   time.Duration // of the ACK timer or, if waitingRNR, of the RNR timer
	waitingRNR bool
	recovering bool   // has gone back, and nothing has been acknowledged since
	halted     bool   // the request that holds acked has failed
	repeatsEnd seqNum // high, as it was at the last retry
	retries    int    // since the last progress
	timedOut   bool   // since the last progress
	rnrRetries int
	rnrSince   time.Duration // the first of those
	toldOfRNR  bool
}

// ackInterval is the most packets that go without asking for an ACK, unless the model has another.
const ackInterval = 16

func (r *requester) start(psn wire.PSN) {
	seq := firstSeq(psn)
	r.acked, r.next, r.high, r.tail, r.unseen = seq, seq, seq, seq, seq
	r.window = newSendWindow(r.qp.device.budget.limit, r.qp.attr.MTU)
	r.joinPeer()
}

// hasWork reports whether a turn might send something.
func (r *requester) hasWork() bool {
	return r.sending < r.queue.Tail() && !r.waitingRNR && !r.halted
}

// transmit takes one turn at sending, and reports how it ended.
func (r *requester) transmit() (end turnEnd) {
	qp, d := r.qp, r.qp.device
	reliable := qp.config.Transport == wire.RC
	start := d.batch.size()
	for {
		w, upTo := r.plan()
		if w == nil || qp.paused(asRequester) {
			end = turnIdle
			break
		}
		if d.batch.turnIsOver(start) {
			end = turnUsed
			break
		}
		seq, cost := r.next, w.cost(r.next, upTo, qp.attr.MTU)
		if reliable {
			var found bool
			if end, found = r.findRoom(cost); !found {
				break
			}
		}
		if !r.send(w, upTo) {
			continue
		}
		if reliable {
			r.noteSent(seq, cost)
		}
		if seq > w.first && upTo+1 < w.end {
			r.sendMiddles(w, start)
		}
	}
	switch {
	case len(d.batch.packets) == start.packets:
	case reliable:
		// The next turn may be long in coming, and some responders acknowledge only when asked.
		d.batch.askForAck(&qp.ip, 0)
		if r.deadline == wire.Never {
			r.restartTimer()
		}
	default:
		r.acked = r.next
		qp.touch()
	}
	return end
}

// plan returns the request whose packet may go next, and the number after that packet's.
// It begins the requests that it reaches.
func (r *requester) plan() (w *wqe, upTo seqNum) {
	for ; r.hasWork(); r.sending++ {
		w = r.queue.At(r.sending)
		if r.sending == r.started && !r.begin(w) || w.status != Success {
			break
		}
		if r.next >= w.end {
			continue
		}
		if !w.op.answered {
			return w, r.next + 1
		}
		if r.reads < r.readDepth() {
			_, upTo = r.window.readPart(w, r.next)
			return w, upTo
		}
		break
	}
	return nil, 0
}

// readDepth returns how many requests may wait for a response of their own.
func (r *requester) readDepth() int {
	depth := max(r.qp.attr.ReadDepth, 1)
	if r.qp.device.model.RoundsReadDepth {
		return roundDepth(depth)
	}
	return int(depth)
}

// begin checks a request and carries out a local one, unless the request must wait.
func (r *requester) begin(w *wqe) bool {
	qp := r.qp
	fenced := w.Flags&Fence != 0 && (r.reads > 0 || w.op.local && r.acked < w.first)
	if qp.attr.State != StateRTS || fenced || int(r.queue.Tail()-r.started) <= r.held {
		return false
	}
	r.started++
	status, problem := WindowBindError, ""
	switch {
	case w.status != Success:
	case w.Op == RequestBind:
		problem = qp.bind(&w.Bind)
	case w.Op == RequestInvalidate:
		problem = qp.invalidate(w.Invalidate, false)
	case w.op.fetches && qp.attr.ReadDepth == 0:
		status, problem = LocalQPError, "the QP was connected with a READ depth (MAX_QP_RD_ATOMIC) of 0"
	case w.op.fetches: // as on adapters, its keys are needed only when the response comes
	case len(w.Spans) > 1: // the first packet checks a single span whole
		status = LocalProtectionError
		_, problem = qp.pd.locate(w.Spans, 0, uint64(w.length), 0)
	}
	if problem != "" {
		w.fail(status, problem)
	}
	if w.status != Success || w.first == w.end {
		qp.touch()
	}
	return true
}

// send adds the packet numbered next to the batch, unless its memory cannot be used.
func (r *requester) send(w *wqe, upTo seqNum) bool {
	qp, d := r.qp, r.qp.device
	offset, n := w.bytes(r.next, upTo, qp.attr.MTU)
	p := r.headers(w, offset, n)
	switch {
	case !p.Opcode.Has(wire.HasPayload):
		qp.emit(p, 0, &r.fault)
	case w.inline():
		copy(qp.emit(p, int(n), &r.fault), w.Data[offset:])
	default:
		extents, problem := qp.pd.locate(w.Spans, offset, n, 0)
		if problem != "" {
			w.fail(LocalProtectionError, problem)
			qp.touch()
			return false
		}
		if departing := qp.extras.OnDeparture; departing != nil && upTo == w.end && r.next >= r.unseen {
			departing(int(r.queue.Tail()-1-r.sending), r.next < r.high)
		}
		o := origin{qp: qp, fault: &r.fault, request: r.sending, packet: len(d.batch.packets)}
		d.batch.reads.add(extents, qp.emit(p, int(n), &r.fault), o)
	}
	if r.next < r.high {
		qp.count(Retransmitted, 1)
	}
	if w.op.answered {
		r.reads++
		start, _ := r.window.readPart(w, r.next)
		w.resumed = w.resumed || r.next != start
	}
	r.next, r.high, r.unseen = upTo, max(r.high, upTo), max(r.unseen, upTo)
	return true
}

// headers prepares the packet numbered next, which stands for n bytes at an offset into the message.
func (r *requester) headers(w *wqe, offset, n uint64) *wire.Packet {
	qp := r.qp
	t := qp.config.Transport
	code := w.op.opcode(t, r.next == w.first, r.next+1 == w.end)
	p := qp.newPacket(code, r.next)
	last := code.Has(wire.IsLast)
	p.AckReq = t == wire.RC && (last || (r.next-w.first+1)%seqNum(qp.device.model.AckInterval) == 0)
	p.Solicited = last && w.Flags&Solicited != 0 && code.Has(wire.IsSend|wire.HasImm)
	p.Imm, p.IETH = w.Imm, w.Invalidate
	p.RETH = wire.RETH{Addr: w.RemoteAddr, RKey: w.RemoteKey, Length: w.length}
	switch {
	case t == wire.UD:
		qp.address(p, w)
	case w.Op == RequestRead:
		p.RETH.Addr += offset
		p.RETH.Length = uint32(n)
	case w.Op == RequestFlush:
		p.RETH.Length = w.FlushLength
		p.FETH = wire.FETH{Selectivity: w.FlushSelectivity, Placement: w.FlushPlacement}
	case w.Op == RequestCompareSwap:
		p.AtomicETH = wire.AtomicETH{Addr: w.RemoteAddr, RKey: w.RemoteKey, SwapAdd: w.SwapAdd, Compare: w.Compare}
	case w.Op == RequestFetchAdd:
		p.AtomicETH = wire.AtomicETH{Addr: w.RemoteAddr, RKey: w.RemoteKey, SwapAdd: w.SwapAdd}
	}
	return p
}
