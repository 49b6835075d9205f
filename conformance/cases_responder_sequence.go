package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// gapCases are about requests that come early.
var gapCases = []Case{{
	Name: "responder/gap/nak",
	Rule: "A request that comes early is not carried out. It gets a sequence NAK with the PSN that is expected.",
	Run: func(t *T) {
		qp := t.RC()
		alive(t, qp, 0)
		qp.Inject(Write(3, t.Buffer(8).Remote(), t.Data(8)))
		qp.Expect(Nak(1, wire.NakSequence))
	},
}, {
	Name: "responder/gap/one-nak",
	Rule: "One gap gets one NAK, however many requests follow it.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(poke(t, 1))
		qp.Expect(Nak(0, wire.NakSequence))
		qp.Inject(poke(t, 2), poke(t, 3))
		qp.ExpectNothing()
		alive(t, qp, 0)
	},
}, {
	Name: "responder/gap/next-gap",
	Rule: "Once the expected request has come, a new gap gets a new NAK.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(poke(t, 1))
		qp.Expect(Nak(0, wire.NakSequence))
		alive(t, qp, 0)
		qp.Inject(poke(t, 2))
		qp.Expect(Nak(1, wire.NakSequence))
	},
}, {
	Name: "responder/gap/send",
	Rule: "A SEND that comes early takes no receive, so the messages complete in order after the retry.",
	Run: func(t *T) {
		qp, a, b := t.RC(), t.Data(8), t.Data(8)
		first, second := qp.PostRecv(t.Buffer(8)), qp.PostRecv(t.Buffer(8))
		qp.Inject(Send(1, b))
		qp.Expect(Nak(0, wire.NakSequence))
		qp.Inject(Send(0, a), Send(1, b))
		qp.Expect(Ack(1))
		first.Receives(a)
		second.Receives(b)
	},
}, {
	Name: "responder/gap/inside-message",
	Rule: "After a gap inside a message, the message goes on from the missing packet.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(4*t.MTU()), t.Data(4*t.MTU())
		packets := qp.Cut(Write(0, b.Remote(), data))
		qp.Inject(packets[0], packets[1], packets[3])
		qp.Expect(Nak(2, wire.NakSequence))
		qp.Inject(packets[2:]...)
		qp.Expect(Ack(3))
		b.Expect(data)
	},
}, {
	Name: "responder/gap/read-and-atomic",
	Rule: "A READ or an atomic that comes early is neither carried out nor answered.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		qp.Inject(FetchAdd(1, b.Remote(), 1), Read(2, b.Remote(), 8))
		qp.Expect(Nak(0, wire.NakSequence))
		alive(t, qp, 0)
	},
}, {
	Name: "responder/gap/after-read",
	Rule: "The NAK for a gap waits for the responses to the READ before it, and names the PSN after them.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(3*t.MTU())
		qp.Inject(Read(0, b.Remote(), b.Len()), poke(t, 4))
		qp.Expect(Response(0, b.Bytes()), Nak(3, wire.NakSequence))
	},
}, {
	Name: "responder/gap/checked-first",
	Rule: "The PSN is checked first, so an early request with a wrong key or opcode does not break the QP.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(Write(1, far, t.Data(8)), Op(wire.RCSendLast, 2).Data(t.Data(8)))
		qp.Expect(Nak(0, wire.NakSequence))
		alive(t, qp, 0)
	},
}, {
	Name: "responder/gap/half-ahead",
	Rule: "A PSN that is almost 2²³ ahead is still early, and no duplicate.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(poke(t, 1<<23-1))
		qp.Expect(Nak(0, wire.NakSequence))
	},
}}

