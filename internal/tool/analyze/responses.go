package analyze

import (
	"math"
	"time"

	"github.com/softrdma/softrdma/wire"
)

func (s *stream) response(p *sighting) {
	op, syndrome := p.Opcode, wire.Ack
	if op.Has(wire.HasAETH) && !p.OnlyBTH {
		syndrome = p.AETH.Syndrome
	} else if op == wire.RCAck {
		return // it may as well be a NAK
	}
	if !syndrome.IsAck() && s.isNakEcho(syndrome, p) {
		p.mark = Duplicate
		return
	}
	s.noteStray(p)
	if !syndrome.IsAck() {
		s.negative(syndrome, p)
	}
	if p.lost() {
		s.lastDropped, s.droppedHow = response{pos: p.pos, frame: p.frame}, answerByRule
		return
	}
	if syndrome.IsAck() && !p.stopped {
		s.measure(p)
	}
	s.lastResponse, s.silentTimeouts = response{pos: p.pos, frame: p.frame, at: p.at, arrival: p.arrival, syndrome: syndrome}, 0
	if (s.progressed || s.orphan) && (p.pos < s.acked-farJump || p.pos > max(s.next+s.slack, s.answeredTo)+farJump) {
		return // it names no PSN of this connection
	}
	switch {
	case syndrome.IsAck():
		s.positive(p)
	case p.pos <= s.next && p.pos >= 0:
		s.acknowledge(p.pos, p.at) // a NAK acknowledges all before it
	}
	if s.stall.blame != nil && syndrome.IsAck() && s.acked > s.stall.pos && !s.owed.has(s.stall.pos) {
		s.endStall(p.at)
	}
}

// damagedAnswer takes a packet with a wrong ICRC for a lost response, if it looks like one that is due.
func (s *stream) damagedAnswer(p *sighting) {
	if pos := s.position(p.PSN); p.Opcode.Has(wire.IsResponse) && pos < s.next && (pos >= s.acked || s.owed.has(pos)) {
		p.stream, p.pos = s, pos
		s.lastDropped, s.droppedHow = response{pos: pos, frame: p.frame}, answerDamaged
	}
}

// isNakEcho reports whether a NAK is a copy of the last response, with no sending of the request to account for it.
func (s *stream) isNakEcho(syndrome wire.Syndrome, p *sighting) bool {
	last, r := s.lastResponse, s.history.at(p.pos)
	if r != nil && syndrome.IsRNR() && r.refusals < r.sends && r.sends < math.MaxUint8 {
		r.refusals++
		return false
	}
	return last.syndrome == syndrome && last.pos == p.pos && !last.asked && p.at-last.at < s.patience()
}

func (s *stream) positive(p *sighting) {
	if p.Opcode != wire.RCAck {
		s.data(p)
	}
	if p.pos >= s.next && p.pos < s.next+s.slack {
		// Now it is known that the READ reaches this far.
		s.slack -= p.pos + 1 - s.next
		if read := s.history.at(s.next - 1); read != nil {
			read.span = int32(p.pos + 1 - read.pos)
		}
		if s.cursor == s.next {
			s.cursor = p.pos + 1
		}
		s.next = p.pos + 1
	}
	if s.passed = max(s.passed, p.pos); p.Opcode == wire.RCAck {
		s.passed = max(s.passed, p.pos+1)
	}
	if p.pos >= s.next {
		s.ahead(p)
		return
	}
	if p.pos < 0 && s.acked == 0 {
		return // it is for a request from before the capture, or gives the first credits
	}
	s.progressed, s.early, s.earlyRepeats = true, response{}, 0
	s.acknowledge(p.pos+1, p.at)
}

// measure takes the times that a positive response ends, before the response takes effect.
func (s *stream) measure(p *sighting) {
	if p.pos < s.acked && !s.owed.has(p.pos) {
		return
	}
	rest := s.history.from(min(s.acked, p.pos))
	n := 0
	for n < len(rest) && rest[n].pos <= p.pos {
		n++
	}
	if n == 0 || p.pos >= rest[n-1].end()+s.slack {
		return
	}
	named := &rest[n-1]
	if named.sends == 1 && s.stall.blame == nil && p.pos >= s.acked && p.arrival >= named.at {
		if named.pos == p.pos {
			s.stats.RTT.add(p.arrival-named.at, &s.rttSum)
			s.roundTrips.add(p.arrival - named.at)
		}
		// The first response of a path may wait for ARP, and one that the sniffer lost leaves a false silence.
		from, frame := max(named.at, s.lastResponse.arrival), max(named.frame, s.lastResponse.frame)
		if (s.path.answered || p.arrival-from >= blindStall) && (named.pos == p.pos || p.pos == s.answeredTo) {
			s.waited(from, frame, p, false)
		}
	}
	for i := range rest[:n] {
		switch r := &rest[i]; {
		case r.op.Has(needsResponse):
			if r == named && p.Opcode != wire.RCAck && p.Opcode.Has(wire.IsLast) {
				s.completed(r, p)
			}
		case r.op.Has(wire.IsLast) && r.pos >= s.acked && (r == named || r.ackReq && named.at-r.at < minStall):
			s.completed(r, p)
		}
	}
}

