package conformance

import "github.com/softrdma/softrdma/conformance/protocol"

// An SRQ is a shared receive queue of the device. [Setup] gives it to a QP.
type SRQ struct {
	t      *T
	handle protocol.Handle
}

// SRQ returns an empty shared receive queue.
func (t *T) SRQ() *SRQ {
	t.Needs(protocol.HasSRQs)
	return &SRQ{t, t.call(protocol.Call{Verb: protocol.VerbCreateSRQ}).Object}
}

// PostRecv is like [QP.PostRecv].
func (s *SRQ) PostRecv(buffers ...Buffer) *Posted { return s.t.postRecv(nil, s.handle, buffers) }

// SetLimit asks for an event when fewer receives than that are left.
func (s *SRQ) SetLimit(limit int) {
	s.t.note(atAgent, "set the SRQ's limit to %d", limit)
	s.t.call(protocol.Call{Verb: protocol.VerbSetLimit, Object: s.handle, Limit: limit})
}

// A smallCQ is a completion queue that the agent polls only when a case asks.
type smallCQ struct {
	t      *T
	handle protocol.Handle
	size   int // as the device has rounded it
}

// smallCQ returns a CQ for about two completions.
func (t *T) smallCQ() *smallCQ {
	const most = 63 // a case fills it with one message at a time
	t.Needs(protocol.HasCQs)
	made := t.call(protocol.Call{Verb: protocol.VerbCreateCQ, Size: 2})
	t.Require(made.Size >= 2, "expected a CQ for at least 2 completions, saw one for %d", made.Size)
	if made.Size > most {
		t.Skipf("the device's smallest CQ holds %d completions, which is too many to fill", made.Size)
	}
	t.note(atAgent, "make a CQ for %d completions", made.Size)
	return &smallCQ{t, made.Object, made.Size}
}

// drain hands the CQ's completions to the case, once the device has dealt with the packets so far.
func (cq *smallCQ) drain() {
	cq.t.quiet()
	cq.t.collect(cq.t.call(protocol.Call{Verb: protocol.VerbPoll, Object: cq.handle}).Completions)
}
