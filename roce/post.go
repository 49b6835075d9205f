package roce

import (
	"cmp"
	"fmt"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// A wqe is the requester's copy of a request. With a sequence number it gives
// any of the request's packets, so nothing else is kept for a retry.
type wqe struct {
	SendRequest
	op         *operation
	first, end seqNum // its sequence numbers; a READ has one for each response
	length     uint32
	resumed    bool // a READ was asked for again from its middle
	status     Status
	why        string
}

// PostSend copies a request into the send queue. Keys are checked later, when its turn comes.
func (qp *QP) PostSend(r *SendRequest) error {
	c := &qp.config
	if qp.extras.Lenient && (r.Op == RequestFetchAdd || r.Op == RequestCompareSwap) && totalLength(r.Spans) > atomicLen {
		r = qp.trimAtomic(r)
	}
	length, err := r.Check(c.Transport, c.SendSpans, c.MaxInline)
	switch {
	case err != nil:
	case c.Transport == wire.UD && (r.AH == nil || r.AH.closed || r.AH.pd != qp.pd):
		err = refusal.Invalid("a datagram needs an open address handle of the QP's PD")
	default:
		err = cmp.Or(checkAgainst(&qp.device.model, r), qp.checkRoom())
	}
	if err != nil {
		return fmt.Errorf("post %v to QP %#06x: %w", r.Op, qp.number, err)
	}
	w := qp.requester.queue.Push()
	spans, data := w.Spans[:0], w.Data[:0]
	if r.inline() {
		data = append(data, r.Data...)
	} else {
		spans = append(spans, r.Spans...)
	}
	*w = wqe{SendRequest: *r, op: r.Op.operation(), length: length}
	w.Spans, w.Data = spans, data
	qp.requester.admit(w)
	return nil
}

// PostBroken queues a request that can only fail, with [LocalQPError], when its turn comes. It
// is for a request that PostSend refused where the application cannot be told at once.
func (qp *QP) PostBroken(id uint64, why string) error {
	if err := qp.checkRoom(); err != nil {
		return fmt.Errorf("post to QP %#06x: %w", qp.number, err)
	}
	w := qp.requester.queue.Push()
	*w = wqe{SendRequest: SendRequest{ID: id}, op: &unknownOperation, status: LocalQPError, why: why}
	qp.requester.admit(w)
	return nil
}

func (r *SendRequest) inline() bool { return r.Flags&Inline != 0 || r.Op == RequestAtomicWrite }

func (qp *QP) checkRoom() error {
	switch {
	case qp.attr.State < StateRTS:
		return refusal.Invalid("it is in %v, and can send only from RTS on: connect it first", qp.attr.State)
	case qp.requester.queue.Len() >= qp.config.SendDepth:
		return refusal.New(syscall.ENOMEM, "its send queue of %d is full: wait for a completion", qp.config.SendDepth)
	}
	return nil
}

// Check says whether the form of a request suits a QP with that transport and
// those limits, and returns the length of its message.
func (r *SendRequest) Check(t wire.Transport, maxSpans, maxInline int) (uint32, error) {
	op := r.Op.operation()
	length := totalLength(r.Spans)
	if r.inline() {
		length = uint64(len(r.Data))
	}
	switch {
	case op.transports == 0:
		return 0, refusal.Invalid("there is no such operation")
	case op.transports&(1<<t) == 0:
		return 0, refusal.Invalid("%v does not have that operation: use RC", t)
	case op.local, r.Op == RequestFlush:
		return 0, nil
	case r.inline() && op.fetches:
		return 0, refusal.Invalid("its result needs registered memory, so it cannot be inline")
	case op.answered && r.Op != RequestRead && length != atomicLen:
		return 0, refusal.Invalid("it takes exactly %d bytes, not %d", atomicLen, length)
	case r.inline() && r.Op != RequestAtomicWrite && len(r.Data) > maxInline:
		return 0, refusal.Invalid("%d bytes are inline, but the QP was made for at most %d", length, maxInline)
	case !r.inline() && len(r.Spans) > maxSpans:
		return 0, refusal.Invalid("it has %d spans, but the QP was made for at most %d", len(r.Spans), maxSpans)
	case length > MaxMessage:
		return 0, refusal.Invalid("it has %d bytes, and a message has at most 2 GiB", length)
	}
	return uint32(length), nil
}

// admit gives the newest request its sequence numbers.
func (r *requester) admit(w *wqe) {
	qp := r.qp
	if qp.attr.State >= StateSQE {
		r.flush()
		return
	}
	w.first = r.tail
	m := &qp.device.model
	switch long := qp.config.Transport == wire.UD && int64(w.length) > int64(qp.attr.MTU); {
	case w.op.local:
	case uint64(w.length) > m.MessageSize:
		w.fail(LocalLengthError, fmt.Sprintf("it has %d bytes, and the limit of %s is %d", w.length, m.Name, m.MessageSize))
	case long && m.LongDatagramFails:
		w.fail(LocalLengthError, fmt.Sprintf("the datagram has %d bytes, and the MTU is %d", w.length, qp.attr.MTU))
	case long:
		// The specification wants neither a packet nor an error.
		qp.hint(DropOversizeDatagram, func() string {
			return fmt.Sprintf("did not send a datagram of %d bytes: the MTU is %d", w.length, qp.attr.MTU)
		})
		qp.count(DropOversizeDatagram, 1)
	default:
		r.tail += packetCount(w.length, qp.attr.MTU)
	}
	w.end = r.tail
	qp.schedule()
}

func (w *wqe) fail(status Status, why string) {
	if w.status == Success {
		w.status, w.why = status, w.Op.String()+": "+why
	}
}

// bytes returns the part of the message that the packets from one number up to another carry.
func (w *wqe) bytes(from, to seqNum, mtu int) (offset, n uint64) {
	offset = uint64(from-w.first) * uint64(mtu)
	return offset, min(uint64(to-w.first)*uint64(mtu), uint64(w.length)) - offset
}

// cost returns what those packets count against a window.
func (w *wqe) cost(from, to seqNum, mtu int) int {
	_, n := w.bytes(from, to, mtu)
	return int(n) + int(to-from)*wire.PacketCost
}
