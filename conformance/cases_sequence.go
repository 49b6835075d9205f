package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// gapCases are about requests that come early.
var gapCases = []Case{
	{"responder/gap/nak", "A request that comes early is not carried out. It gets a sequence NAK with the PSN that is expected.", func(t *T) {
		qp := t.RC()
		alive(t, qp, 0)
		qp.Inject(Write(3, t.Buffer(8).Remote(), t.Data(8)))
		qp.Expect(Nak(1, wire.NakSequence))
	}},
	{"responder/gap/one-nak", "One gap gets one NAK, however many requests follow it.", func(t *T) {
		qp := t.RC()
		qp.Inject(Write(1, far, nil))
		qp.Expect(Nak(0, wire.NakSequence))
		qp.Inject(Write(2, far, nil), Write(3, far, nil))
		qp.ExpectNothing()
		alive(t, qp, 0)
	}},
	{"responder/gap/next-gap", "Once the expected request has come, a new gap gets a new NAK.", func(t *T) {
		qp := t.RC()
		qp.Inject(Write(1, far, nil))
		qp.Expect(Nak(0, wire.NakSequence))
		alive(t, qp, 0)
		qp.Inject(Write(2, far, nil))
		qp.Expect(Nak(1, wire.NakSequence))
	}},
	{"responder/gap/send", "A SEND that comes early takes no receive, so the messages complete in order after the retry.", func(t *T) {
		qp, a, b := t.RC(), t.Data(8), t.Data(8)
		first, second := qp.PostRecv(t.Buffer(8)), qp.PostRecv(t.Buffer(8))
		qp.Inject(Send(1, b))
		qp.Expect(Nak(0, wire.NakSequence))
		qp.Inject(Send(0, a), Send(1, b))
		qp.Expect(Ack(1))
		first.Receives(a)
		second.Receives(b)
	}},
	{"responder/gap/inside-message", "After a gap inside a message, the message goes on from the missing packet.", func(t *T) {
		qp, b, data := t.RC(), t.Buffer(4*MTU), t.Data(4*MTU)
		packets := qp.Cut(Write(0, b.Remote(), data))
		qp.Inject(packets[0], packets[1], packets[3])
		qp.Expect(Nak(2, wire.NakSequence))
		qp.Inject(packets[2:]...)
		qp.Expect(Ack(3))
		b.Expect(data)
	}},
	{"responder/gap/read-and-atomic", "A READ or an atomic that comes early is neither carried out nor answered.", func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		qp.Inject(FetchAdd(1, b.Remote(), 1), Read(2, b.Remote(), 8))
		qp.Expect(Nak(0, wire.NakSequence))
		alive(t, qp, 0)
	}},
	{"responder/gap/after-read", "The NAK for a gap waits for the responses to the READ before it, and names the PSN after them.", func(t *T) {
		qp, b := t.RC(), t.Buffer(3*MTU)
		qp.Inject(Read(0, b.Remote(), b.Len()), Write(4, far, nil))
		qp.Expect(Response(0, b.Bytes()), Nak(3, wire.NakSequence))
	}},
	{"responder/gap/checked-first", "The PSN is checked first, so an early request with a wrong key or opcode does not break the QP.", func(t *T) {
		qp := t.RC()
		qp.Inject(Write(1, far, t.Data(8)), Op(wire.RCSendLast, 2).Data(t.Data(8)))
		qp.Expect(Nak(0, wire.NakSequence))
		alive(t, qp, 0)
	}},
	{"responder/gap/half-ahead", "A PSN that is almost 2²³ ahead is still early, and no duplicate.", func(t *T) {
		qp := t.RC()
		qp.Inject(Write(1<<23-1, far, nil))
		qp.Expect(Nak(0, wire.NakSequence))
	}},
}

