package cm

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/verbs"
)

func TestAFailedDeviceEndsEveryWait(t *testing.T) {
	testenv.Emulation(t)
	b := newBench(t, emu.Config{})
	client, server := b.connect(nil, nil)
	l := got(Listen(b.server, b.addr, nil))
	b.ok(b.server.SetFaults("device-failure"))
	_ = client.Send(b.ctx, nil) // fails too, for want of an answer

	ctx, cancel := context.WithTimeout(b.ctx, 10*time.Second)
	defer cancel()
	_, acceptErr := l.Accept(ctx)
	_, recvErr := server.Recv(ctx)
	_, listenErr := Listen(b.server, b.addr, nil)
	for call, err := range map[string]error{"Accept": acceptErr, "Recv": recvErr, "Wait": server.Wait(ctx), "Listen": listenErr} {
		if !errors.Is(err, syscall.EIO) {
			t.Errorf("%s gave %v, want the device's failure", call, err)
		}
	}
	b.ok(errors.Join(l.Close(), server.Close(), client.Close()))
	b.expectNothingLeft()
}

func TestTheFailureOfAQPEndsItsConnection(t *testing.T) {
	testenv.Emulation(t)
	b := newBench(t, emu.Config{})
	shared := got(NewShared(b.server, nil))
	pd := got(b.client.AllocPD())
	own := got(pd.CreateQP(verbs.QPConfig{SendCQ: got(b.client.CreateCQ(4))}))
	client, server := b.connect(&Config{QP: own}, &Config{Shared: shared})
	got(own.PostSend(verbs.Write(got(pd.Register(make([]byte, 8), 0)).All(), verbs.Remote{Key: 1})))

	// Nobody polls the client's CQ, and the server's QP has no receive of its own to flush.
	if err := client.Wait(b.ctx); !errors.Is(err, verbs.RemoteAccessError) {
		t.Errorf("the client's Wait gave %v", err)
	}
	from, _, recvErr := shared.Recv(b.ctx)
	if err := server.Wait(b.ctx); from != server || !errors.Is(recvErr, verbs.Flushed) || !errors.Is(err, verbs.Flushed) {
		t.Errorf("the server's Recv gave %v, and its Wait %v", recvErr, err)
	}
}

func TestALongDatagramLeavesASharedConnectionAlive(t *testing.T) {
	b := newBench(t, emu.Config{})
	shared := got(NewShared(b.server, &Config{MessageSize: 16, Depth: 2}))
	rcClient, rcServer := b.connect(&Config{MessageSize: 16}, &Config{Shared: shared})
	client, server := b.connect(&Config{Transport: verbs.UD}, &Config{Transport: verbs.UD, Shared: shared})
	for range 3 {
		b.pass(client, server, strings.Repeat("x", b.client.Info().MTU))
		b.pass(client, server, "short")
		b.pass(server, client, "answer")
		b.pass(rcClient, rcServer, "beside it")
	}
	b.ok(errors.Join(client.Close(), server.Close(), rcClient.Close(), rcServer.Close(), shared.Close()))
	b.expectNothingLeft()
}

func TestAConnectionEndsWithItsQP(t *testing.T) {
	testenv.Emulation(t)
	for name, end := range map[string]func(*verbs.QP) error{
		"ERR":    func(qp *verbs.QP) error { return qp.SetState(verbs.StateError) },
		"RESET":  func(qp *verbs.QP) error { return qp.SetState(verbs.StateReset) },
		"closed": (*verbs.QP).Close,
	} {
		b := newBench(t, emu.Config{})
		conn, _ := b.connect(nil, nil)
		b.ok(end(conn.QP()))
		_, recvErr := conn.Recv(b.ctx)
		if err := conn.Wait(b.ctx); !errors.Is(err, verbs.Flushed) || !errors.Is(recvErr, verbs.Flushed) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: Wait gave %v, and Recv %v", name, err, recvErr)
		}
	}
}
