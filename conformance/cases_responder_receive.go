package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// receiveCases are about how an RC responder delivers SENDs.
var receiveCases = []Case{{
	Name: "responder/send/only",
	Rule: "A SEND of one packet fills the next receive, completes it with its length and is acknowledged.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(32)
		r := qp.PostRecv(t.Buffer(64))
		qp.Inject(Send(0, data))
		qp.Expect(Ack(0))
		c := r.Receives(data)
		t.Require(!c.HasImm && !c.HasInvalidated, "expected neither immediate data nor an invalidated key, saw one")
	},
}, {
	Name: "responder/send/empty",
	Rule: "A SEND with no payload uses up a receive, even one with no buffer.",
	Run: func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		qp.Inject(Send(0, nil))
		qp.Expect(Ack(0))
		r.Receives(nil)
	},
}, {
	Name: "responder/send/segments",
	Rule: "The packets of a long SEND are joined in one receive, which they may fill exactly.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(3*t.MTU()+40)
		r := qp.PostRecv(t.Buffer(len(data)))
		qp.Inject(Send(0, data))
		qp.Expect(Ack(3))
		r.Receives(data)
	},
}, {
	Name: "responder/send/completes-last",
	Rule: "A receive completes only with the last packet of its message.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(2*t.MTU())
		r, packets := qp.PostRecv(t.Buffer(3*t.MTU())), qp.Cut(Send(0, data))
		qp.Inject(packets[0])
		r.Pending()
		qp.Inject(packets[1])
		qp.Expect(Ack(1))
		r.Receives(data)
	},
}, {
	Name: "responder/send/pad",
	Rule: "The pad that fills a payload's last word is neither counted nor stored.",
	Run: func(t *T) {
		qp := t.RC()
		for psn := range 3 {
			r, data := qp.PostRecv(t.Buffer(16)), t.Data(5+psn)
			qp.Inject(Send(psn, data))
			qp.Expect(Ack(psn))
			r.Receives(data)
		}
	},
}, {
	Name: "responder/send/immediate",
	Rule: "A SEND's immediate data goes to the completion, and not to the buffer.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(20)
		r := qp.PostRecv(t.Buffer(64))
		qp.Inject(Send(0, data).Imm(0x01020304))
		qp.Expect(Ack(0))
		hasImm(t, r.Receives(data), 0x01020304)
	},
}, {
	Name: "responder/send/immediate-last",
	Rule: "A long SEND has its immediate data in its last packet, and the next message does not inherit it.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(t.MTU()+20)
		first, second := qp.PostRecv(t.Buffer(2*t.MTU())), qp.PostRecv()
		qp.Inject(Send(0, data).Imm(7), Send(2, nil))
		qp.Expect(Ack(2))
		hasImm(t, first.Receives(data), 7)
		t.Require(!second.Receives(nil).HasImm, "expected no immediate data, saw some")
	},
}, {
	Name: "responder/send/scatter",
	Rule: "A SEND fills the spans of its receive in turn, wherever its packets end.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(2*t.MTU()+10)
		r := qp.PostRecv(t.Buffer(7), t.Buffer(t.MTU()+1), t.Buffer(2*t.MTU()))
		qp.Inject(Send(0, data))
		qp.Expect(Ack(2))
		r.Receives(data)
	},
}, {
	Name: "responder/send/order",
	Rule: "Receives are used and completed in the order in which they were posted.",
	Run: func(t *T) {
		qp, a, b := t.RC(), t.Data(8), t.Data(40)
		first, second := qp.PostRecv(t.Buffer(64)), qp.PostRecv(t.Buffer(64))
		qp.Inject(Send(0, a), Send(1, b))
		qp.Expect(Ack(1))
		first.Receives(a)
		second.Receives(b)
	},
}, {
	Name: "responder/send/solicited",
	Rule: "Only a SEND with the solicited bit wakes a CQ that is armed for solicited completions.",
	Run: func(t *T) {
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
	},
}, {
	Name: "responder/send/too-long",
	Rule: "A SEND that is longer than its receive is an invalid request, and the receive gets a length error.",
	Run: func(t *T) {
		qp := t.RC()
		r := qp.PostRecv(t.Buffer(16))
		qp.Inject(Send(0, t.Data(17)))
		refuses(qp, 0, wire.NakInvalidRequest)
		r.Completes(verbs.LocalLengthError)
	},
}, {
	Name: "responder/send/overflow",
	Rule: "A long SEND that outgrows its receive fails there, and writes nothing beyond it.",
	Run: func(t *T) {
		qp := t.RC()
		r := qp.PostRecv(t.Buffer(t.MTU() + 16))
		qp.Inject(Send(0, t.Data(2*t.MTU())))
		refuses(qp, 1, wire.NakInvalidRequest, wire.NakRemoteOperation)
		r.Fails()
	},
}, {
	Name: "responder/send/stale-receive",
	Rule: "A receive whose region is gone is the responder's own fault: the peer gets a remote operational error.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Region(64, RegionConfig{Access: verbs.LocalWrite})
		r := qp.PostRecv(b)
		b.Deregister()
		qp.Inject(Send(0, t.Data(8)))
		refuses(qp, 0, wire.NakRemoteOperation)
		b.Expect(nil)
		r.Fails()
	},
}, {
	Name: "responder/send/read-only-receive",
	Rule: "A receive into a region without local write access ends with a protection error.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Region(64, RegionConfig{})
		r := qp.PostRecv(b)
		qp.Inject(Send(0, t.Data(8)))
		refuses(qp, 0, wire.NakRemoteOperation)
		b.Expect(nil)
		r.Completes(verbs.LocalProtectionError)
	},
}}