// duplicateCases are about requests that come again.
var duplicateCases = []Case{
	{"responder/duplicate/send", "A duplicate SEND is acknowledged again, and takes no second receive.", func(t *T) {
		qp, data := t.RC(), t.Data(8)
		first, second := qp.PostRecv(t.Buffer(8)), qp.PostRecv(t.Buffer(8))
		for range 2 {
			qp.Inject(Send(0, data))
			qp.Expect(Ack(0))
		}
		first.Receives(data)
		second.Pending()
	}},
	{"responder/duplicate/no-rnr", "A duplicate SEND needs no receive, so it gets an ACK and no RNR NAK.", func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		for range 2 {
			qp.Inject(Send(0, nil))
			qp.Expect(Ack(0))
		}
		r.Receives(nil)
	}},
	{"responder/duplicate/write", "A duplicate WRITE is acknowledged and not stored again, for the application may have changed the memory.", func(t *T) {
		qp, b, data := t.RC(), t.Buffer(8), t.Data(8)
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(0))
		b.Expect(data)
		b.Store(t.Data(8))
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(0))
	}},
	{"responder/duplicate/write-immediate", "A duplicate WRITE with immediate data makes no second completion.", func(t *T) {
		qp := t.RC()
		first, second := qp.PostRecv(), qp.PostRecv()
		for range 2 {
			qp.Inject(Write(0, far, nil).Imm(1))
			qp.Expect(Ack(0))
		}
		reportsWrite(t, first, 0, 1)
		second.Pending()
	}},
	{"responder/duplicate/latest-psn", "The ACK for an old duplicate names the latest request that was carried out, and leaves the MSN alone.", func(t *T) {
		qp := t.RC()
		qp.Inject(Write(0, far, nil), Write(1, far, nil), Write(2, far, nil))
		qp.Expect(Ack(2).MSN(3))
		qp.Inject(Write(0, far, nil))
		qp.Expect(Ack(2).MSN(3))
		alive(t, qp, 3)
	}},
	{"responder/duplicate/inside-message", "A retry from the start of a message in progress repeats no bytes in its receive.", func(t *T) {
		qp, data := t.RC(), t.Data(3*MTU)
		r, packets := qp.PostRecv(t.Buffer(4*MTU)), qp.Cut(Send(0, data))
		qp.Inject(packets[0], packets[1])
		qp.Inject(packets...)
		qp.Expect(Ack(2))
		r.Receives(data)
	}},
	{"responder/duplicate/during-gap", "A duplicate does not close a gap, so the requests beyond it still get no second NAK.", func(t *T) {
		qp := t.RC()
		qp.Inject(Write(0, far, nil), Write(2, far, nil))
		qp.Expect(Nak(1, wire.NakSequence))
		qp.Inject(Write(0, far, nil), Write(3, far, nil))
		qp.ExpectNothing()
		alive(t, qp, 1)
	}},
	{"responder/duplicate/half-behind", "A PSN that is almost 2²³ behind is a duplicate, and no gap.", func(t *T) {
		qp := t.RC()
		alive(t, qp, 0)
		qp.Inject(Write(2-1<<23, t.Buffer(8).Remote(), t.Data(8)))
		qp.Expect(Ack(0))
	}},
	{"responder/duplicate/read", "A duplicate READ reads memory again, and the expected PSN stays where it was.", func(t *T) {
		qp, b := t.RC(), t.Buffer(2*MTU)
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
		alive(t, qp, 2)
		b.Store(t.Data(b.Len()))
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
		qp.Inject(Write(3, far, nil))
		qp.Expect(Ack(3).MSN(3))
	}},
	{"responder/duplicate/read-after-empty", "A duplicate READ is answered from its own RETH, whatever the length of the request after it was.", func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		qp.Inject(Read(0, b.Remote(), 8), Write(1, far, nil))
		qp.Expect(Response(0, b.Bytes()), Ack(1))
		qp.Inject(Read(0, b.Remote(), 8))
		qp.Expect(Response(0, b.Bytes()))
	}},
	{"responder/duplicate/read-rest", "A READ that is retried from its middle is answered from there, as a message of its own with a first response.", func(t *T) {
		qp, b := t.RC(), t.Buffer(3*MTU+8)
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
		rest := b.Slice(MTU, b.Len())
		qp.Inject(Read(1, rest.Remote(), rest.Len()))
		qp.Expect(Response(1, rest.Bytes()))
	}},
	{"responder/duplicate/read-rest-data", "A READ that is retried from its middle gets the right bytes under the right PSNs, and no more.", func(t *T) {
		qp, b := t.RC(), t.Buffer(2*MTU+8)
		qp.Inject(Read(0, b.Remote(), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
		rest := b.Slice(2*MTU, b.Len())
		qp.Inject(Read(2, rest.Remote(), rest.Len()))
		qp.ExpectAny(Response(2, rest.Bytes()), Op(wire.RCReadResponseLast, 2).Data(rest.Bytes()))
		alive(t, qp, 3)
	}},
	{"responder/duplicate/read-closed", "A duplicate READ is checked again, so it cannot read a region that has been closed since.", func(t *T) {
		qp, b := t.RC(), t.Region(8, RegionConfig{Access: FullAccess})
		qp.Inject(Read(0, b.Remote(), 8))
		qp.Expect(Response(0, b.Bytes()))
		b.Deregister()
		qp.Inject(Read(0, b.Remote(), 8))
		qp.Expect(Nak(0, wire.NakRemoteAccess))
	}},
	{"responder/duplicate/read-inside-message", "A duplicate READ between the packets of a later WRITE does not disturb that WRITE.", func(t *T) {
		qp, from, to, data := t.RC(), t.Buffer(8), t.Buffer(2*MTU), t.Data(2*MTU)
		packets := qp.Cut(Write(1, to.Remote(), data))
		qp.Inject(Read(0, from.Remote(), 8), packets[0])
		qp.Expect(Response(0, from.Bytes()))
		qp.Inject(Read(0, from.Remote(), 8))
		qp.Expect(Response(0, from.Bytes()))
		qp.Inject(packets[1])
		qp.Expect(Ack(2))
		to.Expect(data)
	}},
	{"responder/duplicate/fetch-add", "A duplicate fetch and add gets the saved result, and adds nothing.", func(t *T) {
		qp, b := t.RC(), word(t, 10)
		for range 2 {
			qp.Inject(FetchAdd(0, b.Remote(), 5))
			qp.Expect(AtomicAck(0, 10))
		}
		b.Expect(t.Word(15))
	}},
	{"responder/duplicate/compare-swap", "A duplicate compare and swap does not swap, even if the word has its old value again.", func(t *T) {
		qp, b := t.RC(), word(t, 10)
		qp.Inject(CompareSwap(0, b.Remote(), 10, 20))
		qp.Expect(AtomicAck(0, 10))
		b.Store(t.Word(10))
		qp.Inject(CompareSwap(0, b.Remote(), 10, 20))
		qp.Expect(AtomicAck(0, 10))
	}},
	{"responder/duplicate/all-atomics", "The responder saves the results of as many atomics as its depth.", func(t *T) {
		qp, b := t.RC(), word(t, 0)
		for range 2 {
			for psn := range 4 {
				qp.Inject(FetchAdd(psn, b.Remote(), 1))
				qp.Expect(AtomicAck(psn, uint64(psn)))
			}
		}
		b.Expect(t.Word(4))
	}},
	{"responder/duplicate/false-atomic", "An atomic with the PSN of an earlier WRITE has no saved result, and is never carried out.", func(t *T) {
		qp := t.RC()
		alive(t, qp, 0)
		qp.Inject(FetchAdd(0, t.Buffer(8).Remote(), 1))
		alive(t, qp, 1)
	}},
	{"responder/duplicate/atomic-for-read", "An atomic with the PSN of an earlier READ has no saved result either, and gets no answer made from that READ.", func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		qp.Inject(Read(0, b.Remote(), 8))
		qp.Expect(Response(0, b.Bytes()))
		qp.Inject(FetchAdd(0, b.Remote(), 1))
		alive(t, qp, 1)
	}},
	{"responder/duplicate/atomic-write", "A duplicate ATOMIC WRITE is answered and not stored again.", func(t *T) {
		needsAtomicWrite(t)
		qp, b := t.RC(), t.Buffer(8)
		request := Op(wire.RCAtomicWrite, 0).At(b.Remote(), 8).Data(t.Data(8))
		qp.Inject(request)
		qp.Expect(Response(0, nil))
		b.Store(t.Data(8))
		qp.Inject(request)
		qp.Expect(Response(0, nil))
	}},
}

