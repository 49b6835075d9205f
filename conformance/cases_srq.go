package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

func on(srq *SRQ) func(*Setup) { return func(s *Setup) { s.SRQ = srq } }

// srqCases are about shared receive queues.
var srqCases = []Case{{
	Name: "srq/shared",
	Rule: "QPs take an SRQ's receives in order, and each completion names the QP that took it.",
	Run: func(t *T) {
		srq := t.SRQ()
		qps := []*QP{t.RC(on(srq)), t.RC(on(srq))}
		receives := []*Posted{srq.PostRecv(t.Buffer(8)), srq.PostRecv(t.Buffer(8))}
		for i, r := range receives {
			qp, data := qps[1-i], t.Data(8)
			qp.Inject(Send(0, data))
			qp.Expect(Ack(0))
			t.Require(r.Receives(data).QPN == qp.Number(), "expected the number of the QP that got the SEND, saw another")
		}
	},
}, {
	Name: "srq/interleaved",
	Rule: "A message keeps its receive, while another QP's message takes the next and ends first.",
	Run: func(t *T) {
		srq, long, short := t.SRQ(), t.Data(2*t.MTU()), t.Data(8)
		a, b := t.RC(on(srq)), t.RC(on(srq))
		first, second, packets := srq.PostRecv(t.Buffer(2*t.MTU())), srq.PostRecv(t.Buffer(8)), a.Cut(Send(0, long))
		a.Inject(packets[0].AckReq(true))
		a.Expect(Ack(0))
		b.Inject(Send(0, short))
		b.Expect(Ack(0))
		second.Receives(short)
		a.Inject(packets[1])
		a.Expect(Ack(1))
		first.Receives(long)
	},
}, {
	Name: "srq/empty",
	Rule: "An empty SRQ means an RNR NAK, until a receive is posted to it.",
	Run: func(t *T) {
		srq := t.SRQ()
		qp := t.RC(on(srq))
		qp.Inject(Send(0, nil))
		qp.Expect(Nak(0, wire.RNRNak(qp.Setup().MinRNRTimer)))
		r := srq.PostRecv()
		qp.Inject(Send(0, nil))
		qp.Expect(Ack(0))
		r.Receives(nil)
	},
}, {
	Name: "srq/no-credits",
	Rule: "A QP on an SRQ cannot count its receives, so its ACKs have the credit code for \"none given\".",
	Run: func(t *T) {
		qp := t.RC(on(t.SRQ()))
		qp.Inject(poke(t, 0))
		qp.Expect(Nak(0, wire.Ack))
	},
}, {
	Name: "srq/limit",
	Rule: "The limit event comes when fewer receives than the limit are left, and only once.",
	Run: func(t *T) {
		srq := t.SRQ()
		qp, receives := t.RC(on(srq)), []*Posted{srq.PostRecv(), srq.PostRecv(), srq.PostRecv()}
		srq.SetLimit(2)
		for psn, check := range []func(verbs.EventKind){srq.ExpectNoEvent, srq.ExpectEvent, srq.ExpectNoEvent} {
			qp.Inject(Send(psn, nil))
			qp.Expect(Ack(psn))
			receives[psn].Receives(nil)
			check(verbs.EventSRQLimit)
		}
	},
}, {
	Name: "srq/error-keeps",
	Rule: "A QP that fails leaves the SRQ's receives to the others.",
	Run: func(t *T) {
		srq := t.SRQ()
		broken, other, r := t.RC(on(srq)), t.RC(on(srq)), srq.PostRecv()
		broken.MoveTo(verbs.StateError)
		other.Inject(Send(0, nil))
		other.Expect(Ack(0))
		r.Receives(nil)
	},
}, {
	Name: "srq/error-flushes-own",
	Rule: "A QP that fails completes the receive that it had taken from the SRQ, so that its buffer is not lost.",
	Run: func(t *T) {
		srq := t.SRQ()
		qp, r := t.RC(on(srq)), srq.PostRecv(t.Buffer(2*t.MTU()))
		qp.Inject(Op(wire.RCSendFirst, 0).Data(t.Data(t.MTU())).AckReq(true))
		qp.Expect(Ack(0))
		qp.MoveTo(verbs.StateError)
		r.Completes(verbs.Flushed)
	},
}, {
	Name: "srq/last-wqe",
	Rule: "A QP on an SRQ that enters ERR raises the event that it will take no more receives.",
	Run: func(t *T) {
		qp := t.RC(on(t.SRQ()))
		qp.MoveTo(verbs.StateError)
		qp.ExpectEvent(verbs.EventLastWQE)
	},
}, {
	Name: "srq/datagram",
	Rule: "A UD QP can take its receives from an SRQ.",
	Run: func(t *T) {
		srq, data := t.SRQ(), t.Data(8)
		qp, r := t.UD(on(srq)), srq.PostRecv(t.Buffer(64))
		qp.Inject(Send(0, data))
		r.Receives(data)
	},
}, {
	Name: "srq/write-immediate",
	Rule: "A WRITE with immediate data takes its receive from the SRQ, and a plain WRITE takes none.",
	Run: func(t *T) {
		srq := t.SRQ()
		qp, first, second := t.RC(on(srq)), srq.PostRecv(), srq.PostRecv()
		qp.Inject(poke(t, 0), poke(t, 1).Imm(6))
		qp.Expect(Ack(1))
		reportsWrite(t, first, 4, 6)
		second.Pending()
	},
}, {
	Name: "srq/duplicate",
	Rule: "A duplicate SEND takes no receive from the SRQ, so the next one is left for another QP.",
	Run: func(t *T) {
		srq := t.SRQ()
		a, b, first, second := t.RC(on(srq)), t.RC(on(srq)), srq.PostRecv(), srq.PostRecv()
		for _, qp := range []*QP{a, a, b} {
			qp.Inject(Send(0, nil))
			qp.Expect(Ack(0))
		}
		first.Receives(nil)
		t.Require(second.Receives(nil).QPN == b.Number(), "expected the second QP to take the second receive, saw the first")
	},
}}
