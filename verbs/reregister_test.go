package verbs_test

import (
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/verbs"
)

func TestReregisteringMovesARegion(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	old, moved := make([]byte, 8), make([]byte, 16)
	mr := try(b.pd.Register(old, verbs.LocalWrite))(t)
	ok(t, mr.Reregister(b.pd, moved, verbs.LocalWrite|verbs.RemoteWrite))
	a.do(verbs.Write(verbs.Inline([]byte("moved")), mr.Remote(11)), verbs.Success)
	got := make([]byte, 5)
	try(mr.ReadAt(got, 11))(t)
	equal(t, "the bytes", string(got)+string(moved[11:]), "movedmoved")
	equal(t, "the old buffer", [8]byte(old), [8]byte{})

	ok(t, mr.Reregister(b.pd, mr.Bytes(), verbs.LocalWrite))
	a.do(verbs.Write(verbs.Inline([]byte{1}), mr.Remote(0)), verbs.RemoteAccessError)
}

func TestReregisteringChangesTheDomain(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	first := try(b.dev.AllocPD())(t)
	mr := try(first.Register(make([]byte, 8), allAccess))(t)
	ok(t, mr.Reregister(b.pd, mr.Bytes(), allAccess))
	ok(t, first.Close())
	refused(t, mr.Reregister(first, mr.Bytes(), allAccess), syscall.EINVAL, "PD is closed")
	refused(t, mr.Reregister(b.pd, mr.Bytes(), verbs.RemoteWrite), syscall.EINVAL, "local write")
	refused(t, mr.Reregister(b.pd, nil, allAccess), syscall.EINVAL, "empty")
	a.do(verbs.Write(a.mr.Slice(0, 8), mr.Remote(0)), verbs.Success)
	ok(t, mr.Close())
	refused(t, mr.Reregister(b.pd, mr.Bytes(), allAccess), verbs.ErrClosed, "")
}

func TestARegionWithAWindowCannotBeReregistered(t *testing.T) {
	a, _ := newRig(t).pair(verbs.RC)
	bind, _ := try(a.pd.AllocMW(verbs.WindowType1))(t).Bind(a.mr.Slice(0, 8), verbs.RemoteRead)
	a.do(bind, verbs.Success)
	if systemDevice == "" { // drivers differ
		refused(t, a.mr.Reregister(a.pd, a.mr.Bytes(), verbs.LocalWrite), syscall.EBUSY, "windows")
	}
}
