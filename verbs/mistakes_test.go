package verbs_test

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
)

func TestChoosingAnMTUKeepsTheQPsOwnPSN(t *testing.T) {
	r := newRig(t)
	a, b := r.end(verbs.QPConfig{}), r.end(verbs.QPConfig{})
	options := &verbs.ConnectOptions{MTU: 512}
	ok(t, a.qp.Connect(b.qp.Endpoint(), options))
	ok(t, b.qp.Connect(a.qp.Endpoint(), options))
	equal(t, "the first PSN", try(a.qp.Query())(t).SendPSN, a.qp.Endpoint().PSN)
	a.do(verbs.Read(a.mr.Slice(0, 2000), b.mr.Remote(0)), verbs.Success)
}

func TestTheFirstPSNMayBe0(t *testing.T) {
	e := newRig(t).end(verbs.QPConfig{})
	local := e.qp.Endpoint()
	local.PSN = 0
	ok(t, e.qp.Connect(local, &verbs.ConnectOptions{PSN: &local.PSN}))
	equal(t, "the first PSN", try(e.qp.Query())(t).SendPSN, 0)
}

func TestConnectRefusesWhatCanOnlyTimeOut(t *testing.T) {
	e := newRig(t).end(verbs.QPConfig{})
	peer := e.qp.Endpoint()
	refused(t, e.qp.Connect(verbs.Endpoint{Addr: peer.Addr}, nil), syscall.EINVAL, "QPN is 0")
	refused(t, e.qp.Connect(peer, &verbs.ConnectOptions{Timeout: 14}), syscall.EINVAL, "wire.AckTimeout(14)")
	refused(t, e.qp.Connect(peer, &verbs.ConnectOptions{RNRDelay: 12}), syscall.EINVAL, "wire.RNRDelay(12)")
	refused(t, e.qp.Connect(peer, &verbs.ConnectOptions{RNRRetries: 7}), syscall.EINVAL, "no limit")
	e.inState(verbs.StateReset)
}

func TestASpanOfNoRegionIsNotAnEmptyMessage(t *testing.T) {
	a, _ := newRig(t).pair(verbs.RC)
	var missing *verbs.MR
	refused(t, second(a.qp.PostSend(verbs.Send(missing.Slice(0, 8)))), syscall.EINVAL, "region is nil")
	refused(t, second(a.qp.PostRecv(verbs.Recv(missing.Slice(0, 8)))), syscall.EINVAL, "region is nil")
	bind, _ := try(a.pd.AllocMW(verbs.WindowType1))(t).Bind(missing.Slice(0, 8), verbs.RemoteRead)
	refused(t, second(a.qp.PostSend(bind)), syscall.EINVAL, "span of a region")
}

func TestADatagramsQPNumberHas24Bits(t *testing.T) {
	a, b := newRig(t).pair(verbs.UD)
	ah := try(a.pd.CreateAH(verbs.Path{Dst: b.qp.Endpoint().Addr}))(t)
	swapped := verbs.Send(a.mr.Slice(0, 8)).To(ah, 0x11111111, b.qp.Number())
	refused(t, second(a.qp.PostSend(swapped)), syscall.EINVAL, "24 bits")
}

func TestAWaitThatTimesOutNamesTheMissingReceive(t *testing.T) {
	r := emulatedRig(t, emu.Config{})
	a, b := r.pair(verbs.RC)
	expired, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	a.post(verbs.Send(a.mr.Slice(0, 8)).WithID(1))
	r.pause()
	refused(t, second(a.sendCQ.Next(expired)), context.DeadlineExceeded, "no receive posted")

	b.postRecv(2, 0, 8)
	a.sent(1)
	equal(t, "the error once nothing is held up", second(a.sendCQ.Next(expired)), context.DeadlineExceeded)
}

func TestAPacketFromBeforeAResetIsNotTakenForANewOne(t *testing.T) {
	r := emulatedRig(t, emu.Config{})
	a, b := r.end(verbs.QPConfig{}), r.end(verbs.QPConfig{})
	for _, text := range []string{"old", "new"} {
		ok(t, errors.Join(a.qp.SetState(verbs.StateReset), b.qp.SetState(verbs.StateReset)))
		ok(t, errors.Join(a.qp.Connect(b.qp.Endpoint(), nil), b.qp.Connect(a.qp.Endpoint(), nil)))
		a.post(verbs.Write(verbs.Inline([]byte(text)), b.mr.Remote(0)).WithID(1))
		r.network.Advance(time.Microsecond) // it has left, and not arrived
	}
	a.sent(1)
	b.holds(0, []byte("new"))
}
