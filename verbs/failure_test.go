package verbs_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/verbs"
)

func TestRemoteAccessErrors(t *testing.T) {
	register := func(b *end, size int, access verbs.Access) verbs.Remote {
		return try(b.pd.Register(b.mr.Bytes()[:size], access))(b.t).Remote(0)
	}
	for name, request := range map[string]func(a, b *end) verbs.SendRequest{
		"wrong key": func(a, b *end) verbs.SendRequest {
			return verbs.Write(a.mr.Slice(0, 8), verbs.Remote{Addr: b.mr.Remote(0).Addr, Key: b.mr.Remote(0).Key ^ 1})
		},
		"past the end": func(a, b *end) verbs.SendRequest {
			return verbs.Write(a.mr.Slice(0, 4001), register(b, 4000, allAccess))
		},
		"before the start": func(a, b *end) verbs.SendRequest { return verbs.Read(a.mr.Slice(0, 8), b.mr.Remote(-1)) },
		"no write right": func(a, b *end) verbs.SendRequest {
			return verbs.Write(a.mr.Slice(0, 8), register(b, 8, allAccess&^verbs.RemoteWrite))
		},
		"no read right": func(a, b *end) verbs.SendRequest {
			return verbs.Read(a.mr.Slice(0, 8), register(b, 8, allAccess&^verbs.RemoteRead))
		},
		"no atomic right": func(a, b *end) verbs.SendRequest {
			return verbs.FetchAdd(a.mr.Slice(0, 8), register(b, 8, allAccess&^verbs.RemoteAtomic), 1)
		},
		"another PD": func(a, b *end) verbs.SendRequest {
			mr := try(try(b.dev.AllocPD())(b.t).Register(b.mr.Bytes(), allAccess))(b.t)
			return verbs.Write(a.mr.Slice(0, 8), mr.Remote(0))
		},
		"closed region": func(a, b *end) verbs.SendRequest {
			mr := try(b.pd.Register(b.mr.Bytes(), allAccess))(b.t)
			ok(b.t, mr.Close())
			return verbs.Write(a.mr.Slice(0, 8), mr.Remote(0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newRig(t).pair(verbs.RC)
			b.postRecv(5, 0, 8)
			a.post(verbs.Read(a.mr.Slice(0, 3000), b.mr.Remote(0)).WithID(1), request(a, b).WithID(2).Unsignaled(), verbs.Send(verbs.Span{}).WithID(3))
			a.sent(1)
			if err := a.expect(a.sendCQ, 2, verbs.RemoteAccessError).Err(); !errors.Is(err, verbs.RemoteAccessError) {
				t.Fatalf("%v does not match its status", err)
			}
			a.expect(a.sendCQ, 3, verbs.Flushed)
			b.expect(b.recvCQ, 5, verbs.Flushed)
			a.inState(verbs.StateError)
			b.inState(verbs.StateError)
			b.holdsOnly(0, nil)
		})
	}
}

func TestAnAccessErrorRaisesAnEvent(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	a.do(verbs.Write(a.mr.Slice(0, 8), b.mr.Remote(regionSize)), verbs.RemoteAccessError)
	equal(t, "the event's QP", b.event(verbs.EventQPAccessError).QP, b.qp)
}

func TestAMisalignedAtomicIsInvalid(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	if request := verbs.FetchAdd(a.mr.Slice(0, 8), b.mr.Remote(4), 1); systemDevice == "" {
		a.do(request, verbs.RemoteInvalidRequest)
	} else {
		refused(t, second(a.qp.PostSend(request)), syscall.EINVAL, "not aligned")
	}
	b.holdsOnly(0, nil)
}

func TestLocalProtectionErrors(t *testing.T) {
	for name, request := range map[string]func(a, b *end) verbs.SendRequest{
		"past the end": func(a, b *end) verbs.SendRequest {
			return verbs.Write(a.mr.Slice(regionSize-4, regionSize+4), b.mr.Remote(0))
		},
		"closed region": func(a, b *end) verbs.SendRequest {
			mr := try(a.pd.Register(make([]byte, 8), 0))(a.t)
			ok(a.t, mr.Close())
			return verbs.Write(mr.All(), b.mr.Remote(0))
		},
		"no local write": func(a, b *end) verbs.SendRequest {
			return verbs.Read(try(a.pd.Register(make([]byte, 8), 0))(a.t).All(), b.mr.Remote(0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newRig(t).pair(verbs.RC)
			a.post(request(a, b).WithID(2), verbs.Send(verbs.Span{}).WithID(3))
			a.expect(a.sendCQ, 2, verbs.LocalProtectionError)
			a.expect(a.sendCQ, 3, verbs.Flushed)
			b.inState(verbs.StateRTS)
			b.holdsOnly(0, nil)
		})
	}
}

func TestALocalErrorWaitsForEarlierRequests(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	a.post(verbs.Send(verbs.Span{}).WithID(1), verbs.Write(a.mr.Slice(regionSize, regionSize+4), b.mr.Remote(0)).WithID(2))
	a.pause()
	b.postRecv(1, 0, 0)
	a.sent(1)
	a.expect(a.sendCQ, 2, verbs.LocalProtectionError)
}

func TestAReceiveThatIsTooShort(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	b.postRecv(1, 0, 1500)
	b.postRecv(2, 0, 4000)
	a.do(verbs.Send(a.mr.Slice(0, 1501)), verbs.RemoteInvalidRequest)
	refused(t, b.expect(b.recvCQ, 1, verbs.LocalLengthError).Err(), verbs.LocalLengthError, "1500 bytes")
	b.expect(b.recvCQ, 2, verbs.Flushed)
	b.holds(1500, b.original[1500:])
}

func TestAReceiveThatCannotBeWritten(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	try(b.qp.PostRecv(verbs.Recv(try(b.pd.Register(b.mr.Bytes(), 0))(t).All())))(t)
	a.do(verbs.Send(a.mr.Slice(0, 10)), verbs.RemoteOperationError)
	b.expect(b.recvCQ, 0, verbs.LocalProtectionError)
	b.holdsOnly(0, nil)
}

func TestUnequalMTUs(t *testing.T) {
	r := newRig(t)
	a, b := r.end(verbs.QPConfig{}), r.end(verbs.QPConfig{})
	a.connectTo(b, verbs.ConnectOptions{MTU: 1024})
	b.connectTo(a, verbs.ConnectOptions{MTU: 256})
	a.do(verbs.Write(a.mr.Slice(0, 2048), b.mr.Remote(0)), verbs.RemoteInvalidRequest)
	b.holdsOnly(0, nil)
}

func TestRetriesRunOut(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	ok(t, a.qp.SetState(verbs.StateReset))
	a.connectTo(b, verbs.ConnectOptions{Timeout: 10 * time.Millisecond, Retries: 3})
	ok(t, b.qp.Close())
	a.post(verbs.Send(verbs.Span{}).WithID(1), verbs.Send(verbs.Span{}).WithID(2))
	refused(t, a.expect(a.sendCQ, 1, verbs.RetryExceeded).Err(), verbs.RetryExceeded, "4 sends of PSN 16777213, no reply")
	a.expect(a.sendCQ, 2, verbs.Flushed)
}

func TestRNRRetriesRunOut(t *testing.T) {
	r := newRig(t)
	a, b := r.end(verbs.QPConfig{}), r.end(verbs.QPConfig{})
	connect(a, b, verbs.ConnectOptions{RNRRetries: 2})
	refused(t, a.do(verbs.Send(a.mr.Slice(0, 3000)), verbs.RNRRetryExceeded).Err(), verbs.RNRRetryExceeded, "3 sends")
	b.inState(verbs.StateRTS)
}

func TestAWriteWithImmediateWaitsForAReceive(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	a.post(verbs.Write(a.mr.Slice(0, 5000), b.mr.Remote(0)).WithImm(1))
	a.silent(a.sendCQ)
	b.postRecv(1, 0, 0)
	a.sent(0)
	b.received(1, 5000)
	b.holdsOnly(0, a.original[:5000])
}

func TestUCLosesWhatItCannotPlace(t *testing.T) {
	a, b := newRig(t).pair(verbs.UC)
	a.do(verbs.Send(a.mr.Slice(0, 3000)), verbs.Success)
	a.do(verbs.Write(a.mr.Slice(0, 3000), b.mr.Remote(regionSize-10)), verbs.Success)
	b.silent(b.recvCQ)
	b.postRecv(1, 0, 3000)
	a.do(verbs.Send(a.mr.Slice(7, 2007)), verbs.Success)
	b.received(1, 2000)
	b.holdsOnly(0, a.original[7:2007])
}

func TestAFailedSendOnUCStopsOnlySending(t *testing.T) {
	a, b := newRig(t).pair(verbs.UC)
	a.postRecv(1, 0, 8)
	a.do(verbs.Send(a.mr.Slice(regionSize, regionSize+1)), verbs.LocalProtectionError)
	a.inState(verbs.StateSQE)
	a.do(verbs.Send(verbs.Span{}), verbs.Flushed)
	b.do(verbs.Send(b.mr.Slice(0, 8)), verbs.Success)
	a.received(1, 8)
	ok(t, a.qp.SetState(verbs.StateRTS))
	b.postRecv(2, 0, 8)
	a.do(verbs.Send(a.mr.Slice(0, 8)), verbs.Success)
	b.received(2, 8)
}
