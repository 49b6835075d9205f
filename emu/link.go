package emu

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/internal/engine/fabric"
	"github.com/softrdma/softrdma/wire"
)

var (
	errBacklog = fmt.Errorf("emu: %w: let virtual time pass", fabric.ErrBacklog)
	errClosed  = named(fabric.ErrClosed)
)

// A Link is a cable to the network's switch. It is a [wire.Link] whose
// [wire.LinkInfo] has a scheduler, so a device on it runs in the network's time.
type Link struct {
	network        *Network
	port           *fabric.Port
	info           wire.LinkInfo
	number, starts int
	signal         wake.Signal // has a blocked Wait look again

	orders sync.Mutex // has the switch and the device take Down, Up, Kill and Close in the same order
	device device
	killed bool

	// The network's lock guards the rest.
	random   rand.PCG
	down     bool // changed with orders held too
	dead     bool // killed or closed; likewise
	replaced bool // by Start
	woken    bool // Wake was called and no Wait has ended since
	engine   wire.Engine
	step     event
	received uint64

	// In virtual time.
	unready bool      // what the engine said after its latest step
	giveUp  time.Time // when patience with that ends; zero until a timer is held back

	// In a bubble.
	polledAt time.Duration
	polls    int // that found nothing, at that instant
}

var _ wire.Link = (*Link)(nil)

// Stats describe a link and its port on the switch.
type Stats struct {
	Sent      uint64        // packets that the link sent
	Delivered uint64        // packets that arrived at the link
	Marked    uint64        // packets for the link that its queue marked with ECN
	Dropped   uint64        // packets for the link that found no room
	Queued    int           // bytes that wait in the switch for the link now
	Paused    time.Duration // how long a lossless switch has held the link's packets back
	Cut       uint64        // packets for the link that a partition stopped, or that found it down
}

// Info describes the link.
func (l *Link) Info() wire.LinkInfo { return l.info }

// Stats returns the link's present figures. They go on counting across [Link.Start].
func (l *Link) Stats() Stats {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	s := l.port.Stats(l.network.Now())
	return Stats{Sent: s.Sent, Delivered: s.Delivered, Marked: s.Marked, Dropped: s.Dropped, Queued: s.Queued, Paused: s.Paused, Cut: s.Cut}
}

// SetRate gives the link a rate other than [Config.Rate], for packets that have yet to reach it.
// Its device is not told, and so still sends no faster than [Config.Rate].
func (l *Link) SetRate(bitsPerSecond int64) error {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	defer n.rouse()
	return named(l.port.SetRate(n.Now(), bitsPerSecond))
}

// Send puts copies of the packets on their way. Its error is about the first that could not go.
func (l *Link) Send(packets [][]byte) error {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.dead {
		return errClosed
	}
	var first error
	now := n.Now()
	for _, packet := range packets {
		if err := l.port.Offer(now, fabric.RoCE, packet); first == nil {
			first = err
		}
	}
	n.rouse()
	if errors.Is(first, fabric.ErrBacklog) {
		return errBacklog
	}
	return first
}

// notice takes the switch's word that a packet has arrived or a pause has ended. The link is nil once its port has closed.
func (l *Link) notice(fabric.Notice) {
	switch {
	case l == nil:
	case l.engine == nil:
		l.signal.Set()
	default:
		l.network.schedule(&l.step, l.network.Now())
	}
}

// Receive points packets at those that have arrived. They are valid until the next Receive.
func (l *Link) Receive(packets [][]byte) (int, error) {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.dead {
		return 0, errClosed
	}
	count := l.port.Receive(n.Now(), fabric.RoCE, packets)
	l.received += uint64(count)
	if n.config.Lossless {
		n.rouse() // the queue may have room for a paused sender
	}
	return count, nil
}

// Wait runs the network until a packet is there to receive, Wake or Close is
// called, or the timeout has passed in the network's time. With [wire.Never] it blocks
// when no event is left. It is for a link without a device.
func (l *Link) Wait(timeout time.Duration) {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	switch end := fabric.Later(n.Now(), max(timeout, 0)); {
	case n.pump != nil:
		for !l.stirred() && n.Now() < end {
			n.mu.Unlock()
			if timeout != wire.Never {
				timeout = end - n.Now()
			}
			n.pump.sleep(l.signal, timeout)
			n.mu.Lock()
		}
	case timeout != wire.Never:
		n.advance(timeout, l)
	default:
		for !l.stirred() {
			_ = n.wait(context.Background(), l.signal) // only a context's end is an error
		}
	}
	l.woken = false
}

// stirred reports whether Wait should return.
func (l *Link) stirred() bool { return l.woken || l.dead || l.port.Arrived(fabric.RoCE) > 0 }

// Wake has the link's engine stepped at the present time. Without an engine it
// ends the current Wait or, if there is none, the next.
func (l *Link) Wake() {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.engine == nil {
		l.woken = true
		l.signal.Set()
		return
	}
	l.stepAt(n.Now())
	n.rouse()
}

// stepAt has the engine stepped no later than at. An engine with a long backlog is not
// stepped for its own sake until that has arrived, as a full transmit ring would stop it.
func (l *Link) stepAt(at time.Duration) {
	if at = max(at, l.port.ClearAt()); at != wire.Never && !l.dead {
		l.network.schedule(&l.step, max(at, l.network.Now()))
	}
}

// Join starts the reception of a multicast group. Joining it again changes nothing.
func (l *Link) Join(group netip.Addr) error {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	if l.dead {
		return errClosed
	}
	return named(l.port.Join(group))
}

// Leave ends the reception of a multicast group, if the link had joined it.
func (l *Link) Leave(group netip.Addr) error {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	if !l.dead {
		l.port.Leave(group)
	}
	return nil
}
