package verbs_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/verbs"
)

func TestUnsignaledRequestsKeepTheirPlaces(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	write := verbs.Write(a.mr.Slice(0, 8), b.mr.Remote(0))
	for range a.qp.Config().SendDepth {
		a.post(write.Unsignaled())
	}
	a.silent(a.sendCQ)
	refused(t, second(a.qp.PostSend(write)), syscall.ENOMEM, "full")
}

func TestPollingFreesPlaces(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	write := verbs.Write(a.mr.Slice(0, 8), b.mr.Remote(0))
	for range a.qp.Config().SendDepth - 1 {
		a.post(write.Unsignaled())
	}
	ok(t, a.sendCQ.Arm(false))
	a.post(write.WithID(1))
	ok(t, a.sendCQ.WaitEvent(a.context()))
	refused(t, second(a.qp.PostSend(write)), syscall.ENOMEM, "full")
	a.sent(1)
	for range a.qp.Config().SendDepth {
		a.post(write)
	}
}

func TestAFullSendQueue(t *testing.T) {
	a, _ := newRig(t).pair(verbs.RC)
	depth := a.qp.Config().SendDepth
	n, err := a.qp.PostSend(slices.Repeat([]verbs.SendRequest{verbs.Send(verbs.Span{})}, depth+1)...) // the peer has no receive
	refused(t, err, syscall.ENOMEM, "full")
	equal(t, "the number posted", n, depth)
}

func TestAFullReceiveQueue(t *testing.T) {
	a, _ := newRig(t).pair(verbs.RC)
	depth := a.qp.Config().RecvDepth
	n, err := a.qp.PostRecv(make([]verbs.RecvRequest, depth+1)...)
	refused(t, err, syscall.ENOMEM, "full")
	equal(t, "the number posted", n, depth)
}

func TestArming(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	deliver := func(request verbs.SendRequest) {
		b.postRecv(1, 0, 8)
		a.do(request, verbs.Success)
		b.pause()
	}
	noEvent := func() { t.Helper(); refused(t, b.recvCQ.WaitEvent(ended()), context.Canceled, "") }
	send := verbs.Send(verbs.Span{})

	deliver(send)
	ok(t, b.recvCQ.Arm(true))
	deliver(send)
	noEvent()
	deliver(send.Solicited())
	ok(t, b.recvCQ.WaitEvent(b.context()))
	deliver(send.Solicited())
	noEvent()
	ok(t, b.recvCQ.Arm(false))
	deliver(send)
	ok(t, b.recvCQ.WaitEvent(b.context()))
}

func TestResizingKeepsCompletions(t *testing.T) {
	a, b := newRig(t).pair(verbs.RC)
	for i := range uint64(10) {
		b.postRecv(i, 0, 0)
		a.do(verbs.Send(verbs.Span{}), verbs.Success)
	}
	refused(t, b.recvCQ.Resize(2), syscall.EINVAL, "poll them first")
	ok(t, b.recvCQ.Resize(3000))
	equal(t, "whether it grew", b.recvCQ.Size() >= 3000, true)
	for i := range uint64(10) {
		b.received(i, 0)
	}
}

func TestOverrun(t *testing.T) {
	r := newRig(t)
	pd := try(r.device().AllocPD())(t)
	a, b := r.endIn(pd, verbs.QPConfig{SendCQ: try(pd.Device().CreateCQ(4))(t)}), r.end(verbs.QPConfig{})
	connect(a, b, verbs.ConnectOptions{})
	for range a.sendCQ.Size() + 2 {
		a.post(verbs.Write(a.mr.Slice(0, 8), b.mr.Remote(0)))
	}
	equal(t, "the event's CQ", a.event(verbs.EventCQError).CQ, a.sendCQ)
	a.pause()
	kept, _ := a.sendCQ.Poll(make([]verbs.Completion, a.sendCQ.Size()+2))
	refused(t, second(a.sendCQ.Next(a.context())), verbs.ErrOverrun, "")
	if systemDevice == "" { // the specification leaves these open
		a.inState(verbs.StateError)
		equal(t, "the completions kept", kept, 4)
	}
}

