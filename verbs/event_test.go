package verbs_test

import (
	"testing"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
)

func TestAnEventKeepsItsCauseAfterAReset(t *testing.T) {
	a, b := emulatedRig(t, emu.Config{}).pair(verbs.RC)
	a.do(verbs.Read(a.mr.Slice(0, 8), verbs.Remote{}), verbs.RemoteAccessError)
	ok(t, b.qp.SetState(verbs.StateReset))
	if b.event(verbs.EventQPAccessError).Why == "" {
		t.Fatal("the event has lost its cause")
	}
}

func TestAnOverrunEndsTheWaitForASolicitedEvent(t *testing.T) {
	r := emulatedRig(t, emu.Config{})
	pd := try(r.device().AllocPD())(t)
	small := try(pd.Device().CreateCQ(1))(t)
	a, b := r.endIn(pd, verbs.QPConfig{SendCQ: small}), r.end(verbs.QPConfig{})
	connect(a, b, verbs.ConnectOptions{})
	ok(t, small.Arm(true))
	write := verbs.Write(a.mr.Slice(0, 8), b.mr.Remote(0))
	a.post(write, write)
	r.pause()
	ok(t, small.WaitEvent(ended()))
}
