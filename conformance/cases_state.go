package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// deaf returns a case's body. A QP in a state before RTR drops a request, and keeps nothing of it.
func deaf(state verbs.State) func(*T) {
	return func(t *T) {
		qp := t.RC(in(state))
		qp.Inject(Write(0, t.Buffer(8).Remote(), t.Data(8)))
		qp.ExpectNothing()
		qp.MoveTo(verbs.StateRTS)
		alive(t, qp, 0)
	}
}

// stateCases are about what a QP does in each of its states.
var stateCases = []Case{
	{"state/reset/drops", "A QP in RESET drops requests in silence.", deaf(verbs.StateReset)},
	{"state/init/drops", "A QP in INIT drops requests in silence.", deaf(verbs.StateInit)},
	{"state/init/keeps-receives", "A receive that is posted in INIT serves the first SEND after RTR.", func(t *T) {
		qp, data := t.RC(in(verbs.StateInit)), t.Data(8)
		r := qp.PostRecv(t.Buffer(8))
		qp.MoveTo(verbs.StateRTR)
		qp.Inject(Send(0, data))
		r.Receives(data)
		qp.IgnoreRest()
	}},
	{"state/rtr/responds", "A QP in RTR is a whole responder: it acknowledges, and answers READs.", func(t *T) {
		qp, b := t.RC(in(verbs.StateRTR)), t.Buffer(8)
		alive(t, qp, 0)
		qp.Inject(Read(1, b.Remote(), 8))
		qp.Expect(Response(1, b.Bytes()))
	}},
	{"state/rtr/established", "The first request that reaches a QP in RTR raises the event \"communication established\", once.", func(t *T) {
		qp := t.RC(in(verbs.StateRTR))
		alive(t, qp, 0)
		qp.ExpectEvent(verbs.EventCommEstablished)
		alive(t, qp, 1)
		qp.ExpectNoEvent(verbs.EventCommEstablished)
	}},
	{"state/sqd/responds", "A QP in SQD still serves its peer.", func(t *T) {
		alive(t, t.RC(in(verbs.StateSQD)), 0)
	}},
	{"state/sqd/drains", "In SQD the requests in progress complete, and only then comes the event that the queue has drained.", func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.MoveTo(verbs.StateSQD)
		qp.ExpectNoEvent(verbs.EventSQDrained)
		qp.Inject(Ack(0))
		w.Succeeds()
		qp.ExpectEvent(verbs.EventSQDrained)
	}},
	{"state/sqd/retries", "In SQD a request in progress is still retried.", func(t *T) {
		qp := t.RC()
		w, message := sends(t, qp, 0, 8)
		qp.MoveTo(verbs.StateSQD)
		qp.Inject(Nak(0, wire.NakSequence))
		qp.Expect(message)
		qp.Inject(Ack(0))
		w.Succeeds()
	}},
	{"state/sqd/holds", "Work that is posted in SQD waits, and starts at the return to RTS.", func(t *T) {
		qp := t.RC(in(verbs.StateSQD))
		w := qp.Post(Work{})
		qp.ExpectEvent(verbs.EventSQDrained)
		qp.ExpectNothing()
		qp.MoveTo(verbs.StateRTS)
		qp.Expect(Send(0, nil))
		qp.Inject(Ack(0))
		w.Succeeds()
	}},
	{"state/error/drops", "A QP in ERR drops requests in silence.", func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		qp.MoveTo(verbs.StateError)
		qp.Inject(Write(0, b.Remote(), t.Data(8)), Read(1, b.Remote(), 8))
		qp.ExpectNothing()
	}},
	{"state/error/flushes", "The move to ERR flushes both queues, each in order, with the requests in progress.", func(t *T) {
		qp := t.RC()
		first, _ := sends(t, qp, 0, 8)
		posted := []*Posted{first, reads(t, qp, 1, 8), qp.PostRecv(), qp.PostRecv()}
		qp.MoveTo(verbs.StateError)
		for _, p := range posted {
			p.Completes(verbs.Flushed)
		}
	}},
	{"state/error/half-filled", "The move to ERR flushes a receive that holds part of a message.", func(t *T) {
		qp := t.RC()
		r := qp.PostRecv(t.Buffer(2 * MTU))
		qp.Inject(Op(wire.RCSendFirst, 0).Data(t.Data(MTU)).AckReq(true))
		qp.Expect(Ack(0))
		qp.MoveTo(verbs.StateError)
		r.Completes(verbs.Flushed)
	}},
	{"state/error/late-send", "A SEND that is posted in ERR is flushed, and never reaches the wire.", func(t *T) {
		qp := t.RC()
		qp.MoveTo(verbs.StateError)
		qp.Post(Work{}).Completes(verbs.Flushed)
	}},
	{"state/error/late-receive", "A receive that is posted in ERR is flushed.", func(t *T) {
		qp := t.RC()
		early := qp.PostRecv()
		qp.MoveTo(verbs.StateError)
		early.Completes(verbs.Flushed)
		t.Settle()
		qp.PostRecv().Completes(verbs.Flushed)
	}},
	{"state/error/solicited", "A completion with an error counts as solicited, and so wakes a CQ that is armed for those.", func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		t.ArmSolicited()
		qp.MoveTo(verbs.StateError)
		r.Completes(verbs.Flushed)
		t.ExpectNotified(true)
	}},
	{"state/reset/forgets", "RESET forgets the message in progress, the MSN and both PSNs, so the QP can be connected anew.", func(t *T) {
		qp, b, data := t.RC(), t.Buffer(2*MTU), t.Data(MTU)
		qp.Inject(Write(0, far, nil), Op(wire.RCWriteFirst, 1).At(b.Remote(), 2*MTU).Data(data).AckReq(true))
		qp.Expect(Ack(1))
		b.Expect(data)
		qp.MoveTo(verbs.StateReset)
		qp.MoveTo(verbs.StateRTS, func(s *Setup) { s.RecvPSN, s.SendPSN = 77, 99 })
		qp.Inject(Write(0, far, nil))
		qp.Expect(Ack(0).MSN(1))
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Ack(0))
		w.Succeeds()
	}},
	{"state/reset/discards-sends", "RESET discards a request in progress without a completion, and the next connection sends nothing of it.", func(t *T) {
		qp := t.RC()
		sends(t, qp, 0, 8)
		qp.MoveTo(verbs.StateReset)
		qp.MoveTo(verbs.StateRTS)
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Ack(0))
		w.Succeeds()
	}},
	{"state/reset/discards-receives", "RESET discards receives without completions, so none is left for the next connection.", func(t *T) {
		qp := t.RC()
		qp.PostRecv(t.Buffer(8))
		qp.MoveTo(verbs.StateReset)
		qp.MoveTo(verbs.StateRTS)
		qp.Inject(Send(0, t.Data(8)))
		qp.Expect(Nak(0, wire.RNRNak(qp.Setup().MinRNRTimer)))
	}},
	{"state/destroyed", "Requests for a QP that has been destroyed are dropped in silence.", func(t *T) {
		qp := t.RC()
		alive(t, qp, 0)
		qp.Close()
		qp.Inject(Write(1, t.Buffer(8).Remote(), t.Data(8)))
		qp.ExpectNothing()
	}},
	{"state/independent", "The failure of one QP does not touch another that shares its CQs and its peer.", func(t *T) {
		broken, other, data := t.RC(), t.RC(), t.Data(2*MTU)
		r, packets := other.PostRecv(t.Buffer(2*MTU)), other.Cut(Send(0, data))
		other.Inject(packets[0])
		broken.Inject(Read(0, far, 8))
		refuses(broken, 0, wire.NakRemoteAccess)
		other.Inject(packets[1])
		other.Expect(Ack(1))
		r.Receives(data)
	}},
}

