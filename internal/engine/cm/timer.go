package cm

import (
	"container/heap"
	"time"
)

// A timer is the one pending deadline of an exchange.
type timer struct {
	delay   time.Duration // what it will be armed with; 0 if it is not to be
	unarmed bool          // the exchange is in Manager.unarmed
	due     time.Duration
	slot    int // one more than the index in the heap; 0 if not in it
}

// after makes expire run once d has passed. The wait starts at the next call
// of [Manager.Next], so that the application's calls need not know the time.
func (x *exchange) after(d time.Duration) {
	x.stopTimer()
	x.delay = d
	if !x.unarmed {
		x.unarmed = true
		x.m.unarmed = append(x.m.unarmed, x)
	}
}

func (x *exchange) stopTimer() {
	x.delay = 0
	if x.slot > 0 {
		heap.Remove(&x.m.timers, x.slot-1)
	}
}

func (m *Manager) armTimers(now time.Duration) {
	for _, x := range m.unarmed {
		if x.delay > 0 {
			x.due = now + x.delay
			heap.Push(&m.timers, x)
		}
		x.delay, x.unarmed = 0, false
	}
	m.unarmed = nil
}

// timerHeap is a [heap.Interface] with the earliest deadline first.
type timerHeap []*exchange

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].due < h[j].due }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i+1, j+1
}

func (h *timerHeap) Push(v any) {
	x := v.(*exchange)
	*h = append(*h, x)
	x.slot = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	x := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	x.slot = 0
	return x
}
