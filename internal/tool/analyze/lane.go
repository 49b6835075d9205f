package analyze

import (
	"math/bits"
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/tool/analyze/nvme"
	"github.com/softrdma/softrdma/wire"
)

const (
	// A jump of farJump PSNs, or of idleJump after a second's silence, is no
	// loss: the QP's number has gone to a new connection.
	farJump  = 1 << 20
	idleJump = 1 << 14
	// So is one of loneJump after a single request that nothing has answered.
	loneJump = 1 << 10
)

// A lane is all that one host sends to one QP of another: its own requests,
// and its responses to those of the peer lane. The BTH does not name the QP
// that sent a packet, so a connection is two lanes that have to be paired.
type lane struct {
	path      *path
	qp        uint32
	transport wire.Transport

	// The first stage writes these.
	hasRequests     bool
	hasStart        bool     // the CM has said what the first PSN will be
	start           wire.PSN // as the CM said
	base            wire.PSN // position zero
	top             wire.PSN // of the furthest request
	reach           int      // how far after top the responses to a READ may lie
	firstFrame      int64
	firstAt, lastAt time.Duration
	answeredTo      wire.PSN // of the furthest response
	furthestMSN     uint32
	lastAck         wire.Syndrome // if hasCredits
	hasCredits      bool
	acks            bool // it has had responses
	retired         bool
	route           *route
	mtu             int
	largest         int // payload
	vantage         uint32
	srcPort         uint16
	seen            bool
	manyVantages    bool
	clues           *clues // nil for UC, and once the CM has paired it
	handshake       *handshake

	peer        *lane
	pairing     Pairing
	conn        *connection
	stream      stream  // of its requests
	orphans     *stream // of its responses, while it has no peer
	attempts    uint    // of the second stage to pair it
	followed    bool
	followedTo  time.Duration
	twinned     ring.Place // the latest of its packets to have had its copy
	twinnedPSN  wire.PSN
	habits      habits
	marks, cnps int64 // that it carries
	packets     int64
	bytes       int64 // of payload, with each PSN counted once
	trace       *Trace
}

func (a *Analyzer) newLane(pa *path, qp uint32, transport wire.Transport) *lane {
	if old := pa.lanes[qp]; old != nil {
		old.retire()
		if old.peer != nil && !old.isGuess() {
			old.peer.retire()
		}
	}
	if a.lanes >= maxLanes {
		return nil
	}
	a.lanes++
	l := &lane{path: pa, qp: qp, transport: transport}
	if transport == wire.RC {
		l.clues = new(clues)
	}
	l.stream.lane, l.stream.path = l, pa
	pa.lanes[qp] = l
	const remembered = 256
	pa.newest = append(pa.newest[max(len(pa.newest)-remembered, 0):], l)
	return l
}

// retire leaves later packets for the QP to a new lane.
func (l *lane) retire() {
	if l.path.lanes[l.qp] == l {
		delete(l.path.lanes, l.qp)
	}
	if l.retired = true; l.peer != nil {
		l.unshelve() // an unpaired lane's responses may be on their way
	}
}

// sortIntoLane reports whether the packet is a response that names no new PSN.
func (a *Analyzer) sortIntoLane(p *sighting) (stale bool) {
	op := p.Opcode
	l := p.path.lanes[p.DestQP]
	if l == nil || l.transport != op.Transport() || l.startsAfresh(p) {
		if l = a.newLane(p.path, p.DestQP, op.Transport()); l == nil {
			a.report.Packets.Unfollowed++
			return false
		}
	}
	p.lane = l
	if !l.seen {
		l.seen, l.vantage, l.srcPort = true, p.Vantage, p.SrcPort
		l.firstFrame, l.firstAt, l.route = p.frame, p.at, p.route
	}
	l.manyVantages = l.manyVantages || p.Vantage != l.vantage && a.matcher == nil
	l.lastAt, l.largest = p.at, max(l.largest, p.PayloadLen)
	if n := p.PayloadLen; op.Has(wire.HasPayload) && !op.Has(wire.IsLast) && isMTU(n) {
		l.mtu = n
	}
	if op.Has(wire.IsRequest) {
		a.sortRequest(l, p)
		return false
	}
	if op == wire.RCAck && !p.OnlyBTH {
		if p.rewound = l.hasCredits && wire.PSN(p.AETH.MSN).Sub(wire.PSN(l.furthestMSN)) < 0; !p.rewound {
			l.furthestMSN = p.AETH.MSN
		}
	}
	if stale = l.acks && p.PSN.Sub(l.answeredTo) <= 0; !stale {
		l.answeredTo = p.PSN
	}
	if l.acks = true; op == wire.RCAck && p.AETH.Syndrome.IsAck() {
		l.lastAck, l.hasCredits = p.AETH.Syndrome, true
	}
	if l.clues != nil {
		a.weighAnswer(l, p)
	}
	return stale
}

