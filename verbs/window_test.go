package verbs_test

import (
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/verbs"
)

func (e *end) bind(mw *verbs.MW, from, to int, access verbs.Access) verbs.Remote {
	e.t.Helper()
	request, remote := mw.Bind(e.mr.Slice(from, to), access)
	equal(e.t, "the operation", e.do(request, verbs.Success).Op, verbs.OpBind)
	return remote
}

func TestWindowsGrantOnlyTheirRange(t *testing.T) {
	for _, kind := range []verbs.WindowType{verbs.WindowType1, verbs.WindowType2} {
		a, b := newRig(t).pair(verbs.RC)
		mw := try(b.pd.AllocMW(kind))(t)
		remote := b.bind(mw, 100, 200, verbs.RemoteWrite)
		a.do(verbs.Write(a.mr.Slice(0, 100), remote), verbs.Success)
		a.do(verbs.Write(a.mr.Slice(0, 100), remote.Add(1)), verbs.RemoteAccessError)
		b.holdsOnly(100, a.original[:100])
	}
}

func TestAWindowKeepsItsRegionOpen(t *testing.T) {
	for _, kind := range []verbs.WindowType{verbs.WindowType1, verbs.WindowType2} {
		_, b := newRig(t).pair(verbs.RC)
		mw := try(b.pd.AllocMW(kind))(t)
		b.bind(mw, 100, 200, verbs.RemoteWrite)
		refused(t, b.mr.Close(), syscall.EBUSY, "windows are bound")
		ok(t, mw.Close())
		ok(t, b.mr.Close())
	}
}

func TestClosingTheDeviceClosesWhatAWindowHolds(t *testing.T) {
	r := newRig(t)
	pd := try(r.device().AllocPD())(t)
	mw := try(pd.AllocMW(verbs.WindowType2))(t) // before the region and the QP that it will hold
	a, b := r.end(verbs.QPConfig{}), r.endIn(pd, verbs.QPConfig{})
	connect(a, b, verbs.ConnectOptions{})
	b.bind(mw, 0, 8, verbs.RemoteRead)
	ok(t, b.dev.Close())
	refused(t, second(b.mr.ReadAt(make([]byte, 1), 0)), verbs.ErrClosed, "")
}

func TestRebindingWithdrawsTheOldKey(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	mw := try(b.pd.AllocMW(verbs.WindowType1))(t)
	old := b.bind(mw, 0, 100, verbs.RemoteRead)
	a.do(verbs.Read(a.mr.Slice(0, 100), b.bind(mw, 0, 100, verbs.RemoteRead)), verbs.Success)
	a.do(verbs.Read(a.mr.Slice(0, 100), old), verbs.RemoteAccessError)
}

func TestInvalidation(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	mw := try(b.pd.AllocMW(verbs.WindowType2))(t)
	b.do(verbs.Invalidate(b.bind(mw, 0, 8, verbs.RemoteWrite).Key), verbs.Success)

	remote := b.bind(mw, 100, 200, verbs.RemoteWrite|verbs.ZeroBased)
	equal(t, "a zero-based address", remote.Addr, 0)
	b.postRecv(1, 0, 0)
	a.post(verbs.Write(a.mr.Slice(0, 50), remote.Add(10)).Unsignaled())
	a.do(verbs.Send(verbs.Span{}).WithInvalidate(remote.Key), verbs.Success)
	b.received(1, 0)
	a.do(verbs.Write(a.mr.Slice(0, 8), remote), verbs.RemoteAccessError)
	b.holdsOnly(110, a.original[:50])
}

func TestAReceiveNamesTheKeyInvalidated(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	key := b.bind(try(b.pd.AllocMW(verbs.WindowType2))(t), 0, 8, verbs.RemoteWrite).Key
	b.postRecv(1, 0, 0)
	a.do(verbs.Send(verbs.Span{}).WithInvalidate(key), verbs.Success)
	c := b.received(1, 0)
	equal(t, "HasInvalidated", c.HasInvalidated, true)
	equal(t, "the key", c.Invalidated, key)
}

func TestABindThatIsNeverPostedDoesNoHarm(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	mw := try(b.pd.AllocMW(verbs.WindowType1))(t)
	mw.Bind(b.mr.All(), verbs.RemoteWrite)
	for range 2 {
		a.do(verbs.Read(a.mr.Slice(0, 8), b.bind(mw, 0, 8, verbs.RemoteRead)), verbs.Success)
	}
}

func TestAWindowOfType2ServesOneQP(t *testing.T) {
	r := newRig(t)
	_, b := r.pair(verbs.RC)
	c, d := r.end(verbs.QPConfig{}), r.endIn(b.pd, verbs.QPConfig{})
	connect(c, d, verbs.ConnectOptions{})
	c.do(verbs.Read(c.mr.Slice(0, 8), b.bind(try(b.pd.AllocMW(verbs.WindowType1))(t), 0, 8, verbs.RemoteRead)), verbs.Success)
	c.do(verbs.Read(c.mr.Slice(0, 8), b.bind(try(b.pd.AllocMW(verbs.WindowType2))(t), 0, 8, verbs.RemoteRead)), verbs.RemoteAccessError)
}

func TestBadBinds(t *testing.T) {
	for name, span := range map[string]func(*end, *verbs.MW) verbs.Span{
		"past the region": func(e *end, _ *verbs.MW) verbs.Span { return e.mr.Slice(8, regionSize+1) },
		"no bind right": func(e *end, _ *verbs.MW) verbs.Span {
			return try(e.pd.Register(make([]byte, 8), verbs.LocalWrite))(e.t).All()
		},
		"no local write": func(e *end, _ *verbs.MW) verbs.Span {
			return try(e.pd.Register(make([]byte, 8), verbs.WindowBind))(e.t).All()
		},
		"still bound": func(e *end, mw *verbs.MW) verbs.Span {
			e.bind(mw, 0, 8, verbs.RemoteRead)
			return e.mr.All()
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, _ := newRig(t).pair(verbs.RC)
			mw := try(a.pd.AllocMW(verbs.WindowType2))(t)
			request, _ := mw.Bind(span(a, mw), verbs.RemoteWrite)
			a.do(request, verbs.WindowBindError)
		})
	}
}
