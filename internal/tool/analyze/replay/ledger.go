// Package replay turns the losses of a capture into the fault rules that repeat them.
//
// A rule names a packet by its position and its attempt. Addresses and QP numbers
// differ in a test, so where several flows reach a position, nth picks the flow.
package replay

import (
	"maps"

	"github.com/softrdma/softrdma/wire"
)

// A Ledger numbers packets as the selectors of a fault rule do, and lists those that were lost.
type Ledger struct {
	flows  map[Key]*Flow
	firsts [2][]uint16 // of requests and of responses: how many flows have sent each position
	again  map[sending]int
	cm     map[wire.CMKind]int
	lastCM map[cmSending]int
	losses map[loss]int64 // with the frame that orders them
	exact  bool           // comments say which packets were lost, so nothing is inferred
}

// A Key names a [Flow].
type Key struct {
	Path     uint64 // any number that tells the ordered pairs of hosts apart
	QP       uint32
	Response bool
}

// A Flow is the requests, or the responses, that one host sends to one QP.
type Flow struct {
	Key
	Zero     wire.PSN // with which the flow was first asked for
	Furthest int64    // position

	ledger *Ledger
	recent map[int64]entry
}

// A Fate is what befell one sending of a packet.
type Fate uint8

// The fates.
const (
	Passed    Fate = iota
	Dropped        // as the packet's comment says
	Corrupted      // as its ICRC shows
	inferred       // dropped, as a NAK or a repeat implies
)

type entry struct {
	attempt, rank int
	frame         int64
	damaged       bool
}

type sending struct {
	response bool
	pos      int64
	attempt  int
}

type cmSending struct {
	kind wire.CMKind
	tid  uint64
}

type loss struct {
	sending
	fate Fate
	flow *Flow       // nil for a CM message
	kind wire.CMKind // of a CM message
	rank int         // among the flows that made this sending, or the CM messages of its kind
	last int64       // the last position, of a run of losses
}

const (
	// Remembered is how many positions of a flow are known, as to a device's rules.
	Remembered = 2048

	maxLosses = 1 << 16
	maxFlows  = 1 << 17 // and CM exchanges
)

// NewLedger returns an empty ledger.
func NewLedger() *Ledger {
	return &Ledger{flows: map[Key]*Flow{}, again: map[sending]int{}, cm: map[wire.CMKind]int{}, lastCM: map[cmSending]int{}, losses: map[loss]int64{}}
}

// Flow returns the flow with the key, or nil if there are too many flows.
func (g *Ledger) Flow(key Key, zero wire.PSN) *Flow {
	f := g.flows[key]
	if f == nil && len(g.flows) < maxFlows {
		f = &Flow{Key: key, Zero: zero, ledger: g, recent: map[int64]entry{}}
		g.flows[key] = f
	}
	return f
}

// LastSent returns the frame of the position's latest sending.
func (f *Flow) LastSent(pos int64) (frame int64, known bool) {
	e, known := f.recent[pos]
	return e.frame, known
}

// Sent counts one sending of a position.
func (f *Flow) Sent(pos, frame int64) {
	if pos < 0 || pos > int64(wire.MaxPSN) {
		return
	}
	g := f.ledger
	e := entry{attempt: f.recent[pos].attempt + 1, frame: frame}
	if key := (sending{f.Response, pos, e.attempt}); e.attempt == 1 {
		firsts := g.firstsOf(f.Response)
		*firsts = append(*firsts, make([]uint16, max(int(pos)+1-len(*firsts), 0))...)
		(*firsts)[pos]++
		e.rank = int((*firsts)[pos])
	} else if e.rank = g.again[key] + 1; len(g.again) < maxLosses || e.rank > 1 {
		g.again[key] = e.rank
	}
	if f.recent[pos], f.Furthest = e, max(f.Furthest, pos); len(f.recent) > 2*Remembered {
		maps.DeleteFunc(f.recent, func(old int64, _ entry) bool { return max(old-pos, pos-old) >= Remembered/2 })
	}
}

func (g *Ledger) firstsOf(response bool) *[]uint16 {
	if response {
		return &g.firsts[1]
	}
	return &g.firsts[0]
}

// Suffered gives the fate of the position's latest sending.
func (f *Flow) Suffered(pos int64, fate Fate) {
	if fate == Passed {
		return
	}
	g := f.ledger
	g.exact = g.exact || fate == Dropped
	if e, known := f.recent[pos]; known && len(g.losses) < maxLosses {
		g.losses[loss{sending: sending{f.Response, pos, e.attempt}, fate: fate, flow: f, rank: e.rank, last: pos}] = e.frame
		e.damaged = fate == Corrupted
		f.recent[pos] = e
	}
}

// Lose infers that the latest sendings of some positions were lost. If the capture
// lacks them, they were sent all the same, and count as attempts. The flow may be nil.
func (f *Flow) Lose(from, to int64, unseen bool) {
	for pos := from; f != nil && !f.ledger.exact && pos <= min(to, from+Remembered); pos++ {
		if f.recent[pos].damaged {
			continue
		}
		if unseen {
			f.Sent(pos, f.recent[f.Furthest].frame)
		}
		f.Suffered(pos, inferred)
	}
}

var answersTo = map[wire.CMKind]wire.CMKind{wire.CMReq: wire.CMRep, wire.CMRep: wire.CMRTU, wire.CMSIDRReq: wire.CMSIDRRep}

// SentCM counts one sending of a CM message, which may repeat an earlier one after a timeout.
func (g *Ledger) SentCM(m *wire.CMMessage, frame int64, repeated bool, fate Fate) {
	lose := func(kind wire.CMKind, fate Fate) bool {
		nth := g.lastCM[cmSending{kind, m.TID}]
		if nth > 0 && len(g.losses) < maxLosses {
			g.losses[loss{fate: fate, kind: kind, rank: nth}] = frame
			delete(g.lastCM, cmSending{kind, m.TID})
		}
		return nth > 0
	}
	// A repeated message was lost itself, unless the capture holds its answer.
	if repeated && !lose(answersTo[m.Kind], inferred) {
		lose(m.Kind, inferred)
	}
	if g.cm[m.Kind]++; len(g.lastCM) < maxFlows {
		g.lastCM[cmSending{m.Kind, m.TID}] = g.cm[m.Kind]
	}
	if fate != Passed {
		g.exact = g.exact || fate == Dropped
		lose(m.Kind, fate)
	}
}
