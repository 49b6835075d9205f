package conformance

import (
	"net/netip"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// lost returns a case's body. The packets deliver no message, and get no answer.
// The QP lives on, and the receive that was waiting serves the next SEND.
func lost(create func(*T, ...func(*Setup)) *QP, script func(*T, *QP) []Packet) func(*T) {
	return func(t *T) {
		qp, b, data := create(t), t.Buffer(4*MTU), t.Data(12)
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
		qp := t.UC()
		first, _ := sends(t, qp, 0, 2*MTU+1)
		second, _ := sends(t, qp, 3, 8)
		first.Succeeds()
		second.Succeeds()
	},
}, {
	Name: "uc/write",
	Rule: "A UC WRITE has its RETH in its first packet and its immediate data in its last.",
	Run: func(t *T) {
		qp, b := t.UC(), t.Buffer(MTU+8)
		w := qp.Post(Work{Op: verbs.OpWrite, Local: b, Remote: far, Imm: 3})
		qp.Expect(Write(0, far, b.Bytes()).Imm(3))
		w.Succeeds()
	},
}, {
	Name: "uc/receive",
	Rule: "A UC responder delivers a long SEND, and sends no ACK even if it is asked.",
	Run: func(t *T) {
		qp, data := t.UC(), t.Data(2*MTU+3)
		r := qp.PostRecv(t.Buffer(3 * MTU))
		qp.Inject(Send(0, data).Imm(2).AckReq(true))
		hasImm(t, r.Receives(data), 2)
	},
}, {
	Name: "uc/place",
	Rule: "A UC responder carries out a WRITE, and reports its immediate data.",
	Run: func(t *T) {
		qp, b, data := t.UC(), t.Buffer(2*MTU), t.Data(MTU+3)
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
			r, data := qp.PostRecv(t.Buffer(2*MTU)), t.Data(2*MTU)
			qp.Inject(Send(psn, data))
			r.Receives(data)
		}
	},
}, {
	Name: "uc/lost-first",
	Rule: "A UC message without its first packet is dropped.",
	Run: lost((*T).UC, func(t *T, qp *QP) []Packet {
		return qp.Cut(Send(0, t.Data(3*MTU)))[1:]
	}),
}, {
	Name: "uc/lost-middle",
	Rule: "A UC message with a gap is dropped whole, and the next one starts its receive afresh.",
	Run: lost((*T).UC, func(t *T, qp *QP) []Packet {
		packets := qp.Cut(Send(0, t.Data(3*MTU)))
		return []Packet{packets[0], packets[2]}
	}),
}, {
	Name: "uc/lost-last",
	Rule: "A UC message that never ends is dropped when the next starts, and that one is delivered.",
	Run: lost((*T).UC, func(t *T, qp *QP) []Packet {
		return qp.Cut(Send(0, t.Data(2*MTU)))[:1]
	}),
}, {
	Name: "uc/lost-write-middle",
	Rule: "A UC WRITE with a gap stores nothing after it, and the next message delivers its immediate data in its place.",
	Run: func(t *T) {
		qp, b := t.UC(), t.Buffer(3*MTU)
		r, packets := qp.PostRecv(), qp.Cut(Write(0, b.Remote(), t.Data(3*MTU)).Imm(1))
		b.Slice(0, MTU).Undefine()
		qp.Inject(packets[0], packets[2], Write(3, far, nil).Imm(2))
		reportsWrite(t, r, 0, 2)
	},
}, {
	Name: "uc/over-mtu",
	Rule: "A UC packet that is longer than the path MTU is dropped.",
	Run: lost((*T).UC, func(t *T, _ *QP) []Packet {
		return []Packet{Op(wire.UCSendOnly, 0).Data(t.Data(MTU + 4))}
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
}}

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
	Name: "ud/receive-too-short",
	Rule: "A datagram that does not fit its receive is not delivered, and no sender can break a UD QP that way.",
	Run: func(t *T) {
		qp, b := t.UD(), t.Buffer(verbs.GRHLen+8)
		first, second := qp.PostRecv(b), qp.PostRecv(t.Buffer(verbs.GRHLen+8))
		b.Undefine()
		qp.Inject(Send(0, t.Data(9)), Send(1, nil))
		if c := first.Completes(verbs.Success, verbs.LocalLengthError); c.Status == verbs.Success {
			t.Require(c.Len == verbs.GRHLen, "expected the empty datagram, saw one of %d bytes", c.Len-verbs.GRHLen)
		} else {
			second.Receives(nil)
		}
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
}}
