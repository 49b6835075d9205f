package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// grhLen is the room for a network header before a datagram's payload.
const grhLen = 40

// A Receive is a buffer for one message.
type Receive struct {
	ID     uint64
	Buffer *Buffer
}

// A Queue is a QP's receive queue, or an SRQ.
type Queue struct {
	Shared bool

	posted []Receive
	spare  int  // receives ever posted, less messages that may take one
	least  int  // the size of the shortest receive ever posted
	failed bool // some receive could not take its message
}

// Post reports a receive that the queue has taken.
func (q *Queue) Post(r Receive) {
	r.Buffer.name = func() string { return fmt.Sprint("receive ", r.ID) }
	q.posted = append(q.posted, r)
	q.least = min(cmp.Or(q.least, math.MaxInt), max(r.Buffer.size, 1))
	q.spare++
}

// Len returns how many receives have not completed.
func (q *Queue) Len() int { return len(q.posted) }

// A delivery is a message on its way to one end.
type delivery struct {
	*Request
	arrivals int
	awaited  bool // a receive is sure to be there
}

func (e *End) expect(r *Request) {
	q := e.Receives
	q.spare--
	awaited := r.Probe || q.spare >= 0 && !q.Shared && !e.model.allows(Duplication)
	r.starved = !awaited
	e.incoming = append(e.incoming, &delivery{Request: r, awaited: awaited})
}

// An Arrival is the completion of a receive.
type Arrival struct {
	ID          uint64
	Status      Status
	Op          Op // Send or Write
	Len         int
	Imm         uint32
	HasImm      bool
	Invalidated uint32
}

// Received reports a completion of the receive queue.
func (e *End) Received(a Arrival) {
	q := e.Receives
	i := slices.IndexFunc(q.posted, func(r Receive) bool { return r.ID == a.ID })
	if i < 0 || i > 0 && !q.Shared {
		e.failf("receive %d completed with %q, twice or out of turn", a.ID, a.Status)
		return
	}
	b := q.posted[i].Buffer
	q.posted = slices.Delete(q.posted, i, i+1)
	if a.Status == Success {
		e.arrive(a, b)
	} else {
		e.failReceive(a, b)
	}
	b.retire()
}

func (e *End) header() int {
	if e.Transport == UD {
		return grhLen
	}
	return 0
}

func (e *End) is(d *delivery, a Arrival, b *Buffer) bool {
	return !d.refused(e) && a.Op == d.Op && a.Len == e.header()+d.Size && a.HasImm == d.HasImm && (!a.HasImm || a.Imm == d.Imm) &&
		a.Invalidated == d.Invalidates && (d.Op == Write || b.holds(e.header(), d.Data))
}

func (r *Request) refused(by *End) bool { return r.Denied && (r.Op != Send || by.Transport == UD) }

// arrive finds the message that a receive holds. Messages may look alike, so
// it takes the reading that needs the fewest faults.
func (e *End) arrive(a Arrival, b *Buffer) {
	m := e.model
	is := func(d *delivery) bool { return e.is(d, a, b) }
	isNew := func(d *delivery) bool { return d.arrivals == 0 && is(d) }
	i := slices.IndexFunc(e.incoming[e.next:], is)
	switch {
	case i == 0 || i > 0 && e.Transport != RC:
		i += e.next
		e.next = i + 1
	case e.Transport == RC:
		e.failf("receive %d does not hold the next message: it has %+v", a.ID, a)
		return
	case slices.ContainsFunc(e.incoming, isNew):
		i = slices.IndexFunc(e.incoming, isNew)
		if !m.allows(Disorder|Duplication) && !e.grouped {
			e.failf("%v arrived out of order", e.incoming[i].Request)
		}
	default:
		if i = slices.IndexFunc(e.incoming, is); i < 0 {
			e.failf("receive %d holds no whole message: it has %+v", a.ID, a)
			return
		}
		if !m.allows(Duplication) {
			e.failf("%v arrived twice", e.incoming[i].Request)
		}
	}
	d := e.incoming[i]
	d.arrivals++
	if d.Op == Write && e.Transport == UC {
		e.target.checkWhole(d.Request)
	}
}

func (e *End) failReceive(a Arrival, b *Buffer) {
	candidates := e.incoming
	if e.Transport == RC && a.Status != Flushed {
		if candidates = candidates[e.next:]; len(candidates) > 0 {
			candidates = candidates[:1]
			candidates[0].rejected = a.Status
		}
	}
	e.Receives.failed = e.Receives.failed || a.Status != Flushed
	breaks := e.Transport == RC || a.Status == LocalProtection
	e.claim(fmt.Sprintf("%q for receive %d", a.Status, a.ID), breaks, func() bool {
		switch a.Status {
		case Flushed:
			return e.down
		case TooLong:
			return slices.ContainsFunc(candidates, func(d *delivery) bool { return d.Op == Send && e.header()+d.Size > b.size })
		case LocalProtection:
			return b.revoked && len(candidates) > 0
		case LocalAccess: // a WRITE with immediate that is refused fails the receive that it would have used
			return e.Transport == RC && len(candidates) > 0 && candidates[0].Op == Write && (candidates[0].Denied || e.Exposed.revoked)
		}
		return false
	})
}

// Quiet is called when nothing is on its way any more. Even UC and UD must by
// then have delivered each message that found a receive and met no fault.
func (m *Model) Quiet() {
	for _, e := range m.ends {
		for _, d := range e.incoming {
			safe := (d.Probe || d.awaited && !e.grouped) && d.harms == m.harms && !e.down && !e.Receives.failed && !e.Exposed.revoked
			// A datagram that is too long for its receive is dropped, and nothing shows that.
			fits := e.Transport != UD || e.Receives.Shared || grhLen+d.Size <= e.Receives.least
			if safe && fits && d.succeeded && !d.refused(e) && !slices.ContainsFunc(e.incoming, d.arrivedAs) {
				e.failf("the peer's %v was lost, although no packet was", d.Request)
			}
		}
	}
}

// arrivedAs reports whether the other message arrived and may have been taken for this one.
func (d *delivery) arrivedAs(other *delivery) bool {
	return other.arrivals > 0 && other.Op == d.Op && other.HasImm == d.HasImm && other.Imm == d.Imm &&
		other.Size == d.Size && (d.Op == Write || slices.Equal(other.Data, d.Data))
}
