package analyze

import (
	"fmt"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// conclude settles what only the end of the capture can.
func (s *stream) conclude(end time.Duration) {
	if !s.orphan && s.next > 0 && s.lane.transport == wire.RC {
		s.concludeMismatch(end)
		s.concludeGaps(end)
		s.concludeSilence(end)
		s.concludeOutstanding(end)
	}
	if st := s.stall; st.blame != nil {
		s.endStall(max(s.lastRequestAt, s.lastResponse.at))
		const hopeless = 3 // events with no progress between them
		if st.events >= hopeless && !s.failed {
			st.blame.Severity = Error
			st.blame.Message += "; the capture ends with the connection still stuck"
		}
	}
	if f := s.findings.find(RNRNak, ""); f != nil && f.longest > 0 {
		f.because("the receiver had no buffer posted for %s: post receives earlier, or more of them", Duration(f.longest))
	} else if f != nil {
		f.because("the receiver had no buffer posted: post receives earlier, or more of them")
	}
}

// concludeMismatch finds a NAK for a PSN before the first, to which the sender never went back.
func (s *stream) concludeMismatch(end time.Duration) {
	nak := s.lastResponse
	wentBack := s.stats.Resent > 0
	if nak.syndrome.IsNak() && nak.pos < 0 && !s.progressed && (wentBack && s.cursor > 0 || end-nak.at > s.patience()) {
		s.mismatch(nak.pos, &sighting{frame: nak.frame, at: nak.at})
		if f := s.findings.find(SequenceNak, lostBefore); f != nil {
			f.because("the two ends disagree about the first PSN, and nothing was lost")
		}
	}
}

// concludeGaps blames the sniffer for whatever is missing and was never asked for again.
func (s *stream) concludeGaps(end time.Duration) {
	if s.failed {
		return
	}
	for _, g := range s.unseen {
		// Where no response is to be seen, a sender that carries on has had them.
		if g.from < s.acked || s.lane.peer == nil && s.stats.Resent == 0 {
			s.sniffed(g)
		}
	}
	// The retry for a gap in the last round trip would lie beyond the capture.
	quiet := end-s.lastResponse.at > s.patience()
	for _, g := range s.owed {
		if g.from < s.acked && (s.stall.blame == nil || g.to <= s.stall.pos) && (quiet || s.askedSince(g)) {
			g.to = min(g.to, s.acked)
			s.sniffed(g)
		}
	}
	if e := s.early; e.frame != 0 && e.pos-s.next < farJump && end-e.at > minTimeout && e.at >= s.lastRequestAt {
		s.sniffed(gap{s.next + s.slack, e.pos + 1, e.frame, e.at})
	}
}

// askedSince reports whether the requester went on for more than two round trips after a response was due.
func (s *stream) askedSince(g gap) bool {
	return s.lastRequestAt-g.at > 3*time.Duration(s.stats.RTT.Max) && s.acked-g.to > maxAcked
}

// concludeSilence explains requests that the capture ends without an answer to.
func (s *stream) concludeSilence(end time.Duration) {
	pos := s.acked
	if s.stall.blame != nil {
		pos = s.stall.pos
	}
	waiting := s.history.from(pos)
	if len(waiting) == 0 || s.failed {
		return
	}
	last := waiting[len(waiting)-1]
	quiet := end - s.lastRequestAt
	switch {
	case s.silentTimeouts > 1 || s.silentTimeouts == 1 && quiet > s.patience():
		s.lostBeforeTimeout(pos, false)
		s.noResponse(&waiting[0], pos)
		for _, r := range s.history.from(s.acked) {
			s.lane.bytes -= int64(r.payload)
		}
	case s.path.reverse.wrongPort != 0:
	case s.path.reverse.packets == 0:
		if f := s.path.findings.add(OneWay, "", &sighting{frame: s.lane.conn.firstFrame, at: s.lane.conn.first}); f != nil {
			f.say("The capture holds nothing from %s to %s, and the sender does not keep repeating itself", s.path.to(), s.path.from()).
				because("the sniffer probably sees only one direction, so NAKs and round trips cannot be told")
		}
	case s.lane.peer != nil && !s.lane.isGuess() && len(s.findings) == 0 && (last.ackReq || last.op.Has(needsResponse)) && quiet > time.Second:
		s.findings.add(Unacknowledged, "", &sighting{frame: last.frame, at: last.at}).
			say("%s from %s is neither answered nor sent again in the %s that remain", s.name(last.pos), s.path.from(), Duration(quiet)).
			because("the sniffer missed the answer, the sender has gone, or its timeout or retry count is 0")
	}
}

func (s *stream) noResponse(r *request, pos int64) {
	st := s.stall
	s.endStall(s.lastRequestAt)
	s.failed = true
	f := s.findings.add(NoResponse, "", &sighting{frame: r.frame, at: st.since})
	f.say("%s never answered %s, although %s sent it %d times",
		s.path.to(), s.name(pos), s.path.from(), s.silentTimeouts+1).because("%s", s.silenceCause(r))
	if where := s.whereSilent(r); where.before != "" {
		f.LostAfter, f.LostBefore = where.after, where.before
		f.because("%s; %s", where.sentence("the packet"), f.Cause)
	}
	for _, frame := range st.blame.Frames {
		if frame > s.lastResponse.frame {
			f.cite(frame)
		}
	}
	// The same time must not count twice.
	f.cost = min(st.blame.cost, max(s.lastRequestAt-st.since, 0))
	st.blame.cost -= f.cost
	if st.blame.cost == 0 {
		st.blame.because("the peer does not answer: see %s", NoResponse)
	}
}

func (s *stream) silenceCause(r *request) string {
	pa, h := s.path, s.lane.handshake
	known := pa.silence(int(r.size))
	switch {
	case r.fate != unknownFate:
		return s.lossCause(r.variant(""))
	case known != "":
		return known
	case h != nil && h.closedAt != 0:
		return fmt.Sprintf("the connection was closed in frame %d with this request outstanding", h.closedAt)
	case s.progressed && pa.reverse.lastAt > s.lastRequestAt-s.patience():
		return fmt.Sprintf("%s still sends other packets, so its QP %#06x has been destroyed or is in the error state", pa.to(), s.lane.qp)
	case s.progressed:
		return fmt.Sprintf("%s last answered in frame %d: its program has ended, its QP has failed, or the path has broken", pa.to(), s.lastResponse.frame)
	case pa.reverse.packets > 0:
		return fmt.Sprintf("%s does send packets, so suspect its QP %#06x: a wrong number, not yet in RTR, or connected to another address", pa.to(), s.lane.qp)
	}
	return fmt.Sprintf("nothing at all comes from %s: check the address (GID index), the route and the firewall for UDP port 4791, "+
		"and that QP %#06x exists there and has reached RTR", pa.to(), s.lane.qp)
}
