package cm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

func expectError(t testing.TB, err, is error, text string) {
	t.Helper()
	if !errors.Is(err, is) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q with %q", err, is, text)
	}
}

func TestEveryTransportInEitherFamily(t *testing.T) {
	for _, transport := range []wire.Transport{verbs.RC, verbs.UC, verbs.UD} {
		for family := range 2 {
			b := newBench(t, emu.Config{})
			if family >= len(b.server.Info().Addrs) {
				continue // a system's device may have one address
			}
			b.addr = netip.AddrPortFrom(b.server.Info().Addrs[family], 7)
			client, server := b.connect(&Config{Transport: transport, Private: []byte("knock")}, &Config{Transport: transport, Private: []byte("enter")})
			if !bytes.HasPrefix(server.Private(), []byte("knock\x00")) || !bytes.HasPrefix(client.Private(), []byte("enter\x00")) {
				t.Errorf("%v: the private data is %q and %q", transport, server.Private(), client.Private())
			}
			if client.LocalAddr() != server.RemoteAddr() || client.RemoteAddr() != b.addr || server.LocalAddr() != b.addr {
				t.Errorf("%v: %v to %v is accepted as %v to %v", transport, client.LocalAddr(), client.RemoteAddr(), server.RemoteAddr(), server.LocalAddr())
			}
			for i := range 2 * defaultDepth {
				b.pass(client, server, strings.Repeat("x", i*64))
				b.pass(server, client, fmt.Sprint(i))
			}
			b.ok(client.Close())
			b.ok(server.Close())
			b.expectNothingLeft()
		}
	}
}

func TestRejectionsGiveTheirReason(t *testing.T) {
	b := newBench(t, emu.Config{})
	for _, transport := range []wire.Transport{verbs.RC, verbs.UD} {
		config := &Config{Transport: transport}
		_, err := b.dial(config)()
		expectError(t, err, syscall.ECONNREFUSED, fmt.Sprintf("dial %v: rejected: nothing listens on that port", b.addr))

		l := got(Listen(b.server, b.addr, config))
		dialled := b.dial(config)
		request := got(l.Next(b.ctx))
		b.ok(request.Reject([]byte("full")))
		expectError(t, request.Reject(nil), syscall.EINVAL, "already")
		_, err = dialled()
		if e, ok := errors.AsType[*RejectError](err); !ok || e.Reason != wire.RejectConsumer || !bytes.HasPrefix(e.Private, []byte("full")) {
			t.Errorf("%v: %v", transport, err)
		}
		b.ok(l.Close())
	}
	l := got(Listen(b.server, b.addr, nil))
	_, err := b.dial(&Config{Transport: verbs.UC})()
	if b.network == nil {
		expectError(t, err, syscall.ECONNREFUSED, "rejected") // Linux says only that nothing listens
	} else {
		expectError(t, err, syscall.ECONNREFUSED, "the listener takes another type of QP")
	}
	b.ok(l.Close())
	b.expectNothingLeft()
}

func TestSilentPeerTimesOut(t *testing.T) {
	testenv.Emulation(t)
	b := newBench(t, emu.Config{Faults: []string{"drop"}})
	_, err := b.dial(nil)()
	expectError(t, err, syscall.ETIMEDOUT, "did not answer 16 sends of a REQ")
	b.expectNothingLeft()
}

func TestBadConfigurations(t *testing.T) {
	b := newBench(t, emu.Config{})
	for text, config := range map[string]*Config{
		"must be RC, UC or UD":     {Transport: 2},
		"Depth is -1":              {Depth: -1},
		"MessageSize times Depth":  {MessageSize: 1 << 30},
		"a REQ carries at most 56": {Private: make([]byte, 57)},
		"Retries is 9":             {Options: verbs.ConnectOptions{Retries: 9}},
		"the MTU is 1500":          {Options: verbs.ConnectOptions{MTU: 1500}},
		"another device":           {QP: newQP(b.device(), verbs.RC)},
	} {
		_, err := b.dial(config)()
		expectError(t, err, syscall.EINVAL, text)
	}
	for text, config := range map[string]*Config{
		"the length of Private is 197": {Private: make([]byte, 197)},
		"pass it to Request.Accept":    {QP: newQP(b.server, verbs.RC)},
	} {
		_, err := Listen(b.server, b.addr, config)
		expectError(t, err, syscall.EINVAL, text)
	}
	_, err := Listen(b.client, netip.MustParseAddrPort("198.19.255.1:7471"), nil)
	expectError(t, err, syscall.EADDRNOTAVAIL, "the device's addresses are")
	got(Listen(b.server, netip.AddrPortFrom(netip.Addr{}, b.addr.Port()), nil))
	_, err = Listen(b.server, b.addr, nil)
	expectError(t, err, syscall.EADDRINUSE, "another ID is bound")
}

