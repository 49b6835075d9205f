package analyze

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// A request is what a stream remembers of one request packet.
type request struct {
	pos      int64
	frame    int64         // of its latest sending
	at       time.Duration // the same
	began    time.Duration // when its message was first sent, or unknownTime
	seen     points        // that saw its latest sending
	reth     wire.RETH
	message  uint32 // the bytes of its message up to here
	span     int32  // the PSNs that it takes: more than one only for a READ
	size     int32
	payload  int32
	id       uint16
	op       wire.Opcode
	sends    uint8
	refusals uint8 // RNR NAKs
	fate     fate  // of its latest sending
	ackReq   bool
}

const unknownTime time.Duration = math.MinInt64

// A fate is what the capture itself shows to have befallen a packet.
type fate uint8

const (
	unknownFate fate = iota
	droppedByRule
	damagedOnWire
)

func (r *request) end() int64 { return r.pos + int64(r.span) }

// A history holds a stream's latest requests, in the order of their PSNs.
type history struct {
	all  []request
	head int // all before it are forgotten
}

func (h *history) list() []request { return h.all[h.head:] }

// from returns the requests that end after pos.
func (h *history) from(pos int64) []request {
	list := h.list()
	return list[sort.Search(len(list), func(i int) bool { return list[i].end() > pos }):]
}

// at returns the request that takes pos, or nil.
func (h *history) at(pos int64) *request {
	if rest := h.from(pos); len(rest) > 0 && rest[0].pos <= pos {
		return &rest[0]
	}
	return nil
}

func (h *history) insert(r request, limit int) {
	h.keepLast(limit - 1)
	if n := len(h.all); n == h.head || h.all[n-1].pos < r.pos {
		h.all = append(h.all, r)
		return
	}
	h.all = slices.Insert(h.all, len(h.all)-len(h.from(r.pos)), r)
}

func (h *history) keepLast(n int) {
	h.head = max(h.head, len(h.all)-n)
	if h.head > len(h.all)/2 {
		h.all, h.head = h.all[:copy(h.all, h.list())], 0
	}
}

// cut forgets the requests from pos on.
func (h *history) cut(pos int64) { h.all = h.all[:len(h.all)-len(h.from(pos))] }

// A gap is a run of positions, and the packet that showed it to be missing.
type gap struct {
	from, to int64
	frame    int64
	at       time.Duration
}

// gaps are in order and do not overlap.
type gaps []gap

func (g gaps) index(pos int64) (int, bool) {
	if len(g) == 0 || pos < g[0].from {
		return 0, false
	}
	i := sort.Search(len(g), func(i int) bool { return g[i].to > pos })
	return i, i < len(g) && g[i].from <= pos
}

func (g gaps) has(pos int64) bool {
	_, found := g.index(pos)
	return found
}

// remove takes out the positions from pos up to end that lie in pos's gap, and reports whether there is one.
func (g *gaps) remove(pos, end int64) bool {
	i, found := g.index(pos)
	if !found {
		return false
	}
	switch old := &(*g)[i]; {
	case old.from == pos && old.to <= end:
		*g = slices.Delete(*g, i, i+1)
	case old.from == pos:
		old.from = end
	case old.to <= end:
		old.to = pos
	default:
		rest := *old
		old.to, rest.from = pos, end
		*g = slices.Insert(*g, i+1, rest)
	}
	return true
}
