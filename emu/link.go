package emu

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/wire"
)

const (
	// An engine with softBacklog packets on their way is not stepped for its own
	// sake until they have arrived, as a full transmit ring would stop it.
	softBacklog = 4096
	// maxBacklog bounds a link's packets on their way, and those that wait to be received.
	maxBacklog = 16384
)

var (
	errNoHost  = errors.New("no link of the emulated network has that address")
	errNotIP   = errors.New("emu: a link carries only IP packets")
	errBacklog = fmt.Errorf("emu: %d packets of this link are on their way: let virtual time pass", maxBacklog)
	errClosed  = fmt.Errorf("emu: the link is closed: %w", net.ErrClosed)
)

// A Link is a cable to the network's switch. It is a [wire.Link] whose
// [wire.LinkInfo] has a scheduler, so a device on it runs in virtual time.
type Link struct {
	network *Network
	info    wire.LinkInfo
	signal  wake.Signal // has a blocked Wait look again

	// The network's lock guards the rest.
	random  rand.PCG
	closed  bool
	woken   bool // Wake was called and no Wait has ended since
	side    int
	groups  []netip.Addr
	engine  wire.Engine
	step    event
	unready bool      // what the engine said after its latest step
	giveUp  time.Time // when patience with that ends; zero until a timer is held back

	rate     int64
	upIdle   time.Duration // when the last packet will have left for the switch
	downIdle time.Duration // when the switch's queue for this link will be empty
	backlog  int           // packets sent that have yet to reach the switch
	inbox    []*event
	read     int      // of inbox
	lent     []*event // what the latest Receive returned
	received uint64
	stats    Stats
}

var _ wire.Link = (*Link)(nil)

// Stats describe a link and its port on the switch.
type Stats struct {
	Sent      uint64 // packets that the link sent
	Delivered uint64 // packets that arrived at the link
	Marked    uint64 // packets for the link that its queue marked with ECN
	Dropped   uint64 // packets for the link that found no room
	Queued    int    // bytes that wait in the switch for the link now
}

// Info describes the link.
func (l *Link) Info() wire.LinkInfo { return l.info }

// Stats returns the link's present figures.
func (l *Link) Stats() Stats {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	stats := l.stats
	stats.Queued = l.queued(l.network.Now())
	return stats
}

// SetRate gives the link a rate other than [Config.Rate], for packets that have yet to reach it.
// Its device is not told, and so still sends no faster than [Config.Rate].
func (l *Link) SetRate(bitsPerSecond int64) error {
	if err := checkRate(bitsPerSecond); err != nil {
		return err
	}
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	l.rate = bitsPerSecond
	return nil
}

// Send puts copies of the packets on their way. Its error is about the first that could not go.
func (l *Link) Send(packets [][]byte) error {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.closed {
		return errClosed
	}
	var first error
	for _, packet := range packets {
		if err := l.send(packet); first == nil {
			first = err
		}
	}
	n.rouse()
	return first
}

func (l *Link) send(packet []byte) error {
	n := l.network
	dst := wire.Destination(packet)
	switch {
	case !dst.IsValid():
		return errNotIP
	case len(packet) > l.info.MTU:
		return &wire.SendError{Dst: dst, Err: fmt.Errorf(
			"a packet of %d bytes exceeds the network's MTU of %d: lower the path MTU or raise emu.Config.MTU", len(packet), l.info.MTU)}
	case l.backlog >= maxBacklog:
		return errBacklog
	}
	l.stats.Sent++
	l.upIdle = later(max(l.upIdle, n.Now()), l.timeFor(packet))
	e := n.pool.get(packet)
	e.kind, e.link = reachSwitch, l
	l.backlog++
	n.events.schedule(e, later(l.upIdle, n.config.Latency/2))
	if !dst.IsMulticast() && n.hosts[dst] == nil {
		return &wire.SendError{Dst: dst, Err: errNoHost}
	}
	return nil
}

