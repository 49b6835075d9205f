package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// answerCases are about the requests that have a response of their own.
var answerCases = []Case{{
	Name: "responder/read/only",
	Rule: "A READ that fits one packet gets one padded response, with the request's PSN.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(64).Slice(1, 22)
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
	},
}, {
	Name: "responder/read/segments",
	Rule: "A long READ is answered by first, middle and last responses, all full but the last.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(3*t.MTU()+5)
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
	},
}, {
	Name: "responder/read/psns",
	Rule: "A READ takes one PSN for each response, and a multiple of the MTU needs no empty one.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(2*t.MTU())
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
		alive(t, qp, 2)
	},
}, {
	Name: "responder/read/empty",
	Rule: "A READ of no bytes gets one empty response, and its key is not checked.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(Read(0, far, 0))
		qp.Expect(Response(0, nil))
		alive(t, qp, 1)
	},
}, {
	Name: "responder/read/path-mtu",
	Rule: "Responses are cut at the QP's path MTU, whatever the port's is.",
	Run: func(t *T) {
		qp, b := t.RC(func(s *Setup) { s.MTU = 1024 }), t.Buffer(1500)
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
	},
}, {
	Name: "responder/read/after-write",
	Rule: "A READ sees what the WRITE before it wrote.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(32), t.Data(32)
		qp.Inject(Write(0, b.Remote(), data), Read(1, b.Remote(), 32))
		qp.Expect(Response(1, data))
		b.Expect(data)
	},
}, {
	Name: "responder/read/pipelined",
	Rule: "As many READs as the QP's depth may be in progress, and they are answered in order.",
	Run: func(t *T) {
		qp, b := t.RC(depth(4)), t.Buffer(2*t.MTU())
		var requests, responses []Packet
		for i := range 4 {
			part := b.Slice(i, b.Len())
			requests = append(requests, Read(2*i, part.Remote(), part.Len()))
			responses = append(responses, Response(2*i, part.Bytes()))
		}
		qp.Inject(requests...)
		qp.Expect(responses...)
	},
}, {
	Name: "responder/read/depth-reused",
	Rule: "A READ that has been answered no longer counts against the depth.",
	Run: func(t *T) {
		qp, b := t.RC(func(s *Setup) { s.PeerReadDepth = 1 }), t.Buffer(8)
		for psn := range 4 {
			qp.Inject(Read(psn, b.Remote(), 8))
			qp.Expect(Response(psn, b.Bytes()))
		}
	},
}, {
	Name: "responder/read/too-many",
	Rule: "READs beyond the depth are served if the responder has kept up, and else are invalid. None is lost or reordered.",
	Run: func(t *T) {
		qp, b := t.RC(func(s *Setup) { s.PeerReadDepth = 1 }), t.Buffer(8)
		t.risky = true
		qp.Inject(Read(0, b.Remote(), 8), Read(1, b.Remote(), 8), Read(2, b.Remote(), 8))
		qp.Expect(Response(0, b.Bytes()))
		for psn := 1; psn < 3; psn++ {
			if choice, _ := qp.ExpectAny(Response(psn, b.Bytes()), Nak(psn, wire.NakInvalidRequest)); choice == 1 {
				qp.ExpectState(verbs.StateError)
				return
			}
		}
	},
}, {
	Name: "responder/read/no-depth",
	Rule: "A QP with no room for READs refuses one: as an invalid request or, if it withdraws the right to read, as an access error.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.PeerReadDepth = 0 })
		qp.Inject(Read(0, t.Buffer(8).Remote(), 8))
		refuses(qp, 0, wire.NakInvalidRequest, wire.NakRemoteAccess)
	},
}, {
	Name: "responder/atomic/fetch-add",
	Rule: "Fetch and add returns the old value and stores the sum, which wraps at 64 bits.",
	Run: func(t *T) {
		qp, b := t.RC(), word(t, 0xfedcba98_ffffffff)
		qp.Inject(FetchAdd(0, b.Remote(), 0x10000000_00000002))
		qp.Expect(AtomicAck(0, 0xfedcba98_ffffffff))
		b.Expect(t.Word(0x0edcba99_00000001))
	},
}, {
	Name: "responder/atomic/swap",
	Rule: "Compare and swap stores its value if the word is equal, and returns the old one.",
	Run: func(t *T) {
		qp, b := t.RC(), word(t, 0x01020304_05060708)
		qp.Inject(CompareSwap(0, b.Remote(), 0x01020304_05060708, 0x11121314_15161718))
		qp.Expect(AtomicAck(0, 0x01020304_05060708))
		b.Expect(t.Word(0x11121314_15161718))
	},
}, {
	Name: "responder/atomic/no-swap",
	Rule: "Compare and swap leaves a word alone that differs in any of its 64 bits, and still succeeds.",
	Run: func(t *T) {
		qp, b := t.RC(), word(t, 1<<63|5)
		qp.Inject(CompareSwap(0, b.Remote(), 5, 6))
		qp.Expect(AtomicAck(0, 1<<63|5))
	},
}, {
	Name: "responder/atomic/order",
	Rule: "An atomic sees the effect of the WRITEs and atomics before it.",
	Run: func(t *T) {
		qp, b := t.RC(depth(2)), t.Buffer(8)
		qp.Inject(Write(0, b.Remote(), t.Word(40)), FetchAdd(1, b.Remote(), 2), CompareSwap(2, b.Remote(), 42, 7))
		qp.Expect(AtomicAck(1, 40), AtomicAck(2, 42))
		b.Expect(t.Word(7))
	},
}, {
	Name: "responder/atomic/misaligned",
	Rule: "An atomic on an address that is no multiple of 8 is an invalid request.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(FetchAdd(0, t.Buffer(16).Remote().Add(4), 1))
		refuses(qp, 0, wire.NakInvalidRequest)
	},
}, {
	Name: "responder/atomic-write/stores",
	Rule: "An ATOMIC WRITE stores its 8 bytes, and is answered by an empty READ response.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(8), t.Data(8)
		qp.Inject(Op(wire.RCAtomicWrite, 0).At(b.Remote(), 8).Data(data))
		qp.Expect(Response(0, nil))
		b.Expect(data)
	},
}, {
	Name: "responder/atomic-write/length",
	Rule: "An ATOMIC WRITE of other than 8 bytes is an invalid request.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(Op(wire.RCAtomicWrite, 0).At(t.Buffer(8).Remote(), 4).Data(t.Data(4)))
		refuses(qp, 0, wire.NakInvalidRequest)
	},
}, {
	Name: "responder/flush/answered",
	Rule: "A FLUSH takes one PSN, however long its range, and is answered by an empty READ response.",
	Run: func(t *T) {
		b := t.Region(4*t.MTU(), RegionConfig{Access: FullAccess | verbs.FlushGlobal})
		qp := t.RC(mayFlush)
		qp.Inject(flush(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, nil))
		alive(t, qp, 1)
	},
}, {
	Name: "responder/flush/whole-region",
	Rule: "A FLUSH that selects its key's whole region is answered, whatever address and length its RETH has.",
	Run: func(t *T) {
		b := t.Region(8, RegionConfig{Access: FullAccess | verbs.FlushGlobal})
		qp := t.RC(mayFlush)
		qp.Inject(flush(0, verbs.Remote{Key: b.Remote().Key}, 64).With("whole region", func(p *wire.Packet) { p.FETH.Selectivity = 1 }))
		qp.Expect(Response(0, nil))
	},
}, {
	Name: "responder/flush/no-right",
	Rule: "A FLUSH needs the right to flush on its own key.",
	Run: func(t *T) {
		t.Region(8, RegionConfig{Access: FullAccess | verbs.FlushGlobal})
		qp := t.RC(mayFlush)
		qp.Inject(flush(0, t.Buffer(8).Remote(), 8))
		refuses(qp, 0, wire.NakRemoteAccess)
	},
}, {
	Name: "responder/flush/not-allowed",
	Rule: "A QP that does not allow flushes refuses one, whatever its key allows.",
	Run: func(t *T) {
		b := t.Region(8, RegionConfig{Access: FullAccess | verbs.FlushGlobal})
		qp := t.RC()
		qp.Inject(flush(0, b.Remote(), 8))
		refuses(qp, 0, wire.NakInvalidRequest, wire.NakRemoteAccess)
	},
}}

