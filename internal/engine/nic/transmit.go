package nic

import (
	"time"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// A gate is a link that can hold its device back, as priority flow control or a full transmit
// ring holds an adapter. Work then stays in the QPs, where no ACK timer runs for it.
type gate interface {
	// HoldsDeviceBack reports whether the device should send nothing now. The link then wakes the device when that ends.
	HoldsDeviceBack() bool
}

// transmit sends one batch, unless the link is blocked. Packets for the device itself come straight back.
func (n *NIC) transmit(now time.Duration) {
	if n.held = n.gate != nil && n.gate.HoldsDeviceBack(); !n.held {
		n.transmitBatch(now)
	}
}

func (n *NIC) transmitBatch(now time.Duration) {
	b := &n.buffers
	b.local, b.remote, b.management = b.local[:0], b.remote[:0], b.management[:0]
	for _, packet := range n.engine.Transmit(now) {
		n.route(packet)
	}
	for i := 0; i < managementBatch && n.manager.Next(now, &b.managed); i++ {
		if port := n.info.SrcPort; port != 0 {
			b.managed.SrcPort = port
		}
		start := len(b.management)
		b.management = b.managed.Append(b.management)
		n.route(b.management[start:len(b.management):len(b.management)])
	}
	if n.realTime != nil {
		sortByDestination(b.remote)
	}
	n.sendRemote(now)
	n.sendLocal(now)
}

// watched reports whether anything looks at packets on their way.
func (n *NIC) watched() bool { return n.faults != nil || n.config.Recorder != nil }

func (n *NIC) route(packet []byte) {
	b := &n.buffers
	local := n.engine.Owns(wire.Destination(packet))
	if !local || n.watched() {
		wire.Seal(packet)
	}
	if local {
		b.local = append(b.local, packet)
	} else {
		b.remote = append(b.remote, packet)
	}
}

func (n *NIC) sendRemote(now time.Duration) {
	b := &n.buffers
	packets := b.remote
	n.journal.begin(now, wire.Outbound, packets)
	defer n.journal.end()
	if n.faults != nil {
		b.filtered = n.faults.Filter(now, wire.Outbound, packets, b.filtered[:0], n.journal.onDrop)
		packets = b.filtered
	}
	if len(packets) == 0 || n.failure != nil {
		return
	}
	n.traffic.remoteUntil = now + quietTime
	if n.config.Recorder != nil {
		for _, packet := range packets {
			note := ""
			if n.faults != nil {
				note = n.faults.Note(packet)
			}
			n.journal.record(packet, note)
		}
	}
	if len(n.groups) > 0 {
		n.loopMulticast(now, packets)
	}
	if err := n.send(packets); err != nil {
		n.noteSendError(now, err)
	}
}

// loopMulticast gives the device's own members their copy, which no link does.
func (n *NIC) loopMulticast(now time.Duration, packets [][]byte) {
	for _, packet := range packets {
		if n.groups[wire.Destination(packet)] == 0 {
			continue
		}
		condition := roce.Intact
		if n.faults != nil && !wire.Verify(packet) {
			condition = roce.Damaged
		}
		n.engine.Receive(now, packet, condition)
	}
	n.engine.Commit()
}

func (n *NIC) sendLocal(now time.Duration) {
	b := &n.buffers
	packets := b.local
	if len(packets) > 0 {
		n.traffic.localUntil = now + quietTime
	}
	n.journal.begin(now, wire.Outbound, packets)
	defer n.journal.end()
	if n.faults != nil {
		b.looped = n.faults.FilterLocal(now, packets, b.looped[:0], n.journal.onDrop)
		packets = b.looped
		n.watchPort(now)
	}
	for _, packet := range packets {
		n.deliver(now, packet, n.faults == nil || wire.Verify(packet))
	}
	n.engine.Commit()
}
