package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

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
var windowCases = []Case{{
	Name: "window/bind",
	Rule: "A window gives rights that its region's own key lacks. Binding it sends nothing and takes no PSN.",
	Run: func(t *T) {
		qp, b := t.RC(), bindable(t)
		opens(t, qp, 0, bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteWrite), b)
		sends(t, qp, 0, 8)
	},
}, {
	Name: "window/read",
	Rule: "A READ through a window gets the window's bytes.",
	Run: func(t *T) {
		qp, b := t.RC(), bindable(t)
		qp.Inject(Read(0, bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteRead), b.Len()))
		qp.Expect(Response(0, b.Bytes()))
	},
}, {
	Name: "window/bounds",
	Rule: "A window's key does not reach the rest of its region.",
	Run: func(t *T) {
		qp := t.RC()
		shut(t, qp, 0, bind(qp, t.Window(verbs.WindowType2), bindable(t), verbs.RemoteWrite).Add(25))
	},
}, {
	Name: "window/rights",
	Rule: "A window's key has only the rights that it was bound with.",
	Run: func(t *T) {
		qp := t.RC()
		b := t.Region(32, RegionConfig{Access: FullAccess | verbs.WindowBind})
		shut(t, qp, 0, bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteRead))
	},
}, {
	Name: "window/zero-based",
	Rule: "In a zero-based window, address 0 is the first byte.",
	Run: func(t *T) {
		qp, b := t.RC(), bindable(t)
		opens(t, qp, 0, bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteWrite|verbs.ZeroBased), b)
	},
}, {
	Name: "window/region-right",
	Rule: "A window cannot be bound to a region that does not allow it.",
	Run: func(t *T) {
		qp := t.RC()
		w := qp.Post(Work{Op: verbs.OpBind, Window: t.Window(verbs.WindowType2), Local: t.Buffer(8), Access: verbs.RemoteRead})
		w.Completes(verbs.WindowBindError)
	},
}, {
	Name: "window/type-1/any-qp",
	Rule: "A window of type 1 serves every QP of its PD.",
	Run: func(t *T) {
		binder, other, b := t.RC(), t.RC(), bindable(t)
		opens(t, other, 0, bind(binder, t.Window(verbs.WindowType1), b, verbs.RemoteWrite), b)
	},
}, {
	Name: "window/type-1/rebind",
	Rule: "Binding a window of type 1 again withdraws its old key.",
	Run: func(t *T) {
		qp, w, b := t.RC(), t.Window(verbs.WindowType1), bindable(t)
		old := bind(qp, w, b, verbs.RemoteWrite)
		opens(t, qp, 0, bind(qp, w, b, verbs.RemoteWrite), b)
		shut(t, qp, 1, old)
	},
}, {
	Name: "window/type-2/own-qp",
	Rule: "A window of type 2 serves only the QP that bound it.",
	Run: func(t *T) {
		binder, other := t.RC(), t.RC()
		shut(t, other, 0, bind(binder, t.Window(verbs.WindowType2), bindable(t), verbs.RemoteWrite))
	},
}, {
	Name: "window/type-2/still-bound",
	Rule: "A window of type 2 cannot be bound again before it has been invalidated.",
	Run: func(t *T) {
		qp, w, b := t.RC(), t.Window(verbs.WindowType2), bindable(t)
		bind(qp, w, b, verbs.RemoteWrite)
		qp.Post(Work{Op: verbs.OpBind, Window: w, Local: b, Access: verbs.RemoteRead}).Fails()
	},
}, {
	Name: "window/invalidate/local",
	Rule: "After a local invalidate, the window's key is refused.",
	Run: func(t *T) {
		qp := t.RC()
		at := bind(qp, t.Window(verbs.WindowType2), bindable(t), verbs.RemoteWrite)
		qp.Post(Work{Op: verbs.OpInvalidate, Invalidate: at.Key}).Succeeds()
		shut(t, qp, 0, at)
	},
}, {
	Name: "window/invalidate/remote",
	Rule: "A SEND with invalidate is delivered, and the window's key is refused from then on.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(8)
		at, r := bind(qp, t.Window(verbs.WindowType2), bindable(t), verbs.RemoteWrite), qp.PostRecv(t.Buffer(8))
		qp.Inject(Send(0, data).Invalidate(at.Key))
		r.Receives(data)
		shut(t, qp, 1, at)
	},
}, {
	Name: "window/invalidate/reported",
	Rule: "The completion of a SEND with invalidate names the key.",
	Run: func(t *T) {
		qp := t.RC()
		at, r := bind(qp, t.Window(verbs.WindowType2), bindable(t), verbs.RemoteWrite), qp.PostRecv()
		qp.Inject(Send(0, nil).Invalidate(at.Key))
		qp.Expect(Ack(0))
		c := r.Receives(nil)
		t.Require(c.HasInvalidated && c.Invalidated == at.Key, "expected the completion to name the invalidated key, saw that it does not")
	},
}, {
	Name: "window/invalidate/unknown-key",
	Rule: "A SEND that would invalidate an unknown key does not succeed, and breaks the QP.",
	Run: func(t *T) {
		cannotInvalidate(t.RC(), far.Key)
	},
}, {
	Name: "window/invalidate/other-qp",
	Rule: "Only the peer of the QP that bound a window can invalidate it.",
	Run: func(t *T) {
		binder, other, b := t.RC(), t.RC(), bindable(t)
		at := bind(binder, t.Window(verbs.WindowType2), b, verbs.RemoteWrite)
		cannotInvalidate(other, at.Key)
		opens(t, binder, 0, at, b)
	},
}, {
	Name: "window/invalidate/type-1",
	Rule: "A peer cannot invalidate a window of type 1.",
	Run: func(t *T) {
		qp := t.RC()
		cannotInvalidate(qp, bind(qp, t.Window(verbs.WindowType1), bindable(t), verbs.RemoteWrite).Key)
	},
}, {
	Name: "window/invalidate/region",
	Rule: "A peer cannot invalidate a region that the application registered in the ordinary way.",
	Run: func(t *T) {
		b := t.Buffer(8)
		cannotInvalidate(t.RC(), b.Remote().Key)
		opens(t, t.RC(), 0, b.Remote(), b)
	},
}, {
	Name: "window/invalidate/rebind",
	Rule: "A window of type 2 that has been invalidated can be bound again, under a new key.",
	Run: func(t *T) {
		qp, w, b := t.RC(), t.Window(verbs.WindowType2), bindable(t)
		old := bind(qp, w, b, verbs.RemoteWrite)
		qp.Post(Work{Op: verbs.OpInvalidate, Invalidate: old.Key}).Succeeds()
		opens(t, qp, 0, bind(qp, w, b, verbs.RemoteWrite), b)
		shut(t, qp, 1, old)
	},
}, {
	Name: "window/local-key",
	Rule: "A window's key is for the peer alone, so a SEND that uses it as its local key sends nothing and fails.",
	Run: func(t *T) {
		qp, b := t.RC(), bindable(t)
		at := bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteRead|verbs.RemoteWrite)
		qp.Post(Work{Local: b, localKey: &at.Key}).Fails()
		qp.ExpectState(verbs.StateError)
	},
}, {
	Name: "window/atomic",
	Rule: "An atomic works through a window that was bound with that right.",
	Run: func(t *T) {
		qp, b := t.RC(), bindable(t)
		b.Store(t.Word(4))
		qp.Inject(FetchAdd(0, bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteAtomic), 1))
		qp.Expect(AtomicAck(0, 4))
		b.Expect(t.Word(5))
	},
}, {
	Name: "window/region-key",
	Rule: "Binding a window gives the region's own key no new right.",
	Run: func(t *T) {
		qp, b := t.RC(), bindable(t)
		bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteWrite)
		shut(t, qp, 0, b.Remote())
	},
}, {
	Name: "window/past-region",
	Rule: "A window cannot be bound beyond the end of its region.",
	Run: func(t *T) {
		t.RC().Post(Work{Op: verbs.OpBind, Window: t.Window(verbs.WindowType2), Local: bindable(t).Slice(0, 65), Access: verbs.RemoteRead}).Fails()
	},
}, {
	Name: "window/read-only-region",
	Rule: "A window cannot give the right to write to a region that lacks local write access.",
	Run: func(t *T) {
		b := t.Region(32, RegionConfig{Access: verbs.WindowBind})
		t.RC().Post(Work{Op: verbs.OpBind, Window: t.Window(verbs.WindowType2), Local: b, Access: verbs.RemoteWrite}).Fails()
	},
}, {
	Name: "window/invalidate/one-of-two",
	Rule: "Invalidating one of two windows on the same bytes leaves the other open.",
	Run: func(t *T) {
		qp, b := t.RC(), bindable(t)
		gone, kept := bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteWrite), bind(qp, t.Window(verbs.WindowType2), b, verbs.RemoteWrite)
		qp.Post(Work{Op: verbs.OpInvalidate, Invalidate: gone.Key}).Succeeds()
		opens(t, qp, 0, kept, b)
	},
}}