func TestOptionsReachBothQPs(t *testing.T) {
	b := newBench(t, emu.Config{})
	small, mtu := 512, 512
	if b.network == nil {
		_, err := Listen(b.server, b.addr, &Config{Options: verbs.ConnectOptions{MTU: small}})
		expectError(t, err, errors.ErrUnsupported, "from the network interface")
		small, mtu = 0, b.server.Info().MTU
	}
	client, server := b.connect(
		&Config{Options: verbs.ConnectOptions{Timeout: 4 * time.Millisecond, Retries: 3, RNRRetries: 2, ReadDepth: 8, TrafficClass: 32}},
		&Config{Options: verbs.ConnectOptions{ReadDepth: 4, MTU: small}})
	for c, rnr := range map[*Conn]uint8{client: 7, server: 2} {
		a := got(c.QP().Query())
		if b.network == nil && c == server {
			a.Timeout = min(a.Timeout, 10) // Linux asks for more, by the delay that the device claims for its ACKs
		}
		if a.State != verbs.StateRTS || a.Timeout != 10 || a.RetryCount != 3 || a.RNRRetry != rnr ||
			a.ReadDepth != 4 || a.PeerReadDepth != 4 || a.MTU != mtu || a.Path.TrafficClass != 32 {
			t.Errorf("%v: %+v", c.LocalAddr(), a)
		}
	}
}

func newQP(device *verbs.Device, transport wire.Transport) *verbs.QP {
	return got(got(device.AllocPD()).CreateQP(verbs.QPConfig{Transport: transport, SendCQ: got(device.CreateCQ(16))}))
}

func TestOwnQP(t *testing.T) {
	b := newBench(t, emu.Config{})
	qp := newQP(b.server, verbs.RC)
	mr, cq := got(qp.PD().Register(make([]byte, 8), verbs.LocalWrite)), qp.Config().SendCQ
	b.ok(qp.Init())
	got(qp.PostRecv(verbs.Recv(mr.All()), verbs.Recv(mr.All())))

	l := got(Listen(b.server, b.addr, nil))
	dialled := b.dial(nil)
	server := got(got(l.Next(b.ctx)).Accept(b.ctx, &Config{QP: qp}))
	client := got(dialled())
	b.ok(client.Send(b.ctx, []byte("yours")))
	if done := got(cq.Next(b.ctx)); string(mr.Bytes()[:done.Len]) != "yours" {
		t.Errorf("received %q", mr.Bytes())
	}
	expectError(t, server.Send(b.ctx, nil), syscall.EINVAL, "your own QP")

	b.ok(client.Close())
	b.ok(server.Wait(b.ctx))
	_, err := cq.Next(b.ctx)
	expectError(t, err, verbs.Flushed, "")
	b.ok(server.Close())
	_, err = Dial(b.ctx, b.server, b.addr, &Config{QP: qp})
	expectError(t, err, syscall.EINVAL, "is in ERR: move it to RESET first")
}

func TestDataBeforeTheRTU(t *testing.T) {
	testenv.Emulation(t)
	b := newBench(t, emu.Config{})
	l := got(Listen(b.server, b.addr, nil))
	dialled := b.dial(nil)
	request := got(l.Next(b.ctx))
	b.ok(b.client.SetFaults("drop,dir=out,qp=1"))

	// The handshake is taken in its two halves, so that nothing waits, and time stands, between them.
	server := got(request.endpoint(l.config))
	b.ok(server.beginAccept(request.params))
	client := got(dialled())
	b.ok(client.Send(b.ctx, []byte("early")))
	got(server.session.next(b.ctx))
	b.ok(server.finishAccept(nil))
	if message := got(server.Recv(b.ctx)); string(message) != "early" || b.client.FaultCounts()[0].Fired != 1 {
		t.Errorf("received %q, with the losses %v", message, b.client.FaultCounts())
	}
	b.pass(server, client, "late")
}

func TestStalledPeerDelaysNoOther(t *testing.T) {
	testenv.Emulation(t)
	b := newBench(t, emu.Config{})
	l := got(Listen(b.server, b.addr, nil))
	b.ok(b.client.SetFaults("drop,dir=in"))
	stalled := b.dial(nil)
	b.ok(l.begin(got(l.Next(b.ctx))))
	other := b.device()
	dialled := background(func() (*Conn, error) { return Dial(b.ctx, other, b.addr, nil) })
	server := got(l.Accept(b.ctx))
	b.pass(got(dialled()), server, "first")
	_, err := stalled()
	expectError(t, err, syscall.ETIMEDOUT, "")
	b.ok(server.Close())
	b.ok(l.Close())
	b.expectNothingLeft()
}

