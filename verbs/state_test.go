package verbs_test

import (
	"errors"
	"math/bits"
	"net/netip"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/verbs"
)

func TestEachTransitionNeedsItsAttributes(t *testing.T) {
	e := newRig(t).end(verbs.QPConfig{})
	attr := verbs.QPAttr{
		Access: verbs.RemoteRead, Path: verbs.Path{Dst: e.qp.Endpoint().Addr}, MTU: 512, DestQPN: 77, SendPSN: 5, RecvPSN: 6,
		Timeout: 14, RetryCount: 3, RNRRetry: 4, MinRNRTimer: 12, ReadDepth: 2, PeerReadDepth: 4,
	}
	for from, required := range []verbs.AttrMask{
		verbs.AttrAccess,
		verbs.AttrPath | verbs.AttrMTU | verbs.AttrDestQPN | verbs.AttrRecvPSN | verbs.AttrPeerReadDepth | verbs.AttrMinRNRTimer,
		verbs.AttrSendPSN | verbs.AttrTimeout | verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrReadDepth,
	} {
		attr.State = verbs.State(from + 1)
		mask := required | verbs.AttrState
		for rest := required; rest != 0; rest &= rest - 1 {
			refused(t, e.qp.Modify(attr, mask&^(1<<bits.TrailingZeros32(uint32(rest)))), syscall.EINVAL, "needs")
		}
		refused(t, e.qp.Modify(attr, mask|verbs.AttrQKey), syscall.EINVAL, "QKEY")
		e.inState(verbs.State(from))
		ok(t, e.qp.Modify(attr, mask))
	}
	got := try(e.qp.Query())(t)
	attr.CurrentState, attr.Path.Src, attr.Path.HopLimit = verbs.StateRTS, attr.Path.Dst, got.Path.HopLimit
	equal(t, "the attributes", got, attr)
	refused(t, e.qp.SetState(verbs.StateRTR), syscall.EINVAL, "no such transition")
}

func TestBadAttributesAreNamed(t *testing.T) {
	e := newRig(t).end(verbs.QPConfig{})
	peer := e.qp.Endpoint()
	refused(t, e.qp.Connect(verbs.Endpoint{QPN: 5}, nil), syscall.EINVAL, "no destination")
	refused(t, e.qp.Connect(peer, &verbs.ConnectOptions{MTU: 1000}), syscall.EINVAL, "PATH_MTU is 1000")
	refused(t, e.qp.Connect(peer, &verbs.ConnectOptions{Retries: 8}), syscall.EINVAL, "Retries")
	foreign := netip.MustParseAddr("198.19.255.1")
	refused(t, e.qp.Connect(peer, &verbs.ConnectOptions{Source: foreign}), syscall.EADDRNOTAVAIL, "198.19.255.1")
	refused(t, e.qp.Activate(1), syscall.EINVAL, "Connect")
	ok(t, e.qp.Connect(peer, nil))
	refused(t, e.qp.Connect(peer, nil), syscall.EINVAL, "RESET first")
}

func TestBadRequestsAreRefused(t *testing.T) {
	r := newRig(t)
	idle := r.end(verbs.QPConfig{})
	refused(t, second(idle.qp.PostSend(verbs.Send(verbs.Span{}))), syscall.EINVAL, "RESET")
	refused(t, second(idle.qp.PostRecv(verbs.RecvRequest{})), syscall.EINVAL, "RESET")

	a, b := r.pair(verbs.RC)
	span, remote := a.mr.Slice(0, 8), b.mr.Remote(0)
	many := make([]verbs.Span, a.qp.Config().SendSpans)
	for i := range many {
		many[i] = span
	}
	for words, request := range map[string]verbs.SendRequest{
		"spans":          verbs.Write(span, remote).WithSpans(many...),
		"inline":         verbs.Write(verbs.Inline(make([]byte, a.qp.Config().MaxInline+1)), remote),
		"cannot be":      verbs.Read(verbs.Inline([]byte{1}), remote),
		"all registered": verbs.Send(span).WithSpans(verbs.Inline([]byte{1})),
		"exactly 8":      verbs.FetchAdd(a.mr.Slice(0, 4), remote, 1),
		"immediate":      verbs.Read(span, remote).WithImm(1),
		"invalidate":     verbs.Write(span, remote).WithInvalidate(1),
		"negative":       verbs.Send(a.mr.Slice(8, 0)),
	} {
		n, err := a.qp.PostSend(verbs.Write(span, remote), request, verbs.Write(span, remote))
		refused(t, err, syscall.EINVAL, words)
		equal(t, "the number posted", n, 1)
		a.sent(0)
	}
	uc, _ := r.pair(verbs.UC)
	refused(t, second(uc.qp.PostSend(verbs.Read(uc.mr.Slice(0, 8), remote))), syscall.EINVAL, "UC does not have")
}

