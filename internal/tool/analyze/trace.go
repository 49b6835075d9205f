package analyze

import (
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

// MaxPoints bounds the packets that all traces hold together.
const MaxPoints = 300_000

// Points are thinned by rank. A plain packet's is the number of trailing zeros
// in its serial number, so dropping one rank drops every other such packet.
// Trouble and its surroundings are counted apart and start higher.
const (
	rankNearTrouble = 4
	rankTrouble     = 8
	rankCited       = 40
	surroundings    = 12 // packets on each side
)

// A Trace is the packets of one direction of a connection, or else those from
// one host to another that belong to no connection.
type Trace struct {
	Connection int
	FromB      bool // it runs from the connection's B to its A
	From, To   string
	Packets    int64 // before any thinning
	Points     []Point

	lane     *lane
	last     Point
	troubles uint64
	near     int   // how many more packets surround the last trouble
	nearRank uint8 // and their rank
}

// A Point is one packet of a [Trace].
type Point struct {
	Frame    int64
	Time     time.Duration
	Position int64
	Bytes    int64 // the direction's total so far
	Payload  uint16
	Opcode   wire.Opcode
	Detail   uint8 // the syndrome, or the kind of CM message
	Mark     Mark
	rank     uint8
}

type tracer struct {
	traces []*Trace
	points int
	floor  uint8 // points of a lower rank are dropped
}

func (t *tracer) add(p *sighting) {
	if p.mark == Copy && !p.lost() {
		return
	}
	point := Point{
		Frame: p.frame, Time: p.at, Position: p.pos, Payload: uint16(min(p.PayloadLen, math.MaxUint16)),
		Opcode: p.Opcode, Detail: uint8(p.AETH.Syndrome), Mark: p.mark,
	}
	if p.lost() && p.mark != Damaged {
		point.Mark = Dropped
	} else if p.ICRC == dissect.Wrong && p.cited {
		point.Mark = Damaged
	}
	if p.cm != nil {
		point.Detail = uint8(p.cm.Kind)
	}
	slot, l := &p.path.trace, p.lane
	if l != nil && l.conn != nil && (p.stream != nil || p.cm != nil) {
		slot, point.Bytes = &l.trace, l.bytes
	} else {
		l = nil
	}
	if *slot == nil {
		*slot = &Trace{From: p.path.from(), To: p.path.to(), lane: l}
		t.traces = append(t.traces, *slot)
	}
	trace := *slot
	trace.rankPoint(&point, p.cited)
	if trace.last = point; point.rank < t.floor {
		return
	}
	trace.Points = append(trace.Points, point)
	for t.points++; t.points > MaxPoints; {
		t.thin()
	}
}

func (t *Trace) rankPoint(point *Point, cited bool) {
	point.rank = uint8(bits.TrailingZeros32(uint32(t.Packets)))
	t.Packets++
	if point.Mark.IsTrouble() || cited {
		level := uint8(bits.TrailingZeros32(uint32(t.troubles)))
		if t.troubles++; cited {
			level = rankCited
		}
		point.rank = level + rankTrouble
		t.surround(level + rankNearTrouble)
		if t.lane != nil && t.lane.peer != nil {
			t.lane.peer.trace.surround(level + rankNearTrouble)
		}
	} else if t.near > 0 {
		t.near--
		point.rank = max(point.rank, t.nearRank)
	}
}

// surround raises the rank of the latest packets and of the next.
func (t *Trace) surround(rank uint8) {
	if t == nil {
		return
	}
	if t.near == 0 || rank > t.nearRank {
		t.near, t.nearRank = surroundings, rank
	}
	for i := max(len(t.Points)-surroundings, 0); i < len(t.Points); i++ {
		t.Points[i].rank = max(t.Points[i].rank, rank)
	}
}

// pin keeps a frame that a finding cites, if it is still there.
func (t *Trace) pin(frame int64) {
	if t == nil {
		return
	}
	if at, found := slices.BinarySearchFunc(t.Points, frame, func(p Point, frame int64) int { return int(p.Frame - frame) }); found {
		t.Points[at].rank = rankCited
	}
}

func (t *tracer) thin() {
	t.floor++
	t.points = 0
	for _, trace := range t.traces {
		trace.Points = slices.Clone(slices.DeleteFunc(trace.Points, func(p Point) bool { return p.rank < t.floor }))
		t.points += len(trace.Points)
	}
}

func (t *tracer) finish() []*Trace {
	for _, trace := range t.traces {
		if n := len(trace.Points); n == 0 || trace.Points[n-1].Frame != trace.last.Frame {
			trace.Points = append(trace.Points, trace.last)
		}
		if l := trace.lane; l != nil {
			trace.Connection, trace.FromB, trace.lane = l.conn.id, l.conn.lane != l, nil
		}
	}
	return t.traces
}
