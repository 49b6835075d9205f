package analyze

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// With several points of capture, a finding about a lost packet says between which two it was lost.

const (
	endOfTime time.Duration = math.MaxInt64 / 2
	maxStrays               = 8
)

// A stray is a response that some point of its route has not seen.
type stray struct {
	trail
	pos   int64
	frame int64
	at    time.Duration
}

func (s *stream) noteStray(p *sighting) {
	if p.route != nil && (p.seen != p.route.seen || !s.progressed) {
		s.strays = append(s.strays[max(len(s.strays)-maxStrays, 0):], stray{p.trail, p.pos, p.frame, p.at})
	}
}

// whereRequest returns where a request went missing. A nil request is one that no point saw.
func (s *stream) whereRequest(r *request, now time.Duration) place {
	t, from, to := trail{route: s.lane.route}, now, now
	if r != nil {
		t.seen, from, to = r.seen, r.at, r.at+s.patience()
	}
	if !s.progressed {
		to = now + s.patience() // the far point may have seen nothing before the resend
	}
	return t.lostWhere(from, to, s.progressed)
}

// whereResponse returns where the first response after a frame, from pos on, went missing.
func (s *stream) whereResponse(pos, after int64, now time.Duration) place {
	for _, r := range s.strays {
		if r.pos < pos || r.frame < after {
			continue
		}
		to := r.at + s.patience()
		if r.pos < maxAcked {
			to = now + s.patience()
		}
		if where := r.lostWhere(r.at, to, true); where.before != "" {
			return where
		}
	}
	return place{}
}

// whereTimeout looks for the packet whose loss made the sender wait, and reports whether that is a response.
func (s *stream) whereTimeout(before *request, p *sighting, answered bool) (where place, isResponse bool) {
	if s.lane.route == nil || s.lane.isGuess() {
		return where, false
	}
	var sentAt int64
	if before != nil {
		sentAt = before.frame
	}
	answer := s.whereResponse(p.pos, sentAt, p.at)
	if answered && answer.before != "" {
		return answer, true
	}
	sent := s.history.from(p.pos)
	for i := range sent[:min(len(sent), maxInFlight)] {
		if where = s.whereRequest(&sent[i], p.at); where.before != "" && sent[i].frame >= sentAt {
			return where, false
		}
	}
	if answer.before == "" && answered && s.lane.peer != nil && s.lane.peer.route != nil {
		r := s.lane.peer.route
		answer = trail{r, r.seen}.lostWhere(p.at, p.at, true)
	}
	return answer, answer != place{}
}

// whereSilent returns where the requests of a stream that is never answered end.
func (s *stream) whereSilent(r *request) place {
	from := -endOfTime
	if s.progressed {
		from = s.lastProgressAt - s.patience() // the far point's capture ends with the last packet that reached it
	}
	if where := (trail{s.lane.route, r.seen}).lostWhere(from, endOfTime, s.progressed); where.before != "" || len(s.strays) == 0 {
		return where
	}
	return s.whereResponse(r.pos, 0, endOfTime/2)
}

// variant keeps the losses of different places in different findings.
func (where place) variant(cause string) string {
	if where == (place{}) {
		return cause
	}
	return cause + "\n" + where.after + "\n" + where.before
}

// at gives a finding its place. The place replaces a cause that the packet's own comment or ICRC does not give.
func (f *finding) at(where place, what, variant string) {
	f.LostAfter, f.LostBefore = where.after, where.before
	switch {
	case where == place{} || slices.Contains([]string{byRule, answerByRule, answerDamaged, tailByRule, byDamage, afterRNR}, variant):
	case where.after == "":
		f.because("%s was lost before %s, the first point on its way", what, where.before)
	case where.before == "":
		f.because("%s was lost after %s, the last point that it is known to pass", what, where.after)
	default:
		f.because("%s", where.sentence(what))
	}
}

func (where place) sentence(what string) string {
	return fmt.Sprintf("%s was lost between %s, which holds it, and %s, which does not", what, where.after, where.before)
}
