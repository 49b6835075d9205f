package analyze

import (
	"math"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

// needsResponse are the requests that an ACK does not complete.
const needsResponse = wire.IsRead | wire.IsAtomic | wire.IsFlush | wire.IsAtomicWrite

func (s *stream) request(p *sighting) {
	s.stats.Packets++
	if p.pos >= s.next {
		s.noteMessage(p)
		s.advance(p)
	} else if before := s.history.at(p.pos); s.unseen.has(p.pos) {
		s.fill(p)
	} else if before != nil && conflicts(before, p) {
		s.reuse(before, p)
	} else {
		s.repeat(before, p)
	}
	s.lastRequestAt, s.lastRequestFrame = p.at, p.frame
	if p.pos <= s.lastResponse.pos {
		s.lastResponse.asked = true
	}
	s.early.asked = true
}

// noteMessage takes a request that lies beyond all so far, and the silence before it.
func (s *stream) noteMessage(p *sighting) {
	inTurn := p.pos <= s.next+s.slack && s.stats.Packets > 1
	switch {
	case !inTurn || s.stall.blame != nil:
	case s.inMessage && !p.Opcode.Has(wire.IsFirst) && s.lastResponse.at <= s.lastRequestAt:
		s.waited(s.lastRequestAt, s.lastRequestFrame, p, true)
	default:
		s.resumed(p)
	}
	if p.Opcode.Has(wire.IsFirst) {
		s.began, s.message = p.at, 0
	} else if s.stats.Packets == 1 || !s.inMessage {
		s.began = unknownTime
	}
	if s.message += uint32(p.PayloadLen); p.Opcode == wire.RCReadRequest {
		s.message = p.RETH.Length
	}
	s.inMessage = !p.Opcode.Has(wire.IsLast)
}

// span returns how many PSNs a request takes, and how many more it may if the MTU or its length is unknown.
func (s *stream) span(p *sighting) (span, slack int64) {
	if p.Opcode != wire.RCReadRequest {
		return 1, 0
	}
	if p.OnlyBTH || p.mark == Damaged {
		return 1, farJump
	}
	packets := func(mtu int) int64 { return max((int64(p.RETH.Length)+int64(mtu)-1)/int64(mtu), 1) }
	if peer := s.lane.peer; peer != nil && peer.mtu > 0 {
		return packets(peer.mtu), 0
	}
	if mtu := s.lane.apparentMTU(); mtu > 0 {
		return packets(mtu), 0
	}
	return packets(wire.MaxMTU), packets(wire.MinMTU) - packets(wire.MaxMTU)
}

func (l *lane) apparentMTU() int {
	if l.mtu == 0 && l.handshake != nil {
		return l.handshake.mtu
	}
	return l.mtu
}

func (s *stream) remember(p *sighting, span int64) {
	limit := maxInFlight
	if s.lane.peer == nil {
		limit = maxUnpaired
	}
	r := request{pos: p.pos, span: int32(span), op: p.Opcode, size: int32(p.Size), payload: int32(p.PayloadLen), reth: p.RETH, ackReq: p.AckReq}
	if r.began = unknownTime; p.pos >= s.next {
		r.began, r.message = s.began, s.message
	}
	r.sent(p)
	s.history.insert(r, limit)
	s.countNew(p)
	s.fetches = s.fetches || p.Opcode.Has(needsResponse)
}

func (r *request) sent(p *sighting) {
	r.frame, r.at, r.id, r.fate, r.seen = p.frame, p.at, p.ID, unknownFate, p.seen
	if r.sends < math.MaxUint8 {
		r.sends++
	}
	if p.ICRC == dissect.Wrong && p.path.valid > 0 {
		r.fate = damagedOnWire
	} else if p.lost() {
		r.fate = droppedByRule
	}
}

// advance takes a request that lies beyond all so far.
func (s *stream) advance(p *sighting) {
	span, slack := s.span(p)
	if skipped := p.pos - s.next; skipped > s.slack {
		if p.missing = skipped - s.slack; p.mark == Plain {
			p.mark = AfterGap
		}
		s.addGap(&s.unseen, gap{s.next + s.slack, p.pos, p.frame, p.at})
	}
	if s.cursor < s.next {
		s.skipped = gap{from: s.cursor, to: s.next} // it may have overtaken the last of the resending
	}
	s.remember(p, span)
	s.next, s.cursor, s.slack = p.pos+span, p.pos+span, slack
	if s.early.frame != 0 && p.pos <= s.early.pos && p.at-s.early.at < s.patience() && !s.failed {
		// The sniffer recorded the response first.
		s.acknowledge(min(s.early.pos+1, s.next), p.at)
	} else if p.Opcode.Has(needsResponse) && s.lane.peer != nil {
		s.addGap(&s.owed, gap{p.pos, s.next, p.frame, p.at})
	}
}

// fill takes a request that the capture had skipped. It was overtaken, or it
// is sent again after a loss: then the packets after it will come again too.
func (s *stream) fill(p *sighting) {
	span, _ := s.span(p)
	if rest := s.history.from(p.pos); len(rest) > 0 {
		span = min(span, max(rest[0].pos-p.pos, 1))
	}
	s.unseen.remove(p.pos, p.pos+span)
	switch {
	case s.afterSilence(p):
		s.timeout(nil, p)
		s.wentBack(p, span)
	case s.excuse(p) >= 0 || s.cursor <= p.pos:
		p.mark = Resent
		s.cursor = max(s.cursor, p.pos+span)
	default:
		p.mark = Late
	}
	s.remember(p, span)
}

// afterSilence reports whether nothing that the capture holds can have prompted the request.
func (s *stream) afterSilence(p *sighting) bool {
	return p.at-max(s.lastRequestAt, s.lastResponse.at) > s.patience() && s.excuse(p) < 0
}

// conflicts reports whether two packets with one PSN cannot be the same request.
// Payloads are not compared: a sender may change a buffer whose ACK it has lost.
func conflicts(before *request, p *sighting) bool {
	switch {
	case before.fate == damagedOnWire || p.mark == Damaged:
		return false
	case before.op == wire.RCReadRequest:
		return p.Opcode != wire.RCReadRequest // a retry asks for the rest
	}
	return before.op != p.Opcode || int(before.payload) != p.PayloadLen || !p.OnlyBTH && before.reth != p.RETH && before.reth != (wire.RETH{})
}

func (s *stream) reuse(before *request, p *sighting) {
	p.mark = Reused
	s.explainReuse(before, p)
	// Follow the sender's numbering from here, so that one mistake is one finding.
	if before.pos < p.pos {
		before.span = int32(p.pos - before.pos)
	}
	s.history.cut(p.pos)
	s.unseen, s.owed, s.early = nil, nil, response{}
	s.next, s.slack, s.acked = p.pos, 0, min(s.acked, p.pos)
	s.advance(p)
}

// repeat takes a request that was sent before: before is nil if that is forgotten.
func (s *stream) repeat(before *request, p *sighting) {
	span, _ := s.span(p)
	p.mark = Resent
	switch silence := s.afterSilence(p); {
	case p.pos >= s.cursor && !silence:
		if p.pos > s.cursor {
			s.skipped = gap{from: s.cursor, to: p.pos}
		}
		s.cursor = p.pos + span
	case p.pos == s.skipped.from && p.pos < s.skipped.to && !silence && (p.at-s.lastRepeatAt < minTimeout || !s.owed.has(p.pos)):
		s.skipped.from += span // it was overtaken
	case s.explainStepBack(before, p):
		s.wentBack(p, span)
	default:
		p.mark, s.lastRepeatAt = Duplicate, p.at
		s.stats.Duplicates++
		return
	}
	s.lastRepeatAt = p.at
	s.stats.Resent++
	if before != nil {
		if before.fate == damagedOnWire && before.pos == p.pos {
			before.op, before.reth, before.payload = p.Opcode, p.RETH, int32(p.PayloadLen)
		}
		before.sent(p)
	}
}

// explainStepBack finds why the sender went back. It reports false if the sender did not, and the packet is a copy.
func (s *stream) explainStepBack(before *request, p *sighting) bool {
	echo, nak := s.isEcho(before, p), s.excuse(p)
	// The sender may be acting on responses that passed the sniffer before it last went back.
	recovering := s.stats.Resent > 0 && (p.at-s.lastRepeatAt < minTimeout ||
		s.silentTimeouts == 0 && p.at-s.backAt < 3*time.Duration(s.stats.RTT.Min))
	switch {
	case nak >= 0 && s.naks[nak].pos == p.pos:
		s.naks = slices.Delete(s.naks, nak, nak+1)
	case s.isReadRetry(before, p, echo):
		s.readRetry(before, p)
	case nak >= 0 && (p.pos < s.naks[nak].pos || !echo):
		s.naks = s.naks[1:] // some adapters go back to the start of the message
	case echo:
		return false
	case s.lane.isGuess() && p.at-s.path.reverse.lastNakAt < s.patience() && s.path.reverse.lastRefuser != nil:
		// The NAK that another stream has had may be this one's.
	case !recovering:
		s.timeout(before, p)
	case p.Opcode.Has(needsResponse) && p.at-s.lastResponse.at <= s.patience():
		s.readRetry(before, p)
	}
	return true
}

func (s *stream) wentBack(p *sighting, span int64) {
	s.backTo, s.passed, s.cursor, s.lastRepeatAt = p.pos, p.pos, p.pos+span, p.at
	s.backAt, s.skipped, s.disordered = p.at, gap{}, false
}

// isEcho reports whether the packet is more likely a copy than a second sending.
func (s *stream) isEcho(before *request, p *sighting) bool {
	if before == nil {
		return p.at-s.lastRequestAt < minTimeout
	}
	if p.at-before.at < minTimeout {
		// A sender in recovery may go back twice in an instant. But a mirror
		// copies most packets, and the network's copy follows its original.
		return s.isMirrored() || before.sends == 1 || before.frame == s.lastRequestFrame
	}
	// A sender that numbers its IP packets gives a second sending a new ID.
	// The low IDs prove nothing: segmentation offload counts from 0 in every batch.
	const lowIDs = 256
	list := s.history.list()
	return before.id == p.ID && p.ID >= lowIDs && list[0].id != list[len(list)-1].id
}

func (s *stream) isMirrored() bool { return s.stats.Duplicates*4 > s.stats.Packets }

// isReadRetry reports whether a later response has just shown the requester that it lacks one.
func (s *stream) isReadRetry(before *request, p *sighting, echo bool) bool {
	switch {
	case s.lastResponse.frame == 0 || p.at-s.lastResponse.at > s.patience():
		return false
	case echo && before != nil && before.pos == p.pos && before.frame > s.lastResponse.frame:
		return false // a mirror's copy comes before any response
	case s.disordered:
		return true // the late response may have arrived before the requester acted
	case !p.Opcode.Has(needsResponse):
		// The retry's own first packet may have been lost before the point of capture.
		return s.fetches && !echo && p.pos < s.acked && p.pos != s.backTo && s.excuse(p) < 0 && p.at-s.lastRepeatAt >= minTimeout
	}
	// To ask for the same response again, the requester needs fresh proof.
	return p.pos < s.passed || p.pos != s.backTo && p.pos+1 < max(s.acked, s.answeredTo)
}
