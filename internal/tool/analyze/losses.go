package analyze

import "github.com/softrdma/softrdma/wire"

// The second stage tells the ledger which packets a finding implies to have been lost.

func (s *stream) requestFlow() *flow {
	return s.path.ledger.flowOf(flowKey{s.path, s.lane.qp, false}, 0)
}

func (s *stream) responseFlow() *flow {
	if peer := s.lane.peer; peer != nil {
		return s.path.ledger.flowOf(flowKey{peer.path, peer.qp, true}, 0)
	}
	return nil
}

// lostRequest takes the request that a sequence NAK asks for.
func (s *stream) lostRequest(pos int64) {
	if s.path.ledger == nil || s.orphan {
		return
	}
	if i, missing := s.unseen.index(pos); missing {
		s.path.ledger.lose(s.requestFlow(), pos, s.unseen[i].to-1, true)
	} else {
		s.path.ledger.lose(s.requestFlow(), pos, pos, false)
	}
}

// lostResponse takes the response that a READ retry asks for.
func (s *stream) lostResponse(pos int64) {
	if s.path.ledger == nil {
		return
	}
	if i, missing := s.owed.index(pos); missing {
		s.path.ledger.lose(s.responseFlow(), pos, max(min(s.owed[i].to, s.answeredTo)-1, pos), true)
	} else {
		s.path.ledger.lose(s.responseFlow(), pos, pos, false)
	}
}

// lostBeforeTimeout takes all that would have spared the sender its wait: the responses since it
// last sent the position, or failing those the requests from the first that asks for a response.
func (s *stream) lostBeforeTimeout(pos int64, answered bool) {
	g := s.path.ledger
	if g == nil {
		return
	}
	requests, responses := s.requestFlow(), s.responseFlow()
	if requests == nil {
		return
	}
	sent, known := requests.recent[pos]
	if !known {
		g.lose(requests, pos, pos, true)
		return
	}
	for at := pos; answered && responses != nil && at <= min(responses.high, pos+recentPositions); at++ {
		if responses.recent[at].frame > sent.frame {
			g.lose(responses, at, at, false)
		}
	}
	asked := false
	for _, r := range s.history.from(max(pos, s.acked)) {
		if asked = asked || r.ackReq || r.op.Has(wire.IsLast); asked && r.frame >= sent.frame && (!answered || s.lastResponse.syndrome.IsAck()) {
			g.lose(requests, r.pos, r.pos, false)
		}
	}
}
