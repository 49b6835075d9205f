// Package check finds the mistakes that a device lets pass until a bad day. It is the sanitizer behind
// --check and verbs.Options.Check.
//
// A front end tells the checker of each region, queue and send request, with the call stack that made
// it. The checker reports only what no correct program can have done: a buffer that changed before the
// peer could have had it, a region closed under a request that has not left. Whether such a mistake
// shows would depend on timing, so the checker also plays the slowest adapter that the specification
// allows, and holds requests back until their program waits for them (see [Program]).
//
// Like the transport, the package does no I/O and reads no clock. The device's lock guards it.
package check

import (
	"fmt"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/roce"
)

// A Checker watches one device.
type Checker struct {
	report  func(diag.Diagnostic)
	regions map[uint32]*Region // by key
	qps     map[uint32]*QP     // by number
	shared  map[sharing]int    // the number of QPs
	scratch []byte
	segment [1]roce.Segment
}

// New returns a checker that gives its findings to report, which must not block.
func New(report func(diag.Diagnostic)) *Checker {
	return &Checker{report: report, regions: map[uint32]*Region{}, qps: map[uint32]*QP{}, shared: map[sharing]int{}}
}

// An Origin says who made an object, and where.
type Origin struct {
	Process string
	Stack   *diag.Stack
}

// Leaked notes an object that its program never destroyed.
func (c *Checker) Leaked(object string, made Origin) {
	c.report(diag.Diagnostic{
		Kind: diag.Leak, Process: made.Process, Message: object + " was never destroyed",
		Events: []diag.Event{{What: "It was made", Stack: made.Stack}},
	})
}

// A CQ compares a completion queue with the work queues that feed it.
type CQ struct {
	Made Origin
	Size int // as the program asked for it
	fed  int
}

// A sharing is an SRQ whose receives complete in a CQ.
type sharing struct {
	srq *roce.SRQ
	cq  *CQ
}

func (c *Checker) feed(cq *CQ, depth int, by *QP) {
	before := cq.fed
	if cq.fed += depth; before <= cq.Size && cq.fed > cq.Size {
		c.report(diag.Diagnostic{
			Kind: diag.SmallCQ, Process: by.Made.Process, Object: by.name(),
			Message: fmt.Sprintf("a CQ of %d entries is fed by queues of %d", cq.Size, cq.fed),
			Events:  []diag.Event{{What: "The QP that passed its size was made", Stack: by.Made.Stack}, {What: "The CQ was made", Stack: cq.Made.Stack}},
		})
	}
}

// An extent is a range of addresses.
type extent struct{ start, end uint64 }

func newExtent(addr, length uint64) extent { return extent{addr, max(addr+length, addr)} }

func (a extent) overlaps(b extent) bool { return max(a.start, b.start) < min(a.end, b.end) }
