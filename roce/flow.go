package roce

import (
	"time"

	"github.com/softrdma/softrdma/wire"
)

// RoCE expects a network that never drops, but a socket buffer drops when it is
// full. So RC keeps what is in flight within the link's window: each QP by its
// sendWindow, and all of them together by the device's budget.

// A sendWindow limits what one QP has in flight. A loss costs all of that
// again, so the window halves at a retry and then grows back.
type sendWindow struct {
	size, low, high int
	readPackets     seqNum // the most responses that one READ request asks for
}

const (
	minWindowPackets = 2 * ackInterval
	windowGrowth     = 8 // bytes acknowledged for each byte of growth
)

func newSendWindow(limit, mtu int) sendWindow {
	packet := mtu + wire.PacketCost
	return sendWindow{
		size: limit, high: limit, low: min(limit, minWindowPackets*packet),
		readPackets: seqNum(max(limit/2/packet, 1)),
	}
}

func (w *sendWindow) fits(inFlight, cost int) bool { return inFlight == 0 || inFlight+cost <= w.size }
func (w *sendWindow) shrink()                      { w.size = max(w.size/2, w.low) }
func (w *sendWindow) grow(acked int)               { w.size = min(w.size+acked/windowGrowth, w.high) }

// readPart returns the range of the READ request that covers seq. Nothing slows
// a responder down, so a long READ is asked for in parts. Their bounds never
// move, because a repeated request must lie within the original.
func (w *sendWindow) readPart(q *wqe, seq seqNum) (start, end seqNum) {
	start = seq - (seq-q.first)%w.readPackets
	return start, min(start+w.readPackets, q.end)
}

// A budget limits what all QPs have in flight. Packets that stay unanswered are
// in no buffer any more, and a dead peer must not block the others. So charges
// age by generations while a QP waits, and are forgiven after two.
type budget struct {
	limit      int
	young, old int
	generation uint64
	wanted     int           // the cost that the first QP in line waits for
	agesAt     time.Duration // when the next generation starts, or 0 if nobody has waited in this one
}

const generationTime = 5 * time.Millisecond

// A charge is one QP's part of the budget.
type charge struct {
	amount     int
	generation uint64
}

func (b *budget) fits(cost int) bool { return b.young+b.old == 0 || b.young+b.old+cost <= b.limit }

// admits is fits for a QP that will wait otherwise.
func (b *budget) admits(now time.Duration, cost int) bool {
	if !b.fits(cost) && b.agesAt != 0 && now >= b.agesAt {
		b.young, b.old, b.agesAt = 0, b.young, 0
		b.generation++
	}
	if b.fits(cost) {
		b.wanted = 0
		return true
	}
	if b.wanted = cost; b.agesAt == 0 {
		b.agesAt = now + generationTime
	}
	return false
}

// deadline returns when the first QP in line should try again.
func (b *budget) deadline() time.Duration {
	if b.wanted == 0 || b.fits(b.wanted) {
		return 0
	}
	return b.agesAt
}

// setInFlight replaces the requester's charge with a fresh one.
func (r *requester) setInFlight(amount int) {
	if amount == 0 && r.charge.amount == 0 {
		return
	}
	b := &r.qp.device.budget
	switch b.generation - r.charge.generation {
	case 0:
		b.young -= r.charge.amount
	case 1:
		b.old -= r.charge.amount
	}
	b.young += amount
	r.charge = charge{amount, b.generation}
}
