package conformance

import (
	"slices"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// padded returns a case's body. A request that has no payload by its opcode, and yet carries one, is not carried out.
func padded(request func(*T, Buffer) Packet) func(*T) {
	return func(t *T) {
		qp := t.RC()
		t.risky = true
		qp.Inject(request(t, t.Buffer(8)).Data(t.Data(8)), poke(t, 0))
		qp.ExpectAny(Nak(0, wire.NakInvalidRequest), Ack(0))
	}
}

// shapeCases are about further requests whose length or place is wrong.
var shapeCases = []Case{{
	Name: "responder/length/read-payload",
	Rule: "A READ request with a payload gets no response: it is invalid, or is dropped.",
	Run:  padded(readFrom),
}, {
	Name: "responder/length/atomic-payload",
	Rule: "An atomic with a payload changes nothing: it is invalid, or is dropped.",
	Run:  padded(addTo),
}, {
	Name: "responder/length/write-over-mtu",
	Rule: "A WRITE in one packet that is longer than the path MTU is an invalid request, though its RETH agrees.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteOnly, 0).At(b.Remote(), t.MTU()+4).Data(t.Data(t.MTU() + 4))}
	}),
}, {
	Name: "responder/length/last-over-mtu",
	Rule: "A last packet that is longer than the path MTU is an invalid request.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{writeFirst(t, b, 2*t.MTU()+4), Op(wire.RCWriteLast, 1).Data(t.Data(t.MTU() + 4))}
	}),
}, {
	Name: "responder/length/first-too-long",
	Rule: "A WRITE whose first packet already has more bytes than its RETH says is an invalid request.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{writeFirst(t, b, 8).AckReq(true)}
	}),
}, {
	Name: "responder/length/middle-for-last",
	Rule: "A middle packet that passes the length in the RETH is an invalid request.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{writeFirst(t, b, t.MTU()+8), Op(wire.RCWriteMiddle, 1).Data(t.Data(t.MTU())).AckReq(true)}
	}),
}, {
	Name: "responder/opcode/write-inside-send",
	Rule: "A WRITE of one packet cannot come between the packets of a SEND.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCSendFirst, 0).Data(t.Data(t.MTU())), Write(1, b.Remote(), t.Data(8))}
	}),
}, {
	Name: "responder/opcode/atomic-inside-write",
	Rule: "An atomic between the packets of a message is an invalid request, and changes nothing.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{writeFirst(t, b, 2*t.MTU()), FetchAdd(1, t.Buffer(8).Remote(), 1)}
	}),
}, {
	Name: "responder/opcode/middle-after-read",
	Rule: "A READ starts no message that a WRITE's middle packet could go on with.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(2*t.MTU())
		qp.Inject(Read(0, b.Remote(), 8), Op(wire.RCWriteMiddle, 1).Data(t.Data(t.MTU())))
		qp.Expect(Response(0, b.Bytes()[:8]))
		refuses(qp, 1, wire.NakInvalidRequest)
	},
}, {
	Name: "responder/access/write-immediate-key",
	Rule: "A WRITE with immediate data and a wrong key never completes its receive with success.",
	Run: func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		qp.Inject(Write(0, far, t.Data(8)).Imm(1))
		refuses(qp, 0, wire.NakRemoteAccess)
		r.Fails()
	},
}, {
	Name: "responder/access/high-address",
	Rule: "All 64 bits of an address count, so a WRITE that lies 4 GiB from its buffer is refused.",
	Run: denied((*T).regionEnd, func(t *T, b Buffer) Packet {
		return Write(0, verbs.Remote{Addr: b.Remote().Addr + 1<<32, Key: b.Remote().Key}, t.Data(8))
	}),
}, {
	Name: "responder/access/other-region",
	Rule: "The key of one region does not reach another region of the same PD.",
	Run: denied(regionWith(open), func(t *T, b Buffer) Packet {
		return Write(0, verbs.Remote{Addr: b.Remote().Addr, Key: t.Region(64, open).Remote().Key}, t.Data(8))
	}),
}, {
	Name: "responder/access/right-withdrawn",
	Rule: "A right that the application takes from a connected QP is gone for the next request.",
	Run: func(t *T) {
		qp := t.RC()
		alive(t, qp, 0)
		qp.Modify(verbs.AttrAccess, func(s *Setup) { s.Access &^= verbs.RemoteWrite })
		qp.Inject(Write(1, t.Buffer(8).Remote(), t.Data(8)))
		refuses(qp, 1, wire.NakInvalidRequest, wire.NakRemoteAccess)
	},
}, {
	Name: "responder/access/then-silent",
	Rule: "After its fatal NAK, a responder carries out no request, not even a right one with the refused PSN.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(Write(0, far, t.Data(8)))
		refuses(qp, 0, wire.NakRemoteAccess)
		qp.Inject(Write(0, t.Buffer(8).Remote(), t.Data(8)))
		qp.ExpectNothing()
	},
}}