func isMTU(n int) bool { return n >= wire.MinMTU && n <= wire.MaxMTU && bits.OnesCount(uint(n)) == 1 }

func (l *lane) startsAfresh(p *sighting) bool {
	if p.Opcode.Has(wire.IsResponse) {
		return l.answersAnother(p)
	}
	if !l.hasRequests {
		return false
	}
	jump := p.PSN.Sub(l.top)
	if jump > 0 {
		jump = max(jump-l.reach, 0)
	}
	jump = max(jump, -jump)
	unproven := l.peer == nil && l.clues != nil && l.clues.extent == 0
	return unproven && jump > loneJump+l.reach || jump > farJump+l.reach || jump > idleJump+l.reach && p.at-l.lastAt > time.Second
}

// answersAnother reports whether a response lies far from the peer's requests, and among those of a lane that has no peer.
func (l *lane) answersAnother(p *sighting) (found bool) {
	peer := l.peer
	if l.clues == nil || peer == nil || l.pairing == ByElimination || peer.sent(p.PSN) {
		return false
	}
	if jump := p.PSN.Sub(peer.top); max(jump, -jump) > loneJump+peer.reach {
		l.path.reverse.shelves.visit(p.PSN, near, free, func(other *lane) bool {
			found = other.firstFrame > peer.firstFrame
			return !found
		})
	}
	return found
}

func (a *Analyzer) sortRequest(l *lane, p *sighting) {
	if mayBeCapsule(p.Opcode) {
		p.capsule = nvme.Decode(p.Payload, p.PayloadLen)
	}
	first := !l.hasRequests
	if first {
		l.hasRequests, l.top = true, p.PSN.Add(-1)
		if skipped := p.PSN.Sub(l.start); !l.hasStart || skipped < 0 || skipped > idleJump {
			l.base = p.PSN
		}
	}
	// While nothing is followed yet, a request from before the first can still become the first.
	if back := l.base.Sub(p.PSN); back > 0 && back < idleJump && l.conn == nil && l.top.Sub(l.base) < idleJump {
		l.base = p.PSN
	}
	ahead := p.PSN.Sub(l.top)
	wentBack := l.clues != nil && l.clues.addRequest(p, ahead, first)
	if ahead > 0 {
		l.top, l.reach = p.PSN, max(l.reach-ahead, 0)
		if p.Opcode == wire.RCReadRequest {
			l.reach = int(p.RETH.Length / wire.MinMTU)
		}
		l.shelve()
	}
	if wentBack {
		a.weighStepBack(l, p)
	}
}

// A connection is one lane or two, from the first packet that the second stage has of either.
type connection struct {
	id         int
	lane       *lane // the first to send
	first      time.Duration
	nvme       *nvmeQueue
	firstFrame int64
	epoch      int
	merged     bool // it turned out to be part of an earlier one
}

// announce gives the lane a connection.
func (a *Analyzer) announce(l *lane, p *sighting) {
	if l.followed = true; l.conn == nil && l.peer == nil {
		a.pairLate(l, p)
	}
	a.open(l, p.frame, p.at)
}

// open starts the lane's connection, unless the lane or its peer has one.
func (a *Analyzer) open(l *lane, frame int64, at time.Duration) {
	if l.conn == nil && l.peer != nil {
		l.conn = l.peer.conn
	}
	if l.conn != nil {
		return
	}
	l.conn = &connection{id: len(a.connections) + 1, lane: l, first: at, firstFrame: frame}
	a.connections = append(a.connections, l.conn)
	if l.peer != nil {
		l.peer.conn = l.conn
	}
	if h := l.handshake; h != nil {
		l.conn.lane, l.conn.first, l.conn.firstFrame = h.toPassive, h.first.at, h.first.frame
	}
}

// answeredStream returns the stream that a response on the lane belongs to.
func (a *Analyzer) answeredStream(l *lane, p *sighting) *stream {
	if l.peer == nil {
		a.pairLate(l, p)
	}
	if l.peer != nil {
		return &l.peer.stream
	}
	if l.orphans == nil {
		l.orphans = &stream{lane: &lane{base: p.PSN, peer: l, path: l.path.reverse}, path: l.path.reverse, orphan: true}
	}
	return l.orphans
}