// data takes the response to a READ or an atomic.
func (s *stream) data(p *sighting) {
	carrier := s.lane.peer
	if i, missing := s.owed.index(p.pos - 1); missing && p.pos > s.answeredTo && s.passed < p.pos {
		p.mark, p.missing = AfterGap, p.pos-max(s.owed[i].from, s.answeredTo)
	} else if p.pos < s.passed && (p.pos != s.backTo || s.stats.Resent == 0) && s.owed.has(p.pos) {
		p.mark, s.disordered = Late, true
	}
	switch {
	case s.owed.remove(p.pos, p.pos+1), p.pos >= s.answeredTo:
		carrier.bytes += int64(p.PayloadLen)
	default:
		p.mark = Resent
	}
	s.answeredTo = max(s.answeredTo, p.pos+1)
	if !p.Opcode.Has(wire.IsFirst) {
		s.unseen.remove(p.pos, p.pos+1) // no request ever had this PSN
	}
}

// ahead takes a response to a request that the capture has not had. Either the
// sniffer is late with it or has lost it, or the responder is further on than
// the requester, and takes all its packets for repeats.
func (s *stream) ahead(p *sighting) {
	if s.orphan {
		return
	}
	p.mark = Early
	if s.early.frame != 0 && s.early.pos == p.pos && s.early.asked {
		s.earlyRepeats++
	}
	nothingDone := p.AETH.MSN == 0 && s.stats.Messages > 0
	if p.Opcode == wire.RCAck && s.next > 0 && !s.progressed && (s.earlyRepeats > 0 || nothingDone) {
		s.mismatch(p.pos+1, p)
	}
	s.early = response{pos: p.pos, frame: p.frame, at: p.at}
	if !s.failed && s.next > 0 {
		s.acknowledge(s.next, p.at)
	}
}

// acknowledge notes that all before end has arrived.
func (s *stream) acknowledge(end int64, now time.Duration) {
	if end <= s.acked {
		return
	}
	rest := s.history.from(s.acked)
	for len(rest) > 0 && rest[0].pos < end {
		s.path.arrived(int(rest[0].size))
		rest = rest[1:]
	}
	s.acked, s.lastProgressAt = end, now
	if len(s.owed) > 0 && s.owed[0].from > end-maxInFlight {
		rest = s.history.from(min(s.owed[0].from, end))
	}
	s.history.keepLast(len(rest) + maxAcked)
}

func (s *stream) negative(syndrome wire.Syndrome, p *sighting) {
	var f *finding
	var wait time.Duration
	if !p.lost() {
		s.passed = max(s.passed, p.pos)
	}
	switch {
	case syndrome.IsRNR():
		p.mark, wait = NotReady, wire.RNRDelay(syndrome.Code())
		f = s.rnrNak(p)
	case syndrome == wire.NakSequence:
		p.mark = Nak
		f = s.sequenceNak(p)
	default:
		p.mark, s.failed = Fatal, true
		s.fatalNak(syndrome, p)
		return
	}
	if s.orphan || p.lost() {
		return
	}
	if s.naks = append(s.naks, pendingNak{p.pos, p.at + s.patience() + wait + wait/2}); len(s.naks) > maxPendingNaks {
		s.naks = s.naks[1:]
	}
	if p.pos < s.acked && s.progressed {
		return
	}
	if s.stall.blame != nil && p.pos > s.stall.pos && !s.owed.has(s.stall.pos) {
		s.endStall(p.at)
	}
	if f.variant != afterRNR {
		if syndrome == wire.NakSequence {
			s.lostRequest(p.pos)
		}
		s.stalled(f, p.pos, p.at)
	}
}

func (r *RTT) add(sample time.Duration, sum *time.Duration) {
	if r.Samples++; r.Samples == 1 {
		r.Min = Seconds(sample)
	}
	*sum += sample
	r.Min, r.Max, r.Mean = min(r.Min, Seconds(sample)), max(r.Max, Seconds(sample)), Seconds(*sum/time.Duration(r.Samples))
}
