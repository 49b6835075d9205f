package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// repeatCases are about duplicates that differ from their originals, or come among other requests.
var repeatCases = []Case{{
	Name: "responder/duplicate/read-longer",
	Rule: "A duplicate READ that asks for more packets than its original gets no response under the PSNs of later requests.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(3*t.MTU())
		qp.Inject(Read(0, b.Remote(), 8))
		qp.Expect(Response(0, b.Bytes()[:8]))
		qp.Inject(Read(0, b.Remote(), b.Len()))
		dropsOrRefuses(t, qp, 1)
	},
}, {
	Name: "responder/duplicate/read-shorter",
	Rule: "A duplicate READ for only the start of its original gets just those bytes, and the expected PSN stays.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(3*t.MTU())
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
		qp.Inject(Read(0, b.Remote(), t.MTU()))
		qp.Expect(Response(0, b.Bytes()[:t.MTU()]))
		alive(t, qp, 3)
	},
}, {
	Name: "responder/duplicate/read-wrong-key",
	Rule: "A duplicate READ with a wrong key gets no bytes.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		qp.Inject(Read(0, b.Remote(), 8))
		qp.Expect(Response(0, b.Bytes()))
		qp.Inject(Read(0, wrongKey(b, 0x400000), 8))
		dropsOrRefuses(t, qp, 1)
	},
}, {
	Name: "responder/duplicate/read-often",
	Rule: "A READ may be retried more often than the QP's depth, since a duplicate takes no new place.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		for range min(int(qp.Setup().PeerReadDepth), 16) + 2 {
			qp.Inject(Read(0, b.Remote(), 8))
			qp.Expect(Response(0, b.Bytes()))
		}
		qp.Inject(poke(t, 1))
		qp.Expect(Ack(1).MSN(2))
	},
}, {
	Name: "responder/duplicate/read-during-gap",
	Rule: "A duplicate READ is answered while a gap after it is still open.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		qp.Inject(Read(0, b.Remote(), 8), poke(t, 2))
		qp.Expect(Response(0, b.Bytes()), Nak(1, wire.NakSequence))
		qp.Inject(Read(0, b.Remote(), 8))
		qp.Expect(Response(0, b.Bytes()))
		alive(t, qp, 1)
	},
}, {
	Name: "responder/duplicate/other-bytes",
	Rule: "The PSN alone makes a WRITE a duplicate, so one with other bytes is acknowledged and stores none of them.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(8), t.Data(8)
		for _, sent := range [][]byte{data, t.Data(8)} {
			qp.Inject(Write(0, b.Remote(), sent))
			qp.Expect(Ack(0))
		}
		b.Expect(data)
	},
}, {
	Name: "responder/duplicate/write-closed",
	Rule: "A duplicate WRITE is acknowledged although its region has been closed since.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Region(8, open)
		opens(t, qp, 0, b.Remote(), b)
		b.Deregister()
		qp.Inject(Write(0, b.Remote(), b.Bytes()))
		qp.Expect(Ack(0))
		alive(t, qp, 1)
	},
}, {
	Name: "responder/duplicate/last-alone",
	Rule: "The last packet of a finished message, sent again alone, is a duplicate and no error in the sequence of opcodes.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(t.MTU()+8), t.Data(t.MTU()+8)
		packets := qp.Cut(Write(0, b.Remote(), data))
		qp.Inject(packets...)
		qp.Expect(Ack(1))
		qp.Inject(packets[1])
		qp.Expect(Ack(1).MSN(1))
		b.Expect(data)
	},
}, {
	Name: "responder/duplicate/first-inside-write",
	Rule: "A duplicate of a WRITE's first packet does not move the place at which that WRITE goes on.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(3*t.MTU()), t.Data(3*t.MTU())
		packets := qp.Cut(Write(0, b.Remote(), data))
		qp.Inject(packets[0], packets[1], packets[0], packets[2])
		qp.Expect(Ack(2))
		b.Expect(data)
	},
}, {
	Name: "responder/duplicate/atomic-after-write",
	Rule: "The saved result of an atomic outlasts later WRITEs, even those to its word.",
	Run: func(t *T) {
		qp, b := t.RC(), word(t, 10)
		qp.Inject(FetchAdd(0, b.Remote(), 1), Write(1, b.Remote(), t.Word(99)))
		qp.Expect(AtomicAck(0, 10), Ack(1))
		qp.Inject(FetchAdd(0, b.Remote(), 1))
		qp.Expect(AtomicAck(0, 10))
		b.Expect(t.Word(99))
	},
}, {
	Name: "responder/duplicate/forgotten-atomic",
	Rule: "An atomic whose saved result has made way for later ones is never carried out again.",
	Run: func(t *T) {
		qp, b := t.RC(func(s *Setup) { s.PeerReadDepth = 1 }), word(t, 0)
		for psn := range 3 {
			qp.Inject(FetchAdd(psn, b.Remote(), 1))
			qp.Expect(AtomicAck(psn, uint64(psn)))
		}
		t.risky = true
		qp.Inject(FetchAdd(0, b.Remote(), 1), poke(t, 3))
		if choice, _ := qp.ExpectAny(AtomicAck(0, 0), Ack(3), Nak(0, wire.NakInvalidRequest), Nak(3, wire.NakInvalidRequest)); choice == 0 {
			qp.Expect(Ack(3))
		}
		b.Expect(t.Word(3))
	},
}, {
	Name: "responder/duplicate/invalidate",
	Rule: "A duplicate SEND with invalidate is acknowledged although its key is no longer valid.",
	Run: func(t *T) {
		qp := t.RC()
		at, r := bind(qp, t.Window(verbs.WindowType2), bindable(t), verbs.RemoteWrite), qp.PostRecv()
		for range 2 {
			qp.Inject(Send(0, nil).Invalidate(at.Key))
			qp.Expect(Ack(0))
		}
		r.Receives(nil)
	},
}, {
	Name:      "responder/read/depth-rounded",
	Rule:      "A responder rounds its depth up to a power of two, so with a depth of 3 it saves 4 results for a peer that rounds too.",
	Otherwise: "A responder may keep to the depth that it was given.",
	Run: func(t *T) {
		qp, b := t.RC(func(s *Setup) { s.PeerReadDepth = 3 }), word(t, 0)
		for psn := range 4 {
			qp.Inject(FetchAdd(psn, b.Remote(), 1))
			qp.Expect(AtomicAck(psn, uint64(psn)))
		}
		qp.Inject(FetchAdd(0, b.Remote(), 1), poke(t, 4))
		t.Optional(func() { qp.Expect(AtomicAck(0, 0), Ack(4)) })
		b.Expect(t.Word(4))
	},
}, {
	Name: "responder/recovery/mixed-again",
	Rule: "When a WRITE, a READ and an atomic all come again, each is answered in order and none takes effect twice.",
	Run: func(t *T) {
		qp, to, from, counter, data := t.RC(depth(2)), t.Buffer(8), t.Buffer(t.MTU()+8), word(t, 1), t.Data(8)
		for range 2 {
			qp.Inject(Write(0, to.Remote(), data), Read(1, from.Remote(), from.Len()), FetchAdd(3, counter.Remote(), 1))
			qp.Expect(Response(1, from.Bytes()), AtomicAck(3, 1))
		}
		to.Expect(data)
		counter.Expect(t.Word(2))
	},
}, {
	Name: "responder/recovery/lost-read",
	Rule: "After a lost READ, the retry of that READ and of the WRITEs behind it is carried out in order.",
	Run: func(t *T) {
		qp, from, to, data := t.RC(), t.Buffer(2*t.MTU()), t.Buffer(8), t.Data(8)
		behind := []Packet{Write(2, to.Remote(), t.Data(8)), Write(3, to.Remote(), data)}
		qp.Inject(behind...)
		qp.Expect(Nak(0, wire.NakSequence))
		qp.Inject(Read(0, from.Remote(), from.Len()))
		qp.Inject(behind...)
		qp.Expect(Response(0, from.Bytes()), Ack(3).MSN(3))
		to.Expect(data)
	},
}, {
	Name: "responder/recovery/two-losses",
	Rule: "A WRITE that loses another packet during its retry gets a NAK for each loss, and is whole in the end.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(5*t.MTU()), t.Data(5*t.MTU())
		p := qp.Cut(Write(0, b.Remote(), data))
		qp.Inject(p[0], p[2], p[3], p[4])
		qp.Expect(Nak(1, wire.NakSequence))
		qp.Inject(p[1], p[2], p[4])
		qp.Expect(Nak(3, wire.NakSequence))
		qp.Inject(p[3], p[4])
		qp.Expect(Ack(4).MSN(1))
		b.Expect(data)
	},
}, {
	Name: "responder/recovery/old-and-new",
	Rule: "A retry that runs on from duplicates into new requests carries out only the new ones.",
	Run: func(t *T) {
		qp, b := t.RC(depth(2)), word(t, 0)
		qp.Inject(FetchAdd(0, b.Remote(), 1))
		qp.Expect(AtomicAck(0, 0))
		qp.Inject(FetchAdd(0, b.Remote(), 1), FetchAdd(1, b.Remote(), 10))
		qp.Expect(AtomicAck(0, 0), AtomicAck(1, 1).MSN(2))
		b.Expect(t.Word(11))
	},
}, {
	Name: "responder/recovery/rnr-after-read",
	Rule: "An RNR NAK waits for the responses to the READ before it, and the retry goes on from the SEND.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(2*t.MTU()), t.Data(8)
		qp.Inject(Read(0, b.Remote(), b.Len()), Send(2, data))
		qp.Expect(Response(0, b.Bytes()), Nak(2, wire.RNRNak(qp.Setup().MinRNRTimer)))
		r := qp.PostRecv(t.Buffer(8))
		qp.Inject(Send(2, data))
		qp.Expect(Ack(2).MSN(2))
		r.Receives(data)
	},
}}