// rnrCases are about messages that find no receive.
var rnrCases = []Case{
	{"responder/rnr/send", "A SEND that finds no receive gets an RNR NAK with the QP's timer code, and is taken when it comes again.", func(t *T) {
		qp, data := t.RC(func(s *Setup) { s.MinRNRTimer = 19 }), t.Data(8)
		qp.Inject(Send(0, data))
		qp.Expect(Nak(0, wire.RNRNak(19)).MSN(0))
		r := qp.PostRecv(t.Buffer(8))
		qp.Inject(Send(0, data))
		qp.Expect(Ack(0).MSN(1))
		r.Receives(data)
	}},
	{"responder/rnr/each-time", "Each retry that still finds no receive gets an RNR NAK of its own, with the timer code as it is by then.", func(t *T) {
		qp := t.RC(func(s *Setup) { s.MinRNRTimer = 31 })
		qp.Inject(Send(0, nil))
		qp.Expect(Nak(0, wire.RNRNak(31)))
		qp.Modify(verbs.AttrMinRNRTimer, func(s *Setup) { s.MinRNRTimer = 0 })
		qp.Inject(Send(0, nil))
		qp.Expect(Nak(0, wire.RNRNak(0)))
	}},
	{"responder/rnr/then-silent", "After an RNR NAK, the requests that were already on their way are dropped with no sequence NAK.", func(t *T) {
		qp := t.RC()
		qp.Inject(Send(0, nil))
		qp.Expect(Nak(0, wire.RNRNak(qp.Setup().MinRNRTimer)))
		qp.Inject(Write(1, t.Buffer(8).Remote(), t.Data(8)))
		t.Settle()
		qp.Inject(Send(0, nil))
		qp.Expect(Nak(0, wire.RNRNak(qp.Setup().MinRNRTimer)))
	}},
	{"responder/rnr/write-immediate", "A WRITE with immediate data needs a receive too.", func(t *T) {
		qp := t.RC()
		qp.Inject(Write(0, far, nil).Imm(3))
		qp.Expect(Nak(0, wire.RNRNak(qp.Setup().MinRNRTimer)))
	}},
	{"responder/rnr/write-last", "A long WRITE with immediate data is turned away at its last packet, and ends when that one comes again.", func(t *T) {
		qp, b, data := t.RC(), t.Buffer(2*MTU), t.Data(MTU+8)
		packets := qp.Cut(Write(0, b.Remote(), data).Imm(3))
		qp.Inject(packets...)
		qp.Expect(Nak(1, wire.RNRNak(qp.Setup().MinRNRTimer)))
		r := qp.PostRecv()
		qp.Inject(packets[1])
		qp.Expect(Ack(1))
		reportsWrite(t, r, len(data), 3)
		b.Expect(data)
	}},
}
