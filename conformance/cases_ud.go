package conformance

import (
	"net/netip"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// unready returns a case's body, for a transport that drops a SEND which finds no receive.
func unready(create func(*T, ...func(*Setup)) *QP) func(*T) {
	return func(t *T) {
		qp, data := create(t), t.Data(8)
		qp.Inject(Send(0, t.Data(4)))
		qp.ExpectNothing()
		r := qp.PostRecv(t.Buffer(64))
		qp.Inject(Send(1, data))
		r.Receives(data)
	}
}

// group is a multicast address that stays within an organisation.
var group = netip.MustParseAddr("239.18.0.1")

func needsIPv4(t *T) {
	if !t.Link().Addrs[0].Is4() {
		t.Skipf("the peer's first address is not IPv4")
	}
}

// receivesHeader delivers a datagram, and returns the first 40 bytes of its receive with the QP's path.
func receivesHeader(t *T, qp *QP) ([]byte, verbs.Path) {
	b, data := t.Buffer(64), t.Data(8)
	r := qp.PostRecv(b)
	qp.Inject(Send(0, data))
	r.Receives(data)
	return b.Load()[:verbs.GRHLen], qp.Setup().Path
}

// udCases are about datagrams.
var udCases = []Case{{
	Name: "ud/send",
	Rule: "A datagram is one packet with the request's Q_Key and the sender's QP number, and completes with no ACK.",
	Run: func(t *T) {
		qp, b := t.UD(), t.Buffer(21)
		w := qp.Post(Work{Local: b, QKey: 0x7654321})
		qp.Expect(Send(0, b.Bytes()).QKey(0x7654321).With("its own number", func(p *wire.Packet) { p.DETH.SrcQP = qp.Number() }))
		w.Succeeds()
	},
}, {
	Name: "ud/send-immediate",
	Rule: "A datagram can carry immediate data, and each takes the next PSN.",
	Run: func(t *T) {
		qp := t.UD()
		for psn := range 2 {
			w := qp.Post(Work{Imm: 0x01020304})
			qp.Expect(Send(psn, nil).Imm(0x01020304))
			w.Succeeds()
		}
	},
}, {
	Name: "ud/own-qkey",
	Rule: "A request whose Q_Key has its top bit set sends the QP's own Q_Key.",
	Run: func(t *T) {
		qp := t.UD()
		w := qp.Post(Work{QKey: 1<<31 | 5})
		qp.Expect(Send(0, nil).QKey(qp.Setup().QKey))
		w.Succeeds()
	},
}, {
	Name: "ud/send-too-long",
	Rule: "A datagram that is longer than the port's MTU is never sent.",
	Run: func(t *T) {
		qp := t.UD()
		qp.Post(Work{Local: t.Buffer(wire.MaxMTU + 1)}).Completes(verbs.Success, verbs.LocalLengthError)
		qp.ExpectNothing()
	},
}, {
	Name: "ud/send-error",
	Rule: "A failed send stops only the send queue of a UD QP: in SQE it still receives.",
	Run: func(t *T) {
		qp := t.UD()
		r := qp.PostRecv(t.Buffer(64))
		qp.Post(Work{Local: closedRegion(t)}).Fails()
		qp.Inject(Send(0, nil))
		r.Receives(nil)
		qp.ExpectState(verbs.StateSQE)
	},
}, {
	Name: "ud/receive",
	Rule: "A datagram's payload lands after 40 bytes, which its length counts. The completion names the sender's QP.",
	Run: func(t *T) {
		qp, data := t.UD(), t.Data(21)
		r := qp.PostRecv(t.Buffer(verbs.GRHLen + 21))
		qp.Inject(Send(0, data).Imm(8))
		c := r.Receives(data)
		hasImm(t, c, 8)
		t.Require(c.SrcQPN == qp.Setup().DestQPN, "expected the peer's QP number in the completion, saw another")
	},
}, {
	Name: "ud/header-ipv4",
	Rule: "The IPv4 header of a datagram is in the last 20 of the first 40 bytes.",
	Run: func(t *T) {
		needsIPv4(t)
		header, path := receivesHeader(t, t.UD())
		src, dst := netip.AddrFrom4([4]byte(header[32:])), netip.AddrFrom4([4]byte(header[36:]))
		t.Require(header[20] == 0x45 && src == path.Dst && dst == path.Src, "expected the packet's IPv4 header, saw %x", header)
	},
}, {
	Name: "ud/header-ipv6",
	Rule: "The IPv6 header of a datagram is its receive's first 40 bytes.",
	Run: func(t *T) {
		header, path := receivesHeader(t, t.UD(func(s *Setup) { s.IPv6 = true }))
		src, dst := netip.AddrFrom16([16]byte(header[8:])), netip.AddrFrom16([16]byte(header[24:]))
		t.Require(header[0]>>4 == 6 && src == path.Dst && dst == path.Src, "expected the packet's IPv6 header, saw %x", header)
	},
}, {
	Name: "ud/any-psn",
	Rule: "A datagram's PSN is not checked, so gaps cost nothing and a duplicate is delivered twice.",
	Run: func(t *T) {
		qp, data := t.UD(), t.Data(8)
		for _, psn := range []int{9, 9, 2} {
			r := qp.PostRecv(t.Buffer(verbs.GRHLen), t.Buffer(8))
			qp.Inject(Send(psn, data))
			r.Receives(data)
		}
	},
}, {
	Name: "ud/wrong-qkey",
	Rule: "A datagram whose Q_Key is not the QP's is dropped in silence.",
	Run: lost((*T).UD, func(t *T, qp *QP) []Packet {
		return []Packet{Send(0, t.Data(8)).QKey(qp.Setup().QKey ^ 1), Send(1, t.Data(8)).QKey(qp.Setup().QKey | 1<<31)}
	}),
}, {
	Name: "ud/connected-opcodes",
	Rule: "A UD QP drops the packets of RC and UC.",
	Run: lost((*T).UD, func(t *T, _ *QP) []Packet {
		return []Packet{Op(wire.RCSendOnly, 0).Data(t.Data(8)), Op(wire.UCWriteOnly, 1).At(t.Buffer(8).Remote(), 8).Data(t.Data(8))}
	}),
}, {
	Name: "ud/no-receive",
	Rule: "A datagram that finds no receive is dropped, and is not kept for a later one.",
	Run:  unready((*T).UD),
}, {
	Name:      "ud/receive-too-short",
	Rule:      "A datagram that does not fit its receive is not delivered, and no sender can break a UD QP that way.",
	Otherwise: "A device may fail the receive with a length error, and the QP with it.",
	Run: func(t *T) {
		qp, b := t.UD(), t.Buffer(verbs.GRHLen+8)
		first, second := qp.PostRecv(b), qp.PostRecv(t.Buffer(verbs.GRHLen+8))
		b.Undefine()
		qp.Inject(Send(0, t.Data(9)), Send(1, nil))
		if c := first.Completes(verbs.Success, verbs.LocalLengthError); c.Status == verbs.Success {
			t.Require(c.Len == verbs.GRHLen, "expected the empty datagram, saw one of %d bytes", c.Len-verbs.GRHLen)
		} else {
			t.Optional(func() { second.Receives(nil) })
		}
		t.Optional(func() { qp.ExpectState(verbs.StateRTS) })
	},
}, {
	Name: "ud/multicast-send",
	Rule: "A datagram for a group goes to its address, and to QP 0xffffff.",
	Run: func(t *T) {
		needsIPv4(t)
		qp := t.UD()
		w := qp.Post(Work{Group: group})
		qp.Expect(Send(0, nil).With("the group", func(p *wire.Packet) { p.Dst, p.DestQP = group, wire.MulticastQPN }))
		w.Succeeds()
	},
}, {
	Name: "ud/multicast-receive",
	Rule: "Each QP that is attached to a group gets a copy of its datagrams, and no other QP does.",
	Run: func(t *T) {
		needsIPv4(t)
		a, b, other, data := t.UD(), t.UD(), t.UD(), t.Data(8)
		first, second, third := a.PostRecv(t.Buffer(64)), b.PostRecv(t.Buffer(64)), other.PostRecv(t.Buffer(64))
		a.Attach(group)
		b.Attach(group)
		a.Inject(Send(0, data).With("to the group", func(p *wire.Packet) { p.Dst, p.DestQP = group, wire.MulticastQPN }))
		first.Receives(data)
		second.Receives(data)
		third.Pending()
	},
}, {
	Name: "ud/multicast-detach",
	Rule: "A QP that has left a group gets no more of its datagrams, while another member still does.",
	Run: func(t *T) {
		needsIPv4(t)
		left, member, data := t.UD(), t.UD(), t.Data(8)
		missed, r := left.PostRecv(t.Buffer(64)), member.PostRecv(t.Buffer(64))
		left.Attach(group)
		member.Attach(group)
		left.detach(group)
		member.Inject(Send(0, data).With("to the group", func(p *wire.Packet) { p.Dst, p.DestQP = group, wire.MulticastQPN }))
		r.Receives(data)
		missed.Pending()
	},
}, {
	Name: "ud/any-sender",
	Rule: "A UD QP takes datagrams from any QP, and each completion has all 24 bits of its sender's number.",
	Run: func(t *T) {
		qp := t.UD()
		for psn, sender := range []uint32{2, 0xfffffe} {
			r := qp.PostRecv(t.Buffer(64))
			qp.Inject(Send(psn, nil).With("from another QP", func(p *wire.Packet) { p.DETH.SrcQP = sender }))
			seen := r.Receives(nil).SrcQPN
			t.Require(seen == sender, "expected the sender %#x, saw %#x", sender, seen)
		}
	},
}, {
	Name: "ud/new-qkey",
	Rule: "Once the application has changed its Q_Key, a QP takes the new one and drops the old.",
	Run: func(t *T) {
		qp, data := t.UD(), t.Data(8)
		old, r := qp.Setup().QKey, qp.PostRecv(t.Buffer(64))
		qp.Modify(verbs.AttrQKey, func(s *Setup) { s.QKey++ })
		qp.Inject(Send(0, t.Data(4)).QKey(old), Send(1, data))
		r.Receives(data)
	},
}, {
	Name: "ud/no-ack",
	Rule: "A datagram that asks for an ACK is delivered, and gets none.",
	Run: func(t *T) {
		qp, data := t.UD(), t.Data(8)
		r := qp.PostRecv(t.Buffer(64))
		qp.Inject(Send(0, data).AckReq(true))
		r.Receives(data)
		qp.ExpectNothing()
	},
}}
