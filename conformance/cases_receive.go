package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// receiveCases are about how an RC responder delivers SENDs.
var receiveCases = []Case{
	{"responder/send/only", "A SEND of one packet fills the next receive, completes it with its length and is acknowledged.", func(t *T) {
		qp, data := t.RC(), t.Data(32)
		r := qp.PostRecv(t.Buffer(64))
		qp.Inject(Send(0, data))
		qp.Expect(Ack(0))
		c := r.Receives(data)
		t.Require(!c.HasImm && !c.HasInvalidated, "expected neither immediate data nor an invalidated key, saw one")
	}},
	{"responder/send/empty", "A SEND with no payload uses up a receive, even one with no buffer.", func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		qp.Inject(Send(0, nil))
		qp.Expect(Ack(0))
		r.Receives(nil)
	}},
	{"responder/send/segments", "The packets of a long SEND are joined in one receive, which they may fill exactly.", func(t *T) {
		qp, data := t.RC(), t.Data(3*MTU+40)
		r := qp.PostRecv(t.Buffer(len(data)))
		qp.Inject(Send(0, data))
		qp.Expect(Ack(3))
		r.Receives(data)
	}},
	{"responder/send/completes-last", "A receive completes only with the last packet of its message.", func(t *T) {
		qp, data := t.RC(), t.Data(2*MTU)
		r, packets := qp.PostRecv(t.Buffer(3*MTU)), qp.Cut(Send(0, data))
		qp.Inject(packets[0])
		r.Pending()
		qp.Inject(packets[1])
		qp.Expect(Ack(1))
		r.Receives(data)
	}},
	{"responder/send/pad", "The pad that fills a payload's last word is neither counted nor stored.", func(t *T) {
		qp := t.RC()
		for psn := range 3 {
			r, data := qp.PostRecv(t.Buffer(16)), t.Data(5+psn)
			qp.Inject(Send(psn, data))
			qp.Expect(Ack(psn))
			r.Receives(data)
		}
	}},
	{"responder/send/immediate", "A SEND's immediate data goes to the completion, and not to the buffer.", func(t *T) {
		qp, data := t.RC(), t.Data(20)
		r := qp.PostRecv(t.Buffer(64))
		qp.Inject(Send(0, data).Imm(0x01020304))
		qp.Expect(Ack(0))
		hasImm(t, r.Receives(data), 0x01020304)
	}},
	{"responder/send/immediate-last", "A long SEND has its immediate data in its last packet, and the next message does not inherit it.", func(t *T) {
		qp, data := t.RC(), t.Data(MTU+20)
		first, second := qp.PostRecv(t.Buffer(2*MTU)), qp.PostRecv()
		qp.Inject(Send(0, data).Imm(7), Send(2, nil))
		qp.Expect(Ack(2))
		hasImm(t, first.Receives(data), 7)
		t.Require(!second.Receives(nil).HasImm, "expected no immediate data, saw some")
	}},
	{"responder/send/scatter", "A SEND fills the spans of its receive in turn, wherever its packets end.", func(t *T) {
		qp, data := t.RC(), t.Data(2*MTU+10)
		r := qp.PostRecv(t.Buffer(7), t.Buffer(MTU+1), t.Buffer(2*MTU))
		qp.Inject(Send(0, data))
		qp.Expect(Ack(2))
		r.Receives(data)
	}},
	{"responder/send/order", "Receives are used and completed in the order in which they were posted.", func(t *T) {
		qp, a, b := t.RC(), t.Data(8), t.Data(40)
		first, second := qp.PostRecv(t.Buffer(64)), qp.PostRecv(t.Buffer(64))
		qp.Inject(Send(0, a), Send(1, b))
		qp.Expect(Ack(1))
		first.Receives(a)
		second.Receives(b)
	}},
	{"responder/send/solicited", "Only a SEND with the solicited bit wakes a CQ that is armed for solicited completions.", func(t *T) {
		qp := t.RC()
		first, second := qp.PostRecv(), qp.PostRecv()
		t.ArmSolicited()
		qp.Inject(Send(0, nil))
		first.Receives(nil)
		t.ExpectNotified(false)
		qp.Inject(Send(1, nil).Solicited(true))
		t.ExpectNotified(true)
		second.Receives(nil)
		qp.Expect(Ack(1))
	}},
	{"responder/send/too-long", "A SEND that is longer than its receive is an invalid request, and the receive gets a length error.", func(t *T) {
		qp := t.RC()
		r := qp.PostRecv(t.Buffer(16))
		qp.Inject(Send(0, t.Data(17)))
		refuses(qp, 0, wire.NakInvalidRequest)
		r.Completes(verbs.LocalLengthError)
	}},
	{"responder/send/overflow", "A long SEND that outgrows its receive fails there, and writes nothing beyond it.", func(t *T) {
		qp := t.RC()
		r := qp.PostRecv(t.Buffer(MTU + 16))
		qp.Inject(Send(0, t.Data(2*MTU)))
		refuses(qp, 1, wire.NakInvalidRequest, wire.NakRemoteOperation)
		r.Fails()
	}},
	{"responder/send/stale-receive", "A receive whose region is gone is the responder's own fault: the peer gets a remote operational error.", func(t *T) {
		qp, b := t.RC(), t.Region(64, RegionConfig{Access: verbs.LocalWrite})
		r := qp.PostRecv(b)
		b.Deregister()
		qp.Inject(Send(0, t.Data(8)))
		refuses(qp, 0, wire.NakRemoteOperation)
		b.Expect(nil)
		r.Fails()
	}},
	{"responder/send/read-only-receive", "A receive into a region without local write access ends with a protection error.", func(t *T) {
		qp, b := t.RC(), t.Region(64, RegionConfig{})
		r := qp.PostRecv(b)
		qp.Inject(Send(0, t.Data(8)))
		refuses(qp, 0, wire.NakRemoteOperation)
		b.Expect(nil)
		r.Completes(verbs.LocalProtectionError)
	}},
}

