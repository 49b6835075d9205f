package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

func on(srq *SRQ) func(*Setup) { return func(s *Setup) { s.SRQ = srq } }

// srqCases are about shared receive queues.
var srqCases = []Case{
	{"srq/shared", "QPs take an SRQ's receives in order, and each completion names the QP that took it.", func(t *T) {
		srq := t.SRQ()
		qps := []*QP{t.RC(on(srq)), t.RC(on(srq))}
		receives := []*Posted{srq.PostRecv(t.Buffer(8)), srq.PostRecv(t.Buffer(8))}
		for i, r := range receives {
			qp, data := qps[1-i], t.Data(8)
			qp.Inject(Send(0, data))
			qp.Expect(Ack(0))
			t.Require(r.Receives(data).QPN == qp.Number(), "expected the number of the QP that got the SEND, saw another")
		}
	}},
	{"srq/interleaved", "A message keeps its receive, while another QP's message takes the next and ends first.", func(t *T) {
		srq, long, short := t.SRQ(), t.Data(2*MTU), t.Data(8)
		a, b := t.RC(on(srq)), t.RC(on(srq))
		first, second, packets := srq.PostRecv(t.Buffer(2*MTU)), srq.PostRecv(t.Buffer(8)), a.Cut(Send(0, long))
		a.Inject(packets[0].AckReq(true))
		a.Expect(Ack(0))
		b.Inject(Send(0, short))
		b.Expect(Ack(0))
		second.Receives(short)
		a.Inject(packets[1])
		a.Expect(Ack(1))
		first.Receives(long)
	}},
	{"srq/empty", "An empty SRQ means an RNR NAK, until a receive is posted to it.", func(t *T) {
		srq := t.SRQ()
		qp := t.RC(on(srq))
		qp.Inject(Send(0, nil))
		qp.Expect(Nak(0, wire.RNRNak(qp.Setup().MinRNRTimer)))
		r := srq.PostRecv()
		qp.Inject(Send(0, nil))
		qp.Expect(Ack(0))
		r.Receives(nil)
	}},
	{"srq/no-credits", "A QP on an SRQ cannot count its receives, so its ACKs have the credit code for \"none given\".", func(t *T) {
		qp := t.RC(on(t.SRQ()))
		qp.Inject(Write(0, far, nil))
		qp.Expect(Nak(0, wire.Ack))
	}},
	{"srq/limit", "The limit event comes when fewer receives than the limit are left, and only once.", func(t *T) {
		srq := t.SRQ()
		qp, receives := t.RC(on(srq)), []*Posted{srq.PostRecv(), srq.PostRecv(), srq.PostRecv()}
		srq.SetLimit(2)
		for psn, check := range []func(verbs.EventKind){srq.ExpectNoEvent, srq.ExpectEvent, srq.ExpectNoEvent} {
			qp.Inject(Send(psn, nil))
			qp.Expect(Ack(psn))
			receives[psn].Receives(nil)
			check(verbs.EventSRQLimit)
		}
	}},
	{"srq/error-keeps", "A QP that fails leaves the SRQ's receives to the others.", func(t *T) {
		srq := t.SRQ()
		broken, other, r := t.RC(on(srq)), t.RC(on(srq)), srq.PostRecv()
		broken.MoveTo(verbs.StateError)
		other.Inject(Send(0, nil))
		other.Expect(Ack(0))
		r.Receives(nil)
	}},
	{"srq/error-flushes-own", "A QP that fails completes the receive that it had taken from the SRQ, so that its buffer is not lost.", func(t *T) {
		srq := t.SRQ()
		qp, r := t.RC(on(srq)), srq.PostRecv(t.Buffer(2*MTU))
		qp.Inject(Op(wire.RCSendFirst, 0).Data(t.Data(MTU)).AckReq(true))
		qp.Expect(Ack(0))
		qp.MoveTo(verbs.StateError)
		r.Completes(verbs.Flushed)
	}},
	{"srq/last-wqe", "A QP on an SRQ that enters ERR raises the event that it will take no more receives.", func(t *T) {
		qp := t.RC(on(t.SRQ()))
		qp.MoveTo(verbs.StateError)
		qp.ExpectEvent(verbs.EventLastWQE)
	}},
	{"srq/datagram", "A UD QP can take its receives from an SRQ.", func(t *T) {
		srq, data := t.SRQ(), t.Data(8)
		qp, r := t.UD(on(srq)), srq.PostRecv(t.Buffer(64))
		qp.Inject(Send(0, data))
		r.Receives(data)
	}},
}

