package agent

import (
	"errors"
	"io"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/verbs"
)

func (a *Agent) arm(c *protocol.Call, _ *protocol.Reply) error {
	a.armed = true
	return a.recvCQ.Arm(c.SolicitedOnly)
}

func (a *Agent) poll(c *protocol.Call, r *protocol.Reply) error {
	if c.Object != 0 {
		cq, err := find[*verbs.CQ](a, c.Object)
		if err != nil {
			return err
		}
		return pollCQ(cq, r)
	}
	for _, object := range a.objects {
		if e, ok := object.(*endpoint); ok {
			e.poll(r)
		}
	}
	if err := errors.Join(pollCQ(a.sendCQ, r), pollCQ(a.recvCQ, r)); err != nil {
		return err
	}
	if a.armed {
		r.Notified, _ = inside.Of(a.recvCQ).PollEvent() // the polls above would have failed too
	}
	return a.pollEvents(r)
}

func pollCQ(cq *verbs.CQ, r *protocol.Reply) error {
	var done [QueueDepth]verbs.Completion
	n, err := cq.Poll(done[:])
	for _, c := range done[:n] {
		r.Completions = append(r.Completions, completion(c))
	}
	return err
}

// completion leaves out what is undefined after a failure, where an adapter may have put anything.
func completion(c verbs.Completion) protocol.Completion {
	out := protocol.Completion{ID: int(c.ID), Status: protocol.Status(c.Status), QPN: c.QPN}
	if c.Status != verbs.Success {
		return out
	}
	out.Op, out.Length, out.SrcQPN = protocol.Op(c.Op), c.Len, c.SrcQPN
	if c.HasImm {
		out.Imm = &c.Imm
	}
	if c.HasInvalidated {
		out.Invalidated = &c.Invalidated
	}
	return out
}

// pollEvents passes over the events that the protocol has no name for, such as those of the port.
func (a *Agent) pollEvents(r *protocol.Reply) error {
	for range QueueDepth {
		e, found, err := inside.Of(a.device).PollEvent()
		if !found {
			return err
		}
		var object io.Closer
		switch {
		case e.QP != nil:
			object = e.QP
		case e.SRQ != nil:
			object = e.SRQ
		case e.CQ != nil:
			object = e.CQ
		}
		kind := protocol.EventKind(e.Kind)
		if _, err := kind.MarshalText(); err == nil && object != nil {
			r.Events = append(r.Events, protocol.Event{Kind: kind, Object: a.handleOf(object)})
		}
	}
	return nil
}
