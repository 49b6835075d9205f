package verbs_test

import (
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/verbs"
)

func profileRig(t *testing.T, profile string) *rig {
	r := emulatedRig(t, emu.Config{})
	r.profile = profile
	return r
}

func TestEachProfileGrantsWhatItAdvertisesAndNoMore(t *testing.T) {
	for _, name := range verbs.Profiles() {
		t.Run(name, func(t *testing.T) {
			a, b := profileRig(t, name).pair(verbs.RC)
			a.do(verbs.Read(a.mr.Slice(0, 100000), b.mr.Remote(0)), verbs.Success)
			a.do(verbs.Write(a.mr.All(), b.mr.Remote(0)), verbs.Success)
			info := a.dev.Info()
			for _, config := range []func(more int) verbs.QPConfig{
				func(more int) verbs.QPConfig { return verbs.QPConfig{SendDepth: info.MaxQueueDepth + more} },
				func(more int) verbs.QPConfig { return verbs.QPConfig{RecvDepth: info.MaxQueueDepth + more} },
				func(more int) verbs.QPConfig { return verbs.QPConfig{SendSpans: info.MaxSpans + more} },
				func(more int) verbs.QPConfig { return verbs.QPConfig{RecvSpans: info.MaxSpans + more} },
			} {
				most, tooMuch := config(0), config(1)
				most.SendCQ, tooMuch.SendCQ = a.sendCQ, a.sendCQ
				try(a.pd.CreateQP(most))(t)
				refused(t, second(a.pd.CreateQP(tooMuch)), syscall.EINVAL, "must be from")
			}
			try(a.dev.CreateCQ(info.MaxCQSize))(t)
			refused(t, second(a.dev.CreateCQ(info.MaxCQSize+1)), syscall.EINVAL, "must be from")
			if _, err := a.qp.PostSend(verbs.FetchAdd(a.mr.Slice(0, 8), b.mr.Remote(0), 1)); (err == nil) != info.HasAtomics {
				t.Errorf("HasAtomics is %v, and an atomic gave %v", info.HasAtomics, err)
			}
		})
	}
}

func TestAProfileLacksFeatures(t *testing.T) {
	a, _ := profileRig(t, "strict").pair(verbs.RC)
	refused(t, second(a.pd.CreateQP(verbs.QPConfig{SendCQ: a.sendCQ, Transport: verbs.UC})), syscall.EOPNOTSUPP, "the profile strict has no UC")
	refused(t, second(a.pd.CreateQP(verbs.QPConfig{SendCQ: a.sendCQ, MaxInline: 97})), syscall.EINVAL, "96, the limit of the profile strict")
	refused(t, second(a.pd.CreateSRQ(verbs.SRQConfig{})), syscall.EOPNOTSUPP, "no SRQs")
	refused(t, second(a.pd.AllocMW(verbs.WindowType1)), syscall.EOPNOTSUPP, "no windows")
	refused(t, second(a.pd.Register(make([]byte, 8), verbs.FlushGlobal)), syscall.EOPNOTSUPP, "no FLUSH")
	refused(t, a.qp.SetState(verbs.StateSQD), syscall.EINVAL, "no SQD")
}

func TestAPeerWithoutAtomicsRefusesThem(t *testing.T) {
	r := profileRig(t, "")
	a := r.end(verbs.QPConfig{})
	r.profile = "e810"
	b := r.end(verbs.QPConfig{})
	connect(a, b, verbs.ConnectOptions{})
	a.do(verbs.FetchAdd(a.mr.Slice(0, 8), b.mr.Remote(0), 1), verbs.RemoteInvalidRequest)
}

func TestObjectsCountAgainstAListingsLimits(t *testing.T) {
	r := profileRig(t, "hca_id: mine0\n max_pd: 1\n max_cq: 2\n max_qp: 1\n max_mr: 1\n max_msg_sz: 0x100\n")
	a, b := r.pair(verbs.RC)
	equal(t, "the name", a.dev.Info().Name, "mine0")
	refused(t, second(a.dev.AllocPD()), syscall.ENOMEM, "1 PDs")
	refused(t, second(a.dev.CreateCQ(1)), syscall.ENOMEM, "2 CQs")
	refused(t, second(a.pd.CreateQP(verbs.QPConfig{SendCQ: a.sendCQ})), syscall.ENOMEM, "1 QPs")
	refused(t, second(a.pd.Register(make([]byte, 1), 0)), syscall.ENOMEM, "1 regions")
	a.do(verbs.Write(a.mr.Slice(0, 256), b.mr.Remote(0)), verbs.Success)
	a.do(verbs.Write(a.mr.Slice(0, 257), b.mr.Remote(0)), verbs.LocalLengthError)
	for _, object := range []interface{ Close() error }{a.qp, a.mr, a.pd} {
		ok(t, object.Close())
	}
	try(try(a.dev.AllocPD())(t).Register(make([]byte, 1), 0))(t)
}

func TestAnAdaptersCompletions(t *testing.T) {
	r := profileRig(t, "connectx")
	a, b := r.pair(verbs.RC)
	other := r.endIn(a.pd, verbs.QPConfig{SendCQ: a.sendCQ, RecvCQ: a.sendCQ})
	other.connectTo(other, verbs.ConnectOptions{})
	a.post(verbs.Write(a.mr.Slice(0, 8), b.mr.Remote(0)).WithID(1))
	other.postRecv(2, 0, 8)
	ok(t, other.qp.SetState(verbs.StateError))
	r.pause()
	ok(t, a.qp.Close())
	if c := a.expect(a.sendCQ, 2, verbs.Flushed); c.Op == verbs.OpRecv || c.Len == 0 {
		t.Errorf("a flushed receive has no junk: %+v", c)
	}
	a.silent(a.sendCQ)
}

func TestAnUnknownProfileIsRefused(t *testing.T) {
	link := try(profileRig(t, "").network.Link())(t)
	refused(t, second(verbs.Open(link, &verbs.Options{Profile: "devinfo.txt"})), syscall.EINVAL, "connectx, e810, bnxt, rxe, strict")
}

// A server that makes an address handle for each reply, and never closes one, must keep running.
func TestWithoutAProfileAddressHandlesHaveNoLimit(t *testing.T) {
	testenv.Long(t)
	a, _ := profileRig(t, "").pair(verbs.UD)
	path := verbs.Path{Dst: a.dev.Info().Addrs[0]}
	for n := range 1<<20 + 1 {
		if _, err := a.pd.CreateAH(path); err != nil {
			t.Fatalf("after %d: %v", n, err)
		}
	}
}