// bindable returns the middle 32 bytes of a region that gives a peer no rights of its own.
func bindable(t *T) Buffer {
	return t.Region(96, RegionConfig{Access: verbs.LocalWrite | verbs.WindowBind}).Slice(32, 64)
}

func bind(qp *QP, w *Window, b Buffer, access verbs.Access) verbs.Remote {
	p := qp.Post(Work{Op: verbs.OpBind, Window: w, Local: b, Access: access})
	p.Succeeds()
	return p.Remote()
}

// opens proves that a key leads to a buffer.
func opens(t *T, qp *QP, psn int, at verbs.Remote, b Buffer) {
	data := t.Data(b.Len())
	qp.Inject(Write(psn, at, data))
	qp.Expect(Ack(psn))
	b.Expect(data)
}

// shut proves that a WRITE of 8 bytes is refused.
func shut(t *T, qp *QP, psn int, at verbs.Remote) {
	qp.Inject(Write(psn, at, t.Data(8)))
	refuses(qp, psn, wire.NakRemoteAccess)
}

// cannotInvalidate proves that a SEND with invalidate fails its receive and the QP.
func cannotInvalidate(qp *QP, key uint32) {
	r := qp.PostRecv()
	qp.IgnoreRest() // the SEND may be acknowledged before its key is looked at
	qp.Inject(Send(0, nil).Invalidate(key))
	r.Fails()
	qp.ExpectState(verbs.StateError)
}

