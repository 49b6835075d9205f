package conformance

import (
	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// lost returns a case's body. The packets deliver no message, and get no answer.
// The QP lives on, and the receive that was waiting serves the next SEND.
func lost(create func(*T, ...func(*Setup)) *QP, script func(*T, *QP) []Packet) func(*T) {
	return func(t *T) {
		qp, b, data := create(t), t.Buffer(4*t.MTU()), t.Data(12)
		r, packets := qp.PostRecv(b), script(t, qp)
		b.Undefine()
		qp.Inject(append(packets, Send(len(packets)+8, data))...)
		r.Receives(data)
	}
}

// ucCases are about unreliable connections.
var ucCases = []Case{{
	Name: "uc/send",
	Rule: "A UC SEND has the opcodes of UC, and completes with no ACK.",
	Run: func(t *T) {
		t.Needs(protocol.CanSend)
		qp := t.UC()
		first, _ := sends(t, qp, 0, 2*t.MTU()+1)
		second, _ := sends(t, qp, 3, 8)
		first.Succeeds()
		second.Succeeds()
	},
}, {
	Name: "uc/write",
	Rule: "A UC WRITE has its RETH in its first packet and its immediate data in its last.",
	Run: func(t *T) {
		qp, b := t.UC(), t.Buffer(t.MTU()+8)
		w := qp.Post(Work{Op: verbs.OpWrite, Local: b, Remote: far, Imm: 3})
		qp.Expect(Write(0, far, b.Bytes()).Imm(3))
		w.Succeeds()
	},
}, {
	Name: "uc/receive",
	Rule: "A UC responder delivers a long SEND, and sends no ACK even if it is asked.",
	Run: func(t *T) {
		qp, data := t.UC(), t.Data(2*t.MTU()+3)
		r := qp.PostRecv(t.Buffer(3 * t.MTU()))
		qp.Inject(Send(0, data).Imm(2).AckReq(true))
		hasImm(t, r.Receives(data), 2)
	},
}, {
	Name: "uc/place",
	Rule: "A UC responder carries out a WRITE, and reports its immediate data.",
	Run: func(t *T) {
		qp, b, data := t.UC(), t.Buffer(2*t.MTU()), t.Data(t.MTU()+3)
		r := qp.PostRecv()
		qp.Inject(Write(0, b.Remote(), data).Imm(2))
		reportsWrite(t, r, len(data), 2)
		b.Expect(data)
	},
}, {
	Name: "uc/any-start",
	Rule: "A UC message may start at any PSN, ahead of the expected one or behind it.",
	Run: func(t *T) {
		qp := t.UC()
		for _, psn := range []int{100, 50} {
			r, data := qp.PostRecv(t.Buffer(2*t.MTU())), t.Data(2*t.MTU())
			qp.Inject(Send(psn, data))
			r.Receives(data)
		}
	},
}, {
	Name: "uc/lost-first",
	Rule: "A UC message without its first packet is dropped.",
	Run: lost((*T).UC, func(t *T, qp *QP) []Packet {
		return qp.Cut(Send(0, t.Data(3*t.MTU())))[1:]
	}),
}, {
	Name: "uc/lost-middle",
	Rule: "A UC message with a gap is dropped whole, and the next one starts its receive afresh.",
	Run: lost((*T).UC, func(t *T, qp *QP) []Packet {
		packets := qp.Cut(Send(0, t.Data(3*t.MTU())))
		return []Packet{packets[0], packets[2]}
	}),
}, {
	Name: "uc/lost-last",
	Rule: "A UC message that never ends is dropped when the next starts, and that one is delivered.",
	Run: lost((*T).UC, func(t *T, qp *QP) []Packet {
		return qp.Cut(Send(0, t.Data(2*t.MTU())))[:1]
	}),
}, {
	Name: "uc/lost-write-middle",
	Rule: "A UC WRITE with a gap stores nothing after it, and the next message delivers its immediate data in its place.",
	Run: func(t *T) {
		qp, b := t.UC(), t.Buffer(3*t.MTU())
		r, packets := qp.PostRecv(), qp.Cut(Write(0, b.Remote(), t.Data(3*t.MTU())).Imm(1))
		b.Slice(0, t.MTU()).Undefine()
		qp.Inject(packets[0], packets[2], poke(t, 3).Imm(2))
		reportsWrite(t, r, 4, 2)
	},
}, {
	Name: "uc/over-mtu",
	Rule: "A UC packet that is longer than the path MTU is dropped.",
	Run: lost((*T).UC, func(t *T, _ *QP) []Packet {
		return []Packet{Op(wire.UCSendOnly, 0).Data(t.Data(t.MTU() + 4))}
	}),
}, {
	Name: "uc/wrong-key",
	Rule: "A UC WRITE with a wrong key is dropped, and does not break the QP.",
	Run: lost((*T).UC, func(t *T, _ *QP) []Packet {
		return []Packet{Write(0, wrongKey(t.Buffer(8), 1), t.Data(8))}
	}),
}, {
	Name: "uc/rc-opcodes",
	Rule: "A UC QP drops the packets of RC, so it answers no READ.",
	Run: lost((*T).UC, func(t *T, _ *QP) []Packet {
		return []Packet{Read(0, t.Buffer(8).Remote(), 8), Op(wire.RCSendOnly, 0).Data(t.Data(8))}
	}),
}, {
	Name: "uc/not-allowed",
	Rule: "A UC QP that does not allow remote writes drops a WRITE, and lives on.",
	Run: func(t *T) {
		qp := t.UC(func(s *Setup) { s.Access = 0 })
		r := qp.PostRecv()
		qp.Inject(Write(0, t.Buffer(8).Remote(), t.Data(8)), Send(1, nil))
		r.Receives(nil)
	},
}, {
	Name: "uc/no-receive",
	Rule: "A UC SEND that finds no receive is dropped with no RNR NAK, and is not kept for a later one.",
	Run:  unready((*T).UC),
}, {
	Name: "uc/duplicate",
	Rule: "UC does not know duplicates, so a SEND of one packet that comes twice is delivered twice.",
	Run: func(t *T) {
		qp, data := t.UC(), t.Data(8)
		for range 2 {
			r := qp.PostRecv(t.Buffer(8))
			qp.Inject(Send(0, data))
			r.Receives(data)
		}
	},
}, {
	Name: "uc/past-end",
	Rule: "A UC WRITE that passes the end of its region stores nothing, and the QP lives on.",
	Run: lost((*T).UC, func(t *T, _ *QP) []Packet {
		return []Packet{Write(0, t.regionEnd(64).Remote().Add(57), t.Data(8))}
	}),
}, {
	Name: "uc/ignores-nak",
	Rule: "A UC QP repeats nothing, and does not fail, if it is sent the NAKs of RC.",
	Run: func(t *T) {
		qp := t.UC()
		first, _ := sends(t, qp, 0, 8)
		qp.Inject(Nak(0, wire.NakSequence), Nak(0, wire.NakRemoteAccess))
		qp.ExpectNothing()
		second, _ := sends(t, qp, 1, 8)
		first.Succeeds()
		second.Succeeds()
	},
}, {
	Name: "uc/long",
	Rule: "A UC message of 24 packets goes whole, since no window waits for an ACK.",
	Run: func(t *T) {
		w, _ := sends(t, t.UC(), 0, 24*t.MTU())
		w.Succeeds()
	},
}}
