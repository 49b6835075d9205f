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
var stateCases = []Case{{
	Name: "state/reset/drops",
	Rule: "A QP in RESET drops requests in silence.",
	Run:  deaf(verbs.StateReset),
}, {
	Name: "state/init/drops",
	Rule: "A QP in INIT drops requests in silence.",
	Run:  deaf(verbs.StateInit),
}, {
	Name: "state/init/keeps-receives",
	Rule: "A receive that is posted in INIT serves the first SEND after RTR.",
	Run: func(t *T) {
		qp, data := t.RC(in(verbs.StateInit)), t.Data(8)
		r := qp.PostRecv(t.Buffer(8))
		qp.MoveTo(verbs.StateRTR)
		qp.Inject(Send(0, data))
		r.Receives(data)
		qp.IgnoreRest()
	},
}, {
	Name: "state/rtr/responds",
	Rule: "A QP in RTR is a whole responder: it acknowledges, and answers READs.",
	Run: func(t *T) {
		qp, b := t.RC(in(verbs.StateRTR)), t.Buffer(8)
		alive(t, qp, 0)
		qp.Inject(Read(1, b.Remote(), 8))
		qp.Expect(Response(1, b.Bytes()))
	},
}, {
	Name: "state/rtr/established",
	Rule: "The first request that reaches a QP in RTR raises the event \"communication established\", once.",
	Run: func(t *T) {
		qp := t.RC(in(verbs.StateRTR))
		alive(t, qp, 0)
		qp.ExpectEvent(verbs.EventCommEstablished)
		alive(t, qp, 1)
		qp.ExpectNoEvent(verbs.EventCommEstablished)
	},
}, {
	Name: "state/sqd/responds",
	Rule: "A QP in SQD still serves its peer.",
	Run: func(t *T) {
		alive(t, t.RC(in(verbs.StateSQD)), 0)
	},
}, {
	Name: "state/sqd/drains",
	Rule: "In SQD the requests in progress complete, and only then comes the event that the queue has drained.",
	Run: func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.MoveTo(verbs.StateSQD)
		qp.ExpectNoEvent(verbs.EventSQDrained)
		qp.Inject(Ack(0))
		w.Succeeds()
		qp.ExpectEvent(verbs.EventSQDrained)
	},
}, {
	Name: "state/sqd/retries",
	Rule: "In SQD a request in progress is still retried.",
	Run: func(t *T) {
		qp := t.RC()
		w, message := sends(t, qp, 0, 8)
		qp.MoveTo(verbs.StateSQD)
		qp.Inject(Nak(0, wire.NakSequence))
		qp.Expect(message)
		qp.Inject(Ack(0))
		w.Succeeds()
	},
}, {
	Name: "state/sqd/holds",
	Rule: "Work that is posted in SQD waits, and starts at the return to RTS.",
	Run: func(t *T) {
		qp := t.RC(in(verbs.StateSQD))
		w := qp.Post(Work{})
		qp.ExpectEvent(verbs.EventSQDrained)
		qp.ExpectNothing()
		qp.MoveTo(verbs.StateRTS)
		qp.Expect(Send(0, nil))
		qp.Inject(Ack(0))
		w.Succeeds()
	},
}, {
	Name: "state/error/drops",
	Rule: "A QP in ERR drops requests in silence.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		qp.MoveTo(verbs.StateError)
		qp.Inject(Write(0, b.Remote(), t.Data(8)), Read(1, b.Remote(), 8))
		qp.ExpectNothing()
	},
}, {
	Name: "state/error/flushes",
	Rule: "The move to ERR flushes both queues, each in order, with the requests in progress.",
	Run: func(t *T) {
		qp := t.RC()
		first, _ := sends(t, qp, 0, 8)
		posted := []*Posted{first, reads(t, qp, 1, 8), qp.PostRecv(), qp.PostRecv()}
		qp.MoveTo(verbs.StateError)
		for _, p := range posted {
			p.Completes(verbs.Flushed)
		}
	},
}, {
	Name: "state/error/half-filled",
	Rule: "The move to ERR flushes a receive that holds part of a message.",
	Run: func(t *T) {
		qp := t.RC()
		r := qp.PostRecv(t.Buffer(2 * t.MTU()))
		qp.Inject(Op(wire.RCSendFirst, 0).Data(t.Data(t.MTU())).AckReq(true))
		qp.Expect(Ack(0))
		qp.MoveTo(verbs.StateError)
		r.Completes(verbs.Flushed)
	},
}, {
	Name: "state/error/late-send",
	Rule: "A SEND that is posted in ERR is flushed, and never reaches the wire.",
	Run: func(t *T) {
		qp := t.RC()
		qp.MoveTo(verbs.StateError)
		qp.Post(Work{}).Completes(verbs.Flushed)
	},
}, {
	Name: "state/error/late-receive",
	Rule: "A receive that is posted in ERR is flushed.",
	Run: func(t *T) {
		qp := t.RC()
		early := qp.PostRecv()
		qp.MoveTo(verbs.StateError)
		early.Completes(verbs.Flushed)
		t.Settle()
		qp.PostRecv().Completes(verbs.Flushed)
	},
}, {
	Name: "state/error/solicited",
	Rule: "A completion with an error counts as solicited, and so wakes a CQ that is armed for those.",
	Run: func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		t.ArmSolicited()
		qp.MoveTo(verbs.StateError)
		r.Completes(verbs.Flushed)
		t.ExpectNotified(true)
	},
}, {
	Name: "state/reset/forgets",
	Rule: "RESET forgets the message in progress, the MSN and both PSNs, so the QP can be connected anew.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(2*t.MTU()), t.Data(t.MTU())
		qp.Inject(poke(t, 0), Op(wire.RCWriteFirst, 1).At(b.Remote(), 2*t.MTU()).Data(data).AckReq(true))
		qp.Expect(Ack(1))
		b.Expect(data)
		qp.MoveTo(verbs.StateReset)
		qp.MoveTo(verbs.StateRTS, func(s *Setup) { s.RecvPSN, s.SendPSN = 77, 99 })
		qp.Inject(poke(t, 0))
		qp.Expect(Ack(0).MSN(1))
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Ack(0))
		w.Succeeds()
	},
}, {
	Name: "state/reset/discards-sends",
	Rule: "RESET discards a request in progress without a completion, and the next connection sends nothing of it.",
	Run: func(t *T) {
		qp := t.RC()
		sends(t, qp, 0, 8)
		qp.MoveTo(verbs.StateReset)
		qp.MoveTo(verbs.StateRTS)
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Ack(0))
		w.Succeeds()
	},
}, {
	Name: "state/reset/discards-receives",
	Rule: "RESET discards receives without completions, so none is left for the next connection.",
	Run: func(t *T) {
		qp := t.RC()
		qp.PostRecv(t.Buffer(8))
		qp.MoveTo(verbs.StateReset)
		qp.MoveTo(verbs.StateRTS)
		qp.Inject(Send(0, t.Data(8)))
		qp.Expect(Nak(0, wire.RNRNak(qp.Setup().MinRNRTimer)))
	},
}, {
	Name: "state/destroyed",
	Rule: "Requests for a QP that has been destroyed are dropped in silence.",
	Run: func(t *T) {
		qp := t.RC()
		alive(t, qp, 0)
		qp.Close()
		qp.Inject(Write(1, t.Buffer(8).Remote(), t.Data(8)))
		qp.ExpectNothing()
	},
}, {
	Name: "state/independent",
	Rule: "The failure of one QP does not touch another that shares its CQs and its peer.",
	Run: func(t *T) {
		broken, other, data := t.RC(), t.RC(), t.Data(2*t.MTU())
		r, packets := other.PostRecv(t.Buffer(2*t.MTU())), other.Cut(Send(0, data))
		other.Inject(packets[0])
		broken.Inject(Read(0, far, 8))
		refuses(broken, 0, wire.NakRemoteAccess)
		other.Inject(packets[1])
		other.Expect(Ack(1))
		r.Receives(data)
	},
}}
