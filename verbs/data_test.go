package verbs_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

func awkwardSizes(mtu int) []int { return []int{0, 1, 3, mtu - 1, mtu, mtu + 1, 2 * mtu, 17*mtu + 2} }

func TestMessagesOfAwkwardSizes(t *testing.T) {
	for _, transport := range []wire.Transport{verbs.RC, verbs.UC} {
		for _, mtu := range []int{256, 1024, 4096} {
			t.Run(fmt.Sprintf("%v/%d", transport, mtu), func(t *testing.T) {
				r := newRig(t)
				a, b := r.end(verbs.QPConfig{Transport: transport}), r.end(verbs.QPConfig{Transport: transport})
				connect(a, b, verbs.ConnectOptions{MTU: min(mtu, a.dev.Info().MTU)})
				for _, size := range awkwardSizes(mtu) {
					b.postRecv(1, 5, 5+size+3)
					equal(t, "the operation", a.do(verbs.Send(a.mr.Slice(size, 2*size)), verbs.Success).Op, verbs.OpSend)
					equal(t, "HasImm", b.received(1, size).HasImm, false)
					b.holdsOnly(5, a.original[size:2*size])

					try(b.qp.PostRecv(verbs.RecvRequest{}.WithID(2)))(t)
					a.do(verbs.Write(a.mr.Slice(1, 1+size), b.mr.Remote(5)).WithImm(0x01020304), verbs.Success)
					c := b.received(2, size)
					if c.Op != verbs.OpRecvWrite || !c.HasImm || c.Imm != 0x01020304 {
						t.Fatalf("a WRITE with immediate gave %+v", c)
					}
					b.holdsOnly(5, a.original[1:1+size])
				}
			})
		}
	}
}

func TestReadsOfAwkwardSizes(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	for _, size := range append(awkwardSizes(1024), regionSize-9) {
		c := a.do(verbs.Read(a.mr.Slice(9, 9+size), b.mr.Remote(2)), verbs.Success)
		equal(t, "the operation", c.Op, verbs.OpRead)
		equal(t, "the length", c.Len, size)
		a.holdsOnly(9, b.original[2:2+size])
	}
}

func TestScatterAndGather(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	try(b.qp.PostRecv(verbs.Recv(b.mr.Slice(9000, 9001)).WithSpans(b.mr.Slice(0, 2047), b.mr.Slice(5000, 8000))))(t)
	a.do(verbs.Send(a.mr.Slice(100, 1125)).WithSpans(verbs.Span{}, a.mr.Slice(0, 7), a.mr.Slice(4000, 6000)).WithImm(5), verbs.Success)
	equal(t, "the immediate", b.received(0, 3032).Imm, 5)
	message := slices.Concat(a.original[100:1125], a.original[:7], a.original[4000:6000])
	b.holds(9000, message[:1])
	b.holds(0, message[1:2048])
	b.holds(5000, slices.Concat(message[2048:], b.original[5984:8000]))

	a.do(verbs.Read(a.mr.Slice(20000, 21500), b.mr.Remote(30000)).WithSpans(a.mr.Slice(10, 900)), verbs.Success)
	a.holds(20000, b.original[30000:31500])
	a.holds(10, b.original[31500:32390])
}

func TestInlineDataIsCopiedAtThePost(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	data := []byte("copied ")
	a.post(verbs.Send(verbs.Inline(data)).WithSpans(verbs.Inline([]byte("at once"))))
	clear(data)
	a.pause() // the peer turns the message away meanwhile
	b.postRecv(1, 0, 100)
	a.sent(0)
	b.received(1, 14)
	b.holdsOnly(0, []byte("copied at once"))
}

func word(v uint64) []byte { return binary.NativeEndian.AppendUint64(nil, v) }

func TestAtomics(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	try(b.mr.WriteAt(word(40), 16))(t)
	for _, step := range []struct {
		request    verbs.SendRequest
		op         verbs.Op
		old, after uint64
	}{
		{verbs.FetchAdd(a.mr.Slice(0, 8), b.mr.Remote(16), 2), verbs.OpFetchAdd, 40, 42},
		{verbs.CompareSwap(a.mr.Slice(0, 8), b.mr.Remote(16), 41, 7), verbs.OpCompareSwap, 42, 42},
		{verbs.CompareSwap(a.mr.Slice(0, 8), b.mr.Remote(16), 42, 1<<63), verbs.OpCompareSwap, 42, 1 << 63},
		{verbs.FetchAdd(a.mr.Slice(0, 8), b.mr.Remote(16), 1<<63+1), verbs.OpFetchAdd, 1 << 63, 1},
	} {
		equal(t, "the operation", a.do(step.request, verbs.Success).Op, step.op)
		a.holdsOnly(0, word(step.old))
		b.holdsOnly(16, word(step.after))
	}
}

