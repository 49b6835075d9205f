package conformance

import "github.com/softrdma/softrdma/wire"

// nearWrap has both directions pass from the largest PSN to 0 between their packets 1 and 2.
func nearWrap(s *Setup) { s.RecvPSN, s.SendPSN = wire.MaxPSN-1, wire.MaxPSN-1 }

// wrapCases are about the end of the PSNs.
var wrapCases = []Case{{
	Name: "wrap/responder/write",
	Rule: "A message that the responder takes may span the wrap from PSN 0xffffff to 0.",
	Run: func(t *T) {
		qp, b, data := t.RC(nearWrap), t.Buffer(4*t.MTU()), t.Data(4*t.MTU())
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(3))
		b.Expect(data)
	},
}, {
	Name: "wrap/responder/read",
	Rule: "A READ's responses may span the wrap, and it can be retried afterwards.",
	Run: func(t *T) {
		qp, b := t.RC(nearWrap), t.Buffer(4*t.MTU())
		for range 2 {
			qp.Inject(Read(0, b.Remote(), b.Len()))
			qp.Expect(Response(0, b.Bytes()))
		}
		alive(t, qp, 4)
	},
}, {
	Name: "wrap/responder/gap",
	Rule: "A small PSN after the wrap is early, and no duplicate, while a large one is expected.",
	Run: func(t *T) {
		qp := t.RC(nearWrap)
		qp.Inject(poke(t, 3))
		qp.Expect(Nak(0, wire.NakSequence))
	},
}, {
	Name: "wrap/responder/duplicate",
	Rule: "A large PSN before the wrap is a duplicate while 0 is expected, and its ACK names 0xffffff.",
	Run: func(t *T) {
		qp := t.RC(nearWrap)
		alive(t, qp, 0)
		alive(t, qp, 1)
		qp.Inject(Write(1, t.Buffer(8).Remote(), t.Data(8)))
		qp.Expect(Ack(1))
	},
}, {
	Name: "wrap/requester/ack",
	Rule: "A requester's PSNs wrap, and an ACK after the wrap covers the requests before it.",
	Run: func(t *T) {
		qp := t.RC(nearWrap)
		first, _ := sends(t, qp, 0, 8)
		second, _ := sends(t, qp, 1, 2*t.MTU())
		qp.Inject(Ack(2))
		first.Succeeds()
		second.Succeeds()
	},
}, {
	Name: "wrap/requester/nak",
	Rule: "A NAK sends a requester back across the wrap.",
	Run: func(t *T) {
		qp := t.RC(nearWrap)
		w, message := sends(t, qp, 0, 4*t.MTU())
		qp.Inject(Nak(1, wire.NakSequence))
		resends(qp, message, 1)
		qp.Inject(Ack(3))
		w.Succeeds()
	},
}, {
	Name: "wrap/requester/read",
	Rule: "A requester takes READ responses across the wrap.",
	Run: func(t *T) {
		qp, data := t.RC(nearWrap), t.Data(4*t.MTU())
		w := reads(t, qp, 0, len(data))
		qp.Inject(Response(0, data))
		w.Receives(data)
		sends(t, qp, 4, 8)
	},
}, {
	Name: "wrap/uc",
	Rule: "A UC message may span the wrap.",
	Run: func(t *T) {
		qp, data := t.UC(nearWrap), t.Data(4*t.MTU())
		r := qp.PostRecv(t.Buffer(4 * t.MTU()))
		qp.Inject(Send(0, data))
		r.Receives(data)
	},
}}
