package analyze

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// Without the connection manager, the first stage pairs lanes by the evidence in
// clues.go. It pairs a lane at its first response, and reviews the pairing
// whenever a packet casts doubt on it. While another pairing fits as well, the
// pairing is a guess, and the second stage bases no finding on it.

const (
	// maxDisplaced bounds the chain of lanes that lose their peers to one review.
	maxDisplaced = 8
	// reviewEvery is how many responses pass between reviews, once their number has stopped doubling.
	reviewEvery = 256
)

// isDue spaces attempts ever further apart, up to reviewEvery.
func isDue(attempt uint) bool { return bits.OnesCount(attempt) == 1 || attempt%reviewEvery == 0 }

// isGuess reports whether the lane's peer may be the wrong one.
func (l *lane) isGuess() bool { return l.pairing == ByOrder }

// weighAnswer takes a response in the first stage.
func (a *Analyzer) weighAnswer(l *lane, p *sighting) {
	c := l.clues
	answer := c.addAnswer(p)
	if answer.nak {
		l.path.lastRefuser, l.path.lastNakAt = l, p.at
	}
	troubled := l.peer == nil || !l.peer.sent(p.PSN)
	if !troubled && l.isGuess() {
		doubt, _ := l.peer.doubtAbout(answer)
		troubled = doubt >= decisive
	}
	if troubled {
		c.troubles++
	}
	if troubled && isDue(c.troubles) || l.isGuess() && isDue(uint(c.answers.Tail())) {
		a.review(l, maxDisplaced)
	}
}

// weighStepBack takes a request that was sent before. Who goes back after a NAK shows whose NAK it was.
func (a *Analyzer) weighStepBack(l *lane, p *sighting) {
	back := l.path.reverse
	if refuser := back.lastRefuser; refuser != nil && refuser != l.peer && p.at-back.lastNakAt < patience {
		if answers := &refuser.clues.answers; answers.At(answers.Tail()-1).psn == p.PSN {
			a.review(refuser, maxDisplaced)
		}
	}
	if l.isGuess() {
		a.review(l.peer, maxDisplaced)
	}
}

// other returns the peer, unless that is the lane itself.
func (l *lane) other() *lane {
	if l.peer == l {
		return nil
	}
	return l.peer
}

// gain returns how much doubt it would remove to pair the two lanes, and whether
// the peers that they leave should then be paired with each other.
func gain(l, rival *lane) (removed int, swap bool) {
	left, right := l.other(), rival.other()
	if removed = doubtAboutPair(l, l.peer) - doubtAboutPair(l, rival); l == rival {
		return removed - doubtAboutPair(left, nil), false
	}
	removed += doubtAboutPair(rival, rival.peer)
	apart := doubtAboutPair(left, nil) + doubtAboutPair(right, nil)
	if left != nil && right != nil {
		if together := doubtAboutPair(left, right); together < apart {
			return removed - together, true
		}
	}
	return removed - apart, false
}

// review looks for a better peer for a lane that has responses, and then decides whether the pairing is a guess.
func (a *Analyzer) review(l *lane, displace int) {
	if l.clues == nil || l.clues.answers.Len() == 0 || l.retired {
		return
	}
	answers := &l.clues.answers
	psn, doubt := answers.At(answers.Tail()-1).psn, doubtAboutPair(l, l.peer)
	var best *lane
	var bestGain int
	var bestSwap bool
	consider := func(rival *lane) bool {
		if rival == l.peer {
			return true
		}
		removed, swap := gain(l, rival)
		if firm := l.standing() == settled || rival.standing() == settled; firm && removed < decisive {
			return true
		}
		if removed <= 0 && displace > 0 && rival.isGuess() && doubt-doubtAboutPair(l, rival) >= notYetSent {
			removed = 1 // the lane that loses its guess may find a better one
		}
		if removed > bestGain {
			best, bestGain, bestSwap = rival, removed, swap
		}
		return best != rival || rival.peer != nil || doubtAboutPair(l, rival) > 0
	}
	lanes := l.path.reverse.shelves
	for _, r := range [...]reach{near, far} {
		for which := range numStandings {
			if best == nil || doubtAboutPair(l, best) > otherPort+slight {
				lanes.visit(psn, r, which, consider)
			}
		}
		if best != nil || l.peer != nil && l.peer.sent(psn) {
			break
		}
	}
	if best != nil {
		a.repair(l, best, bestSwap, displace)
	}
	if best != nil || l.isGuess() {
		l.judge(psn)
	}
}

