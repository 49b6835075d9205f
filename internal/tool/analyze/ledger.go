package analyze

import (
	"maps"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

// A ledger numbers packets as the selectors of a fault rule do, and lists those that were lost.
//
// A rule names a packet by its position and its attempt. Addresses and QP numbers
// differ in a test, so where several flows reach a position, nth picks the flow.
type ledger struct {
	flows  map[flowKey]*flow
	firsts [2][]uint16 // of requests and of responses: how many flows have sent each position
	again  map[sending]int
	cm     map[wire.CMKind]int
	lastCM map[cmSending]int
	losses map[loss]int64 // with the frame that orders them
	exact  bool           // comments say which packets were lost, so nothing is inferred
}

type flowKey struct {
	path     *path
	qp       uint32
	response bool
}

type flow struct {
	flowKey
	zero   wire.PSN // of a flow of datagrams
	recent map[int64]entry
	high   int64
}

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
	action string
	flow   *flow       // nil for a CM message
	kind   wire.CMKind // of a CM message
	rank   int         // among the flows that made this sending, or the CM messages of its kind
	last   int64       // the last position, of a run of losses
}

const (
	recentPositions = 2048 // of each flow, as a device's rules remember
	maxLosses       = 1 << 16
)

func newLedger() *ledger {
	return &ledger{flows: map[flowKey]*flow{}, again: map[sending]int{}, cm: map[wire.CMKind]int{}, lastCM: map[cmSending]int{}, losses: map[loss]int64{}}
}

func (g *ledger) flowOf(key flowKey, psn wire.PSN) *flow {
	f := g.flows[key]
	if f == nil && len(g.flows) < maxLanes {
		f = &flow{flowKey: key, zero: psn, recent: map[int64]entry{}}
		g.flows[key] = f
	}
	return f
}

// add takes a packet after the second stage has followed it.
func (g *ledger) add(p *sighting) {
	action := ""
	switch {
	case p.mark == Damaged && p.ICRC == dissect.Wrong:
		action = "corrupt"
	case p.lost():
		action, g.exact = "drop", true
	}
	if p.cm != nil {
		g.addCM(p, action)
		return
	}
	datagram := p.Opcode.Transport() == wire.UD && p.Opcode.Known() && p.DestQP != wire.ManagementQPN
	if p.stream == nil && !datagram || p.mark == Duplicate && p.stream.isMirrored() {
		return
	}
	f, pos := g.flowOf(flowKey{p.path, p.DestQP, p.Opcode.Has(wire.IsResponse)}, p.PSN), p.pos
	if f == nil {
		return
	}
	if datagram {
		pos = int64(p.PSN.Sub(f.zero))
	}
	if p.mark == AfterGap && p.Opcode.Transport() == wire.UC {
		g.lose(f, pos-p.missing, pos-1, true)
	}
	if p.mark != Copy {
		g.count(f, pos, p.frame)
	}
	if action != "" {
		g.record(f, pos, action)
	}
}

func (g *ledger) count(f *flow, pos, frame int64) {
	if pos < 0 || pos > int64(wire.MaxPSN) {
		return
	}
	e := entry{attempt: f.recent[pos].attempt + 1, frame: frame}
	if key := (sending{f.response, pos, e.attempt}); e.attempt == 1 {
		firsts := g.firstsOf(f.response)
		*firsts = append(*firsts, make([]uint16, max(int(pos)+1-len(*firsts), 0))...)
		(*firsts)[pos]++
		e.rank = int((*firsts)[pos])
	} else if e.rank = g.again[key] + 1; len(g.again) < maxLosses || e.rank > 1 {
		g.again[key] = e.rank
	}
	if f.recent[pos], f.high = e, max(f.high, pos); len(f.recent) > 2*recentPositions {
		maps.DeleteFunc(f.recent, func(old int64, _ entry) bool { return max(old-pos, pos-old) >= recentPositions/2 })
	}
}

func (g *ledger) firstsOf(response bool) *[]uint16 {
	if response {
		return &g.firsts[1]
	}
	return &g.firsts[0]
}

func (g *ledger) record(f *flow, pos int64, action string) {
	if e, known := f.recent[pos]; known && len(g.losses) < maxLosses {
		g.losses[loss{sending: sending{f.response, pos, e.attempt}, action: action, flow: f, rank: e.rank, last: pos}] = e.frame
		e.damaged = action == "corrupt"
		f.recent[pos] = e
	}
}

// lose infers that the latest sendings of some positions were lost. If the capture
// lacks them, they were sent all the same, and count as attempts.
func (g *ledger) lose(f *flow, from, to int64, unseen bool) {
	for pos := from; f != nil && !g.exact && pos <= min(to, from+recentPositions); pos++ {
		if f.recent[pos].damaged {
			continue
		}
		if unseen {
			g.count(f, pos, f.recent[f.high].frame)
		}
		g.record(f, pos, inferredDrop)
	}
}

const inferredDrop = "drop?"

func (g *ledger) addCM(p *sighting, action string) {
	m := p.cm
	if p.mark == Copy {
		return
	}
	drop := func(kind wire.CMKind, action string) bool {
		nth := g.lastCM[cmSending{kind, m.TID}]
		if nth > 0 && len(g.losses) < maxLosses {
			g.losses[loss{action: action, kind: kind, rank: nth}] = p.frame
			delete(g.lastCM, cmSending{kind, m.TID})
		}
		return nth > 0
	}
	// A repeated message was lost itself, unless the capture holds its answer.
	if answer := map[wire.CMKind]wire.CMKind{wire.CMReq: wire.CMRep, wire.CMRep: wire.CMRTU, wire.CMSIDRReq: wire.CMSIDRRep}[m.Kind]; p.mark == Timeout && !drop(answer, inferredDrop) {
		drop(m.Kind, inferredDrop)
	}
	if g.cm[m.Kind]++; len(g.lastCM) < maxHandshakes {
		g.lastCM[cmSending{m.Kind, m.TID}] = g.cm[m.Kind]
	}
	if action != "" {
		drop(m.Kind, action)
	}
}