// placeCases are about how an RC responder carries out WRITEs.
var placeCases = []Case{{
	Name: "responder/write/only",
	Rule: "A WRITE puts its bytes at any address that its key covers, without its pad.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(64).Slice(3, 64), t.Data(13)
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(0))
		b.Expect(data)
	},
}, {
	Name: "responder/write/segments",
	Rule: "Only a WRITE's first packet has the address, and each later one goes on where the last ended.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(4*t.MTU()), t.Data(3*t.MTU()+1)
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(3))
		b.Expect(data)
	},
}, {
	Name: "responder/write/whole-region",
	Rule: "A WRITE may reach both the first and the last byte of a region.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Region(2*t.MTU(), RegionConfig{Access: FullAccess}), t.Data(2*t.MTU())
		qp.Inject(Write(0, b.Remote(), data))
		qp.Expect(Ack(1))
		b.Expect(data)
	},
}, {
	Name: "responder/write/iova",
	Rule: "A peer names a region by the address that it was registered at, which has 64 bits.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Region(64, RegionConfig{Access: FullAccess, IOVA: 0x1234_5678_9abc_0000}), t.Data(8)
		qp.Inject(Write(0, verbs.Remote{Addr: 0x1234_5678_9abc_0010, Key: b.Remote().Key}, data))
		qp.Expect(Ack(0))
		b.Slice(16, 24).Expect(data)
	},
}, {
	Name: "responder/write/empty",
	Rule: "The key and the address of a WRITE of no bytes are not checked.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(Write(0, far, nil))
		qp.Expect(Ack(0))
		alive(t, qp, 1)
	},
}, {
	Name: "responder/write/no-receive",
	Rule: "A plain WRITE uses no receive and makes no completion.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(8)
		r := qp.PostRecv(t.Buffer(8))
		alive(t, qp, 0)
		qp.Inject(Send(1, data))
		qp.Expect(Ack(1))
		r.Receives(data)
	},
}, {
	Name: "responder/write/immediate",
	Rule: "A WRITE with immediate data completes a receive with its own length, and leaves that buffer alone.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(64), t.Data(40)
		r := qp.PostRecv(t.Buffer(8))
		qp.Inject(Write(0, b.Remote(), data).Imm(0xa1b2c3d4))
		qp.Expect(Ack(0))
		reportsWrite(t, r, 40, 0xa1b2c3d4)
		b.Expect(data)
	},
}, {
	Name: "responder/write/immediate-last",
	Rule: "The completion of a long WRITE with immediate data counts all its packets.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(3*t.MTU()), t.Data(2*t.MTU()+9)
		r := qp.PostRecv()
		qp.Inject(Write(0, b.Remote(), data).Imm(9))
		qp.Expect(Ack(2))
		reportsWrite(t, r, len(data), 9)
		b.Expect(data)
	},
}, {
	Name: "responder/write/immediate-alone",
	Rule: "A WRITE of no bytes delivers its immediate data, whatever its key.",
	Run: func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		qp.Inject(Write(0, far, nil).Imm(5))
		qp.Expect(Ack(0))
		reportsWrite(t, r, 0, 5)
	},
}, {
	Name: "responder/write/before-send",
	Rule: "When a SEND's receive completes, the bytes of the WRITEs before it are in memory.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(4*t.MTU()), t.Data(4*t.MTU())
		r := qp.PostRecv()
		qp.Inject(Write(0, b.Remote(), data), Send(4, nil))
		r.Receives(nil)
		t.Require(string(b.Load()) == string(data), "expected the WRITE's bytes in memory, saw others")
		b.Expect(data)
		qp.Expect(Ack(4))
	},
}}
