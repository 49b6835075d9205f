package emu

import (
	"math"
	"math/bits"
	"time"

	"github.com/softrdma/softrdma/internal/base/timers"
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
	timer timers.Timer[*event]
	kind  eventKind
	link  *Link
	data  []byte
}

// An eventQueue holds what is yet to happen. Events of one time run in the order of their scheduling.
type eventQueue struct {
	heap  timers.Heap[*event]
	steps int // how many are of kind stepEngine
}

func (q *eventQueue) empty() bool         { return q.heap.Len() == 0 }
func (q *eventQueue) next() time.Duration { return q.heap.Next() }

// onlySteps reports whether no packet is on its way.
func (q *eventQueue) onlySteps() bool { return q.steps == q.heap.Len() }

// schedule adds the event, or brings it forward. It never puts one off.
func (q *eventQueue) schedule(e *event, at time.Duration) {
	if !e.timer.Pending() && e.kind == stepEngine {
		q.steps++
	}
	q.heap.Schedule(&e.timer, e, at)
}

func (q *eventQueue) remove(e *event) {
	if e.timer.Pending() && e.kind == stepEngine {
		q.steps--
	}
	q.heap.Stop(&e.timer)
}

func (q *eventQueue) pop() *event {
	e := q.heap.Pop()
	if e.kind == stepEngine {
		q.steps--
	}
	return e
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