// windowCases are about memory windows.
var windowCases = []Case{
	{"window/bind", "A window gives rights that its region's own key lacks. Binding it sends nothing and takes no PSN.", func(t *T) {
		qp, b := t.RC(), bindable(t)
		opens(t, qp, 0, bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteWrite), b)
		sends(t, qp, 0, 8)
	}},
	{"window/read", "A READ through a window gets the window's bytes.", func(t *T) {
		qp, b := t.RC(), bindable(t)
		qp.Inject(Read(0, bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteRead), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
	}},
	{"window/bounds", "A window's key does not reach the rest of its region.", func(t *T) {
		qp := t.RC()
		shut(t, qp, 0, bind(qp, t.Window(verbs.WindowType2), bindable(t), verbs.RemoteWrite).Add(25))
	}},
	{"window/rights", "A window's key has only the rights that it was bound with.", func(t *T) {
		qp := t.RC()
		b := t.Region(32, RegionConfig{Access: FullAccess | verbs.WindowBind})
		shut(t, qp, 0, bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteRead))
	}},
	{"window/zero-based", "In a zero-based window, address 0 is the first byte.", func(t *T) {
		qp, b := t.RC(), bindable(t)
		opens(t, qp, 0, bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteWrite|verbs.ZeroBased), b)
	}},
	{"window/region-right", "A window cannot be bound to a region that does not allow it.", func(t *T) {
		qp := t.RC()
		w := qp.Post(Work{Op: verbs.OpBind, Window: t.Window(verbs.WindowType2), Local: t.Buffer(8), Access: verbs.RemoteRead})
		w.Completes(verbs.WindowBindError)
	}},
	{"window/type-1/any-qp", "A window of type 1 serves every QP of its PD.", func(t *T) {
		binder, other, b := t.RC(), t.RC(), bindable(t)
		opens(t, other, 0, bind(binder, t.Window(verbs.WindowType1), b, verbs.RemoteWrite), b)
	}},
	{"window/type-1/rebind", "Binding a window of type 1 again withdraws its old key.", func(t *T) {
		qp, w, b := t.RC(), t.Window(verbs.WindowType1), bindable(t)
		old := bind(qp, w, b, verbs.RemoteWrite)
		opens(t, qp, 0, bind(qp, w, b, verbs.RemoteWrite), b)
		shut(t, qp, 1, old)
	}},
	{"window/type-2/own-qp", "A window of type 2 serves only the QP that bound it.", func(t *T) {
		binder, other := t.RC(), t.RC()
		shut(t, other, 0, bind(binder, t.Window(verbs.WindowType2), bindable(t), verbs.RemoteWrite))
	}},
	{"window/type-2/still-bound", "A window of type 2 cannot be bound again before it has been invalidated.", func(t *T) {
		qp, w, b := t.RC(), t.Window(verbs.WindowType2), bindable(t)
		bind(qp, w, b, verbs.RemoteWrite)
		qp.Post(Work{Op: verbs.OpBind, Window: w, Local: b, Access: verbs.RemoteRead}).Fails()
	}},
	{"window/invalidate/local", "After a local invalidate, the window's key is refused.", func(t *T) {
		qp := t.RC()
		at := bind(qp, t.Window(verbs.WindowType2), bindable(t), verbs.RemoteWrite)
		qp.Post(Work{Op: verbs.OpInvalidate, Invalidate: at.Key}).Succeeds()
		shut(t, qp, 0, at)
	}},
	{"window/invalidate/remote", "A SEND with invalidate is delivered, and the window's key is refused from then on.", func(t *T) {
		qp, data := t.RC(), t.Data(8)
		at, r := bind(qp, t.Window(verbs.WindowType2), bindable(t), verbs.RemoteWrite), qp.PostRecv(t.Buffer(8))
		qp.Inject(Send(0, data).Invalidate(at.Key))
		r.Receives(data)
		shut(t, qp, 1, at)
	}},
	{"window/invalidate/reported", "The completion of a SEND with invalidate names the key.", func(t *T) {
		qp := t.RC()
		at, r := bind(qp, t.Window(verbs.WindowType2), bindable(t), verbs.RemoteWrite), qp.PostRecv()
		qp.Inject(Send(0, nil).Invalidate(at.Key))
		qp.Expect(Ack(0))
		c := r.Receives(nil)
		t.Require(c.HasInvalidated && c.Invalidated == at.Key, "expected the completion to name the invalidated key, saw that it does not")
	}},
	{"window/invalidate/unknown-key", "A SEND that would invalidate an unknown key does not succeed, and breaks the QP.", func(t *T) {
		cannotInvalidate(t.RC(), far.Key)
	}},
	{"window/invalidate/other-qp", "Only the peer of the QP that bound a window can invalidate it.", func(t *T) {
		binder, other, b := t.RC(), t.RC(), bindable(t)
		at := bind(binder, t.Window(verbs.WindowType2), b, verbs.RemoteWrite)
		cannotInvalidate(other, at.Key)
		opens(t, binder, 0, at, b)
	}},
	{"window/invalidate/type-1", "A peer cannot invalidate a window of type 1.", func(t *T) {
		qp := t.RC()
		cannotInvalidate(qp, bind(qp, t.Window(verbs.WindowType1), bindable(t), verbs.RemoteWrite).Key)
	}},
	{"window/invalidate/region", "A peer cannot invalidate a region that the application registered in the ordinary way.", func(t *T) {
		b := t.Buffer(8)
		cannotInvalidate(t.RC(), b.Remote().Key)
		opens(t, t.RC(), 0, b.Remote(), b)
	}},
	{"window/invalidate/rebind", "A window of type 2 that has been invalidated can be bound again, under a new key.", func(t *T) {
		qp, w, b := t.RC(), t.Window(verbs.WindowType2), bindable(t)
		old := bind(qp, w, b, verbs.RemoteWrite)
		qp.Post(Work{Op: verbs.OpInvalidate, Invalidate: old.Key}).Succeeds()
		opens(t, qp, 0, bind(qp, w, b, verbs.RemoteWrite), b)
		shut(t, qp, 1, old)
	}},
}
