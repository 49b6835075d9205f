package roce

import (
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/base/timers"
	"github.com/softrdma/softrdma/wire"
)

// A peer is an address that RC QPs send to. Their packets share one queue at
// the far end, so the QPs share the link's window and wait in line for it.
//
// Silence frees no room, since a peer that has lost its CPU still holds every
// packet. Only an answer to a later packet shows that earlier ones have left the
// queue, so the generations of the ledger are round trips. While the window is
// full and nothing is heard, probes go beyond it to draw such an answer. They
// double in size, so that any number of QPs to a dead peer soon reach their timeouts.
type peer struct {
	device *Device
	addr   netip.Addr
	users  int

	line   ring.Ring[*QP]
	state  peerState
	wanted int // the cost that the first QP in line is held for
	spent  int // by the first QP in line, whose turn may be held several times

	newcomers newcomers // in line

	ledger
	abandoned int // the cost of packets that have timed out, and are probably still in the queue

	probe, credit int // the size of the latest probe, and what is left of it
	probeTimer    timers.Timer[*peer]
	slowest       time.Duration // of the recent round trips
	slowestAt     time.Duration
}

type peerState uint8

const (
	peerIdle  peerState = iota // no QP is in its line
	peerReady                  // it is in the device's line
	peerHeld                   // it waits for room in its window, or for the time to probe
)

const (
	minProbeWait    = 10 * time.Millisecond
	maxProbeWait    = 200 * time.Millisecond
	maxProbe        = 1 << 28
	roundTripMemory = time.Second
)

// joinPeer gives a requester that starts the peer at the end of its path.
func (r *requester) joinPeer() {
	d, addr := r.qp.device, r.qp.attr.Path.Dst
	if r.qp.config.Transport != wire.RC || r.peer != &d.unlimited {
		return
	}
	if d.peers[addr] == nil {
		d.peers[addr] = &peer{device: d, addr: addr}
	}
	r.peer = d.peers[addr]
	r.peer.users++
}

// leavePeer is for a requester that is being cleared, and has nothing in flight.
func (r *requester) leavePeer() {
	p := r.peer
	if p == nil || p.users == 0 {
		return
	}
	if p.users--; p.users == 0 {
		delete(p.device.peers, p.addr)
	}
	p.resume() // the QP may be the first in line
}

// enqueue puts a QP in line for a turn. A QP leaves a line by changing its waitsAt, and is skipped when it comes first.
func (p *peer) enqueue(qp *QP) {
	d := p.device
	if qp.waitsAt, *p.line.Push() = p, qp; d.stable {
		sortIn(&p.line, &p.newcomers, d.now, (*QP).compare)
	}
	if p.state != peerIdle {
		return
	}
	if p.state, *d.requesters.Push() = peerReady, p; d.stable {
		sortIn(&d.requesters, &d.newcomers, d.now, (*peer).compare)
	}
}

// serveRequester gives one QP a turn, or what is left of its turn. Peers take
// turns, and so do the QPs of each. It reports false if no QP can send.
func (d *Device) serveRequester() bool {
	if d.requesters.Len() == 0 {
		return false
	}
	p, end := *d.requesters.Front(), turnIdle
	qp := *p.line.Front()
	if qp.waitsAt == p {
		end = qp.requester.transmit()
		if qp.setTimer(); end == turnStarved {
			return false
		}
	}
	d.requesters.Take()
	d.budget.wanted = 0
	// A QP that is held keeps its place, unless probes are going out: they are more use if each tries another QP.
	if end == turnHeld && p.spent < turnBytes && (p.probe == 0 || p.spent == 0) {
		p.hold()
		return true
	}
	p.line.Take()
	p.spent = 0
	if end != turnIdle {
		*p.line.Push() = qp
	} else if qp.waitsAt == p {
		qp.waitsAt = nil
	}
	if p.state = peerIdle; p.line.Len() > 0 {
		p.state, *d.requesters.Push() = peerReady, p
	} else {
		d.probes.Stop(&p.probeTimer)
	}
	return true
}

// hold waits for room. The wait for a probe goes on from any earlier hold, unless the peer has answered since.
func (p *peer) hold() {
	d := p.device
	p.state = peerHeld
	d.probes.Schedule(&p.probeTimer, p, d.now+min(max(2*p.slowest, minProbeWait), maxProbeWait))
}

func (p *peer) resume() {
	if d := p.device; p.state == peerHeld {
		p.state, *d.requesters.Push() = peerReady, p
	}
}

func (p *peer) resumeIfRoom() {
	if p.state == peerHeld && p.hasRoom(p.wanted) {
		p.resume()
	}
}

// startProbes lets the peers that have been held for long enough go beyond their windows.
func (d *Device) startProbes() {
	for d.probes.Next() <= d.now {
		p := d.probes.Pop()
		p.probe = min(max(2*p.probe, p.wanted), maxProbe)
		p.credit = p.probe
		p.resume()
	}
}

func (p *peer) hasRoom(cost int) bool {
	used := p.young + p.old + p.abandoned
	return used == 0 || used+cost <= p.device.budget.limit
}

func (p *peer) admits(cost int) bool {
	p.wanted = cost
	return p.hasRoom(cost) || p.credit > 0
}

func (p *peer) spend(cost int) {
	p.spent += cost
	if p.credit > 0 && !p.hasRoom(cost) {
		p.credit -= cost
	}
}

// abandon takes the cost of packets that have timed out. If the peer is known to be slow they keep
// their room, so that their QP waits for the late answers and spends no retries on copies.
func (p *peer) abandon(cost int) {
	if p.slowest > minProbeWait {
		p.abandoned += cost
	}
}

// answered ends the probing. The cost is that of the abandoned packets among those answered.
func (p *peer) answered(abandoned int) {
	p.probe, p.credit, p.abandoned = 0, 0, max(p.abandoned-abandoned, 0)
	p.device.probes.Stop(&p.probeTimer)
	if p.resumeIfRoom(); p.state == peerHeld {
		p.hold()
	}
}

// roundTripEnded learns how slow the peer can be, and ends the generation in which the packet was sent.
func (p *peer) roundTripEnded(t *timedPacket) {
	now := p.device.now
	if took := now - t.sentAt; took >= p.slowest || now-p.slowestAt > roundTripMemory {
		p.slowest, p.slowestAt = max(took, p.slowest/2), now
	}
	if t.generation == p.generation {
		p.age()
		p.abandoned = 0
		p.resumeIfRoom()
	}
}