func TestTheErrorStateFlushesEverything(t *testing.T) {
	a, _ := newRig(t).pair(verbs.RC)
	a.postRecv(1, 0, 8)
	a.post(verbs.Send(verbs.Span{}).WithID(2).Unsignaled())
	ok(t, a.qp.SetState(verbs.StateError))
	a.expect(a.recvCQ, 1, verbs.Flushed)
	a.expect(a.sendCQ, 2, verbs.Flushed)
	a.do(verbs.Send(verbs.Span{}), verbs.Flushed)
}

func TestALateReceiveIsFlushed(t *testing.T) {
	a, _ := newRig(t).pair(verbs.RC)
	ok(t, a.qp.SetState(verbs.StateError))
	a.postRecv(3, 0, 8)
	a.expect(a.recvCQ, 3, verbs.Flushed)
}

func TestResetForgetsRequests(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	a.postRecv(1, 0, 8)
	a.post(verbs.Send(verbs.Span{}))
	ok(t, errors.Join(a.qp.SetState(verbs.StateReset), b.qp.SetState(verbs.StateReset)))
	a.silent(a.sendCQ)
	connect(a, b, verbs.ConnectOptions{})
	a.postRecv(2, 0, 8)
	b.do(verbs.Send(b.mr.Slice(0, 8)), verbs.Success)
	a.received(2, 8)
}

func TestDrainingAndResuming(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	a.post(verbs.Send(a.mr.Slice(0, 8)).WithID(1))
	a.pause()
	ok(t, a.qp.Modify(verbs.QPAttr{State: verbs.StateSQD, NotifyDrained: true}, verbs.AttrState|verbs.AttrNotifyDrained))
	equal(t, "Draining", try(a.qp.Query())(t).Draining, true)
	a.post(verbs.Write(a.mr.Slice(0, 8), b.mr.Remote(8)).WithID(2))
	b.postRecv(1, 0, 8)
	equal(t, "the event's QP", a.event(verbs.EventSQDrained).QP, a.qp)
	a.sent(1)
	a.silent(a.sendCQ)
	ok(t, a.qp.SetState(verbs.StateRTS))
	a.sent(2)
}

func TestAMessageReceivedIsAcknowledgedEvenIfItsQPCloses(t *testing.T) {
	r := newRig(t)
	a := r.end(verbs.QPConfig{})
	b := r.endIn(a.pd, verbs.QPConfig{})
	connect(a, b, verbs.ConnectOptions{})
	b.postRecv(1, 0, 8)
	a.post(verbs.Send(a.mr.Slice(0, 8)))
	b.received(1, 8)
	ok(t, b.qp.Close())
	a.sent(0)
}

func TestObjectsInUseStayOpen(t *testing.T) {
	e := newRig(t).end(verbs.QPConfig{})
	refused(t, e.pd.Close(), syscall.EBUSY, "still open")
	refused(t, e.sendCQ.Close(), syscall.EBUSY, "still use")
	for range 2 {
		ok(t, errors.Join(e.qp.Close(), e.sendCQ.Close(), e.mr.Close(), e.pd.Close()))
	}
	refused(t, second(e.qp.PostSend(verbs.Send(verbs.Span{}))), verbs.ErrClosed, "")
	refused(t, second(e.pd.Register(make([]byte, 1), 0)), verbs.ErrClosed, "")
	refused(t, second(e.mr.ReadAt(make([]byte, 1), 0)), verbs.ErrClosed, "")
}

func TestBadObjectsAreRefused(t *testing.T) {
	r := newRig(t)
	e, other := r.end(verbs.QPConfig{}), r.end(verbs.QPConfig{})
	refused(t, second(e.pd.Register(nil, 0)), syscall.EINVAL, "empty")
	refused(t, second(e.pd.Register(make([]byte, 8), verbs.RemoteWrite)), syscall.EINVAL, "local write")
	refused(t, second(e.dev.CreateCQ(0)), syscall.EINVAL, "size")
	refused(t, second(e.pd.CreateQP(verbs.QPConfig{})), syscall.EINVAL, "SendCQ")
	refused(t, second(e.pd.CreateQP(verbs.QPConfig{SendCQ: other.sendCQ})), syscall.EINVAL, "another device")
	refused(t, second(e.pd.CreateQP(verbs.QPConfig{SendCQ: e.sendCQ, SendDepth: e.dev.Info().MaxQueueDepth + 1})), syscall.EINVAL, "depth")
}
