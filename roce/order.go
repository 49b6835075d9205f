package roce

import (
	"cmp"
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
)

// Goroutines that post at one instant reach the device in an order that Go's scheduler picks. A run
// that is to replay must not depend on that order, so the link's scheduler can ask for another:
// QPs and peers that join a line at one instant stand in it by their addresses and numbers.

// A stableScheduler is a [wire.Scheduler] that asks for it.
type stableScheduler interface{ StableOrder() }

// newcomers is the run at the end of a line that has joined since the device was last told the time.
type newcomers struct {
	from, to ring.Place
	at       time.Duration
}

// sortIn moves the item that has just joined a line to its place among the newcomers.
func sortIn[T any](line *ring.Ring[T], n *newcomers, now time.Duration, compare func(a, b T) int) {
	last := line.Tail() - 1
	if n.at != now || n.to != last {
		n.from, n.at = last, now
	}
	n.to = line.Tail()
	for i := last; i > max(n.from, line.Head()) && compare(*line.At(i), *line.At(i - 1)) < 0; i-- {
		*line.At(i), *line.At(i - 1) = *line.At(i - 1), *line.At(i)
	}
}

func (p *peer) compare(other *peer) int { return p.addr.Compare(other.addr) }

// A QP's own number comes last, since that depends on the order in which goroutines made their objects.
func (qp *QP) compare(other *QP) int {
	a, b := &qp.attr, &other.attr
	return cmp.Or(a.Path.Dst.Compare(b.Path.Dst), cmp.Compare(a.DestQPN, b.DestQPN), cmp.Compare(qp.number, other.number))
}