// placeCases are about how an RC responder carries out WRITEs.
var placeCases = []Case{
	{"responder/write/only", "A WRITE puts its bytes at any address that its key covers, without its pad.", func(t *T) {
		qp, b, data := t.RC(), t.Buffer(64).Slice(3, 64), t.Data(13)
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(0))
		b.Expect(data)
	}},
	{"responder/write/segments", "Only a WRITE's first packet has the address, and each later one goes on where the last ended.", func(t *T) {
		qp, b, data := t.RC(), t.Buffer(4*MTU), t.Data(3*MTU+1)
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(3))
		b.Expect(data)
	}},
	{"responder/write/whole-region", "A WRITE may reach both the first and the last byte of a region.", func(t *T) {
		qp, b, data := t.RC(), t.Region(2*MTU, RegionConfig{Access: FullAccess}), t.Data(2*MTU)
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(1))
		b.Expect(data)
	}},
	{"responder/write/iova", "A peer names a region by the address that it was registered at, which has 64 bits.", func(t *T) {
		qp, b, data := t.RC(), t.Region(64, RegionConfig{Access: FullAccess, IOVA: 0x1234_5678_9abc_0000}), t.Data(8)
		qp.Inject(Write(0, verbs.Remote{Addr: 0x1234_5678_9abc_0010, Key: b.Remote().Key}, data))
		qp.Expect(Ack(0))
		b.Slice(16, 24).Expect(data)
	}},
	{"responder/write/empty", "The key and the address of a WRITE of no bytes are not checked.", func(t *T) {
		qp := t.RC()
		qp.Inject(Write(0, far, nil))
		qp.Expect(Ack(0))
		alive(t, qp, 1)
	}},
	{"responder/write/no-receive", "A plain WRITE uses no receive and makes no completion.", func(t *T) {
		qp, data := t.RC(), t.Data(8)
		r := qp.PostRecv(t.Buffer(8))
		alive(t, qp, 0)
		qp.Inject(Send(1, data))
		qp.Expect(Ack(1))
		r.Receives(data)
	}},
	{"responder/write/immediate", "A WRITE with immediate data completes a receive with its own length, and leaves that buffer alone.", func(t *T) {
		qp, b, data := t.RC(), t.Buffer(64), t.Data(40)
		r := qp.PostRecv(t.Buffer(8))
		qp.Inject(Write(0, b.Remote(), data).Imm(0xa1b2c3d4))
		qp.Expect(Ack(0))
		reportsWrite(t, r, 40, 0xa1b2c3d4)
		b.Expect(data)
	}},
	{"responder/write/immediate-last", "The completion of a long WRITE with immediate data counts all its packets.", func(t *T) {
		qp, b, data := t.RC(), t.Buffer(3*MTU), t.Data(2*MTU+9)
		r := qp.PostRecv()
		qp.Inject(Write(0, b.Remote(), data).Imm(9))
		qp.Expect(Ack(2))
		reportsWrite(t, r, len(data), 9)
		b.Expect(data)
	}},
	{"responder/write/immediate-alone", "A WRITE of no bytes delivers its immediate data, whatever its key.", func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		qp.Inject(Write(0, far, nil).Imm(5))
		qp.Expect(Ack(0))
		reportsWrite(t, r, 0, 5)
	}},
	{"responder/write/before-send", "When a SEND's receive completes, the bytes of the WRITEs before it are in memory.", func(t *T) {
		qp, b, data := t.RC(), t.Buffer(4*MTU), t.Data(4*MTU)
		r := qp.PostRecv()
		qp.Inject(Write(0, b.Remote(), data), Send(4, nil))
		r.Receives(nil)
		t.Require(string(b.Load()) == string(data), "expected the WRITE's bytes in memory, saw others")
		b.Expect(data)
		qp.Expect(Ack(4))
	}},
}