// arrive takes a packet from the switch.
func (l *Link) arrive(e *event) {
	n := l.network
	if l.closed || len(l.inbox)-l.read >= maxBacklog {
		l.stats.Dropped++
		n.pool.put(e)
		return
	}
	l.stats.Delivered++
	l.inbox = append(l.inbox, e)
	if l.engine == nil {
		l.notify()
	} else {
		n.events.schedule(&l.step, n.Now())
	}
}

// Receive points packets at those that have arrived. They are valid until the next Receive.
func (l *Link) Receive(packets [][]byte) (int, error) {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.closed {
		return 0, errClosed
	}
	for _, e := range l.lent {
		n.pool.put(e)
	}
	count := min(len(packets), len(l.inbox)-l.read)
	l.lent = append(l.lent[:0], l.inbox[l.read:l.read+count]...)
	for i, e := range l.lent {
		packets[i] = e.data
	}
	l.received += uint64(count)
	if l.read += count; l.read >= len(l.inbox)-l.read {
		l.inbox, l.read = slices.Delete(l.inbox, 0, l.read), 0
	}
	return count, nil
}

// Wait runs the network until a packet is there to receive, Wake or Close is
// called, or the timeout has passed in virtual time. With [wire.Never] it blocks
// when no event is left. It is for a link without a device.
func (l *Link) Wait(timeout time.Duration) {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if timeout != wire.Never {
		n.advance(timeout, l)
	}
	for timeout == wire.Never && !l.stirred() {
		_ = n.wait(context.Background(), l.signal) // only a context's end is an error
	}
	l.woken = false
}

// stirred reports whether Wait should return.
func (l *Link) stirred() bool { return l.woken || l.closed || len(l.inbox) > l.read }

func (l *Link) notify() {
	l.signal.Set()
}

// Wake has the link's engine stepped at the present time. Without an engine it
// ends the current Wait or, if there is none, the next.
func (l *Link) Wake() {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.engine == nil {
		l.woken = true
		l.notify()
		return
	}
	l.stepAt(n.Now())
	n.rouse()
}

// stepAt has the engine stepped no later than at, or than the end of a long backlog.
func (l *Link) stepAt(at time.Duration) {
	n := l.network
	if l.backlog >= softBacklog {
		at = max(at, later(l.upIdle, n.config.Latency))
	}
	if at != wire.Never && !l.closed {
		n.events.schedule(&l.step, max(at, n.Now()))
	}
}

// Join starts the reception of a multicast group. Joining it again changes nothing.
func (l *Link) Join(group netip.Addr) error {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	switch group = group.Unmap(); {
	case l.closed:
		return errClosed
	case !group.IsMulticast():
		return fmt.Errorf("emu: cannot join %v: it is not a multicast address", group)
	case !slices.Contains(l.groups, group):
		l.groups = append(l.groups, group)
		n.groups[group] = append(n.groups[group], l)
	}
	return nil
}

// Leave ends the reception of a multicast group, if the link had joined it.
func (l *Link) Leave(group netip.Addr) error {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	l.leave(group.Unmap())
	return nil
}

func (l *Link) leave(group netip.Addr) {
	groups := l.network.groups
	l.groups = slices.DeleteFunc(l.groups, func(g netip.Addr) bool { return g == group })
	groups[group] = slices.DeleteFunc(groups[group], func(member *Link) bool { return member == l })
	if len(groups[group]) == 0 {
		delete(groups, group)
	}
}

// Close unplugs the link and frees its addresses. Packets that it has sent still arrive.
func (l *Link) Close() error {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.closed {
		return nil
	}
	l.closed = true
	for _, addr := range l.info.Addrs {
		delete(n.hosts, addr)
	}
	for len(l.groups) > 0 {
		l.leave(l.groups[0])
	}
	n.events.remove(&l.step)
	n.setUnready(l, false)
	l.engine, l.inbox, l.read, l.lent = nil, nil, 0, nil
	l.notify()
	n.rouse()
	return nil
}
