package analyze

import (
	"fmt"

	"github.com/softrdma/softrdma/wire"
)

// The variants of a stream's findings: each has another likely cause.
const (
	lostAfter     = "after"  // the capture holds the packet
	lostBefore    = "before" // it does not
	byRule        = "rule"
	answerByRule  = "answer by rule"
	answerDamaged = "answer damaged"
	tailByRule    = "tail by rule"
	byDamage      = "damage"
	overtaken     = "overtaken"
	afterRNR      = "rnr"
	answerLost    = "answer"
	byPause       = "pause"
	noAnswer      = "none"
)

// name gives a position both as --packets shows it and as Wireshark does.
func (s *stream) name(pos int64) string { return fmt.Sprintf("PSN %+d (%d)", pos, uint32(s.psn(pos))) }

// event adds a finding's event, and has say put the first into words.
func (s *stream) event(kind Kind, variant string, p *sighting, about *request, say func(*finding)) *finding {
	if f := s.findings.add(kind, variant, p); f != nil {
		if say(f); about != nil {
			f.cite(about.frame)
			s.lane.trace.pin(about.frame)
		}
		return f
	}
	return s.findings.find(kind, variant)
}

// variant returns what the capture shows of the request's loss, if it shows anything.
func (r *request) variant(otherwise string) string {
	switch {
	case r == nil:
	case r.fate == droppedByRule:
		return byRule
	case r.fate == damagedOnWire:
		return byDamage
	}
	return otherwise
}

func (s *stream) lossCause(variant string) string {
	switch variant {
	case byRule:
		return s.culprit + word(s.culprit == faultRule, " dropped or damaged it", " dropped it") + ", as its comment says"
	case answerByRule:
		return fmt.Sprintf("%s dropped the answer, as the comment on frame %d says", s.culprit, s.lastDropped.frame)
	case answerDamaged:
		return fmt.Sprintf("the answer in frame %d was damaged: its ICRC is wrong", s.lastDropped.frame)
	case tailByRule:
		return s.culprit + " dropped the last packet sent, so nothing drew an ACK or a NAK"
	case byDamage:
		return "it was damaged: its ICRC is wrong"
	case afterRNR:
		return "the RNR NAK just before it, and no loss: later packets were already on their way"
	case lostBefore:
		return fmt.Sprintf("it was lost or overtaken between %s and the point of capture", s.path.from())
	case answerLost:
		return fmt.Sprintf("the capture holds the answer, so that was lost on its way on to %s, or came too late", s.path.from())
	case noAnswer:
		return "it or its answer was lost, and no later packet drew a NAK"
	}
	return fmt.Sprintf("the capture holds it, so it was lost or overtaken between there and %s", s.path.to())
}

func (s *stream) sequenceNak(p *sighting) *finding {
	r, variant := s.history.at(p.pos), lostAfter
	switch {
	case s.lastResponse.syndrome.IsRNR() && s.lastResponse.pos == p.pos:
		variant = afterRNR
	case s.unseen.has(p.pos) || p.pos < 0:
		variant = lostBefore
	default:
		variant = r.variant(variant)
	}
	var where place
	if variant != afterRNR && !s.orphan && !s.lane.isGuess() && p.pos >= 0 {
		where = s.whereRequest(r, p.at)
	}
	return s.event(SequenceNak, where.variant(variant), p, r, func(f *finding) {
		f.say("%s missed %s and had %s go back to it", s.path.to(), s.name(p.pos), s.path.from()).because("%s", s.lossCause(variant))
		if f.at(where, "it", variant); s.orphan {
			f.because("a packet was lost or overtaken; the capture does not hold that direction")
		}
	})
}

func (s *stream) rnrNak(p *sighting) *finding {
	return s.event(RNRNak, "", p, s.history.at(p.pos), func(f *finding) {
		f.say("%s was not ready for %s and had %s wait %s",
			s.path.to(), s.name(p.pos), s.path.from(), Duration(wire.RNRDelay(p.AETH.Syndrome.Code())))
	})
}

func (s *stream) fatalNak(syndrome wire.Syndrome, p *sighting) {
	r := s.history.at(p.pos)
	if s.lane.isGuess() {
		r = nil
	}
	s.event(FatalNak, syndrome.String(), p, r, func(f *finding) {
		what := s.name(p.pos)
		if r != nil {
			what = fmt.Sprintf("%v at %s", r.op, what)
		}
		f.say("%s answered %s with %v, which ends the connection", s.path.to(), what, syndrome).because("%s", s.fatalCause(syndrome, r))
	})
}

func (s *stream) fatalCause(syndrome wire.Syndrome, r *request) string {
	switch {
	case syndrome == wire.NakRemoteAccess && r != nil && r.op.Has(wire.HasRETH):
		return fmt.Sprintf("rkey %#x does not allow this on %s bytes at %#x: check the key, the range and the access flags of the region and the QP",
			r.reth.RKey, Number(int64(r.reth.Length)), r.reth.Addr)
	case syndrome == wire.NakRemoteAccess:
		return "the rkey is wrong or stale, the range leaves its region, or the region or the QP lacks the access flag"
	case syndrome == wire.NakRemoteOperation:
		return "the receiver's own request is at fault: usually a receive with a wrong lkey, or memory that has gone"
	case syndrome != wire.NakInvalidRequest:
		return "the protocol defines no such answer for RC"
	case r == nil:
		return "the path MTUs differ, a message is longer than its receive buffer, or the QP does not allow the operation"
	case r.op.Has(wire.IsRead | wire.IsAtomic):
		return "more READs and atomics were outstanding than max_dest_rd_atomic, the QP does not allow them, or an atomic is not aligned to 8 bytes"
	case r.op.Has(wire.IsFirst) && !r.op.Has(wire.IsLast):
		return fmt.Sprintf("the first packet of a message was refused, so the path MTUs probably differ: the sender's is %s. %s",
			Number(int64(r.payload)), otherInvalid(r.op))
	case r.op.Has(wire.IsFirst) && r.payload > wire.MinMTU:
		return fmt.Sprintf("the receiver's path MTU may be less than the packet's %s bytes. %s", Number(int64(r.payload)), otherInvalid(r.op))
	case r.op.Has(wire.IsSend):
		return "the message is longer than the receive buffer"
	}
	return "the QP does not allow remote writes, or the packets do not add up to the length in the RETH"
}

