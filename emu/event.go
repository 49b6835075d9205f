package emu

import (
	"math"
	"math/bits"
	"time"
)

type eventKind uint8

const (
	stepEngine  eventKind = iota // link's engine has work
	reachSwitch                  // a packet from link has crossed its cable
	reachLink                    // a packet has arrived at link
	releaseHeld                  // a packet that a fault held back is due
)

// An event is something that happens at a time. One that carries a packet owns its buffer.
type event struct {
	at    time.Duration
	order uint64 // events of one time run in the order that they were scheduled
	place int    // 1 + its index in the heap; 0 when it is not there
	kind  eventKind
	link  *Link
	data  []byte
}

func (e *event) before(f *event) bool { return e.at < f.at || e.at == f.at && e.order < f.order }

// An eventHeap holds what is yet to happen, the earliest first.
type eventHeap struct {
	heap  []*event
	order uint64
	steps int // how many are of kind stepEngine
}

func (q *eventHeap) first() *event {
	if len(q.heap) == 0 {
		return nil
	}
	return q.heap[0]
}

// onlySteps reports whether no packet is on its way.
func (q *eventHeap) onlySteps() bool { return q.steps == len(q.heap) }

// schedule adds the event, or brings it forward. It never puts one off.
func (q *eventHeap) schedule(e *event, at time.Duration) {
	if e.place == 0 {
		q.heap = append(q.heap, e)
		e.place = len(q.heap)
		if e.kind == stepEngine {
			q.steps++
		}
	} else if e.at <= at {
		return
	}
	q.order++
	e.at, e.order = at, q.order
	q.settle(e, e.place-1)
}

func (q *eventHeap) remove(e *event) {
	if e.place == 0 {
		return
	}
	if e.kind == stepEngine {
		q.steps--
	}
	end := len(q.heap) - 1
	last := q.heap[end]
	q.heap[end], q.heap = nil, q.heap[:end]
	if last != e {
		q.settle(last, e.place-1)
	}
	e.place = 0
}

// settle puts e where it belongs, starting from the vacant index i.
func (q *eventHeap) settle(e *event, i int) {
	h := q.heap
	for {
		next := 2*i + 1
		if next+1 < len(h) && h[next+1].before(h[next]) {
			next++
		}
		if parent := (i - 1) / 2; i > 0 && e.before(h[parent]) {
			next = parent
		} else if next >= len(h) || !h[next].before(e) {
			break
		}
		h[i] = h[next]
		h[i].place, i = i+1, next
	}
	h[i], e.place = e, i+1
}

// A pool keeps spare packets by size. Class c holds a payload of 128<<c bytes with its headers.
type pool [8][]*event

const headroom = 128

func sizeClass(length int) int { return bits.Len(uint(max(length-headroom-1, 0) / 128)) }

// get returns an event with a copy of the packet.
func (p *pool) get(packet []byte) *event {
	class := sizeClass(len(packet))
	last := len(p[class]) - 1
	if last < 0 {
		return &event{data: append(make([]byte, 0, headroom+128<<class), packet...)}
	}
	e := p[class][last]
	p[class] = p[class][:last]
	e.data = append(e.data[:0], packet...)
	return e
}

func (p *pool) put(e *event) {
	e.link = nil
	class := sizeClass(cap(e.data))
	p[class] = append(p[class], e)
}

// later adds two times that are not negative, and stops at the largest.
func later(t, d time.Duration) time.Duration { return t + min(d, math.MaxInt64-t) }
