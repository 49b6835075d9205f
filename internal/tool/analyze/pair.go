package analyze

import (
	"math/bits"
	"slices"
	"time"

	"github.com/softrdma/softrdma/wire"
)

const (
	maxCandidates = 8192 // the unpaired lanes that a path remembers
	maxClues      = 16
	// answerWindow is how far a response may lie behind the furthest request.
	answerWindow = 1 << 16
)

// A clue is one packet of a lane that has no peer yet.
type clue struct {
	psn   wire.PSN
	frame int64
	at    time.Duration
}

type clues struct {
	requests []clue // the first ones
	answers  []clue // the next ones
	extent   int    // how far before the lane's top its requests go
	failures uint   // responses that found no peer
}

func (c *clues) addRequest(p *sighting, ahead int) {
	if c.requests == nil {
		ahead = 0
	}
	c.extent = min(max(c.extent+max(ahead, 0), -ahead), answerWindow)
	if len(c.requests) < maxClues && (c.requests == nil || ahead > 0) {
		c.requests = append(c.requests, clue{p.PSN, p.frame, p.at})
	}
}

func (c *clues) addAnswer(p *sighting) {
	if len(c.answers) < maxClues {
		c.answers = append(c.answers, clue{p.PSN, p.frame, p.at})
	}
}

// A fit says how well one lane's requests suit another's responses. The lesser is the better.
type fit struct {
	misses int   // weighs the responses to what was never sent, or not yet, and lesser doubts
	frame  int64 // of the first request answered: responders serve QPs roughly in turn
}

// fitOf reports false if no response names a PSN that the requester sent.
func fitOf(requester, responder *lane) (fit, bool) {
	const neverSent, notYetSent, longAgo, otherPort, itself = 16, 8, 4, 2, 1
	var f fit
	hits, requests := 0, requester.clues.requests
	for _, answer := range responder.clues.answers {
		if ahead := answer.psn.Sub(requester.top); ahead > requester.reach || ahead < -requester.clues.extent {
			f.misses += neverSent
			continue
		}
		hits++
		at := slices.IndexFunc(requests, func(c clue) bool { return c.psn == answer.psn })
		if at >= 0 && requests[at].frame > answer.frame {
			f.misses += notYetSent
		}
		if hits == 1 {
			request := requests[max(at, 0)]
			if f.frame = request.frame; at >= 0 && answer.at-request.at > patience {
				f.misses += longAgo
			}
		}
	}
	// The ports of a connection may be anything, but many adapters use one for both ways.
	if requester.srcPort != responder.srcPort {
		f.misses += otherPort
	}
	if requester == responder {
		f.misses += itself
	}
	return f, hits > 0
}

// pair looks for the lane whose requests this one answers.
func (a *Analyzer) pair(l *lane, p *sighting) {
	var best *lane
	var bestFit fit
	how := ByPSN
	for _, candidate := range l.path.reverse.single {
		if len(l.clues.answers) == 0 {
			break
		}
		if !candidate.hasRequests || candidate.transport != wire.RC {
			continue
		}
		switch f, ok := fitOf(candidate, l); {
		case !ok:
		case best == nil || f.misses < bestFit.misses:
			best, bestFit, how = candidate, f, ByPSN
		case f.misses == bestFit.misses:
			if how = ByOrder; f.frame < bestFit.frame {
				best, bestFit = candidate, f
			}
		}
	}
	if best == nil && (l.transport == wire.UC || p.Opcode.Has(wire.IsResponse)) {
		best, how = onlyOther(l, p.at), ByElimination
	}
	if best != nil {
		join(l, best, how)
	}
}

// pairAnswerer pairs, ahead of its turn, the first lane that may be answering this one.
// Its responses show the MTU, without which the extent of a READ is unknown.
func (a *Analyzer) pairAnswerer(l *lane, p *sighting) {
	for _, other := range l.path.reverse.single {
		if _, fits := fitOf(l, other); fits && l.transport == wire.RC {
			a.pair(other, p)
			return
		}
	}
}

// pairAgain tries at ever longer intervals, since a capture of one direction has no peers at all.
func (a *Analyzer) pairAgain(l *lane, p *sighting) {
	c := l.clues
	if c.failures++; bits.OnesCount(c.failures) == 1 || c.failures%lookahead == 0 {
		c.answers = slices.DeleteFunc(c.answers, func(c clue) bool { return c.frame < p.frame })
		c.addAnswer(p)
		a.pair(l, p)
	}
}

// onlyOther pairs lanes that PSNs cannot: those of UC, which has no responses,
// and those whose ends disagree about the PSN. It returns the other lane if the
// two hosts have just two that are unpaired and recent.
func onlyOther(l *lane, now time.Duration) (other *lane) {
	for _, pa := range [...]*path{l.path, l.path.reverse} {
		for _, c := range slices.Backward(pa.single) {
			switch {
			case c == l || c == other || c.transport != l.transport || now-c.lastAt > time.Second:
			case other != nil || c.path != l.path.reverse:
				return nil
			default:
				other = c
			}
		}
	}
	if other != nil && l.transport == wire.RC && other.stream.next == 0 {
		return nil // it has asked nothing yet
	}
	return other
}

func join(l, other *lane, how Pairing) {
	l.peer, other.peer = other, l
	for _, each := range [...]*lane{l, other} {
		each.pairing, each.clues = how, nil
		if at := slices.Index(each.path.single, each); at >= 0 {
			each.path.single = slices.Delete(each.path.single, at, at+1)
		}
	}
	kept, dropped := l.conn, other.conn
	if kept == nil || dropped != nil && dropped.id < kept.id {
		kept, dropped = dropped, kept
	}
	if dropped != nil && dropped != kept {
		dropped.merged, kept.last = true, max(kept.last, dropped.last)
	}
	l.conn, other.conn = kept, kept
}