func otherInvalid(op wire.Opcode) string {
	if op.Has(wire.IsSend) {
		return "Or the receive buffer is too short"
	}
	return "Or the QP does not allow remote writes"
}

func (s *stream) timeout(before *request, p *sighting) {
	variant, waited := before.variant(noAnswer), p.at-s.lastRequestAt
	if before != nil {
		waited = p.at - max(before.at, s.lastProgressAt)
	}
	if sent := s.history.from(p.pos); variant == noAnswer && len(sent) > 0 && sent[len(sent)-1].fate == droppedByRule {
		variant = tailByRule
	}
	switch {
	case variant == noAnswer && before != nil && s.lastDropped.frame > max(before.frame, s.lastResponse.frame):
		variant = s.droppedHow
	case p.pos < s.acked && !s.owed.has(p.pos), !s.lastResponse.syndrome.IsAck() && !s.lastResponse.asked:
		variant = answerLost
	case before == nil && s.history.at(p.pos+1) != nil:
		variant = lostBefore
	}
	answered := variant == answerLost || variant == answerByRule || variant == answerDamaged
	where, isResponse := s.whereTimeout(before, p, answered)
	s.lostBeforeTimeout(p.pos, answered)
	pt, _ := s.pauseDuring(p.at-waited, p.at)
	if pt != nil && where.before == "" {
		variant, where = byPause, place{}
		s.heldByPause(p.at-waited, p.at)
	} else if variant == answerLost && s.lane.isGuess() {
		variant = noAnswer
	}
	p.mark = Timeout
	s.silentTimeouts++
	s.stalled(s.event(TimeoutRetransmit, where.variant(variant), p, before, func(f *finding) {
		f.say("%s timed out after %s and sent %s again", s.path.from(), Duration(waited), s.name(p.pos)).because("%s", s.lossCause(variant))
		if f.at(where, word(isResponse, "the answer", "the request"), variant); variant == byPause {
			f.because("%s for most of that time", pt.Action())
		}
	}), p.pos, p.at)
}

func (s *stream) readRetry(before *request, p *sighting) {
	variant, where := lostAfter, fmt.Sprintf("the capture holds the response, so it was lost or overtaken between there and %s", s.path.from())
	switch missing := s.owed.has(p.pos); {
	case s.disordered && !missing:
		variant, where = overtaken, "a later response overtook an earlier one: the network reorders packets"
	case missing && s.lastDropped.frame != 0 && s.lastDropped.pos >= p.pos:
		variant, where = s.droppedHow, s.lossCause(s.droppedHow)
	case missing:
		variant, where = lostBefore, fmt.Sprintf("the response was lost between %s and the point of capture", s.path.to())
	}
	var lost place
	if variant != overtaken {
		lost = s.whereResponse(p.pos, 0, p.at)
		s.lostResponse(p.pos)
	}
	p.mark = Retry
	s.stalled(s.event(ReadRetry, lost.variant(variant), p, before, func(f *finding) {
		f.say("%s missed the response at %s and asked for it again", s.path.from(), s.name(p.pos)).because("%s", where)
		f.at(lost, "the response", variant)
	}), p.pos, p.at)
}

func (s *stream) explainReuse(before *request, p *sighting) {
	s.event(PSNReuse, "", p, before, func(f *finding) {
		f.say("%s sent %v at %s, which its %v had already taken", s.path.from(), p.Opcode, s.name(p.pos), before.op)
		if before.op == wire.RCReadRequest {
			f.because("a READ takes one PSN for each packet of its response, and %s bytes need %d, but the sender counted %d: "+
				"the receiver takes the new request for a repeat and ignores it", Number(int64(before.reth.Length)), before.span, p.pos-before.pos)
		} else {
			f.because("the sender counts PSNs wrongly, or its QP was reset and the receiver's was not: the receiver ignores the request as a repeat")
		}
	})
}

// mismatch reports that the responder expects to start at another position.
func (s *stream) mismatch(expected int64, p *sighting) {
	if s.failed || s.lane.isGuess() {
		return
	}
	s.failed, s.acked = true, 0
	s.event(PSNMismatch, "", p, s.history.at(0), func(f *finding) {
		distance, way, effect := expected, "behind", "takes its packets for repeats, and acknowledges them without delivering"
		if expected < 0 {
			distance, way, effect = -expected, "ahead", "waits for packets that will never come"
		}
		f.say("%s starts %s %s: it sends PSN %d and %s expects %d",
			s.path.from(), Count(distance, "PSN"), way, uint32(s.psn(0)), s.path.to(), uint32(s.psn(expected)))
		f.because("the sender's sq_psn is not the receiver's rq_psn, so the receiver %s", effect)
		if l := s.lane; l.hasStart && l.start != l.base {
			f.because("%s; the connection manager agreed on %d", f.Cause, uint32(l.start))
		}
	})
}
