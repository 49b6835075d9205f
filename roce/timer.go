package roce

import (
	"container/heap"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// A timerEntry is a QP's place in the heap. Its time may be earlier than the
// QP needs, so that an ACK, which only postpones the timer, costs no heap work.
type timerEntry struct {
	at    time.Duration
	place int // counted from 1; 0 when not in the heap
}

type timerHeap []*QP

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].timer.at < h[j].timer.at }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].timer.place, h[j].timer.place = i+1, j+1
}

func (h *timerHeap) Push(x any) {
	qp := x.(*QP)
	*h = append(*h, qp)
	qp.timer.place = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	qp := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	qp.timer.place = 0
	return qp
}

func (h timerHeap) next() time.Duration {
	if len(h) == 0 {
		return wire.Never
	}
	return h[0].timer.at
}

// wakeAt makes sure that the QP is looked at no later than the given time.
func (h *timerHeap) wakeAt(qp *QP, at time.Duration) {
	switch t := &qp.timer; {
	case at == wire.Never:
		if t.place != 0 {
			heap.Remove(h, t.place-1)
		}
	case t.place == 0:
		t.at = at
		heap.Push(h, qp)
	case at < t.at:
		t.at = at
		heap.Fix(h, t.place-1)
	}
}

func (d *Device) expireTimers() {
	for d.timers.next() <= d.now {
		qp := heap.Pop(&d.timers).(*QP)
		if qp.requester.deadline <= d.now {
			qp.requester.expire()
		}
		qp.schedule()
	}
}