// nearWrap has both directions pass from the largest PSN to 0 between their packets 1 and 2.
func nearWrap(s *Setup) { s.RecvPSN, s.SendPSN = wire.MaxPSN-1, wire.MaxPSN-1 }

// wrapCases are about the end of the PSNs.
var wrapCases = []Case{
	{"wrap/responder/write", "A message that the responder takes may span the wrap from PSN 0xffffff to 0.", func(t *T) {
		qp, b, data := t.RC(nearWrap), t.Buffer(4*MTU), t.Data(4*MTU)
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(3))
		b.Expect(data)
	}},
	{"wrap/responder/read", "A READ's responses may span the wrap, and it can be retried afterwards.", func(t *T) {
		qp, b := t.RC(nearWrap), t.Buffer(4*MTU)
		for range 2 {
			qp.Inject(Read(0, b.Remote(), b.Len()))
			qp.Expect(Response(0, b.Bytes()))
		}
		alive(t, qp, 4)
	}},
	{"wrap/responder/gap", "A small PSN after the wrap is early, and no duplicate, while a large one is expected.", func(t *T) {
		qp := t.RC(nearWrap)
		qp.Inject(Write(3, far, nil))
		qp.Expect(Nak(0, wire.NakSequence))
	}},
	{"wrap/responder/duplicate", "A large PSN before the wrap is a duplicate while 0 is expected, and its ACK names 0xffffff.", func(t *T) {
		qp := t.RC(nearWrap)
		alive(t, qp, 0)
		alive(t, qp, 1)
		qp.Inject(Write(1, t.Buffer(8).Remote(), t.Data(8)))
		qp.Expect(Ack(1))
	}},
	{"wrap/requester/ack", "A requester's PSNs wrap, and an ACK after the wrap covers the requests before it.", func(t *T) {
		qp := t.RC(nearWrap)
		first, _ := sends(t, qp, 0, 8)
		second, _ := sends(t, qp, 1, 2*MTU)
		qp.Inject(Ack(2))
		first.Succeeds()
		second.Succeeds()
	}},
	{"wrap/requester/nak", "A NAK sends a requester back across the wrap.", func(t *T) {
		qp := t.RC(nearWrap)
		w, message := sends(t, qp, 0, 4*MTU)
		qp.Inject(Nak(1, wire.NakSequence))
		resends(qp, message, 1)
		qp.Inject(Ack(3))
		w.Succeeds()
	}},
	{"wrap/requester/read", "A requester takes READ responses across the wrap.", func(t *T) {
		qp, data := t.RC(nearWrap), t.Data(4*MTU)
		w := reads(t, qp, 0, len(data))
		qp.Inject(Response(0, data))
		w.Receives(data)
		sends(t, qp, 4, 8)
	}},
	{"wrap/uc", "A UC message may span the wrap.", func(t *T) {
		qp, data := t.UC(nearWrap), t.Data(4*MTU)
		r := qp.PostRecv(t.Buffer(4 * MTU))
		qp.Inject(Send(0, data))
		r.Receives(data)
	}},
}
