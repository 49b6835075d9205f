package fabric

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/wire"
)

// A Class says whom a packet is for at the port where it arrives.
type Class uint8

// The classes share cables, queues, partitions and the capture. Fault rules meet only RoCE.
const (
	RoCE  Class = iota // the device
	Other              // the kernel of the device's host
)

// A Notice tells a port's owner that it has something to do.
type Notice uint8

// The notices.
const (
	ArrivedRoCE  = Notice(RoCE)
	ArrivedOther = Notice(Other)
	Resumed      = ArrivedOther + 1 // the port is no longer [Port.Blocked]
)

// maxBacklog bounds a port's packets on their way, and those that wait to be received.
const maxBacklog = 16384

// The errors of [Port.Offer].
var (
	ErrClosed  = fmt.Errorf("the link is closed: %w", net.ErrClosed)
	ErrBacklog = fmt.Errorf("%d packets of this link are on their way", maxBacklog)
	errNoHost  = errors.New("no link of the emulated network has that address")
	errNotIP   = errors.New("a link carries only IP packets")
)

// A Port is one place on a switch, with its cable.
type Port struct {
	s        *Switch
	notify   func(Notice)
	addrs    []netip.Addr
	groups   []netip.Addr
	rank     int // among the packets that reach the switch at one time
	side     int
	rate     int64
	down     bool
	detached bool
	closed   bool
	stats    Stats

	// Towards the switch.
	upIdle      time.Duration // when the last packet will have left
	backlog     int           // packets that have yet to reach the switch
	held        ring.Ring[*event]
	pausedAt    time.Duration
	toldBlocked bool
	resumption  event

	// From the switch.
	downIdle  time.Duration    // when the last packet will have left
	waiting   ring.Ring[*Port] // the senders that this port's queue has paused
	admission event
	inboxes   [Other + 1]inbox
}

// Stats describe a port.
type Stats struct {
	Sent      uint64        // packets that the port's owner sent
	Delivered uint64        // packets that arrived
	Marked    uint64        // packets for the port that its queue marked with ECN
	Dropped   uint64        // packets for the port that found no room
	Cut       uint64        // packets for the port that a partition stopped, or that found it down
	Queued    int           // bytes that wait for the port now
	Peak      int           // and the most that a packet has found
	Pauses    uint64        // how often a full queue has held the port's packets back
	Paused    time.Duration // and for how long in all
}

// Stats returns the port's present figures.
func (p *Port) Stats(now time.Duration) Stats {
	stats := p.stats
	stats.Queued = p.queued(now)
	if p.held.Len() > 0 {
		stats.Paused += now - p.pausedAt
	}
	return stats
}

// Reaches reports whether some port has the address, and no partition or port that is down is in the way.
func (p *Port) Reaches(addr netip.Addr) bool {
	return !p.down && p.s.obstacle(&event{from: p, to: p.s.Owner(addr)}) == ""
}

// Addrs returns the port's addresses.
func (p *Port) Addrs() []netip.Addr { return p.addrs }

// Offer puts a copy of an IP packet on its way. A packet for an address that no port has
// gives a [*wire.SendError], and still reaches the capture.
func (p *Port) Offer(now time.Duration, class Class, packet []byte) error {
	s, dst := p.s, wire.Destination(packet)
	switch {
	case p.closed:
		return ErrClosed
	case !dst.IsValid():
		return errNotIP
	case len(packet) > s.config.MTU:
		return &wire.SendError{Dst: dst, Err: fmt.Errorf(
			"a packet of %d bytes exceeds the network's MTU of %d: lower the path MTU or raise the network's", len(packet), s.config.MTU)}
	case p.down:
		return nil
	case p.backlog+p.held.Len() >= maxBacklog:
		return ErrBacklog
	}
	p.stats.Sent++
	p.backlog++
	p.upIdle = Later(max(p.upIdle, now), p.timeFor(packet))
	e := s.pool.get(packet)
	e.kind, e.from, e.class = reachSwitch, p, class
	e.timer.SetRank(p.rank)
	s.schedule(e, Later(p.upIdle, s.config.Latency/2))
	if !dst.IsMulticast() && s.hosts[dst] == nil {
		return &wire.SendError{Dst: dst, Err: errNoHost}
	}
	return nil
}