func mayFlush(s *Setup) { s.Access |= verbs.FlushGlobal }

func flush(psn int, at verbs.Remote, n int) Packet {
	return Op(wire.RCFlush, psn).At(at, n).With("global", func(p *wire.Packet) { p.FETH = wire.FETH{Placement: 1} })
}

// ackCases are about when a responder acknowledges, and what its MSN counts.
var ackCases = []Case{{
	Name: "responder/ack/asked",
	Rule: "A packet that asks for an ACK gets one, in the middle of a message too.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(3*t.MTU()), t.Data(3*t.MTU())
		packets := qp.Cut(Write(0, b.Remote(), data))
		qp.Inject(packets[0], packets[1].AckReq(true))
		qp.Expect(Ack(1))
		qp.Inject(packets[2])
		qp.Expect(Ack(2))
		b.Expect(data)
	},
}, {
	Name: "responder/ack/not-asked",
	Rule: "A message that asks for no ACK is delivered all the same, and a later ACK covers it.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(8)
		r := qp.PostRecv(t.Buffer(8))
		qp.Inject(Send(0, data).AckReq(false))
		r.Receives(data)
		alive(t, qp, 1)
	},
}, {
	Name: "responder/ack/after-responses",
	Rule: "Responses leave in the order of their requests, so an ACK waits for the READ before it.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(4*t.MTU())
		qp.Inject(Read(0, b.Remote(), b.Len()), poke(t, 4))
		qp.Expect(Response(0, b.Bytes()), Ack(4))
	},
}, {
	Name: "responder/msn/messages",
	Rule: "The MSN starts at 0, and counts each SEND and each WRITE.",
	Run: func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		qp.Inject(Send(0, nil))
		qp.Expect(Ack(0).MSN(1))
		qp.Inject(poke(t, 1))
		qp.Expect(Ack(1).MSN(2))
		r.Receives(nil)
	},
}, {
	Name: "responder/msn/not-packets",
	Rule: "The MSN counts a long message once, at its last packet.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(2*t.MTU()), t.Data(2*t.MTU())
		packets := qp.Cut(Write(0, b.Remote(), data))
		qp.Inject(packets[0].AckReq(true))
		qp.Expect(Ack(0).MSN(0))
		qp.Inject(packets[1])
		qp.Expect(Ack(1).MSN(1))
		b.Expect(data)
	},
}, {
	Name: "responder/msn/read",
	Rule: "A READ counts once in the MSN, by its last response at the latest.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(2*t.MTU())
		responses := qp.Cut(Response(0, b.Bytes()))
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.ExpectAny(responses[0].MSN(0), responses[0].MSN(1))
		qp.Expect(responses[1].MSN(1))
		qp.Inject(poke(t, 2))
		qp.Expect(Ack(2).MSN(2))
	},
}, {
	Name: "responder/msn/atomic",
	Rule: "An atomic counts in the MSN of its own response.",
	Run: func(t *T) {
		qp, b := t.RC(), word(t, 3)
		qp.Inject(FetchAdd(0, b.Remote(), 0))
		qp.Expect(AtomicAck(0, 3).MSN(1))
	},
}, {
	Name: "responder/msn/nak",
	Rule: "A NAK carries the MSN too, which does not count what was turned away.",
	Run: func(t *T) {
		qp := t.RC()
		alive(t, qp, 0)
		qp.Inject(poke(t, 2))
		qp.Expect(Nak(1, wire.NakSequence).MSN(1))
	},
}}
