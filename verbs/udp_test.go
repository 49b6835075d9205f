package verbs_test

import (
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire/udp"
)

// udpPair connects two devices in wall time, over loopback.
func udpPair(t *testing.T) (a, b *end) {
	testenv.Linux(t) // other systems have one loopback address
	if systemDevice != "" {
		t.Skip("this test is about the engine")
	}
	r := &rig{t: t}
	open := func() *end {
		device := try(verbs.Open(try(udp.Open(udp.Config{}))(t), nil))(t)
		t.Cleanup(func() { ok(t, device.Close()) })
		return r.endIn(try(device.AllocPD())(t), verbs.QPConfig{})
	}
	a, b = open(), open()
	connect(a, b, verbs.ConnectOptions{})
	return a, b
}

func TestNothingIsAllocatedInSteadyState(t *testing.T) {
	testenv.Long(t) // the race detector allocates
	a, b := udpPair(t)
	done := make([]verbs.Completion, 8)
	await := func(cq *verbs.CQ, want int) {
		for want > 0 {
			n, err := cq.Wait(t.Context(), done)
			if err != nil || done[n-1].Status != verbs.Success {
				t.Fatal(err, done)
			}
			want -= n
		}
	}
	round := func() {
		_, err := b.qp.PostRecv(verbs.Recv(b.mr.Slice(0, 20000)))
		ok(t, err)
		_, err = a.qp.PostSend(
			verbs.Send(a.mr.Slice(0, 20000)), verbs.Write(a.mr.Slice(0, 20000), b.mr.Remote(20000)),
			verbs.Read(a.mr.Slice(20000, 40000), b.mr.Remote(40000)), verbs.FetchAdd(a.mr.Slice(40000, 40008), b.mr.Remote(60000), 1),
		)
		ok(t, err)
		await(a.sendCQ, 4)
		await(b.recvCQ, 1)
	}
	for range 50 {
		round()
	}
	// A round is over 60 packets, and the result is rounded down.
	equal(t, "the allocations in a round", testing.AllocsPerRun(200, round), 0)
}

func TestTheWindowKeepsASenderFromOverrunningItsLink(t *testing.T) {
	a, b := udpPair(t)
	const requests = 64
	for range requests / 2 {
		a.post(verbs.Write(a.mr.Slice(0, regionSize/2), b.mr.Remote(0)), verbs.Read(a.mr.Slice(regionSize/2, regionSize), b.mr.Remote(regionSize/2)))
	}
	for range requests {
		a.sent(0)
	}
	b.holdsOnly(0, a.original[:regionSize/2])
	a.holdsOnly(regionSize/2, b.original[regionSize/2:])
	equal(t, "the gaps seen", b.counters().SequenceNaksSent+a.counters().ImpliedNaks, 0)
}
