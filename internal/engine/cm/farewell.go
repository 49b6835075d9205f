package cm

import (
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// A program that exits may leave thousands of connections to one peer. Their DREQs would overflow
// the peer's buffer, and DREPs cannot pace them, because a DREP waits for the peer's application.
// So the DREQs of closed IDs leave in batches. Each batch but the last ends with a DREQ for no
// connection, which the peer's CM answers by itself, and that answer releases the next batch.

const (
	farewellBatch = 48
	// farewellPatience is how long a peer may be silent before it is sent all that remains.
	farewellPatience = time.Second
)

// A farewell holds the DREQs for one peer that have yet to leave.
type farewell struct {
	queue  []datagram
	tid    uint64        // of the DREQ whose answer is awaited
	giveUp time.Duration // when to stop waiting; 0 if no answer is awaited
}

type farewells struct {
	byPeer map[netip.Addr]*farewell
	order  []*farewell // so that a replay sends alike
}

// sendLast sends the exchange's last message.
func (x *exchange) sendLast() {
	m, peer := x.m, x.path.Remote
	if x.state != dreqSent || x.id != nil && x.id.phase != closed || m.owns(peer) {
		m.send(x.path, x.last)
		return
	}
	all := &m.farewells
	f := all.byPeer[peer]
	if f == nil {
		f = new(farewell)
		all.byPeer[peer], all.order = f, append(all.order, f)
	}
	f.queue = append(f.queue, datagram{x.path, x.last})
}

func (all *farewells) deadline() time.Duration {
	next := wire.Never
	for _, f := range all.order {
		next = min(next, f.giveUp)
	}
	return next
}

// releaseFarewells moves the batches that are due to the outbox.
func (m *Manager) releaseFarewells(now time.Duration) {
	all := &m.farewells
	left := all.order[:0]
	for _, f := range all.order {
		path := f.queue[0].path
		switch {
		case now < f.giveUp:
			left = append(left, f)
		case f.giveUp > 0 || len(f.queue) <= farewellBatch:
			m.outbox = append(m.outbox, f.queue...)
			delete(all.byPeer, path.Remote)
		default:
			m.outbox = append(m.outbox, f.queue[:farewellBatch]...)
			f.queue, f.tid, f.giveUp = f.queue[farewellBatch:], m.cfg.Rand(), now+farewellPatience
			m.send(path, (&wire.CMMessage{MAD: wire.CMHeader(wire.CMDReq, f.tid)}).Append(nil))
			left = append(left, f)
		}
	}
	clear(all.order[len(left):])
	all.order = left
}

// confirms reports whether a message is the answer that ends a batch.
func (all *farewells) confirms(path Path, msg *wire.CMMessage) bool {
	f := all.byPeer[path.Remote]
	if f == nil || msg.Kind != wire.CMDRep || msg.TID != f.tid {
		return false
	}
	f.giveUp = 0
	return true
}

// Sending reports whether messages are waiting to leave.
func (m *Manager) Sending() bool { return len(m.outbox)+len(m.farewells.order) > 0 }

// Parting reports whether a DREQ for another device is still unanswered.
func (m *Manager) Parting() bool {
	for x := range m.timers.Owners() {
		if x.state == dreqSent && !m.owns(x.path.Remote) {
			return true
		}
	}
	return false
}
