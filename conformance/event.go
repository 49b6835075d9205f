package conformance

import (
	"slices"

	"github.com/softrdma/softrdma/internal/agent"
	"github.com/softrdma/softrdma/verbs"
)

// poll collects what the application has been told, and reports whether there was anything.
func (t *T) poll() bool {
	r := t.call(agent.Call{Verb: agent.Poll})
	for _, c := range r.Completions {
		t.note(atAgent, "saw %s", t.describeCompletion(c))
	}
	for _, e := range r.Events {
		t.note(atAgent, "event: %v", e.Kind)
	}
	for _, n := range r.Notices {
		t.note(atAgent, "told: %s", describeNotice(n))
	}
	t.notices = append(t.notices, r.Notices...)
	if r.Notified {
		t.note(atAgent, "the receive CQ has an event")
	}
	t.completions, t.events = append(t.completions, r.Completions...), append(t.events, r.Events...)
	t.notified = t.notified || r.Notified
	t.Require(len(t.completions)+len(t.events)+len(t.notices) < maxPackets, "the device does not stop giving completions or events")
	return len(r.Completions)+len(r.Events)+len(r.Notices) > 0 || r.Notified
}

// ExpectEvent waits for an asynchronous event of the QP. Events that no case asks about are ignored.
func (qp *QP) ExpectEvent(kind verbs.EventKind) {
	qp.t.expectEvent(agent.Event{Kind: kind, Object: qp.handle})
}

// ExpectNoEvent requires that the QP has had no such event, or no further one.
func (qp *QP) ExpectNoEvent(kind verbs.EventKind) {
	qp.t.expectNoEvent(agent.Event{Kind: kind, Object: qp.handle})
}

// ExpectEvent is like [QP.ExpectEvent].
func (s *SRQ) ExpectEvent(kind verbs.EventKind) {
	s.t.expectEvent(agent.Event{Kind: kind, Object: s.handle})
}

// ExpectNoEvent is like [QP.ExpectNoEvent].
func (s *SRQ) ExpectNoEvent(kind verbs.EventKind) {
	s.t.expectNoEvent(agent.Event{Kind: kind, Object: s.handle})
}

func (t *T) expectEvent(e agent.Event) {
	came := func() bool { return slices.Contains(t.events, e) }
	t.Require(t.await(func() bool { return came() || t.poll() && came() }), "expected the event %q, saw none", e.Kind)
	i := slices.Index(t.events, e)
	t.events = slices.Delete(t.events, i, i+1)
}

func (t *T) expectNoEvent(e agent.Event) {
	t.quiet()
	t.poll()
	t.Require(!slices.Contains(t.events, e), "expected no event %q, saw one", e.Kind)
}

// ArmSolicited asks the CQ of all the case's receives for an event at the next solicited completion.
func (t *T) ArmSolicited() {
	t.note(atAgent, "arm the receive CQ for solicited completions")
	t.notified = false
	t.call(agent.Call{Verb: agent.Arm})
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
