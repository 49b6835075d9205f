package uverbs

import (
	"encoding/binary"
	"slices"

	fifo "github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/shim"
)

// An adapter's provider frees send slots as it polls, and cleans a CQ when a QP goes. The rxe provider
// does neither, so this file does both with the shim's help, for a profile that has those habits.

// A position counts the completions that were pushed to a CQ before a given one.
type position uint64

// isPolled reports whether the program has taken a completion.
func (cq *cq) isPolled(at position) bool { return cq.pushed-at > position(cq.ring.unread()) }

// A hold keeps send slots from the program until it polls the completion that covers them.
type hold struct {
	at    position
	qp    *qp
	epoch int    // of the QP, which a reset or its destruction ends
	freed uint32 // the QP's oldest slot in use afterwards
}

// holds are the holds of one CQ, oldest first.
type holds = fifo.Ring[hold]

// showRoom lets the provider post as many requests as the QP was granted, counted from a slot. The
// provider stops one slot before the consumer's index.
func (qp *qp) showRoom(from uint32) {
	depth := qp.sends.capacity()
	if qp.context.device.profile.Has(profile.SlotsWaitForPoll) {
		depth = qp.caps.SendWR
	}
	qp.sends.consumer.Store((from + depth + 1) & qp.sends.mask)
}

// holdSlots keeps the slots that the CQ's next completion covers. Until the shim sees no hold, it asks
// before it reports a full queue.
func (qp *qp) holdSlots() {
	cq := qp.sendCQ
	cq.reclaimSlots()
	*cq.holds.Push() = hold{cq.pushed, qp, qp.epoch, qp.freed}
	if qp.holds++; qp.holds == 1 {
		qp.context.page.shared.Holding.Set(qp.handle, true)
	}
}

// reclaimSlots ends the holds whose completions have been polled.
func (cq *cq) reclaimSlots() {
	for cq.holds.Len() > 0 && cq.isPolled(cq.holds.Front().at) {
		h := cq.holds.Take()
		if qp := h.qp; h.epoch == qp.epoch {
			qp.showRoom(h.freed)
			if qp.holds--; qp.holds == 0 {
				qp.context.page.shared.Holding.Set(qp.handle, false)
			}
		}
	}
}

// reclaim answers the shim's note that a QP may have more room than the provider sees.
func (x *Context) reclaim(handle uint32) error {
	return x.locked(func() error {
		qp, err := x.findQP(handle)
		if err == nil {
			qp.sendCQ.reclaimSlots()
		}
		return err
	})
}

// resetPurges reports whether a move to RESET removes the QP's completions. Adapters remove them and rxe
// keeps them, and programs rely on either. With no profile to decide, a process that has used a verb
// that rxe lacks is taken to be written for adapters.
func (x *Context) resetPurges() bool {
	p := x.device.profile
	return p.Has(profile.ResetPurges) || p.Name() == "" && x.page.beyondRxe
}

// leaveCQs ends the QP's holds, and purges its completions if asked.
func (qp *qp) leaveCQs(purge bool) {
	x := qp.context
	qp.epoch, qp.holds = qp.epoch+1, 0
	x.page.shared.Holding.Set(qp.handle, false)
	if purge && !x.closed {
		qp.sendCQ.purge(qp.Number())
		qp.recvCQ.purge(qp.Number())
	}
}

// purge marks a QP's completions for the shim to skip. They cannot move, since another thread may be polling.
func (cq *cq) purge(qpn uint32) {
	const statusAt, qpnAt = 8, 28
	r := &cq.ring
	cq.forgetPurged()
	for back := r.unread(); back > 0; back-- {
		slot := r.slots[int((r.next-back)&r.mask)<<r.shift:]
		status := wordAt(slot, statusAt)
		if binary.NativeEndian.Uint32(slot[qpnAt:]) == qpn && status.Swap(shim.Purged) != shim.Purged && len(cq.purged) < int(r.mask) {
			cq.purged = append(cq.purged, cq.pushed-position(back))
		}
	}
	slices.Sort(cq.purged)
}

func (cq *cq) forgetPurged() {
	for len(cq.purged) > 0 && cq.isPolled(cq.purged[0]) {
		cq.purged = cq.purged[1:]
	}
}

// live returns the number of completions that the program can still poll.
func (cq *cq) live() uint32 {
	cq.forgetPurged()
	unread := cq.ring.unread()
	return unread - min(uint32(len(cq.purged)), unread)
}