func TestOneGoroutinePlaysBothEndsRepeatably(t *testing.T) {
	testenv.Emulation(t)
	play := func() string {
		b := newBench(t, emu.Config{Seed: 5, Faults: []string{"drop=40%"}})
		ended, cancel := context.WithCancel(b.ctx)
		cancel()
		l, attempt := got(Listen(b.server, b.addr, nil)), got(StartDial(b.client, b.addr, nil))
		var client, server *Conn
		for ; client == nil || server == nil; b.network.Advance(time.Millisecond) {
			if client == nil {
				client, _ = attempt.Wait(ended)
			}
			if server == nil {
				server, _ = l.Accept(ended)
			}
			if b.network.Now() > time.Minute {
				t.Fatal("no connection")
			}
		}
		_, err := attempt.Wait(b.ctx)
		expectError(t, err, verbs.ErrClosed, "dial")
		b.ok(attempt.Close())
		b.pass(client, server, "alone")
		return fmt.Sprint(b.network.Now(), client.LocalAddr(), b.network.FaultCounts())
	}
	if first, second := play(), play(); first != second {
		t.Errorf("%s, then %s", first, second)
	}
}

func TestCancelledDialTellsTheListener(t *testing.T) {
	b := newBench(t, emu.Config{})
	l := got(Listen(b.server, b.addr, nil))
	ctx, cancel := context.WithCancel(b.ctx)
	dialled := background(func() (*Conn, error) { return Dial(ctx, b.client, b.addr, nil) })
	request := got(l.Next(b.ctx))
	cancel()
	_, err := dialled()
	expectError(t, err, context.Canceled, "dial")
	_, err = request.Accept(b.ctx, nil)
	expectError(t, err, syscall.ECONNREFUSED, "the peer gave up waiting")
	b.ok(l.Close())
	b.expectNothingLeft()
}

func TestCloseWakesWaiters(t *testing.T) {
	for _, wholeDevice := range []bool{false, true} {
		b := newBench(t, emu.Config{})
		client, server := b.connect(nil, nil)
		l := got(Listen(b.server, b.addr, nil))
		var waiters sync.WaitGroup
		for range 3 {
			waiters.Go(func() { _, err := l.Accept(b.ctx); expectError(t, err, verbs.ErrClosed, "") })
			waiters.Go(func() { _, err := server.Recv(b.ctx); expectError(t, err, verbs.ErrClosed, "") })
			waiters.Go(func() { expectError(t, server.Wait(b.ctx), verbs.ErrClosed, "") })
		}
		b.ok(server.Send(b.ctx, []byte("last words")))
		if wholeDevice {
			b.ok(b.server.Close())
		} else {
			b.ok(errors.Join(l.Close(), server.Close()))
		}
		waiters.Wait()
		b.ok(errors.Join(l.Close(), server.Close(), client.Wait(b.ctx)))
		if message := got(client.Recv(b.ctx)); string(message) != "last words" {
			t.Errorf("received %q", message)
		}
		if _, err := client.Recv(b.ctx); err != io.EOF { //nolint:errorlint // io.EOF must come bare
			t.Errorf("after the last message: %v", err)
		}
		expectError(t, client.Send(b.ctx, nil), ErrDisconnected, "send")
	}
}

func TestThousandConnectionsUnderLoss(t *testing.T) {
	testenv.Emulation(t)
	const connections, atOnce = 1000, 50
	goroutines := runtime.NumGoroutine()
	b := newBench(t, emu.Config{Seed: 1, Faults: []string{"drop=10%"}})
	// A QP whose peer has closed must keep trying for as long as that peer repeats its DREQ.
	config := &Config{Depth: 2, MessageSize: 64, Options: verbs.ConnectOptions{Timeout: 2 * time.Second}}
	l := got(Listen(b.server, b.addr, config))

	// Either end may be the one that closes first, and so not hear the ACK for its last message.
	send := func(c *Conn, message []byte) {
		if err := c.Send(b.ctx, message); err != nil && !errors.Is(err, ErrDisconnected) {
			t.Error(err)
		}
	}
	var ends sync.WaitGroup
	for worker := range atOnce {
		ends.Go(func() {
			for i := worker; i < connections; i += atOnce {
				c, message := got(Dial(b.ctx, b.client, b.addr, config)), []byte{byte(i), byte(i >> 8)}
				send(c, message)
				if echo, err := c.Recv(b.ctx); !bytes.Equal(echo, message) {
					t.Errorf("connection %d: the echo is %v, %v", i, echo, err)
				}
				if i%2 == 0 {
					if err := c.Wait(b.ctx); err != nil {
						t.Error(err)
					}
				}
				if err := c.Close(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for range connections {
		c := got(l.Accept(b.ctx))
		ends.Go(func() {
			send(c, got(c.Recv(b.ctx)))
			if err := c.Close(); err != nil {
				t.Error(err)
			}
		})
	}
	ends.Wait()
	b.ok(l.Close())
	b.expectNothingLeft()
	if lost := b.network.FaultCounts()[0].Fired; lost < connections/2 {
		t.Errorf("only %d packets were lost", lost)
	}
	for runtime.NumGoroutine() > goroutines && b.ctx.Err() == nil {
		runtime.Gosched()
	}
	b.ok(b.ctx.Err())
}