// duplicateCases are about requests that come again.
var duplicateCases = []Case{{
	Name: "responder/duplicate/send",
	Rule: "A duplicate SEND is acknowledged again, and takes no second receive.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(8)
		first, second := qp.PostRecv(t.Buffer(8)), qp.PostRecv(t.Buffer(8))
		for range 2 {
			qp.Inject(Send(0, data))
			qp.Expect(Ack(0))
		}
		first.Receives(data)
		second.Pending()
	},
}, {
	Name: "responder/duplicate/no-rnr",
	Rule: "A duplicate SEND needs no receive, so it gets an ACK and no RNR NAK.",
	Run: func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		for range 2 {
			qp.Inject(Send(0, nil))
			qp.Expect(Ack(0))
		}
		r.Receives(nil)
	},
}, {
	Name: "responder/duplicate/write",
	Rule: "A duplicate WRITE is acknowledged and not stored again, for the application may have changed the memory.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(8), t.Data(8)
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(0))
		b.Expect(data)
		b.Store(t.Data(8))
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(0))
	},
}, {
	Name: "responder/duplicate/write-immediate",
	Rule: "A duplicate WRITE with immediate data makes no second completion.",
	Run: func(t *T) {
		qp := t.RC()
		first, second := qp.PostRecv(), qp.PostRecv()
		for range 2 {
			qp.Inject(poke(t, 0).Imm(1))
			qp.Expect(Ack(0))
		}
		reportsWrite(t, first, 4, 1)
		second.Pending()
	},
}, {
	Name:      "responder/duplicate/latest-psn",
	Rule:      "The ACK for an old duplicate names the latest request that was carried out, and leaves the MSN alone.",
	Otherwise: "The ACK may name any PSN from the duplicate's own to the latest.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(poke(t, 0), poke(t, 1), poke(t, 2))
		qp.Expect(Ack(2).MSN(3))
		qp.Inject(poke(t, 0))
		latest, _ := qp.ExpectAny(Ack(2).MSN(3), Ack(1), Ack(0))
		alive(t, qp, 3)
		t.Optional(func() { t.Require(latest == 0, "its ACK names an earlier PSN") })
	},
}, {
	Name: "responder/duplicate/inside-message",
	Rule: "A retry from the start of a message in progress repeats no bytes in its receive.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(3*t.MTU())
		r, packets := qp.PostRecv(t.Buffer(4*t.MTU())), qp.Cut(Send(0, data))
		qp.Inject(packets[0], packets[1])
		qp.Inject(packets...)
		qp.Expect(Ack(2))
		r.Receives(data)
	},
}, {
	Name:      "responder/duplicate/during-gap",
	Rule:      "A duplicate does not close a gap, so the requests beyond it still get no second NAK.",
	Otherwise: "A responder may take the duplicate for the start of a retry, and report the gap again.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(poke(t, 0), poke(t, 2))
		qp.Expect(Nak(1, wire.NakSequence))
		qp.Inject(poke(t, 0), poke(t, 3))
		t.Optional(qp.ExpectNothing)
		alive(t, qp, 1)
	},
}, {
	Name: "responder/duplicate/half-behind",
	Rule: "A PSN that is almost 2²³ behind is a duplicate, and no gap.",
	Run: func(t *T) {
		qp := t.RC()
		alive(t, qp, 0)
		qp.Inject(Write(2-1<<23, t.Buffer(8).Remote(), t.Data(8)))
		qp.ExpectAny(Ack(0), Ack(2-1<<23))
	},
}, {
	Name: "responder/duplicate/read",
	Rule: "A duplicate READ reads memory again, and the expected PSN stays where it was.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(2*t.MTU())
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
		alive(t, qp, 2)
		b.Store(t.Data(b.Len()))
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
		qp.Inject(poke(t, 3))
		qp.Expect(Ack(3).MSN(3))
	},
}, {
	Name: "responder/duplicate/read-after-empty",
	Rule: "A duplicate READ is answered from its own RETH, whatever the length of the request after it was.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		t.risky = true
		qp.Inject(Read(0, b.Remote(), 8), Write(1, far, nil))
		qp.Expect(Response(0, b.Bytes()), Ack(1))
		qp.Inject(Read(0, b.Remote(), 8))
		qp.Expect(Response(0, b.Bytes()))
	},
}, {
	Name: "responder/duplicate/read-rest",
	Rule: "A READ that is retried from its middle is answered from there, as a message of its own with a first response.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(3*t.MTU()+8)
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
		rest := b.Slice(t.MTU(), b.Len())
		qp.Inject(Read(1, rest.Remote(), rest.Len()))
		qp.Expect(Response(1, rest.Bytes()))
	},
}, {
	Name: "responder/duplicate/read-rest-data",
	Rule: "A READ that is retried from its middle gets the right bytes under the right PSNs, and no more.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(2*t.MTU()+8)
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
		rest := b.Slice(2*t.MTU(), b.Len())
		qp.Inject(Read(2, rest.Remote(), rest.Len()))
		qp.ExpectAny(Response(2, rest.Bytes()), Op(wire.RCReadResponseLast, 2).Data(rest.Bytes()))
		alive(t, qp, 3)
	},
}, {
	Name: "responder/duplicate/read-closed",
	Rule: "A duplicate READ is checked again, so it cannot read a region that has been closed since.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Region(8, RegionConfig{Access: FullAccess})
		qp.Inject(Read(0, b.Remote(), 8))
		qp.Expect(Response(0, b.Bytes()))
		b.Deregister()
		qp.Inject(Read(0, b.Remote(), 8))
		qp.Expect(Nak(0, wire.NakRemoteAccess))
	},
}, {
	Name: "responder/duplicate/read-inside-message",
	Rule: "A duplicate READ between the packets of a later WRITE does not disturb that WRITE.",
	Run: func(t *T) {
		qp, from, to, data := t.RC(), t.Buffer(8), t.Buffer(2*t.MTU()), t.Data(2*t.MTU())
		packets := qp.Cut(Write(1, to.Remote(), data))
		qp.Inject(Read(0, from.Remote(), 8), packets[0])
		qp.Expect(Response(0, from.Bytes()))
		qp.Inject(Read(0, from.Remote(), 8))
		qp.Expect(Response(0, from.Bytes()))
		qp.Inject(packets[1])
		qp.Expect(Ack(2))
		to.Expect(data)
	},
}, {
	Name: "responder/duplicate/fetch-add",
	Rule: "A duplicate fetch and add gets the saved result, and adds nothing.",
	Run: func(t *T) {
		qp, b := t.RC(), word(t, 10)
		for range 2 {
			qp.Inject(FetchAdd(0, b.Remote(), 5))
			qp.Expect(AtomicAck(0, 10))
		}
		b.Expect(t.Word(15))
	},
}, {
	Name: "responder/duplicate/compare-swap",
	Rule: "A duplicate compare and swap does not swap, even if the word has its old value again.",
	Run: func(t *T) {
		qp, b := t.RC(), word(t, 10)
		qp.Inject(CompareSwap(0, b.Remote(), 10, 20))
		qp.Expect(AtomicAck(0, 10))
		b.Store(t.Word(10))
		qp.Inject(CompareSwap(0, b.Remote(), 10, 20))
		qp.Expect(AtomicAck(0, 10))
	},
}, {
	Name: "responder/duplicate/all-atomics",
	Rule: "The responder saves the results of as many atomics as its depth.",
	Run: func(t *T) {
		qp, b := t.RC(depth(4)), word(t, 0)
		for range 2 {
			for psn := range 4 {
				qp.Inject(FetchAdd(psn, b.Remote(), 1))
				qp.Expect(AtomicAck(psn, uint64(psn)))
			}
		}
		b.Expect(t.Word(4))
	},
}, {
	Name: "responder/duplicate/false-atomic",
	Rule: "An atomic with the PSN of an earlier WRITE has no saved result, and is never carried out.",
	Run: func(t *T) {
		qp := t.RC()
		alive(t, qp, 0)
		qp.Inject(FetchAdd(0, t.Buffer(8).Remote(), 1))
		dropsOrRefuses(t, qp, 1)
	},
}, {
	Name: "responder/duplicate/atomic-for-read",
	Rule: "An atomic with the PSN of an earlier READ has no saved result either, and gets no answer made from that READ.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		qp.Inject(Read(0, b.Remote(), 8))
		qp.Expect(Response(0, b.Bytes()))
		qp.Inject(FetchAdd(0, b.Remote(), 1))
		dropsOrRefuses(t, qp, 1)
	},
}, {
	Name: "responder/duplicate/atomic-write",
	Rule: "A duplicate ATOMIC WRITE is answered and not stored again.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		request := Op(wire.RCAtomicWrite, 0).At(b.Remote(), 8).Data(t.Data(8))
		qp.Inject(request)
		qp.Expect(Response(0, nil))
		b.Store(t.Data(8))
		qp.Inject(request)
		qp.Expect(Response(0, nil))
	},
}}

