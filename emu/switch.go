package emu

import (
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/wire"
)

// The notes of packets that the switch drops for reasons of its own.
const (
	noteNoHost    = "fault: drop (no such address)"
	notePartition = "fault: drop (partition)"
	noteQueueFull = "fault: drop (queue full)"
)

// enter takes a packet into the switch. The faults come first, then the queue of its destination.
func (n *Network) enter(e *event) {
	e.link.backlog--
	n.offered[0] = e.data
	n.filter(n.offered[:])
	n.pool.put(e)
}

// filter forwards what the faults let through now.
func (n *Network) filter(packets [][]byte) {
	n.passed = n.faults.FilterLocal(n.Now(), packets, n.passed[:0], n.recordDrop)
	for _, packet := range n.passed {
		n.forward(packet)
	}
	if due := n.faults.Deadline(); due != wire.Never {
		n.events.schedule(&n.faultsDue, due)
	} else {
		n.events.remove(&n.faultsDue)
	}
}

func (n *Network) forward(packet []byte) {
	note := n.faults.Note(packet)
	dst := wire.Destination(packet)
	if dst.IsMulticast() {
		n.record(packet, note)
		from := n.hosts[source(packet)]
		for _, to := range n.groups[dst] {
			if to != from && n.sideOf(to) == n.sideOf(from) {
				n.enqueue(to, packet)
			}
		}
		return
	}
	if to := n.hosts[dst]; to == nil {
		note = noteNoHost
	} else if n.sides > n.healed && n.sideOf(to) != n.sideOf(n.hosts[source(packet)]) {
		note = notePartition
	} else if queued := n.enqueue(to, packet); queued == nil {
		note = noteQueueFull
	} else {
		packet = queued
	}
	n.record(packet, note)
}

// enqueue returns the copy that will arrive, or nil if the queue is full.
func (n *Network) enqueue(to *Link, packet []byte) []byte {
	now := n.Now()
	queued := to.queued(now)
	if queued+len(packet) > n.config.Queue {
		to.stats.Dropped++
		return nil
	}
	e := n.pool.get(packet)
	e.kind, e.link = reachLink, to
	if n.marks(queued) && ecnCapable(packet) {
		wire.MarkCongested(e.data)
		to.stats.Marked++
	}
	to.downIdle = later(max(to.downIdle, now), to.timeFor(packet))
	n.events.schedule(e, later(to.downIdle, n.config.Latency-n.config.Latency/2))
	return e.data
}

// marks decides on a packet that finds so many bytes ahead of it.
func (n *Network) marks(queued int) bool {
	ecn := &n.config.ECN
	if ecn.Max == 0 || queued <= ecn.Min {
		return false
	}
	return queued > ecn.Max || n.marking.Float64()*float64(ecn.Max-ecn.Min) < ecn.Probability*float64(queued-ecn.Min)
}

// timeFor returns how long the packet occupies the link.
func (l *Link) timeFor(packet []byte) time.Duration {
	if l.rate == 0 {
		return 0
	}
	return time.Duration((int64(len(packet)+size.EthernetFraming)*8*int64(time.Second) + l.rate - 1) / l.rate)
}

// queued returns the bytes that the switch has yet to send to the link.
func (l *Link) queued(now time.Duration) int {
	return int(float64(max(l.downIdle-now, 0)) * float64(l.rate) / (8 * float64(time.Second)))
}

func (n *Network) record(packet []byte, note string) {
	if r := n.config.Recorder; r != nil {
		r.Record(time.Unix(0, int64(n.Now())), wire.Outbound, packet, note)
		n.unflushed = true
	}
}

func (n *Network) flush() {
	if n.unflushed {
		n.unflushed = false
		n.config.Recorder.Flush()
	}
}

// source and ecnCapable take a packet that has a destination.

func source(packet []byte) netip.Addr {
	if packet[0]>>4 == 4 {
		return netip.AddrFrom4([4]byte(packet[12:]))
	}
	return netip.AddrFrom16([16]byte(packet[8:]))
}

func ecnCapable(packet []byte) bool {
	if packet[0]>>4 == 4 {
		return packet[1]&wire.ECNCongested != 0
	}
	return packet[1]>>4&wire.ECNCongested != 0
}
