package conformance

import (
	"net/netip"
	"slices"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// dropped returns a case's body. A WRITE with a defect has no effect and no answer, and does not use up its PSN.
func dropped(defect func(*T, Packet) Packet) func(*T) {
	return func(t *T) {
		qp := t.RC()
		qp.Inject(defect(t, Write(0, t.Buffer(8).Remote(), t.Data(7))))
		qp.ExpectNothing()
		alive(t, qp, 0)
	}
}

// taken returns a case's body. A WRITE with an oddity is carried out like any other.
func taken(oddity func(*T, Packet) Packet) func(*T) {
	return func(t *T) {
		qp, b, data := t.RC(), t.Buffer(8), t.Data(7)
		qp.Inject(oddity(t, Write(0, b.Remote(), data)))
		qp.Expect(Ack(0))
		b.Expect(data)
	}
}

func with(text string, set func(*wire.Packet)) func(*T, Packet) Packet {
	return func(_ *T, p Packet) Packet { return p.With(text, set) }
}

// withIP is like with, for fields that only some links let the peer set.
func withIP(text string, set func(*wire.Packet)) func(*T, Packet) Packet {
	return func(t *T, p Packet) Packet {
		needsWholePackets(t)
		return p.With(text, set)
	}
}

// flipped changes one bit, in the byte that lies fromEnd before a packet's end, and leaves the ICRC as it was.
func flipped(fromEnd int) func(*T, Packet) Packet {
	return func(_ *T, p Packet) Packet {
		return p.Mangled("with a flipped bit", func(b []byte) []byte {
			b[len(b)-fromEnd] ^= 0x10
			return b
		})
	}
}

// headerCases are about the checks that come before the PSN's.
var headerCases = []Case{{
	Name: "header/icrc/payload",
	Rule: "A packet whose payload does not match its ICRC is dropped in silence.",
	Run:  dropped(flipped(wire.ICRCLen + 4)),
}, {
	Name: "header/icrc/pad",
	Rule: "The ICRC covers the pad too.",
	Run:  dropped(flipped(wire.ICRCLen + 1)),
}, {
	Name: "header/icrc/source-port",
	Rule: "The ICRC covers the UDP source port, so a packet whose port was rewritten is dropped.",
	Run: dropped(func(t *T, p Packet) Packet {
		needsWholePackets(t)
		const toSourcePort = wire.ICRCLen + 8 + 16 + wire.BTHLen + 8 // payload, RETH, BTH and UDP header
		return flipped(toSourcePort)(t, p)
	}),
}, {
	Name: "header/icrc/response",
	Rule: "An ACK with a wrong ICRC acknowledges nothing.",
	Run: func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(flipped(wire.ICRCLen+1)(t, Ack(0)))
		outstanding(qp, w, 0)
	},
}, {
	Name: "header/pkey/other",
	Rule: "A packet of another partition is dropped in silence.",
	Run:  dropped(with("pkey=0x8123", func(p *wire.Packet) { p.PKey = 0x8123 })),
}, {
	Name: "header/pkey/invalid",
	Rule: "The P_Key whose 15 low bits are 0 matches no partition.",
	Run:  dropped(with("pkey=0x8000", func(p *wire.Packet) { p.PKey = 0x8000 })),
}, {
	Name: "header/pkey/limited",
	Rule: "A limited member of the partition may talk to a full one.",
	Run:  taken(with("pkey=0x7fff", func(p *wire.Packet) { p.PKey = 0x7fff })),
}, {
	Name: "header/version",
	Rule: "A packet with a transport version other than 0 is dropped in silence.",
	Run:  dropped(with("version=1", func(p *wire.Packet) { p.Version = 1 })),
}, {
	Name: "header/unknown-qp",
	Rule: "A packet for a QP that does not exist is dropped in silence. All 24 bits of the number count.",
	Run:  dropped(with("to another QP", func(p *wire.Packet) { p.DestQP ^= 1 << 23 })),
}, {
	Name: "header/other-transport",
	Rule: "An RC QP drops a packet with an opcode of UC in silence.",
	Run:  dropped(with("", func(p *wire.Packet) { p.Opcode = wire.UCWriteOnly })),
}, {
	Name:      "header/other-source",
	Rule:      "A connected QP drops a packet that does not come from its peer's address.",
	Otherwise: "A device may go by the QP number and the PSN alone.",
	Run: func(t *T) {
		addrs := t.Link().Addrs
		i := slices.IndexFunc(addrs[1:], func(a netip.Addr) bool { return a.Is4() == addrs[0].Is4() })
		if i < 0 {
			t.Skipf("the peer needs a second address of its first one's family")
		}
		qp := t.RC()
		qp.Inject(poke(t, 0).With("from another address", func(p *wire.Packet) { p.Src = addrs[1+i] }))
		t.Optional(qp.ExpectNothing)
		alive(t, qp, 0)
	},
}, {
	Name: "header/stray-response",
	Rule: "Responses that reach a QP with no request in progress are dropped, and do it no harm.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(Ack(0), Nak(0, wire.NakRemoteAccess), Response(0, t.Data(8)))
		qp.ExpectNothing()
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Ack(0))
		w.Succeeds()
	},
}, {
	Name: "header/dscp",
	Rule: "Requests and responses have the DSCP of the QP's path.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.Path.TrafficClass = 26 << 2 })
		w := qp.Post(Work{})
		request := qp.Expect(Send(0, nil))
		qp.Inject(Ack(0), poke(t, 0))
		for _, p := range []Arrival{request, qp.Expect(Ack(0))} {
			t.Require(p.TrafficClass>>2 == 26, "expected DSCP 26, saw %d", p.TrafficClass>>2)
		}
		w.Succeeds()
	},
}, {
	Name: "header/dont-fragment",
	Rule: "An IPv4 packet has the flag that forbids fragments, and its reserved BTH bits are 0.",
	Run: func(t *T) {
		needsWholePackets(t)
		qp := t.RC()
		qp.Inject(poke(t, 0))
		qp.Expect(Ack(0).With("DF and zeros", func(p *wire.Packet) { p.MayFragment, p.Reserved6, p.Reserved7 = false, 0, 0 }))
	},
}, {
	Name: "header/ipv6",
	Rule: "A connection works over IPv6, whose ICRC masks other fields, in both directions.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.IPv6 = true })
		alive(t, qp, 0)
		w, _ := sends(t, qp, 0, t.MTU()+1)
		qp.Inject(Ack(1))
		w.Succeeds()
	},
}}