func writeFirst(t *T, b Buffer, length int) Packet {
	return Op(wire.RCWriteFirst, 0).At(b.Remote(), length).Data(t.Data(t.MTU()))
}

// edgeCases are about right requests at the edges of packets, words and regions.
var edgeCases = []Case{{
	Name: "responder/write/single-bytes",
	Rule: "A WRITE of one byte changes that byte alone, at each place in a 64-bit word.",
	Run: func(t *T) {
		qp := t.RC()
		for psn := range 8 {
			b := t.Buffer(8).Slice(psn, psn+1)
			opens(t, qp, psn, b.Remote(), b)
		}
	},
}, {
	Name: "responder/write/full-packet",
	Rule: "A WRITE of exactly one MTU is a single packet, and a whole message.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(t.MTU())
		opens(t, qp, 0, b.Remote(), b)
		qp.Inject(poke(t, 1))
		qp.Expect(Ack(1).MSN(2))
	},
}, {
	Name: "responder/write/misaligned",
	Rule: "A long WRITE may start at an odd address, so that none of its packets ends on a word.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(2*t.MTU()+16).Slice(5, 2*t.MTU()+11), t.Data(2*t.MTU()+6)
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(2))
		b.Expect(data)
	},
}, {
	Name: "responder/write/overlap",
	Rule: "WRITEs take effect in order, so the later one wins where two overlap.",
	Run: func(t *T) {
		qp, b, first, second := t.RC(), t.Buffer(24), t.Data(16), t.Data(16)
		qp.Inject(Write(0, b.Remote(), first), Write(1, b.Remote().Add(8), second))
		qp.Expect(Ack(1))
		b.Expect(slices.Concat(first[:8], second))
	},
}, {
	Name: "responder/write/burst",
	Rule: "A responder keeps up with 32 small WRITEs that come back to back, and counts each in its MSN.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(32*4), t.Data(32*4)
		var burst []Packet
		for psn := range 32 {
			burst = append(burst, Write(psn, b.Remote().Add(4*psn), data[4*psn:][:4]).AckReq(psn == 31))
		}
		qp.Inject(burst...)
		qp.Expect(Ack(31).MSN(32))
		b.Expect(data)
	},
}, {
	Name: "responder/read/last-byte",
	Rule: "A READ may end at the last byte of its region, although the pad of its response lies beyond that.",
	Run: func(t *T) {
		qp, b := t.RC(), t.regionEnd(64).Slice(63, 64)
		qp.Inject(Read(0, b.Remote(), 1))
		qp.Expect(Response(0, b.Bytes()))
	},
}, {
	Name: "responder/read/long",
	Rule: "A READ of 20 packets is answered in full with no further request.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(20*t.MTU())
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
		alive(t, qp, 20)
	},
}, {
	Name: "responder/read/not-asked",
	Rule: "A READ is answered whether or not it asks for an ACK.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		qp.Inject(Read(0, b.Remote(), 8).AckReq(false))
		qp.Expect(Response(0, b.Bytes()))
	},
}, {
	Name: "responder/read/after-atomic",
	Rule: "A READ sees what the atomic before it stored, in the byte order of the device's memory.",
	Run: func(t *T) {
		qp, b := t.RC(depth(2)), word(t, 0xff)
		qp.Inject(FetchAdd(0, b.Remote(), 1), Read(1, b.Remote(), 8))
		qp.Expect(AtomicAck(0, 0xff), Response(1, t.Word(0x100)))
		b.Expect(t.Word(0x100))
	},
}, {
	Name: "responder/gap/inside-read",
	Rule: "A request under a PSN that a READ's responses have taken is a duplicate, and is not carried out.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(3*t.MTU())
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
		qp.Inject(Write(1, t.Buffer(8).Remote(), t.Data(8)))
		alive(t, qp, 3)
	},
}, {
	Name: "header/icrc/inside-message",
	Rule: "A packet with a wrong ICRC inside a message counts as lost, so the next one gets a sequence NAK.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(3*t.MTU()), t.Data(3*t.MTU())
		packets := qp.Cut(Write(0, b.Remote(), data))
		qp.Inject(packets[0], flipped(wire.ICRCLen+4)(t, packets[1]), packets[2])
		qp.Expect(Nak(1, wire.NakSequence))
		qp.Inject(packets[1:]...)
		qp.Expect(Ack(2))
		b.Expect(data)
	},
}, {
	Name: "header/icrc/address",
	Rule: "The ICRC covers the RETH, so a WRITE whose address was changed on the way is dropped.",
	Run:  dropped(flipped(wire.ICRCLen + 8 + 9)), // the payload, and the RETH from its address's last byte on
}}
