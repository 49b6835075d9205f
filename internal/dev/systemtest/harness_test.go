package systemtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/tap"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

const (
	regionSize = 1 << 17
	testQKey   = 0x1234
)

// try turns a call's error into the end of the test.
func try[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		ok(t, err)
		return value
	}
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience())
	t.Cleanup(cancel)
	return ctx
}

// A couple is the engine and the device that it is tried against. Both have an IPv4 and then an IPv6 address.
type couple struct{ engine, peer *verbs.Device }

func newCouple(t *testing.T) couple {
	var c couple
	var link wire.Link
	if name := testenv.Device(); name == "" {
		network := try(emu.New(emu.Config{Patience: time.Minute}))(t)
		c.peer, link = try(verbs.Open(try(network.Link())(t), nil))(t), try(network.Link())(t)
	} else {
		c.peer = try(verbs.OpenSystem(name))(t)
		addrs := c.peer.Info().Addrs
		link = try(tap.Open(tap.Config{
			Name:  os.Getenv("SOFTRDMA_TEST_TAP"),
			Addrs: []netip.Prefix{netip.PrefixFrom(addrs[0].Next(), 24), netip.PrefixFrom(addrs[1].Next(), 64)},
		}))(t)
	}
	c.engine = try(verbs.Open(link, &verbs.Options{Seed: 1}))(t)
	t.Cleanup(func() {
		ok(t, c.peer.Close())
		ok(t, c.engine.Close())
	})
	// The TAP has a carrier only now, and Linux takes a moment to use it.
	pd := try(c.peer.AllocPD())(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, addr := range c.engine.Info().Addrs[:2] {
		for _, err := pd.CreateAH(verbs.Path{Dst: addr}); err != nil; _, err = pd.CreateAH(verbs.Path{Dst: addr}) {
			if time.Sleep(10 * time.Millisecond); ctx.Err() != nil {
				t.Fatal(err)
			}
		}
	}
	return c
}

// eachWay runs a subtest with each device as the one that acts.
func (c couple) eachWay(t *testing.T, f func(t *testing.T, from, to *verbs.Device)) {
	t.Run("engine_to_peer", func(t *testing.T) { f(t, c.engine, c.peer) })
	t.Run("peer_to_engine", func(t *testing.T) { f(t, c.peer, c.engine) })
}

// lose has packets lost in both directions until the test ends: the second request for certain, and others by chance.
func (c couple) lose(t *testing.T, percent int) {
	ok(t, c.engine.SetFaults("drop,op=request,nth=2", fmt.Sprintf("drop=%d%%", percent)))
	t.Cleanup(func() {
		if c.engine.FaultCounts()[0].Fired == 0 {
			t.Error("no packet was lost")
		}
		ok(t, c.engine.SetFaults())
	})
}

// An end is a QP with a region of random bytes, and a model of what those should be.
type end struct {
	t              *testing.T
	pd             *verbs.PD
	qp             *verbs.QP
	sendCQ, recvCQ *verbs.CQ
	mr             *verbs.MR
	want           []byte
	windows        []*verbs.MW
	ah             *verbs.AH // of UD
	addr           netip.Addr
}

// noise is made once, since that is slow in an emulated machine. Each end takes another part of it.
var noise, noiseUsed = func() []byte {
	b := make([]byte, 2*regionSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}(), 0

func newEnd(t *testing.T, device *verbs.Device, transport wire.Transport, family int) *end {
	e := &end{t: t, pd: try(device.AllocPD())(t), addr: device.Info().Addrs[family]}
	noiseUsed = (noiseUsed + 1009) % regionSize
	e.want = slices.Clone(noise[noiseUsed:][:regionSize])
	access := verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic | verbs.WindowBind
	if device.Info().HasFlush {
		access |= verbs.FlushGlobal
	}
	e.mr = try(e.pd.Register(slices.Clone(e.want), access))(t)
	e.sendCQ, e.recvCQ = try(device.CreateCQ(256))(t), try(device.CreateCQ(256))(t)
	e.qp = try(e.pd.CreateQP(verbs.QPConfig{Transport: transport, SendCQ: e.sendCQ, RecvCQ: e.recvCQ}))(t)
	t.Cleanup(func() {
		for _, mw := range e.windows {
			ok(t, mw.Close())
		}
		ok(t, e.qp.Close())
		if e.ah != nil {
			ok(t, e.ah.Close())
		}
		ok(t, errors.Join(e.mr.Close(), e.sendCQ.Close(), e.recvCQ.Close(), e.pd.Close()))
	})
	return e
}

// join makes the QP ready to send to its peer. Both ends' PSNs wrap after that many packets.
func (e *end) join(peer *end, mtu, untilWrap int) {
	psn := wire.MaxPSN + 1 - wire.PSN(untilWrap)
	if e.qp.Config().Transport == verbs.UD {
		ok(e.t, e.qp.Modify(verbs.QPAttr{State: verbs.StateInit, QKey: testQKey}, verbs.AttrState|verbs.AttrQKey))
		ok(e.t, e.qp.SetState(verbs.StateRTR))
		ok(e.t, e.qp.Modify(verbs.QPAttr{State: verbs.StateRTS, SendPSN: psn}, verbs.AttrState|verbs.AttrSendPSN))
		e.ah = try(e.pd.CreateAH(verbs.Path{Dst: peer.addr}))(e.t)
		return
	}
	ok(e.t, e.qp.Connect(verbs.Endpoint{Addr: peer.addr, QPN: peer.qp.Number(), PSN: psn}, &verbs.ConnectOptions{
		Source: e.addr, PSN: &psn, MTU: mtu, Timeout: 100 * time.Millisecond,
	}))
}

// send posts the requests at once, so that many are in progress together, and waits for them all.
func (e *end) send(peer *end, requests ...verbs.SendRequest) {
	e.t.Helper()
	for i := range requests {
		if requests[i] = requests[i].WithID(uint64(i)); e.ah != nil {
			requests[i] = requests[i].To(e.ah, peer.qp.Number(), testQKey)
		}
	}
	try(e.qp.PostSend(requests...))(e.t)
	ctx := patient(e.t)
	for i := range requests {
		if done := try(e.sendCQ.Next(ctx))(e.t); done.ID != uint64(i) {
			e.t.Fatalf("request %d completed in the place of %d", done.ID, i)
		}
	}
}

// bytes returns a copy of part of the region.
func (e *end) bytes(at, n int) []byte {
	b := make([]byte, n)
	try(e.mr.ReadAt(b, int64(at)))(e.t)
	return b
}

// verify holds every byte of the region against the model.
func (e *end) verify(role string) {
	e.t.Helper()
	got := e.bytes(0, regionSize)
	if bytes.Equal(got, e.want) {
		return
	}
	i := 0
	for got[i] == e.want[i] {
		i++
	}
	e.t.Errorf("byte %d of the %s's region is %#x, want %#x", i, role, got[i], e.want[i])
}