// oddityCases are about what healthy adapters and switches have been seen to do.
var oddityCases = []Case{{
	Name: "oddity/migreq",
	Rule: "Adapters set MigReq, which means nothing to a QP with no alternate path.",
	Run:  taken(with("migreq", func(p *wire.Packet) { p.MigReq = true })),
}, {
	Name: "oddity/reserved-variant",
	Rule: "The reserved bits of BTH byte 4 are ignored, and lie outside the ICRC.",
	Run:  taken(with("reserved6", func(p *wire.Packet) { p.Reserved6 = 0x21 })),
}, {
	Name: "oddity/reserved-invariant",
	Rule: "The reserved bits after AckReq are ignored.",
	Run:  taken(with("reserved7", func(p *wire.Packet) { p.Reserved7 = 0x41 })),
}, {
	Name: "oddity/congestion-bits",
	Rule: "FECN and BECN do not keep a packet from being delivered.",
	Run:  taken(with("fecn becn", func(p *wire.Packet) { p.FECN, p.BECN = true, true })),
}, {
	Name: "oddity/ecn-mark",
	Rule: "A packet that a switch has marked as congested is delivered, with any DSCP and hop limit.",
	Run: taken(with("marked", func(p *wire.Packet) {
		p.TrafficClass, p.HopLimit = 46<<2|wire.ECNCongested, 9
	})),
}, {
	Name: "oddity/ip-id",
	Rule: "The IPv4 ID may be anything, and the ICRC covers it.",
	Run:  taken(withIP("id=0xbeef", func(p *wire.Packet) { p.ID = 0xbeef })),
}, {
	Name: "oddity/pad-bytes",
	Rule: "The bytes of the pad may be anything.",
	Run: taken(func(_ *T, p Packet) Packet {
		return p.Mangled("with ones in its pad", func(b []byte) []byte {
			b[len(b)-wire.ICRCLen-1] = 0xff
			wire.Seal(b)
			return b
		})
	}),
}, {
	Name: "oddity/source-ports",
	Rule: "The UDP source port may be anything, and may change within a message.",
	Run: func(t *T) {
		needsWholePackets(t)
		qp, b, data := t.RC(), t.Buffer(3*t.MTU()), t.Data(3*t.MTU())
		for i, p := range qp.Cut(Write(0, b.Remote(), data)) {
			qp.Inject(p.With("from another port", func(p *wire.Packet) { p.SrcPort = []uint16{0, 69, 65535}[i] }))
		}
		qp.Expect(Ack(2))
		b.Expect(data)
	},
}, {
	Name: "oddity/flow-label",
	Rule: "The IPv6 flow label and traffic class may be anything, and lie outside the ICRC.",
	Run: func(t *T) {
		needsWholePackets(t)
		qp := t.RC(func(s *Setup) { s.IPv6 = true })
		qp.Inject(poke(t, 0).With("labelled", func(p *wire.Packet) { p.FlowLabel, p.TrafficClass = 0xabcde, 0x68 }))
		qp.Expect(Ack(0))
	},
}, {
	Name: "oddity/every-packet-asks",
	Rule: "A requester may ask for an ACK in every packet.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(4*t.MTU())
		r := qp.PostRecv(t.Buffer(4 * t.MTU()))
		qp.Inject(Send(0, data).AckReq(true))
		qp.Expect(Ack(3).MSN(1))
		r.Receives(data)
	},
}, {
	Name: "oddity/no-credits",
	Rule: "An ACK with credit code 0 acknowledges like any other, and the next SEND still goes.",
	Run: func(t *T) {
		qp := t.RC()
		for psn := range 2 {
			w, _ := sends(t, qp, psn, 8)
			qp.Inject(Ack(psn).With("credits=0", func(p *wire.Packet) { p.AETH.Syndrome = 0 }))
			w.Succeeds()
		}
	},
}, {
	Name: "oddity/cnp",
	Rule: "A congestion notification has PSN 0, and stays outside the sequences of both directions.",
	Run: func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Op(wire.CNP, 0).With("becn", func(p *wire.Packet) { p.PSN, p.BECN = 0, true }), Ack(0))
		w.Succeeds()
		alive(t, qp, 0)
	},
}, {
	Name: "oddity/same-numbers",
	Rule: "Both ends may have the same QP number and the same starting PSN.",
	Run: func(t *T) {
		qp := t.RC(in(verbs.StateInit))
		qp.MoveTo(verbs.StateRTS, func(s *Setup) { s.DestQPN, s.SendPSN = qp.Number(), s.RecvPSN })
		w, _ := sends(t, qp, 0, 8)
		alive(t, qp, 0)
		outstanding(qp, w, 0)
	},
}}
