// Package timers holds the heap of deadlines that the state machines and the emulated network use.
// It reads no clock, and allocates nothing once it has reached its working size.
package timers

import (
	"iter"
	"math"
	"time"
)

// A Timer is one owner's place in a [Heap]. It is usually a field of that owner. The zero value is stopped.
type Timer[T any] struct {
	owner T
	at    time.Duration
	rank  int
	order uint64
	place int // 1 + its index in the heap; 0 while it is stopped
}

// Pending reports whether the timer is in a heap.
func (t *Timer[T]) Pending() bool { return t.place != 0 }

// At returns the time of a pending timer.
func (t *Timer[T]) At() time.Duration { return t.at }

// SetRank puts a stopped timer after those of its time that have a lower rank. The default is 0.
func (t *Timer[T]) SetRank(rank int) { t.rank = rank }

func (t *Timer[T]) before(u *Timer[T]) bool {
	return t.at < u.at || t.at == u.at && (t.rank < u.rank || t.rank == u.rank && t.order < u.order)
}

// A Heap gives timers up earliest first, and those of one time and rank in the order of their scheduling.
// The zero value is empty.
type Heap[T any] struct {
	timers []*Timer[T]
	order  uint64
}

// Len returns the number of pending timers.
func (h *Heap[T]) Len() int { return len(h.timers) }

// Next returns the earliest time. Without a timer that is the largest duration, which is wire.Never.
func (h *Heap[T]) Next() time.Duration {
	if len(h.timers) == 0 {
		return math.MaxInt64
	}
	return h.timers[0].at
}

// Schedule starts a timer, or brings a pending timer forward. It never puts one off: stop it first.
func (h *Heap[T]) Schedule(t *Timer[T], owner T, at time.Duration) {
	if !t.Pending() {
		h.timers = append(h.timers, t)
		t.place = len(h.timers)
	} else if t.at <= at {
		return
	}
	h.order++
	t.owner, t.at, t.order = owner, at, h.order
	h.sift(t, t.place-1)
}

// Stop takes a timer out, if it is pending.
func (h *Heap[T]) Stop(t *Timer[T]) {
	if !t.Pending() {
		return
	}
	end := len(h.timers) - 1
	last := h.timers[end]
	h.timers[end], h.timers = nil, h.timers[:end]
	if last != t {
		h.sift(last, t.place-1)
	}
	t.place = 0
}

// First returns the owner of the earliest timer. The heap must not be empty.
func (h *Heap[T]) First() T { return h.timers[0].owner }

// Pop stops the earliest timer and returns its owner. The heap must not be empty.
func (h *Heap[T]) Pop() T {
	t := h.timers[0]
	h.Stop(t)
	return t.owner
}

// Owners yields the owner of each pending timer, in no useful order. The heap must not change meanwhile.
func (h *Heap[T]) Owners() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, t := range h.timers {
			if !yield(t.owner) {
				return
			}
		}
	}
}

// sift puts t where it belongs, starting from the vacant index i.
func (h *Heap[T]) sift(t *Timer[T], i int) {
	all := h.timers
	for {
		next := 2*i + 1
		if next+1 < len(all) && all[next+1].before(all[next]) {
			next++
		}
		if parent := (i - 1) / 2; i > 0 && t.before(all[parent]) {
			next = parent
		} else if next >= len(all) || !all[next].before(t) {
			break
		}
		all[i] = all[next]
		all[i].place, i = i+1, next
	}
	all[i], t.place = t, i+1
}
