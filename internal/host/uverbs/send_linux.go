package uverbs

import (
	"encoding/binary"
	"fmt"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// The layout of struct rxe_send_wqe.
const (
	sendOpAt      = 12
	sendFlagsAt   = 16
	sendImmAt     = 20
	sendDetailsAt = 24 // a union, by operation
	sendLengthAt  = 184
	sendSpansAt   = 196
	sendDataAt    = 208 // spans or inline data

	spanSize = 16
)

// postSend is the doorbell of a QP that was not ready to send, or of a process with another page.
func (c *call) postSend(in *postSend, _ *handleOnly) error {
	qp, err := c.findQP(in.Handle)
	switch {
	case err != nil:
		return err
	case in.Requests != 0:
		return refusal.New(syscall.EOPNOTSUPP, "post to QP %#06x: requests go through its ring, not in the command", qp.Number())
	case qp.State() < roce.StateRTS:
		qp.dropSends()
		return refusal.Invalid("post to QP %#06x: it is in %v, and can send only from RTS on: connect it first", qp.Number(), qp.State())
	}
	qp.answerDoorbell()
	return nil
}

// answerDoorbell hands the transport what the program has posted.
func (qp *qp) answerDoorbell() {
	qp.FlushReceives()
	qp.sendCQ.reclaimSlots()
	if qp.State() < roce.StateRTS {
		return
	}
	// Only a damaged index can claim more than the slots that are free.
	free := qp.sends.capacity() - (qp.sends.next-qp.freed)&qp.sends.mask
	r := &qp.context.device.request
	for range min(qp.ready(), free) {
		slot, taken := qp.sends.advance(), r
		err := qp.readSend(r, slot)
		if err == nil {
			err = qp.PostSend(r)
		}
		if err != nil {
			_ = qp.PostBroken(r.ID, err.Error()) // the state and the room are checked above
			taken = nil
		}
		qp.context.page.inspector.posted(qp, taken, slot)
	}
}

// dropSends empties the send ring of a QP that holds no requests.
func (qp *qp) dropSends() {
	qp.sends.next = qp.sends.producer.Load() & qp.sends.mask
	qp.freed = qp.sends.next
	qp.showRoom(qp.freed)
	if qp.stamped != nil {
		qp.stamped.Store(qp.freed)
	}
}

// readSend decodes one slot. Each field is read once; inline data is left for PostSend to copy.
func (qp *qp) readSend(r *roce.SendRequest, slot []byte) error {
	order := binary.NativeEndian
	*r = roce.SendRequest{
		ID:    order.Uint64(slot),
		Op:    roce.RequestOp(min(order.Uint32(slot[sendOpAt:]), 0xff)),
		Flags: roce.SendFlags(order.Uint32(slot[sendFlagsAt:])) & (roce.Fence | roce.Signaled | roce.Solicited | roce.Inline),
		Imm:   binary.BigEndian.Uint32(slot[sendImmAt:]), Invalidate: order.Uint32(slot[sendImmAt:]),
		Spans: r.Spans[:0],
	}
	details := slot[sendDetailsAt:sendLengthAt]
	switch {
	case qp.Transport() == wire.UD:
		r.DestQPN, r.QKey = order.Uint32(details)&wire.MulticastQPN, order.Uint32(details[4:])
		r.AH = qp.context.ahs.Get(order.Uint32(details[12:]))
	case r.Op == roce.RequestCompareSwap:
		r.RemoteAddr, r.RemoteKey = order.Uint64(details), order.Uint32(details[24:])
		r.Compare, r.SwapAdd = order.Uint64(details[8:]), order.Uint64(details[16:])
	case r.Op == roce.RequestFetchAdd:
		r.RemoteAddr, r.RemoteKey, r.SwapAdd = order.Uint64(details), order.Uint32(details[24:]), order.Uint64(details[8:])
	case r.Op == roce.RequestFlush:
		// The details have a field for the length too, which the provider leaves empty.
		r.RemoteAddr, r.FlushLength, r.RemoteKey = order.Uint64(details), order.Uint32(slot[sendLengthAt:]), order.Uint32(details[12:])
		r.FlushPlacement, r.FlushSelectivity = details[16], details[17]
		return nil
	case r.Op == roce.RequestBind:
		r.Bind = roce.Bind{
			Addr: order.Uint64(details), Length: order.Uint64(details[8:]),
			Region: order.Uint32(details[16:]), Window: order.Uint32(details[20:]),
			Tag: uint8(order.Uint32(details[24:])), Access: roce.Access(order.Uint32(details[28:])),
		}
		return nil
	default:
		r.RemoteAddr, r.RemoteKey = order.Uint64(details), order.Uint32(details[8:])
	}
	return qp.readPayload(r, slot)
}

func (qp *qp) readPayload(r *roce.SendRequest, slot []byte) error {
	length, spans := binary.NativeEndian.Uint32(slot[sendLengthAt:]), binary.NativeEndian.Uint32(slot[sendSpansAt:])
	if spans == 0 && length > 0 { // ibv_wr_set_inline_data does not set the flag
		r.Flags |= roce.Inline
	}
	switch inline := r.Flags&roce.Inline != 0 || r.Op == roce.RequestAtomicWrite; {
	case inline && length > qp.caps.Inline:
		return fmt.Errorf("a request has %d inline bytes, but the QP was made for at most %d", length, qp.caps.Inline)
	case inline:
		r.Data = slot[sendDataAt:][:length]
	case spans > qp.caps.SendSGE:
		return fmt.Errorf("a request has %d SGEs, but the QP was made for at most %d", spans, qp.caps.SendSGE)
	default:
		r.Spans = appendSpans(r.Spans, slot[sendDataAt:], spans)
	}
	return nil
}

func appendSpans(spans []roce.Span, data []byte, n uint32) []roce.Span {
	order := binary.NativeEndian
	for ; n > 0; n, data = n-1, data[spanSize:] {
		spans = append(spans, roce.Span{Addr: order.Uint64(data), Length: order.Uint32(data[8:]), Key: order.Uint32(data[12:])})
	}
	return spans
}

// A sendSink frees a QP's send slots as their completions go to its CQ, or holds them until those are polled.
type sendSink qp

// Push implements [roce.CompletionSink].
func (s *sendSink) Push(c *roce.Completion) bool {
	s.freed = (s.freed + uint32(c.Slots)) & s.sends.mask
	if qp := (*qp)(s); s.context.device.profile.Has(profile.SlotsWaitForPoll) && !s.sendCQ.overrun {
		qp.holdSlots()
	} else {
		qp.showRoom(s.freed)
	}
	return s.sendCQ.Push(c)
}

// deepQueue is how many requests keep a QP busy until its poller wakes by itself. To wake the
// poller after each batch would take a tenth of the device's time.
const deepQueue = 32

// Publish implements [roce.CompletionSink].
func (s *sendSink) Publish() { s.sendCQ.publish(s.Unfinished() < deepQueue) }
