package fabric

import (
	"net/netip"

	"github.com/softrdma/softrdma/wire"
)

// The notes of packets that the switch drops for reasons of its own.
const (
	noteNoHost    = "fault: drop (no such address)"
	noteDown      = "fault: drop (down)"
	notePartition = "fault: drop (partition)"
	noteQueueFull = "fault: drop (queue full)"
)

// enter takes a packet into the switch.
func (s *Switch) enter(e *event) {
	from := e.from
	from.backlog--
	e.timer.SetRank(0)
	if e.class == RoCE && !s.faults.Idle() {
		s.filter(e)
	} else {
		s.forward(e)
	}
	from.resume()
}

// forward finds the ports that a packet is for.
func (s *Switch) forward(e *event) {
	dst := wire.Destination(e.data)
	if !dst.IsMulticast() {
		e.to = s.hosts[dst]
		s.pass(e)
		return
	}
	s.record(e.data, e.note)
	members := s.groups[dst]
	if e.class == Other { // the switch does not follow which groups a kernel joins
		members = s.ports
	}
	for _, to := range members {
		if to != e.from {
			c := s.pool.get(e.data)
			c.from, c.to, c.class, c.recorded = e.from, to, e.class, true
			s.pass(c)
		}
	}
	s.pool.put(e)
}

// pass queues a packet for its port, drops it, or has it wait with its sender.
func (s *Switch) pass(e *event) {
	if e.from.held.Len() > 0 || s.mustWait(e) {
		e.from.hold(e)
	} else {
		s.enqueue(e)
	}
}

// obstacle returns the note for a packet that cannot reach its port, or "".
func (s *Switch) obstacle(e *event) string {
	switch {
	case e.to == nil || e.to.closed:
		return noteNoHost
	case e.to.down:
		return noteDown
	case s.parted(e.from, e.to):
		return notePartition
	}
	return ""
}

// enqueue puts a packet on its port's cable, unless something is in the way.
func (s *Switch) enqueue(e *event) {
	to, note := e.to, s.obstacle(e)
	if note != "" && to != nil {
		to.stats.Cut++
	} else if note == "" && !to.hasRoom(e) {
		to.stats.Dropped++
		note = noteQueueFull
	}
	if note != "" {
		if !e.recorded {
			s.record(e.data, note)
		}
		s.pool.put(e)
		return
	}
	queued := to.queued(s.now)
	to.stats.Peak = max(to.stats.Peak, queued)
	if s.marks(queued) && ecnCapable(e.data) {
		wire.MarkCongested(e.data)
		to.stats.Marked++
	}
	if !e.recorded {
		s.record(e.data, e.note)
	}
	to.downIdle = Later(max(to.downIdle, s.now), to.timeFor(e.data))
	e.kind = reachPort
	s.schedule(e, Later(to.downIdle, s.config.Latency-s.config.Latency/2))
}

// marks decides on a packet that finds so many bytes ahead of it.
func (s *Switch) marks(queued int) bool {
	ecn := &s.config.ECN
	if ecn.Max == 0 || queued <= ecn.Min {
		return false
	}
	return queued > ecn.Max || s.marking.Float64()*float64(ecn.Max-ecn.Min) < ecn.Probability*float64(queued-ecn.Min)
}

// Source returns the source address of an IP packet, or none if the packet is too short.
func Source(packet []byte) netip.Addr {
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		return netip.AddrFrom4([4]byte(packet[12:]))
	case len(packet) >= 40:
		return netip.AddrFrom16([16]byte(packet[8:]))
	}
	return netip.Addr{}
}

// ecnCapable takes a packet that has a destination.
func ecnCapable(packet []byte) bool {
	if packet[0]>>4 == 4 {
		return packet[1]&wire.ECNCongested != 0
	}
	return packet[1]>>4&wire.ECNCongested != 0
}
