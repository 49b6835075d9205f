package conformance

import (
	"fmt"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// withCredits sets the credit code of an ACK or a response. The codes 0 to 4 are that many receives.
func withCredits(p Packet, code wire.Syndrome) Packet {
	return p.With(fmt.Sprint("credits=", uint8(code)), func(p *wire.Packet) { p.AETH.Syndrome = code })
}

// offersAtMost requires an ACK to give no count, or no more credits than there are receives.
func offersAtMost(t *T, ack Arrival, receives uint8) {
	code := ack.AETH.Syndrome.Code()
	t.Require(ack.AETH.Syndrome == wire.Ack || code <= receives, "expected no credit count or at most %d credits, saw the code %d", receives, code)
}

// starved returns a QP whose first request has been acknowledged with no credits.
func starved(t *T) *QP {
	qp := t.RC()
	w, _ := sends(t, qp, 0, 8)
	qp.Inject(withCredits(Ack(0), 0))
	w.Succeeds()
	return qp
}

// creditCases are about end-to-end credits, which a responder may give and a requester may heed.
var creditCases = []Case{{
	Name: "credits/responder/posted",
	Rule: "An ACK gives no credit count, or one that is at most the number of receives that are posted.",
	Run: func(t *T) {
		qp := t.RC()
		qp.PostRecv()
		qp.PostRecv()
		qp.Inject(poke(t, 0))
		offersAtMost(t, qp.Expect(Ack(0)), 2)
	},
}, {
	Name: "credits/responder/used",
	Rule: "The ACK of a SEND gives no credit for the receive that this SEND has used.",
	Run: func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		qp.Inject(Send(0, nil))
		offersAtMost(t, qp.Expect(Ack(0)), 0)
		r.Receives(nil)
	},
}, {
	Name: "credits/requester/write",
	Rule: "A WRITE needs no credit, so all its packets go although the responder has none.",
	Run: func(t *T) {
		qp, b := starved(t), t.Buffer(3*t.MTU())
		w := qp.Post(Work{Op: verbs.OpWrite, Local: b, Remote: far})
		qp.Expect(Write(1, far, b.Bytes()))
		completes(qp, w, 3)
	},
}, {
	Name: "credits/requester/read",
	Rule: "A READ needs no credit, and a response that gives none still completes it.",
	Run: func(t *T) {
		qp, data := starved(t), t.Data(8)
		w := reads(t, qp, 1, 8)
		qp.Inject(withCredits(Response(1, data), 0))
		w.Receives(data)
	},
}, {
	Name: "credits/requester/long-send",
	Rule: "With no credits a long SEND still starts. A requester that holds the rest back asks for an ACK, and goes on at that.",
	Run: func(t *T) {
		qp, b := starved(t), t.Buffer(3*t.MTU())
		w, packets := qp.Post(Work{Local: b}), qp.Cut(Send(1, b.Bytes()))
		if qp.Expect(packets[0]).AckReq {
			qp.Inject(withCredits(Ack(1), 1))
		}
		qp.Expect(packets[1:]...)
		completes(qp, w, 3)
	},
}, {
	Name: "credits/requester/update",
	Rule: "An ACK that repeats a PSN only to give new credits completes nothing and causes no retry.",
	Run: func(t *T) {
		qp := starved(t)
		w, _ := sends(t, qp, 1, 8)
		qp.Inject(withCredits(Ack(0), 4))
		qp.ExpectNothing()
		outstanding(qp, w, 1)
	},
}, {
	Name: "credits/requester/counts",
	Rule: "A credit code is no NAK code, so the codes 1, 2, 3 and 30 all acknowledge.",
	Run: func(t *T) {
		qp := t.RC()
		for psn, code := range []wire.Syndrome{1, 2, 3, 30} {
			w, _ := sends(t, qp, psn, 8)
			qp.Inject(withCredits(Ack(psn), code))
			w.Succeeds()
		}
	},
}}

const noCongestionControl = "Congestion control is optional, and a device may ignore the marks."

func withECN(p Packet, ecn uint8) Packet {
	return p.With(fmt.Sprint("ecn=", ecn), func(p *wire.Packet) { p.TrafficClass = ecn })
}

func cnp() Packet {
	return Op(wire.CNP, 0).With("becn", func(p *wire.Packet) { p.PSN, p.BECN = 0, true })
}

// notifies returns the CNP that a device with congestion control has sent by now.
func notifies(t *T, qp *QP) Arrival {
	t.quiet()
	t.Optional(func() { t.Require(len(qp.cnps) > 0, "it sends no CNP for a marked packet") })
	return qp.cnps[0]
}

// congestionCases are about ECN marks and congestion notification packets.
var congestionCases = []Case{{
	Name:      "congestion/marked-request",
	Rule:      "A request that a switch has marked gets a CNP: for the sender's QP, with BECN, PSN 0 and a right ICRC.",
	Otherwise: noCongestionControl,
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(withECN(poke(t, 0), wire.ECNCongested))
		qp.Expect(Ack(0))
		p := notifies(t, qp)
		t.Require(p.flaw == "" && p.BECN && p.PSN == 0 && len(p.Payload) == 0, "expected a CNP with BECN and PSN 0, saw %v", p)
	},
}, {
	Name:      "congestion/marked-response",
	Rule:      "A marked READ response completes its READ, and gets a CNP too.",
	Otherwise: noCongestionControl,
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(8)
		w := reads(t, qp, 0, 8)
		qp.Inject(withECN(Response(0, data), wire.ECNCongested))
		w.Receives(data)
		notifies(t, qp)
	},
}, {
	Name: "congestion/unmarked",
	Rule: "A packet that only says that its sender understands ECN gets no CNP.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(withECN(poke(t, 0), 1), withECN(poke(t, 1), 2))
		qp.Expect(Ack(1))
		t.quiet()
		t.Require(len(qp.cnps) == 0, "expected no CNP, saw one")
	},
}, {
	Name: "congestion/marked-ack",
	Rule: "A marked ACK acknowledges like any other.",
	Run: func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(withECN(Ack(0), wire.ECNCongested))
		w.Succeeds()
	},
}, {
	Name: "congestion/marked-cnp",
	Rule: "A CNP is never answered, not even by a CNP if it is marked itself.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(withECN(cnp(), wire.ECNCongested))
		qp.ExpectNothing()
		t.Require(len(qp.cnps) == 0, "expected no CNP, saw one")
	},
}, {
	Name: "congestion/inside-message",
	Rule: "A CNP between the packets of a message does not disturb that message.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(2*t.MTU()), t.Data(2*t.MTU())
		packets := qp.Cut(Write(0, b.Remote(), data))
		qp.Inject(packets[0], cnp(), packets[1])
		qp.Expect(Ack(1))
		b.Expect(data)
	},
}, {
	Name: "congestion/not-a-nak",
	Rule: "CNPs cause no retry and use none up, and the next message still goes whole.",
	Run: func(t *T) {
		t.Needs(protocol.HasAcks)
		qp := t.RC(func(s *Setup) { s.RetryCount = 0 })
		first, _ := sends(t, qp, 0, 8)
		qp.Inject(cnp(), cnp(), cnp())
		second, _ := sends(t, qp, 1, 4*t.MTU())
		completes(qp, first, 4)
		second.Succeeds()
	},
}}
