package verbs_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

func faulty(t *testing.T, rules ...string) *rig {
	return emulatedRig(t, emu.Config{Faults: rules, Patience: emu.NoPatience})
}

func TestAGapDrawsOneNak(t *testing.T) {
	a, b := faulty(t, "drop,op=write,nth=2").pair(verbs.RC)
	a.do(verbs.Write(a.mr.Slice(0, 10240), b.mr.Remote(0)), verbs.Success)
	b.holdsOnly(0, a.original[:10240])
	equal(t, "the NAKs", b.counters().SequenceNaksSent, 1)
	equal(t, "the packets dropped", b.counters().Drops["out-of-sequence"], 8)
	equal(t, "the packets sent again", a.counters().Retransmitted, 9)
	equal(t, "the timeouts", a.counters().Timeouts, 0)
}

func TestAReadResumesFromTheMiddle(t *testing.T) {
	a, b := faulty(t, "drop,op=read-response,nth=7").pair(verbs.RC)
	a.do(verbs.Read(a.mr.Slice(0, 10240), b.mr.Remote(0)), verbs.Success)
	a.holdsOnly(0, b.original[:10240])
	equal(t, "the implied NAKs", a.counters().ImpliedNaks, 1)
	equal(t, "the responses", b.counters().PacketsSent, 14)
}

func TestOneLostResponseCostsOneRetry(t *testing.T) {
	a, b := faulty(t, "drop,op=read-response,nth=1", "rate=1gbit").pair(verbs.RC)
	for range 5 {
		a.post(verbs.Read(a.mr.Slice(0, 8), b.mr.Remote(0)), verbs.Write(a.mr.Slice(8, 1000), b.mr.Remote(8)))
	}
	for range 10 {
		a.sent(0)
	}
	equal(t, "the retries", a.counters().ImpliedNaks+a.counters().Timeouts, 1)
}

func TestAStrayReadDoesNotBreakTheQPOnceItsKeyIsGone(t *testing.T) {
	r := faulty(t, "delay=1s,op=read,nth=1")
	a, b := r.pair(verbs.RC)
	mr := try(b.pd.Register(make([]byte, 8), verbs.RemoteRead))(t)
	a.do(verbs.Read(a.mr.Slice(0, 8), mr.Remote(0)), verbs.Success)
	ok(t, mr.Close())
	r.network.Advance(2 * time.Second)
	equal(t, "the requests denied", b.counters().Drops["access-denied"], 1)
	a.do(verbs.Write(a.mr.Slice(0, 8), b.mr.Remote(0)), verbs.Success)
}

func TestADuplicateAtomicRunsOnce(t *testing.T) {
	a, b := faulty(t, "drop,op=atomic-ack,nth=1-3").pair(verbs.RC)
	try(b.mr.WriteAt(word(10), 0))(t)
	a.do(verbs.FetchAdd(a.mr.Slice(0, 8), b.mr.Remote(0), 1), verbs.Success)
	a.holds(0, word(10))
	b.holds(0, word(11))
	equal(t, "the duplicates", b.counters().Duplicates, 3)
}

func TestRetryCount7IsFinite(t *testing.T) {
	a, _ := faulty(t, "drop").pair(verbs.RC)
	a.do(verbs.Send(verbs.Span{}), verbs.RetryExceeded)
	equal(t, "the packets sent", a.counters().PacketsSent, 8)
	equal(t, "the time taken", a.network.Now(), 8*wire.AckTimeout(16))
}

func TestAGhostAckIsIgnored(t *testing.T) {
	r := faulty(t)
	a, b := r.end(verbs.QPConfig{}), r.end(verbs.QPConfig{})
	ahead := a.qp.Endpoint()
	ahead.PSN = ahead.PSN.Add(1000)
	ok(t, a.qp.Connect(b.qp.Endpoint(), nil))
	ok(t, b.qp.Connect(ahead, nil))
	refused(t, a.do(verbs.Send(verbs.Span{}), verbs.RetryExceeded).Err(), verbs.RetryExceeded, "starting PSN")
}

func TestUCDropsADamagedMessageWhole(t *testing.T) {
	a, b := faulty(t, "drop,nth=2").pair(verbs.UC)
	b.postRecv(1, 0, 4000)
	a.post(verbs.Send(a.mr.Slice(0, 4000)), verbs.Send(a.mr.Slice(4000, 7000)))
	b.received(1, 3000)
	b.holdsOnly(0, a.original[4000:7000])
}