func TestAnAtomicSeesTheWriteBeforeIt(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	a.post(verbs.Write(verbs.Inline(word(5)), b.mr.Remote(0)).Unsignaled(), verbs.FetchAdd(a.mr.Slice(0, 8), b.mr.Remote(0), 1))
	a.sent(0)
	a.holds(0, word(5))
	b.holds(0, word(6))
}

func TestAtomicWrite(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	request := verbs.AtomicWrite(0x0102030405060708, b.mr.Remote(8))
	if !a.dev.Info().HasAtomicWrite {
		refused(t, second(a.qp.PostSend(request)), errors.ErrUnsupported, "")
		return
	}
	equal(t, "the operation", a.do(request, verbs.Success).Op, verbs.OpAtomicWrite)
	b.holdsOnly(8, word(0x0102030405060708))
}

func TestFlush(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	if !a.dev.Info().HasFlush {
		refused(t, second(a.qp.PostSend(verbs.Flush(b.mr.Remote(0), 8, verbs.FlushGlobal))), errors.ErrUnsupported, "")
		return
	}
	mr := try(b.pd.Register(make([]byte, 100), allAccess|verbs.FlushGlobal))(t)
	equal(t, "the operation", a.do(verbs.Flush(mr.Remote(10), 90, verbs.FlushGlobal), verbs.Success).Op, verbs.OpFlush)
	a.do(verbs.FlushRegion(mr.Remote(0), verbs.FlushGlobal), verbs.Success)
	a.do(verbs.Flush(mr.Remote(0), 8, verbs.FlushPersistent), verbs.RemoteAccessError)

	a, b = newRig(t).pair(verbs.RC)
	mr = try(b.pd.Register(make([]byte, 100), allAccess|verbs.FlushGlobal))(t)
	a.do(verbs.Flush(mr.Remote(10), 91, verbs.FlushGlobal), verbs.RemoteAccessError)
}

func TestAFenceWaitsForTheRead(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	a.post(
		verbs.Read(a.mr.Slice(0, 20000), b.mr.Remote(0)).Unsignaled(),
		verbs.Write(a.mr.Slice(0, 20000), b.mr.Remote(30000)).Fenced().WithID(1),
	)
	a.sent(1)
	b.holdsOnly(30000, b.original[:20000])
}

func TestMoreReadsThanTheDepth(t *testing.T) {
	r := newRig(t)
	a, b := r.end(verbs.QPConfig{}), r.end(verbs.QPConfig{})
	connect(a, b, verbs.ConnectOptions{ReadDepth: 2})
	for i := range 20 {
		a.post(verbs.Read(a.mr.Slice(i*3000, (i+1)*3000), b.mr.Remote(i*3000)).WithID(uint64(i)))
	}
	for i := range uint64(20) {
		a.sent(i)
	}
	a.holdsOnly(0, b.original[:60000])
}

func TestChosenAndZeroBasedAddresses(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	iova := 0x5000_0000 + b.mr.Remote(0).Addr%4096
	mr := try(b.pd.RegisterAt(b.mr.Bytes(), iova, allAccess))(t)
	equal(t, "the address", mr.Remote(3).Addr, iova+3)
	a.do(verbs.Write(a.mr.Slice(0, 50), mr.Remote(3)), verbs.Success)
	b.holdsOnly(3, a.original[:50])
	b.do(verbs.Write(mr.Slice(100, 200), a.mr.Remote(0)), verbs.Success)
	a.holdsOnly(0, b.original[100:200])
}

func TestTwoQPsOfOneDevice(t *testing.T) {
	r := newRig(t)
	a := r.end(verbs.QPConfig{})
	b := r.endIn(a.pd, verbs.QPConfig{})
	connect(a, b, verbs.ConnectOptions{})
	a.do(verbs.Write(a.mr.All(), b.mr.Remote(0)), verbs.Success)
	b.holds(0, a.original)
}

func TestSpinningOnMemorySeesAWrite(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	try(b.mr.WriteAt([]byte{0}, 0))(t)
	a.post(verbs.Write(verbs.Inline([]byte{1}), b.mr.Remote(0)))
	ctx := b.context()
	for flag := []byte{0}; flag[0] != 1; ok(t, ctx.Err()) {
		try(b.mr.ReadAt(flag, 0))(t)
	}
}