// judge calls the lane's pairing a guess if an open rival fits about as well.
func (l *lane) judge(psn wire.PSN) {
	if l.peer == nil {
		return
	}
	unrivalled := func(rival *lane) bool {
		if rival == l.peer {
			return true
		}
		removed, _ := gain(l, rival)
		return removed <= -decisive
	}
	how, lanes := ByPSN, l.path.reverse.shelves
	if lanes.visit(psn, near, free, unrivalled) || lanes.visit(psn, near, guessed, unrivalled) {
		how = ByOrder
	}
	l.pairing, l.peer.pairing = how, how
	l.shelve()
	l.peer.shelve()
}

// repair pairs two lanes, and finds new peers for those that they leave.
func (a *Analyzer) repair(l, rival *lane, swap bool, displace int) {
	left, right := l.other(), rival.other()
	if l == rival {
		right = nil
	}
	part(l)
	part(rival)
	join(l, rival, ByOrder)
	if swap {
		join(left, right, ByOrder)
	}
	for _, each := range [...]*lane{left, right} {
		if each != nil && displace > 0 {
			a.review(each, displace-1)
		}
	}
	for _, each := range [...]*lane{l, rival, left, right} {
		if each != nil && each.conn == nil && each.followed {
			a.open(each, each.firstFrame, each.firstAt)
		}
	}
}

// part undoes a pairing. The connection stays with the lane that began it.
func part(l *lane) {
	if l.peer == nil {
		return
	}
	for _, each := range [...]*lane{l.peer, l} {
		each.peer, each.pairing = nil, ""
		if each.conn != nil && each.conn.lane != each {
			each.conn = nil
		}
		each.stream.forgetAnswers()
		each.shelve()
	}
}

func join(l, other *lane, how Pairing) {
	l.peer, other.peer = other, l
	for _, each := range [...]*lane{l, other} {
		if each.pairing = how; how == ByCM {
			each.unshelve()
			each.clues = nil
			if each.path.lastRefuser == each {
				each.path.lastRefuser = nil
			}
		}
		each.shelve()
	}
	kept, dropped := l.conn, other.conn
	if kept == nil || dropped != nil && dropped.id < kept.id {
		kept, dropped = dropped, kept
	}
	if dropped != nil && dropped != kept {
		dropped.merged, kept.nvme = true, cmp.Or(kept.nvme, dropped.nvme)
	}
	l.conn, other.conn = kept, kept
}

// pairLate is the second stage's attempt, for a lane whose responses came before
// their requests or fit none. A capture of one direction has no peers at all.
func (a *Analyzer) pairLate(l *lane, p *sighting) {
	if l.attempts++; !isDue(l.attempts) {
		return
	}
	if a.review(l, maxDisplaced); l.peer == nil && (l.transport == wire.UC || p.Opcode.Has(wire.IsResponse)) {
		if other := onlyOther(l, p.at); other != nil {
			join(l, other, ByElimination)
		}
	}
}

// onlyOther pairs lanes that PSNs cannot: those of UC, which has no responses,
// and those whose ends disagree about the PSN. It returns the other lane if the
// two hosts have just two that are unpaired and recent.
func onlyOther(l *lane, now time.Duration) (other *lane) {
	for _, pa := range [...]*path{l.path, l.path.reverse} {
		for _, c := range slices.Backward(pa.newest) {
			switch {
			case c == l || c == other || c.peer != nil || c.transport != l.transport || now-c.lastAt > time.Second || c.firstAt-now > time.Second:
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

// settleGuesses reviews the guesses that remain. One that is settled can settle others.
func (a *Analyzer) settleGuesses() {
	for range 3 {
		for _, c := range a.connections {
			if c.merged {
				continue
			}
			for _, l := range c.lanes() {
				if l.standing() != settled {
					a.review(l, maxDisplaced)
				}
			}
		}
	}
}

// forgetAnswers drops what a stream has concluded from the responses of a lane that was not its peer.
func (s *stream) forgetAnswers() {
	if s.findings.find(PSNMismatch, "") != nil {
		s.failed = false
	}
	s.findings = slices.DeleteFunc(s.findings, func(f *finding) bool { return f.Kind == PSNMismatch || f.Kind == CaptureLoss })
	s.owed, s.early, s.earlyRepeats, s.silences = nil, response{}, 0, nil
	s.stats.RTT, s.rttSum, s.roundTrips, s.latencies = RTT{}, 0, histogram{}, nil
}
