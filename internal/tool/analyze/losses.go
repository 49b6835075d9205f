package analyze

import (
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/internal/tool/analyze/replay"
	"github.com/softrdma/softrdma/wire"
)

// The second stage tells the ledger of every packet, and of those that a finding implies to have been lost.

// enter takes a packet after the second stage has followed it.
func (a *Analyzer) enter(p *sighting) {
	fate := replay.Passed
	switch {
	case p.mark == Damaged && p.ICRC == dissect.Wrong:
		fate = replay.Corrupted
	case p.lost():
		fate = replay.Dropped
	}
	if p.cm != nil {
		if p.mark != Copy {
			a.ledger.SentCM(p.cm, p.frame, p.mark == Timeout, fate)
		}
		return
	}
	datagram := p.Opcode.Transport() == wire.UD && p.Opcode.Known() && p.DestQP != wire.ManagementQPN
	if p.stream == nil && !datagram || p.mark == Duplicate && p.stream.isMirrored() {
		return
	}
	f, pos := a.ledger.Flow(replay.Key{Path: p.path.number, QP: p.DestQP, Response: p.Opcode.Has(wire.IsResponse)}, p.PSN), p.pos
	if f == nil {
		return
	}
	if datagram {
		pos = int64(p.PSN.Sub(f.Zero))
	}
	if p.mark == AfterGap && p.Opcode.Transport() == wire.UC {
		f.Lose(pos-p.missing, pos-1, true)
	}
	if p.mark != Copy {
		f.Sent(pos, p.frame)
	}
	f.Suffered(pos, fate)
}

func (s *stream) requestFlow() *replay.Flow {
	return s.path.ledger.Flow(replay.Key{Path: s.path.number, QP: s.lane.qp}, 0)
}

func (s *stream) responseFlow() *replay.Flow {
	if peer := s.lane.peer; peer != nil {
		return s.path.ledger.Flow(replay.Key{Path: peer.path.number, QP: peer.qp, Response: true}, 0)
	}
	return nil
}

// lostRequest takes the request that a sequence NAK asks for.
func (s *stream) lostRequest(pos int64) {
	if s.path.ledger == nil || s.orphan {
		return
	}
	if i, missing := s.unseen.index(pos); missing {
		s.requestFlow().Lose(pos, s.unseen[i].to-1, true)
	} else {
		s.requestFlow().Lose(pos, pos, false)
	}
}

// lostResponse takes the response that a READ retry asks for.
func (s *stream) lostResponse(pos int64) {
	if s.path.ledger == nil {
		return
	}
	if i, missing := s.owed.index(pos); missing {
		s.responseFlow().Lose(pos, max(min(s.owed[i].to, s.answeredTo)-1, pos), true)
	} else {
		s.responseFlow().Lose(pos, pos, false)
	}
}

// lostBeforeTimeout takes all that would have spared the sender its wait: the responses since it
// last sent the position, or failing those the requests from the first that asks for a response.
func (s *stream) lostBeforeTimeout(pos int64, answered bool) {
	if s.path.ledger == nil {
		return
	}
	requests, responses := s.requestFlow(), s.responseFlow()
	if requests == nil {
		return
	}
	sent, known := requests.LastSent(pos)
	if !known {
		requests.Lose(pos, pos, true)
		return
	}
	for at := pos; answered && responses != nil && at <= min(responses.Furthest, pos+replay.Remembered); at++ {
		if frame, _ := responses.LastSent(at); frame > sent {
			responses.Lose(at, at, false)
		}
	}
	asked := false
	for _, r := range s.history.from(max(pos, s.acked)) {
		if asked = asked || r.ackReq || r.op.Has(wire.IsLast); asked && r.frame >= sent && (!answered || s.lastResponse.syndrome.IsAck()) {
			requests.Lose(r.pos, r.pos, false)
		}
	}
}
