package analyze

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/pause"
	"github.com/softrdma/softrdma/wire"
)

const (
	// A silence is a stall if it lasts minStall, and stallFactor times the usual round trip.
	minStall    = 10 * time.Millisecond
	stallFactor = 20
	// blindStall is the least stall where the capture shows no usual round trip.
	blindStall  = time.Second
	maxSilences = 32 // a stream keeps the longest
)

// A latency is the times from the first packet of one operation's messages to the response that completes them.
type latency struct {
	operation string
	histogram
	bytes    int64
	busy     time.Duration // while any was outstanding
	lastDone time.Duration
	slowest  [2]int64 // the frames of the slowest message's request and response
}

func operationOf(op wire.Opcode) string {
	switch {
	case op.Has(wire.IsSend):
		return "SEND"
	case op.Has(wire.IsWrite):
		return "WRITE"
	case op.Has(wire.IsRead):
		return "READ"
	case op.Has(wire.IsAtomic):
		return "ATOMIC"
	case op.Has(wire.IsFlush):
		return "FLUSH"
	}
	return "ATOMIC_WRITE"
}

// completed takes the last packet of a message, and the response that completes it.
func (s *stream) completed(r *request, p *sighting) {
	if r.began == unknownTime || p.arrival < r.began {
		return
	}
	name := operationOf(r.op)
	at := slices.IndexFunc(s.latencies, func(l latency) bool { return l.operation == name })
	if at < 0 {
		at, s.latencies = len(s.latencies), append(s.latencies, latency{operation: name, lastDone: r.began})
	}
	l := &s.latencies[at]
	if l.add(p.arrival - r.began); l.max == p.arrival-r.began {
		l.slowest = [2]int64{r.frame, p.frame}
	}
	l.bytes += int64(r.message)
	l.busy, l.lastDone = l.busy+max(p.arrival-max(r.began, l.lastDone), 0), p.arrival
}

// A silence is a time in which a stream had requests outstanding and made no progress.
type silence struct {
	from, length time.Duration
	pos          int64
	frames       [2]int64 // before and after it
	inMessage    bool     // the sender fell silent, not the responder
	cause        string   // if the capture shows one
	hop          *hop     // that delayed a packet
}

// waited takes a silence that the packet has ended. If pause frames explain it, it is theirs.
func (s *stream) waited(from time.Duration, frame int64, p *sighting, inMessage bool) {
	to := p.arrival
	if inMessage {
		to = p.at // the time on the way is not the sender's
	}
	length := to - from
	if s.heldByPause(from, to) || length < minStall {
		return
	}
	q := silence{from: from, length: length, pos: p.pos, frames: [2]int64{frame, p.frame}, inMessage: inMessage}
	if d := cmp.Or(s.path.delayed.during(from, to), s.path.reverse.delayed.during(from, to)); d != nil {
		q.cause = fmt.Sprintf("a packet took %s %s", Duration(d.length), d.between())
		q.hop = d.hop
	} else if port, paused := s.path.pauses.Longest(from, to, pause.AnyPriority); 2*paused >= length {
		q.cause = fmt.Sprintf("%s meanwhile: if the switch maps this traffic to that priority, the pause is the cause", port.Action())
	}
	if s.silences = append(s.silences, q); len(s.silences) > maxSilences {
		shortest := slices.MinFunc(s.silences, func(x, y silence) int { return cmp.Compare(x.length, y.length) })
		s.silences = slices.DeleteFunc(s.silences, func(q silence) bool { return q == shortest })
		if shortest.length >= stallFactor*s.roundTrips.median() {
			s.moreStalls, s.moreStalled = s.moreStalls+1, s.moreStalled+shortest.length
		}
	}
}

// concludeOutstanding takes the silence that the capture ends in. One unanswered request may be the sniffer's loss.
func (s *stream) concludeOutstanding(end time.Duration) {
	const several = 3
	waiting, asked := s.history.from(s.acked), 0
	for _, r := range waiting {
		if r.ackReq || r.op.Has(needsResponse) {
			asked++
		}
	}
	if asked == 0 || !s.progressed || s.failed || s.stall.blame != nil {
		return
	}
	from := max(s.lastResponse.at, s.lastRequestAt)
	if asked >= several && len(s.unseen) == 0 {
		s.waited(from, s.lastRequestFrame, &sighting{arrival: end, pos: waiting[0].pos}, false)
	} else {
		s.heldByPause(from, end)
	}
}

// concludeStalls reports the silences that are long for this stream, or else for the capture's usual round trip.
func (s *stream) concludeStalls(usual time.Duration) {
	const enough = 3
	if s.roundTrips.samples >= enough {
		usual = s.roundTrips.median()
	}
	least := max(minStall, stallFactor*usual)
	if usual == 0 {
		least = blindStall
	}
	slices.SortStableFunc(s.silences, func(x, y silence) int { return cmp.Compare(y.length, x.length) })
	var f *finding
	for _, q := range s.silences {
		if q.length < least || s.lane.isGuess() {
			break
		}
		f = s.event(Stall, "", &sighting{frame: q.frames[1], at: q.from}, nil, func(f *finding) { s.explainStall(f, &q, usual) })
		f.cite(q.frames[0])
		f.cost, f.longest = f.cost+q.length, max(f.longest, q.length)
		s.stats.Stalls.add(q.length)
	}
	if f != nil {
		f.Count, f.cost = f.Count+s.moreStalls, f.cost+s.moreStalled
		s.stats.Stalls.Count, s.stats.Stalls.Total = s.stats.Stalls.Count+s.moreStalls, s.stats.Stalls.Total+Seconds(s.moreStalled)
	}
}

func (s *stream) explainStall(f *finding, q *silence, usual time.Duration) {
	const causes = "nothing was lost: suspect a pause that this capture does not hold, a host that is not scheduled, or a page fault under on-demand paging"
	f.say("%s waited %s for %s to answer %s", s.path.from(), Duration(q.length), s.path.to(), s.name(q.pos)).because("%s", cmp.Or(q.cause, causes))
	if q.inMessage {
		f.say("%s sent nothing for %s in the middle of a message, before %s", s.path.from(), Duration(q.length), s.name(q.pos))
	} else if q.frames[1] == 0 {
		f.Message += ", and the capture ends first"
		f.because("%s", cmp.Or(q.cause, "the peer or the path has stopped, and the sender's timeout has not yet expired"))
	}
	if q.hop != nil {
		f.Between = q.hop.names()
	}
	if usual > 0 {
		f.Message += "; a round trip usually takes " + Duration(usual)
	}
}

func (st *Stalls) add(length time.Duration) {
	st.Count, st.Total, st.Longest = st.Count+1, st.Total+Seconds(length), max(st.Longest, Seconds(length))
}

// usualRoundTrip returns the median of the streams' medians, or 0 if too few packets were answered.
func usualRoundTrip(streams []*stream) time.Duration {
	var medians histogram
	var samples int64
	for _, s := range streams {
		if s.roundTrips.samples > 0 {
			medians.add(s.roundTrips.median())
			samples += s.roundTrips.samples
		}
	}
	const enough = 8
	if samples < enough {
		return 0
	}
	return medians.median()
}