func TestSharedQueues(t *testing.T) {
	r := newRig(t)
	pd := try(r.device().AllocPD())(t)
	shared := verbs.QPConfig{SRQ: try(pd.CreateSRQ(verbs.SRQConfig{Depth: 8}))(t), RecvCQ: try(pd.Device().CreateCQ(16))(t)}
	servers := []*end{r.endIn(pd, shared), r.endIn(pd, shared)}
	clients := []*end{r.end(verbs.QPConfig{}), r.end(verbs.QPConfig{})}
	connect(clients[0], servers[0], verbs.ConnectOptions{})
	connect(clients[1], servers[1], verbs.ConnectOptions{})
	pool := servers[0]
	for i := range 6 {
		try(shared.SRQ.PostRecv(verbs.Recv(pool.mr.Slice(i*3000, (i+1)*3000)).WithID(uint64(i))))(t)
	}
	ok(t, shared.SRQ.SetLimit(3))
	for i, who := range []int{1, 0, 0, 1} {
		equal(t, "the limit", try(shared.SRQ.Limit())(t), 3)
		clients[who].do(verbs.Send(clients[who].mr.Slice(0, 2500)), verbs.Success)
		servers[who].received(uint64(i), 2500)
		pool.holds(i*3000, clients[who].original[:2500])
	}
	equal(t, "the event's SRQ", pool.event(verbs.EventSRQLimit).SRQ, shared.SRQ)
	equal(t, "the limit", try(shared.SRQ.Limit())(t), 0)

	refused(t, second(pool.qp.PostRecv(verbs.RecvRequest{})), syscall.EINVAL, "SRQ")
	refused(t, shared.SRQ.Close(), syscall.EBUSY, "QPs still use it")
	ok(t, pool.qp.SetState(verbs.StateError))
	equal(t, "the event's QP", pool.event(verbs.EventLastWQE).QP, pool.qp)
	pool.silent(shared.RecvCQ)
	clients[1].do(verbs.Send(verbs.Span{}), verbs.Success)
	servers[1].received(4, 0)
}

func TestCloseWakesWaiters(t *testing.T) {
	device := newRig(t).device()
	closed, left := try(device.CreateCQ(1))(t), try(device.CreateCQ(1))(t)
	ctx, results := t.Context(), make(chan error)
	for range 2 {
		go func() { results <- second(closed.Next(ctx)) }()
	}
	ok(t, closed.Close())
	refused(t, errors.Join(<-results, <-results), verbs.ErrClosed, "")
	for range 2 {
		go func() { results <- second(left.Next(ctx)) }()
		go func() { results <- left.WaitEvent(ctx) }()
		go func() { results <- second(device.NextEvent(ctx)) }()
	}
	ok(t, device.Close())
	for range 6 {
		refused(t, <-results, verbs.ErrClosed, "")
	}
}

func TestEveryWaiterGetsACompletion(t *testing.T) {
	const waiters = 8
	a, b := newRig(t).pair(verbs.RC)
	ctx, results := a.context(), make(chan error)
	for range 20 {
		for range waiters {
			go func() { results <- second(a.sendCQ.Next(ctx)) }()
		}
		// One who gives up must not take another's turn with it.
		brief, cancel := context.WithTimeout(ctx, time.Millisecond)
		refused(t, second(a.sendCQ.Next(brief)), context.DeadlineExceeded, "")
		cancel()
		a.post(slices.Repeat([]verbs.SendRequest{verbs.Write(a.mr.Slice(0, 8), b.mr.Remote(0))}, waiters)...)
		for range waiters {
			ok(t, <-results)
		}
	}
}

func TestClosingWhileInUse(t *testing.T) {
	for i := range 4 {
		a, b := newRig(t).pair(verbs.UD)
		path := verbs.Path{Dst: b.qp.Endpoint().Addr}
		ah := try(a.pd.CreateAH(path))(t)
		send := verbs.Send(a.mr.Slice(0, 8)).To(ah, b.qp.Number(), testQKey)
		var started, users sync.WaitGroup
		for _, use := range []func() error{
			func() error { return second(a.qp.PostSend(send, send)) },
			func() error { return second(a.sendCQ.Poll(make([]verbs.Completion, 64))) },
			func() error { return second(a.qp.Query()) },
			func() error { return second(a.mr.WriteAt([]byte{1}, 0)) },
			func() error {
				qp, err := a.pd.CreateQP(verbs.QPConfig{SendCQ: a.recvCQ, SendDepth: 1, RecvDepth: 1})
				if err != nil {
					return err
				}
				return qp.Close()
			},
		} {
			started.Add(1)
			users.Go(func() {
				err := use()
				for started.Done(); !errors.Is(err, verbs.ErrClosed); err = use() {
					runtime.Gosched()
				}
			})
		}
		started.Wait()
		if i%2 == 1 {
			ok(t, errors.Join(ah.Close(), a.qp.Close(), a.mr.Close(), a.sendCQ.Close()))
		}
		ok(t, a.dev.Close())
		users.Wait()
	}
}
