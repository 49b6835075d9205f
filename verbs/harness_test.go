package verbs_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// The tests run on the emulated network. With SOFTRDMA_TEST_DEVICE set, and
// -tags ibverbs, those that are not about emulation run on that device instead.
var systemDevice = testenv.Device()

const (
	regionSize = 1 << 18
	allAccess  = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic | verbs.WindowBind
	testQKey   = 0x1234
)

// A rig is a network for one test.
type rig struct {
	t       *testing.T
	network *emu.Network // nil on a system device
	made    uint64
	profile string
	check   bool
}

func newRig(t *testing.T) *rig {
	if systemDevice != "" {
		return &rig{t: t}
	}
	return emulatedRig(t, emu.Config{Patience: emu.NoPatience})
}

// emulatedRig is for a test that needs the emulated network.
func emulatedRig(t *testing.T, config emu.Config) *rig {
	testenv.Emulation(t)
	return &rig{t: t, network: try(emu.New(config))(t)}
}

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

// refused checks an error's errno and, unless a system's device is the only one to know the cause, that it mentions the given words.
func refused(t testing.TB, err, want error, words string) {
	t.Helper()
	if _, failed := errors.AsType[verbs.Status](err); failed && systemDevice != "" {
		words = ""
	}
	if !errors.Is(err, want) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got the error %v, want %v that mentions %q", err, want, words)
	}
}

func second[T any](_ T, err error) error { return err }

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func (r *rig) device() *verbs.Device {
	var device *verbs.Device
	if r.network == nil {
		device = try(verbs.OpenSystem(systemDevice))(r.t)
	} else {
		device = try(verbs.Open(try(r.network.Link())(r.t), &verbs.Options{Profile: r.profile, Check: r.check}))(r.t)
	}
	r.t.Cleanup(func() { ok(r.t, device.Close()) })
	return device
}

// pause lets everything happen that is going to happen soon.
func (r *rig) pause() {
	if r.network == nil {
		time.Sleep(100 * time.Millisecond)
	} else {
		r.network.Advance(100 * time.Millisecond)
	}
}

// An end is a QP with all that it needs, and a region full of random bytes.
type end struct {
	*rig
	dev            *verbs.Device
	pd             *verbs.PD
	sendCQ, recvCQ *verbs.CQ
	qp             *verbs.QP
	mr             *verbs.MR
	original       []byte
}

func (r *rig) end(config verbs.QPConfig) *end {
	return r.endIn(try(r.device().AllocPD())(r.t), config)
}

func (r *rig) endIn(pd *verbs.PD, config verbs.QPConfig) *end {
	t := r.t
	e := &end{rig: r, dev: pd.Device(), pd: pd, original: make([]byte, regionSize)}
	r.made++
	_, _ = rand.NewChaCha8([32]byte{byte(r.made)}).Read(e.original)
	e.mr = try(pd.Register(bytes.Clone(e.original), allAccess))(t)
	if config.SendCQ == nil {
		config.SendCQ = try(e.dev.CreateCQ(1024))(t)
	}
	if config.RecvCQ == nil {
		config.RecvCQ = try(e.dev.CreateCQ(1024))(t)
	}
	e.sendCQ, e.recvCQ, e.qp = config.SendCQ, config.RecvCQ, try(pd.CreateQP(config))(t)
	return e
}

// pair returns two ends that are ready to talk, with a path MTU of 1024.
func (r *rig) pair(transport wire.Transport) (a, b *end) {
	a, b = r.end(verbs.QPConfig{Transport: transport}), r.end(verbs.QPConfig{Transport: transport})
	if transport == verbs.UD {
		ok(r.t, errors.Join(a.qp.Activate(testQKey), b.qp.Activate(testQKey)))
	} else {
		connect(a, b, verbs.ConnectOptions{})
	}
	return a, b
}

// connect joins two ends. Their PSNs wrap after a few packets.
func connect(a, b *end, options verbs.ConnectOptions) {
	a.t.Helper()
	a.connectTo(b, options)
	b.connectTo(a, options)
}

func (e *end) connectTo(peer *end, options verbs.ConnectOptions) {
	e.t.Helper()
	remote := peer.qp.Endpoint()
	remote.PSN = wire.MaxPSN - 2
	options.MTU, options.PSN = cmp.Or(options.MTU, 1024), &remote.PSN
	ok(e.t, e.qp.Connect(remote, &options))
}

func (e *end) post(requests ...verbs.SendRequest) {
	e.t.Helper()
	equal(e.t, "the number posted", try(e.qp.PostSend(requests...))(e.t), len(requests))
}

func (e *end) postRecv(id uint64, from, to int) {
	e.t.Helper()
	try(e.qp.PostRecv(verbs.Recv(e.mr.Slice(from, to)).WithID(id)))(e.t)
}

func (e *end) context() context.Context {
	ctx, cancel := context.WithTimeout(e.t.Context(), testenv.Patience())
	e.t.Cleanup(cancel)
	return ctx
}

func (e *end) expect(cq *verbs.CQ, id uint64, status verbs.Status) verbs.Completion {
	e.t.Helper()
	var done [1]verbs.Completion
	try(cq.Wait(e.context(), done[:]))(e.t)
	if c := done[0]; c.ID != id || c.Status != status {
		e.t.Fatalf("request %d ended with %v (%v), want request %d with %v", c.ID, c.Status, c.Err(), id, status)
	}
	return done[0]
}

func (e *end) sent(id uint64) verbs.Completion {
	e.t.Helper()
	return e.expect(e.sendCQ, id, verbs.Success)
}

// do posts one request and waits for the given status.
func (e *end) do(r verbs.SendRequest, status verbs.Status) verbs.Completion {
	e.t.Helper()
	e.post(r.WithID(99))
	return e.expect(e.sendCQ, 99, status)
}

func (e *end) received(id uint64, length int) verbs.Completion {
	e.t.Helper()
	c := e.expect(e.recvCQ, id, verbs.Success)
	equal(e.t, "the length received", c.Len, length)
	equal(e.t, "the QP of the receive", c.QPN, e.qp.Number())
	return c
}

func (e *end) silent(cq *verbs.CQ) {
	e.t.Helper()
	e.pause()
	var done [1]verbs.Completion
	if try(cq.Poll(done[:]))(e.t) > 0 {
		e.t.Fatalf("unexpected completion %+v", done[0])
	}
}

// holds checks the bytes at an offset into the region.
func (e *end) holds(at int, want []byte) {
	e.t.Helper()
	got := make([]byte, len(want))
	try(e.mr.ReadAt(got, int64(at)))(e.t)
	for i := range got {
		if got[i] != want[i] {
			e.t.Fatalf("byte %d of the region is %#x, want %#x", at+i, got[i], want[i])
		}
	}
}

// holdsOnly is holds, and checks that the rest of the region is as it was made.
func (e *end) holdsOnly(at int, want []byte) {
	e.t.Helper()
	whole := bytes.Clone(e.original)
	copy(whole[at:], want)
	e.holds(0, whole)
}

func (e *end) inState(want verbs.State) {
	e.t.Helper()
	if try(e.qp.Query())(e.t).State != want {
		e.pause()
	}
	equal(e.t, "the state", try(e.qp.Query())(e.t).State, want)
}

// event waits for an event of one kind, and passes over others.
func (e *end) event(kind verbs.EventKind) verbs.Event {
	e.t.Helper()
	for {
		if event := try(e.dev.NextEvent(e.context()))(e.t); event.Kind == kind {
			return event
		}
	}
}

func (e *end) counters() verbs.Counters { return try(e.qp.Counters())(e.t) }

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