func TestEveryOperationSurvivesFaults(t *testing.T) {
	for seed := range uint64(20) {
		rules := []string{"drop=3%", "dup=2%", "reorder=2%", "corrupt=2%", "delay=20us,jitter=10us,p=5%"}
		a, b := emulatedRig(t, emu.Config{Seed: seed, Faults: rules}).pair(verbs.RC)
		try(b.mr.WriteAt(word(0), 0))(t)
		const rounds, size = 10, 7000
		for i := range rounds {
			at := 8 + 3*i*size
			b.postRecv(uint64(i), at, at+size)
			a.post(
				verbs.Send(a.mr.Slice(at, at+size)).Unsignaled(),
				verbs.Write(a.mr.Slice(at+size, at+2*size), b.mr.Remote(at+size)).Unsignaled(),
				verbs.Read(a.mr.Slice(at+2*size, at+3*size), b.mr.Remote(at+2*size)).Unsignaled(),
				verbs.FetchAdd(a.mr.Slice(0, 8), b.mr.Remote(0), 1).WithID(uint64(i)),
			)
		}
		for i := range rounds {
			at := 8 + 3*i*size
			a.sent(uint64(i))
			b.received(uint64(i), size)
			b.holds(at, a.original[at:at+2*size])
			a.holds(at+2*size, b.original[at+2*size:at+3*size])
		}
		a.holds(0, word(rounds-1))
		b.holds(0, word(rounds))
	}
}

func TestADeadPeerDoesNotBlockOtherQPs(t *testing.T) {
	r := faulty(t)
	a, b := r.pair(verbs.RC)
	gone := r.end(verbs.QPConfig{})
	for range 8 {
		e := r.endIn(a.pd, verbs.QPConfig{})
		e.connectTo(gone, verbs.ConnectOptions{Timeout: verbs.Forever})
		for range 20 {
			e.post(verbs.Send(e.mr.All()))
		}
	}
	r.pause()
	start := r.network.Now()
	a.do(verbs.Write(a.mr.All(), b.mr.Remote(0)), verbs.Success)
	if took := r.network.Now() - start; took > time.Second {
		t.Fatalf("the WRITE took %v of virtual time", took)
	}
}

func TestPortAndDeviceEvents(t *testing.T) {
	a, b := faulty(t).pair(verbs.RC)
	ok(t, a.dev.SetFaults("down=1s"))
	a.event(verbs.EventPortError)
	equal(t, "PortUp", try(a.dev.PortUp())(t), false)
	a.do(verbs.Write(a.mr.Slice(0, 8), b.mr.Remote(0)), verbs.Success)
	a.event(verbs.EventPortActive)

	b.postRecv(1, 0, 8)
	ok(t, b.dev.SetFaults("device-failure"))
	a.post(verbs.Send(verbs.Span{}))
	if why := b.event(verbs.EventDeviceFatal).Why; !strings.Contains(why, "fault rule") {
		t.Fatalf("the event gives the cause %q", why)
	}
	b.expect(b.recvCQ, 1, verbs.Flushed)
	equal(t, "the count", b.dev.FaultCounts()[0], verbs.FaultCount{Rule: "device-failure", Fired: 1})
}

func TestManyGoroutines(t *testing.T) {
	r := newRig(t)
	left, right := try(r.device().AllocPD())(t), try(r.device().AllocPD())(t)
	var group sync.WaitGroup
	for range 4 {
		a, b := r.endIn(left, verbs.QPConfig{}), r.endIn(right, verbs.QPConfig{})
		connect(a, b, verbs.ConnectOptions{})
		ctx := a.context()
		run := func(cq *verbs.CQ, post func(i int) (int, error)) {
			for i := range 50 {
				_, err := post(i)
				if err == nil {
					_, err = cq.Next(ctx)
				}
				if err != nil {
					t.Error(fmt.Errorf("message %d: %w", i, err))
					return
				}
			}
		}
		span := func(e *end, i int) verbs.Span { return e.mr.Slice(i*2000, (i+1)*2000) }
		group.Go(func() { run(a.sendCQ, func(i int) (int, error) { return a.qp.PostSend(verbs.Send(span(a, i))) }) })
		group.Go(func() { run(b.recvCQ, func(i int) (int, error) { return b.qp.PostRecv(verbs.Recv(span(b, i))) }) })
		defer b.holdsOnly(0, a.original[:100000])
	}
	group.Wait()
}
