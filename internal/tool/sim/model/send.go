package model

import (
	"fmt"
	"slices"
)

// An Op is a kind of request.
type Op string

// The kinds of request.
const (
	Send        Op = "send"
	Write       Op = "write"
	Read        Op = "read"
	CompareSwap Op = "compare-swap"
	FetchAdd    Op = "fetch-add"
	AtomicWrite Op = "atomic-write"
	Flush       Op = "flush"
	Bind        Op = "bind"
)

// A Request is work for a send queue.
type Request struct {
	ID       uint64
	Op       Op
	Signaled bool
	Buffer   *Buffer // holds Data, or takes the result
	Data     []byte
	Offset   int // into the peer's exposed memory
	Size     int

	Imm              uint32
	HasImm           bool
	Invalidates      uint32 // a key, or 0
	Operand, Compare uint64
	ToGroup          bool // a datagram for the peer and for its sender

	Denied     bool // its key, range or Q_Key is wrong
	Misaligned bool
	// Probe says that it was posted after the faults had stopped, with a receive waiting.
	Probe bool

	result    []byte // what a READ or an atomic must return
	harms     int    // the model's count when it was posted
	starved   bool   // it may find no receive
	succeeded bool
	rejected  Status // by its receive
}

func (r *Request) String() string {
	return fmt.Sprintf("request %d (%s of %d bytes)", r.ID, r.Op, r.Size)
}

func (r *Request) takesReceive() bool { return r.Op == Send || r.Op == Write && r.HasImm }

// NeedsFence reports whether a READ that is still in progress might see the
// request's effect. The rules allow that, so the application must prevent it.
func (e *End) NeedsFence(r *Request) bool {
	return slices.ContainsFunc(e.outstanding, func(earlier *Request) bool {
		overlaps := r.changesMemory() && r.Offset < earlier.Offset+earlier.Size && earlier.Offset < r.Offset+r.Size
		return earlier.Op == Read && (overlaps || r.Invalidates != 0)
	})
}

// Post reports a request that the QP has taken.
func (e *End) Post(r *Request) {
	peer := e.peer
	r.harms = e.model.harms
	r.Buffer.name = func() string { return e.Name + ", " + r.String() }
	e.outstanding = append(e.outstanding, r)
	peer.denies, peer.objects = peer.denies || r.Denied, peer.objects || r.Misaligned
	if r.Op != Send && r.Op != Bind && r.Size > 0 && peer.Exposed.revoked {
		r.Denied = true
	}
	if r.takesReceive() {
		peer.expect(r)
	}
	if r.ToGroup {
		e.grouped, peer.grouped = true, true
		e.expect(r)
	}
	if e.Transport != UD {
		peer.target.plan(r)
	}
}

// Completed reports a completion of the send queue. After a success, op and length are those that it gives.
func (e *End) Completed(id uint64, status Status, op Op, length int) {
	i := slices.IndexFunc(e.outstanding, func(r *Request) bool { return r.ID == id })
	if i < 0 {
		e.failf("request %d completed with %q, but is not outstanding", id, status)
		return
	}
	for _, earlier := range e.outstanding[:i] {
		if earlier.Signaled {
			e.failf("request %d completed before %v", id, earlier)
		}
		e.succeed(earlier)
	}
	r := e.outstanding[i]
	e.outstanding = e.outstanding[i+1:]
	switch {
	case status != Success:
		e.fail(r, status)
	case !r.Signaled:
		e.failf("%v is unsignaled, but made a completion", r)
	case op != r.Op || op == Read && length != r.Size:
		e.failf("%v completed as a %s of %d bytes", r, op, length)
	default:
		e.succeed(r)
	}
}

func (e *End) succeed(r *Request) {
	switch {
	case e.halted:
		e.failf("%v succeeded after an earlier one had failed", r)
	case e.Transport == RC && (r.Denied || r.Misaligned):
		e.failf("%v succeeded, although the peer had to refuse it", r)
	case r.result != nil && !r.Buffer.revoked && !r.Buffer.holds(0, r.result):
		e.failf("%v returned the wrong bytes", r)
	case r.Data != nil && !r.Buffer.revoked && !r.Buffer.holds(0, r.Data):
		e.failf("%v changed its source", r)
	}
	r.succeeded = true
	r.Buffer.retire()
	if e.Transport == RC {
		e.peer.target.confirm()
	}
}

func (e *End) fail(r *Request, status Status) {
	m, peer, wasHalted := e.model, e.peer, e.halted
	e.halted = true
	r.Buffer.retire()
	if wasHalted && status != Flushed {
		e.failf("%v ended with %q after an earlier one had failed", r, status)
	}
	if wasHalted {
		return
	}
	reliable := e.Transport == RC
	e.claim(fmt.Sprintf("%q for %v", status, r), reliable, func() bool {
		switch status {
		case Flushed:
			return e.down
		case LocalProtection:
			return r.Buffer.revoked
		case RemoteAccess:
			if reliable && r.Op == Read && peer.Exposed.revoked {
				return true // the peer refuses a READ that comes again, and stays up
			}
			return reliable && peer.down && (r.Denied || peer.Exposed.revoked || m.allows(ForcedAccessError))
		case RemoteInvalid:
			return reliable && peer.down && (r.Misaligned || r.rejected == TooLong)
		case RemoteOperation:
			return reliable && peer.down && r.rejected == LocalProtection
		case NoAnswer:
			return reliable && (peer.down || m.couldSpend(r, e.Retries+1))
		case NoReceive:
			return reliable && e.RNRLimit && r.takesReceive() && !r.Probe && (r.starved || m.allows(ForcedRNR))
		}
		return false
	})
}

// couldSpend reports whether each of so many attempts may have met a fault of its own.
func (m *Model) couldSpend(r *Request, attempts int) bool {
	harms := m.harms - r.harms
	if m.allows(Disorder) && !r.Probe {
		harms++ // a packet that is held back is counted only when it goes on
	}
	return harms >= attempts || m.allows(Slowness) && !r.Probe
}
