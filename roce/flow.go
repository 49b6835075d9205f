package roce

import (
	"time"

	"github.com/softrdma/softrdma/wire"
)

// RoCE expects a network that never drops, but a socket buffer drops when it is
// full. So RC keeps what is in flight within the link's window, at three levels:
// each QP by its sendWindow, the QPs to one address by their peer (peer.go), and
// all QPs together by the device's budget.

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

// A ledger adds up what several QPs have in flight. A QP that is never answered
// must not block the others, so a charge that stays unchanged for a whole
// generation is forgiven. The ledger's owner decides when a generation ends.
type ledger struct {
	young, old int
	generation uint64
}

func (l *ledger) age() { l.young, l.old, l.generation = 0, l.young, l.generation+1 }

func (l *ledger) fits(cost, limit int) bool { return l.young+l.old == 0 || l.young+l.old+cost <= limit }

// replace exchanges an amount that was entered in some generation for a fresh amount, and returns that one's generation.
func (l *ledger) replace(was int, entered uint64, amount int) uint64 {
	switch l.generation - entered {
	case 0:
		l.young -= was
	case 1:
		l.old -= was
	}
	l.young += amount
	return l.generation
}

// A charge is what one QP has in flight, with its generation in each ledger.
type charge struct {
	amount           int
	inBudget, atPeer uint64
}

// A budget limits what all QPs have in flight, for the sake of this end of the link.
// Its generations are short and go by the clock, so that a slow peer does not hold up the others.
type budget struct {
	ledger
	limit  int
	wanted int           // the cost that the first QP in line waits for
	agesAt time.Duration // when the next generation starts, or 0 if nobody has waited in this one
}

const generationTime = 5 * time.Millisecond

// admits reports whether there is room for a QP that will wait otherwise.
func (b *budget) admits(now time.Duration, cost int) bool {
	if !b.fits(cost, b.limit) && b.agesAt != 0 && now >= b.agesAt {
		b.age()
		b.agesAt = 0
	}
	if b.fits(cost, b.limit) {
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
	if b.wanted == 0 || b.fits(b.wanted, b.limit) {
		return 0
	}
	return b.agesAt
}

// setInFlight replaces the requester's charge with a fresh one.
func (r *requester) setInFlight(amount int) {
	c := &r.charge
	if amount == 0 && c.amount == 0 {
		return
	}
	c.inBudget = r.qp.device.budget.replace(c.amount, c.inBudget, amount)
	c.atPeer = r.peer.replace(c.amount, c.atPeer, amount)
	c.amount = amount
	r.peer.resumeIfRoom()
}

// findRoom asks all three levels for room for a packet. If there is none, it says how the turn ends.
func (r *requester) findRoom(cost int) (end turnEnd, found bool) {
	d := r.qp.device
	switch {
	case !r.window.fits(r.charge.amount, cost):
		return turnIdle, false
	case r.timedOut && r.charge.amount > 0 && r.peer.line.Len() > 1:
		return turnIdle, false // others are waiting, and one packet is enough to learn whether this QP's peer is alive
	case !r.peer.admits(cost):
		return turnHeld, false
	case !d.budget.admits(d.now, cost):
		return turnStarved, false
	}
	return 0, true
}

// spareRoom returns the cost that all three levels admit without a doubt.
func (r *requester) spareRoom() int {
	if r.timedOut {
		return 0
	}
	b, p := &r.qp.device.budget, r.peer
	return min(r.window.size-r.charge.amount, b.limit-p.young-p.old-p.abandoned, b.limit-b.young-b.old)
}

// A timedPacket is the one packet of a QP whose round trip is being measured.
type timedPacket struct {
	running    bool
	seq        seqNum
	sentAt     time.Duration
	generation uint64 // the peer's, then
}

// noteSent charges for the packet numbered seq.
func (r *requester) noteSent(seq seqNum, cost int) {
	if !r.timed.running || seq <= r.timed.seq { // an answer does not say which copy of a packet it is for
		r.timed = timedPacket{true, seq, r.qp.device.now, r.peer.generation}
	}
	r.peer.spend(cost)
	r.setInFlight(r.charge.amount + cost)
}

// noteAnswered gives back the cost of a request's packets from acked to upTo.
func (r *requester) noteAnswered(w *wqe, upTo seqNum) {
	mtu, resent := r.qp.attr.MTU, min(upTo, r.next) // after a retry, those from next on are not charged
	cost, abandoned := 0, 0
	if r.acked < resent {
		cost = w.cost(r.acked, resent, mtu)
	}
	if resent < upTo {
		abandoned = w.cost(resent, upTo, mtu)
	}
	r.window.grow(cost)
	r.setInFlight(r.charge.amount - cost)
	r.peer.answered(abandoned)
	if t := &r.timed; t.running && t.seq < upTo {
		t.running = false
		r.peer.roundTripEnded(t)
	}
}