// rnrCases are about messages that find no receive.
var rnrCases = []Case{{
	Name: "responder/rnr/send",
	Rule: "A SEND that finds no receive gets an RNR NAK with the QP's timer code, and is taken when it comes again.",
	Run: func(t *T) {
		qp, data := t.RC(func(s *Setup) { s.MinRNRTimer = 19 }), t.Data(8)
		qp.Inject(Send(0, data))
		qp.Expect(Nak(0, wire.RNRNak(19)).MSN(0))
		r := qp.PostRecv(t.Buffer(8))
		qp.Inject(Send(0, data))
		qp.Expect(Ack(0).MSN(1))
		r.Receives(data)
	},
}, {
	Name: "responder/rnr/each-time",
	Rule: "Each retry that still finds no receive gets an RNR NAK of its own, with the timer code as it is by then.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.MinRNRTimer = 31 })
		qp.Inject(Send(0, nil))
		qp.Expect(Nak(0, wire.RNRNak(31)))
		qp.Modify(verbs.AttrMinRNRTimer, func(s *Setup) { s.MinRNRTimer = 0 })
		qp.Inject(Send(0, nil))
		qp.Expect(Nak(0, wire.RNRNak(0)))
	},
}, {
	Name: "responder/rnr/then-silent",
	Rule: "After an RNR NAK, the requests that were already on their way are dropped with no sequence NAK.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(Send(0, nil))
		qp.Expect(Nak(0, wire.RNRNak(qp.Setup().MinRNRTimer)))
		qp.Inject(Write(1, t.Buffer(8).Remote(), t.Data(8)))
		t.Settle()
		qp.Inject(Send(0, nil))
		qp.Expect(Nak(0, wire.RNRNak(qp.Setup().MinRNRTimer)))
	},
}, {
	Name: "responder/rnr/write-immediate",
	Rule: "A WRITE with immediate data needs a receive too.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(poke(t, 0).Imm(3))
		qp.Expect(Nak(0, wire.RNRNak(qp.Setup().MinRNRTimer)))
	},
}, {
	Name: "responder/rnr/write-last",
	Rule: "A long WRITE with immediate data is turned away at its last packet, and ends when that one comes again.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(2*t.MTU()), t.Data(t.MTU()+8)
		packets := qp.Cut(Write(0, b.Remote(), data).Imm(3))
		qp.Inject(packets...)
		qp.Expect(Nak(1, wire.RNRNak(qp.Setup().MinRNRTimer)))
		r := qp.PostRecv()
		qp.Inject(packets[1])
		qp.Expect(Ack(1))
		reportsWrite(t, r, len(data), 3)
		b.Expect(data)
	},
}}
