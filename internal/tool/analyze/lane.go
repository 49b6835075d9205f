package analyze

import (
	"math/bits"
	"time"

	"github.com/softrdma/softrdma/wire"
)

const (
	// A jump of farJump PSNs, or of idleJump after a second's silence, is no
	// loss: the QP's number has gone to a new connection.
	farJump  = 1 << 20
	idleJump = 1 << 14
)

// A lane is all that one host sends to one QP of another: its own requests,
// and its responses to those of the peer lane. The BTH does not name the QP
// that sent a packet, so a connection is two lanes that have to be paired.
type lane struct {
	path      *path
	qp        uint32
	transport wire.Transport

	// The first stage writes these.
	hasRequests  bool
	hasStart     bool     // the CM has said what the first PSN will be
	start        wire.PSN // as the CM said
	base         wire.PSN // position zero
	top          wire.PSN // of the furthest request
	reach        int      // how far after top the responses to a READ may lie
	lastAt       time.Duration
	mtu          int
	vantage      uint32
	srcPort      uint16
	seen         bool
	manyVantages bool
	clues        *clues // until it is paired
	handshake    *handshake

	peer    *lane
	pairing Pairing
	conn    *connection
	stream  stream  // of its requests
	orphans *stream // of its responses, while it has no peer
	packets int64
	bytes   int64 // of payload, with each PSN counted once
	trace   *Trace
}

func (a *Analyzer) newLane(pa *path, qp uint32, transport wire.Transport) *lane {
	if old := pa.lanes[qp]; old != nil {
		old.retire()
		if old.peer != nil {
			old.peer.retire()
		}
	}
	if a.lanes >= maxLanes {
		return nil
	}
	a.lanes++
	l := &lane{path: pa, qp: qp, transport: transport, clues: new(clues)}
	l.stream.lane, l.stream.path = l, pa
	pa.lanes[qp] = l
	if pa.single = append(pa.single, l); len(pa.single) > maxCandidates {
		pa.single = pa.single[1:]
	}
	return l
}

// retire leaves later packets for the QP to a new lane.
func (l *lane) retire() {
	if l.path.lanes[l.qp] == l {
		delete(l.path.lanes, l.qp)
	}
}

func (a *Analyzer) sortIntoLane(p *sighting) {
	op := p.Opcode
	l := p.path.lanes[p.DestQP]
	if l == nil || l.transport != op.Transport() || op.Has(wire.IsRequest) && l.startsAfresh(p) {
		if l = a.newLane(p.path, p.DestQP, op.Transport()); l == nil {
			a.report.Packets.Unfollowed++
			return
		}
	}
	p.lane = l
	if !l.seen {
		l.seen, l.vantage, l.srcPort = true, p.Vantage, p.SrcPort
	}
	l.manyVantages = l.manyVantages || p.Vantage != l.vantage
	l.lastAt = p.at
	if n := p.PayloadLen; op.Has(wire.HasPayload) && !op.Has(wire.IsLast) && isMTU(n) {
		l.mtu = n
	}
	if op.Has(wire.IsRequest) {
		l.sortRequest(p)
	} else if l.clues != nil {
		l.clues.addAnswer(p)
	}
}

func isMTU(n int) bool { return n >= wire.MinMTU && n <= wire.MaxMTU && bits.OnesCount(uint(n)) == 1 }

func (l *lane) startsAfresh(p *sighting) bool {
	if !l.hasRequests {
		return false
	}
	jump := p.PSN.Sub(l.top)
	if jump > 0 {
		jump = max(jump-l.reach, 0)
	}
	jump = max(jump, -jump)
	return jump > farJump+l.reach || jump > idleJump+l.reach && p.at-l.lastAt > time.Second
}

func (l *lane) sortRequest(p *sighting) {
	if !l.hasRequests {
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
	if l.clues != nil {
		l.clues.addRequest(p, ahead)
	}
	if ahead > 0 {
		l.top, l.reach = p.PSN, max(l.reach-ahead, 0)
		if p.Opcode == wire.RCReadRequest {
			l.reach = int(p.RETH.Length / wire.MinMTU)
		}
	}
}

// A connection is one lane or two, from the first packet that the second stage has of either.
type connection struct {
	id          int
	lane        *lane // the first to send
	first, last time.Duration
	firstFrame  int64
	merged      bool // it turned out to be part of an earlier one
}

// announce gives the lane a connection.
func (a *Analyzer) announce(l *lane, p *sighting) {
	if l.conn != nil {
		return
	}
	if l.peer == nil {
		a.pair(l, p)
	}
	if l.peer == nil && l.hasRequests {
		a.pairAnswerer(l, p)
	}
	if l.peer != nil && l.peer.conn != nil {
		l.conn = l.peer.conn
		return
	}
	l.conn = &connection{id: len(a.connections) + 1, lane: l, first: p.at, last: p.at, firstFrame: p.frame}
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
		a.pairAgain(l, p)
	}
	if l.peer != nil {
		return &l.peer.stream
	}
	if l.orphans == nil {
		l.orphans = &stream{lane: &lane{base: p.PSN, peer: l, path: l.path.reverse}, path: l.path.reverse, orphan: true}
	}
	return l.orphans
}
