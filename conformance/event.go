package conformance

import (
	"slices"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
)

// poll collects what the application has been told, and reports whether there was anything.
func (t *T) poll() bool {
	r := t.call(protocol.Call{Verb: protocol.VerbPoll})
	t.collect(r.Completions)
	for _, e := range r.Events {
		t.note(atAgent, "event: %v", verbs.EventKind(e.Kind))
	}
	for _, n := range r.Notices {
		t.note(atAgent, "told: %s", describeNotice(n))
	}
	t.notices = append(t.notices, r.Notices...)
	if r.Notified {
		t.note(atAgent, "the receive CQ has an event")
	}
	t.events = append(t.events, r.Events...)
	t.notified = t.notified || r.Notified
	t.Require(len(t.completions)+len(t.events)+len(t.notices) < maxPackets, "the device does not stop giving completions or events")
	return len(r.Completions)+len(r.Events)+len(r.Notices) > 0 || r.Notified
}

func (t *T) collect(completions []protocol.Completion) {
	for _, from := range completions {
		c := verbs.Completion{
			ID: uint64(from.ID), Status: verbs.Status(from.Status), Op: verbs.Op(from.Op), QPN: from.QPN, Len: from.Length, SrcQPN: from.SrcQPN,
		}
		if c.HasImm = from.Imm != nil; c.HasImm {
			c.Imm = *from.Imm
		}
		if c.HasInvalidated = from.Invalidated != nil; c.HasInvalidated {
			c.Invalidated = *from.Invalidated
		}
		if p := t.postedAs(c.ID); p != nil {
			p.finished = true
		}
		t.note(atAgent, "saw %s", t.describeCompletion(c))
		t.completions = append(t.completions, c)
	}
}

// ExpectEvent waits for an asynchronous event of the QP. Events that no case asks about are ignored.
func (qp *QP) ExpectEvent(kind verbs.EventKind) {
	qp.t.expectEvent(kind, qp.handle)
}

// ExpectNoEvent requires that the QP has had no such event, or no further one.
func (qp *QP) ExpectNoEvent(kind verbs.EventKind) {
	qp.t.expectNoEvent(kind, qp.handle)
}

// ExpectEvent is like [QP.ExpectEvent].
func (s *SRQ) ExpectEvent(kind verbs.EventKind) {
	s.t.expectEvent(kind, s.handle)
}

// ExpectNoEvent is like [QP.ExpectNoEvent].
func (s *SRQ) ExpectNoEvent(kind verbs.EventKind) {
	s.t.expectNoEvent(kind, s.handle)
}

// findEvent returns the index of an event among those that have come, or -1.
func (t *T) findEvent(kind verbs.EventKind, object protocol.Handle) int {
	return slices.IndexFunc(t.events, func(e protocol.Event) bool { return e.Kind == protocol.EventKind(kind) && e.Object == object })
}

func (t *T) expectEvent(kind verbs.EventKind, object protocol.Handle) {
	t.Needs(protocol.HasEvents)
	came := func() bool { return t.findEvent(kind, object) >= 0 }
	t.Require(t.await(func() bool { return came() || t.poll() && came() }), "expected the event %q, saw none", kind)
	i := t.findEvent(kind, object)
	t.events = slices.Delete(t.events, i, i+1)
}

func (t *T) expectNoEvent(kind verbs.EventKind, object protocol.Handle) {
	t.Needs(protocol.HasEvents)
	t.quiet()
	t.poll()
	t.Require(t.findEvent(kind, object) < 0, "expected no event %q, saw one", kind)
}

// ArmSolicited asks the CQ of all the case's receives for an event at the next solicited completion.
func (t *T) ArmSolicited() { t.arm(true) }

func (t *T) arm(solicitedOnly bool) {
	t.Needs(protocol.HasSolicited)
	t.note(atAgent, "arm the receive CQ for %s completions", map[bool]string{true: "solicited", false: "all"}[solicitedOnly])
	t.notified = false
	t.call(protocol.Call{Verb: protocol.VerbArm, SolicitedOnly: solicitedOnly})
}

// ExpectNotified requires that the event which [T.ArmSolicited] asked for comes, or that it has not come.
func (t *T) ExpectNotified(notified bool) {
	if notified {
		t.Require(t.await(func() bool { return t.notified || t.poll() && t.notified }), "expected an event of the CQ, saw none")
		return
	}
	t.quiet()
	t.poll()
	t.Require(!t.notified, "expected no event of the CQ, saw one")
}
