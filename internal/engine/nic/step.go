package nic

import (
	"encoding/binary"
	"time"

	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// Bounds on the work of one step.
const (
	receiveBatch    = 128
	managementBatch = 32
	drainSteps      = 64
)

// buffers are kept from step to step, so that none allocates.
type buffers struct {
	in                              [receiveBatch][]byte
	local, remote, filtered, looped [][]byte

	managed    wire.Packet
	management []byte // holds the manager's packets
}

// step does a bounded amount of work and returns when there is more.
func (n *NIC) step(byPoller bool) time.Duration {
	if n.closed {
		return wire.Never
	}
	now := n.Now()
	if n.config.BeforeStep != nil {
		n.config.BeforeStep()
	}
	count := 0
	if !byPoller || n.faults != nil || !n.traffic.spares(now) { // the rules release their delayed packets in receive
		count = n.receive(now)
	}
	asked := count > 0 && n.engine.Deadline() <= now // a peer's lone ACK asks for nothing
	// The background goroutine must be sure to come by, in case the application does not.
	if !n.replies.awaited(now, asked && byPoller && n.wakesAt == 0) {
		n.transmit(now)
	}
	n.journal.flush()
	if n.faults != nil && n.faults.Idle() {
		n.faults = nil
	}
	if n.config.AfterCommit != nil {
		n.config.AfterCommit()
	}
	if n.config.AfterStep != nil {
		n.config.AfterStep()
	}
	if count == receiveBatch {
		return now
	}
	return n.deadline()
}

func (n *NIC) deadline() time.Duration {
	if n.held {
		return wire.Never
	}
	next := min(n.engine.Deadline(), n.manager.Deadline())
	if n.faults != nil {
		next = min(next, n.faults.Deadline())
	}
	return next
}

// drain sends the last ACKs and goodbyes of a device that is closing.
func (n *NIC) drain() {
	for range drainSteps {
		if now := n.Now(); n.engine.Deadline() <= now || n.manager.Deadline() <= now {
			n.transmitBatch(now)
		}
	}
	n.journal.flush()
}

// receive takes one batch from the link, and returns its size.
func (n *NIC) receive(now time.Duration) int {
	b := &n.buffers
	count, err := 0, error(nil)
	if !n.linkBroken {
		count, err = n.link.Receive(b.in[:])
	}
	if err != nil {
		n.linkBroken = true
		n.fail(err)
	}
	if count > 0 {
		n.traffic.remoteUntil = now + quietTime
	}
	packets := b.in[:count]
	n.journal.begin(now, wire.Inbound, packets)
	if n.faults != nil {
		if n.info.HidesID {
			for _, packet := range packets {
				recoverID(packet) // before a rule can damage it
			}
		}
		b.filtered = n.faults.Filter(now, wire.Inbound, packets, b.filtered[:0], n.journal.onDrop)
		packets = b.filtered
		n.watchPort(now)
	}
	check := wire.Verify
	if n.info.HidesID && n.faults == nil {
		check = recoverID
	}
	for _, packet := range packets {
		n.deliver(now, packet, check(packet))
	}
	n.journal.end()
	n.engine.Commit()
	return count
}

// recoverID checks a packet from a link that hides the IPv4 ID. What comes from
// a loopback address was sent through a socket, whose IDs are small, and
// demanding that wins back 9 of the 16 bits of check that the ID costs.
func recoverID(packet []byte) bool {
	const idOffset, sourceOffset, socketIDs = 4, 12, 128
	if !wire.RecoverID(packet) {
		return false
	}
	if packet[0]>>4 == 4 && packet[sourceOffset] == 127 && binary.BigEndian.Uint16(packet[idOffset:]) >= socketIDs {
		packet[idOffset], packet[idOffset+1] = 0, 0
		return false
	}
	return true
}

// deliver gives a packet to the engine and records it.
func (n *NIC) deliver(now time.Duration, packet []byte, intact bool) {
	condition, note := roce.Intact, ""
	if n.faults != nil {
		condition, note = n.obey(n.faults.Forced(packet)), n.faults.Note(packet)
	}
	if !intact && !n.acceptsAnyICRC() {
		condition = roce.Damaged
	}
	cause, dropped := n.engine.Receive(now, packet, condition)
	n.judge(packet, cause)
	if dropped && note == "" {
		note = refusals[cause]
	}
	if !intact && n.info.HidesID && n.journal.recorder != nil {
		showClearDF(packet)
	}
	n.journal.record(packet, note)
}

func (n *NIC) obey(outcome fault.Outcome) roce.Condition {
	switch outcome {
	case fault.RNR:
		return roce.ForceRNR
	case fault.AccessError:
		return roce.ForceAccessError
	case fault.QPFailure:
		return roce.ForceQPFailure
	case fault.DeviceFailure:
		n.fail(errOrderedFailure)
	}
	return roce.Intact
}

func (n *NIC) manage(_ time.Duration, p *wire.Packet) { n.manager.Receive(p) }