// timeFor returns how long the packet occupies the cable.
func (p *Port) timeFor(packet []byte) time.Duration {
	if p.rate == 0 {
		return 0
	}
	return time.Duration((int64(len(packet)+size.EthernetFraming)*8*int64(time.Second) + p.rate - 1) / p.rate)
}

// queued returns the bytes that wait for the port.
func (p *Port) queued(now time.Duration) int {
	bytes := int(float64(max(p.downIdle-now, 0)) * float64(p.rate) / (8 * float64(time.Second)))
	if c := &p.s.config; c.Lossless || c.SlowReaders {
		bytes += p.inboxes[RoCE].bytes
	}
	return bytes
}

func (p *Port) hasRoom(e *event) bool { return p.queued(p.s.now)+len(e.data) <= p.s.config.Queue }

// SetRate gives the cable a rate other than [Config.Rate], for packets that have yet to reach it.
func (p *Port) SetRate(now time.Duration, bitsPerSecond int64) error {
	if err := checkRate(bitsPerSecond); err != nil {
		return err
	}
	p.rate = bitsPerSecond
	p.reconsider(now)
	return nil
}

// SetDown takes the port down or brings it up. A port that is down keeps its addresses, and
// loses in silence every packet from and for it. What it has already sent still arrives.
func (p *Port) SetDown(now time.Duration, down bool) {
	p.down = down
	p.reconsider(now)
}

// reconsider has the port's waiting line look again after a change.
func (p *Port) reconsider(now time.Duration) {
	if p.waiting.Len() > 0 {
		p.s.schedule(&p.admission, now)
	}
}

// Join starts the reception of a multicast group. Joining it again changes nothing.
func (p *Port) Join(group netip.Addr) error {
	switch group = group.Unmap(); {
	case p.closed:
		return ErrClosed
	case !group.IsMulticast():
		return fmt.Errorf("cannot join %v: it is not a multicast address", group)
	case !slices.Contains(p.groups, group):
		p.groups = append(p.groups, group)
		p.s.groups[group] = append(p.s.groups[group], p)
	}
	return nil
}

// Leave ends the reception of a multicast group, if the port had joined it.
func (p *Port) Leave(group netip.Addr) {
	group, groups := group.Unmap(), p.s.groups
	p.groups = slices.DeleteFunc(p.groups, func(g netip.Addr) bool { return g == group })
	groups[group] = slices.DeleteFunc(groups[group], func(member *Port) bool { return member == p })
	if len(groups[group]) == 0 {
		delete(groups, group)
	}
}

// Attach undoes Detach.
func (p *Port) Attach() { p.detached = false }

// Detach says that the port's device has gone. The port leaves every group, and discards RoCE packets in silence.
func (p *Port) Detach(now time.Duration) {
	p.detached = true
	for len(p.groups) > 0 {
		p.Leave(p.groups[0])
	}
	p.inboxes[RoCE] = inbox{}
	p.reconsider(now)
}

// Close removes the port and frees its addresses. Packets that it has sent still arrive.
func (p *Port) Close(now time.Duration) {
	if p.closed {
		return
	}
	p.closed = true
	for _, addr := range p.addrs {
		delete(p.s.hosts, addr)
	}
	p.s.ports = slices.DeleteFunc(p.s.ports, func(other *Port) bool { return other == p })
	p.Detach(now)
}

// Reopen undoes Close, Detach and SetDown. It fails if another port has taken one of the addresses.
func (p *Port) Reopen(now time.Duration) error {
	if p.closed {
		if err := p.s.claim(p); err != nil {
			return err
		}
	}
	p.closed, p.detached = false, false
	p.SetDown(now, false)
	return nil
}
