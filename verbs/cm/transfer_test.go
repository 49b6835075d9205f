package cm

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/verbs"
)

const allAccess = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic

func TestWriteAndReadAnySize(t *testing.T) {
	b := newBench(t, emu.Config{Seed: 2, Faults: []string{"drop=3%"}})
	client, server := b.connect(nil, nil)
	region := got(server.Register(make([]byte, 1<<20), allAccess))
	for _, size := range []int{0, 1, 4096, 4097, 1<<20 - 8} {
		data, back := make([]byte, size), make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
		b.ok(client.Write(b.ctx, data, region.Remote(8)))
		b.ok(client.Read(b.ctx, back, region.Remote(8)))
		if !bytes.Equal(region.Bytes()[8:8+size], data) || !bytes.Equal(back, data) {
			t.Errorf("%d bytes did not survive", size)
		}
	}
	b.ok(errors.Join(client.Close(), server.Close()))
	b.expectNothingLeft()
}

func TestManyCallersShareAConnection(t *testing.T) {
	const callers = 3 * sendDepth
	b := newBench(t, emu.Config{})
	client, server := b.connect(nil, nil)
	counter := got(server.Register(make([]byte, 8), allAccess))
	olds := got(client.Register(make([]byte, 8*callers), verbs.LocalWrite))
	var all sync.WaitGroup
	for i := range callers {
		all.Go(func() { got(client.Do(b.ctx, verbs.FetchAdd(olds.Slice(8*i, 8*i+8), counter.Remote(0), 1))) })
	}
	all.Wait()
	seen := map[uint64]bool{}
	for i := range callers {
		seen[binary.NativeEndian.Uint64(olds.Bytes()[8*i:])] = true
	}
	if len(seen) != callers {
		t.Errorf("%d callers saw %d values", callers, len(seen))
	}
	got(client.Do(b.ctx, verbs.Write(olds.Slice(0, 8), counter.Remote(0)).WithImm(1)))
	if message := got(server.Recv(b.ctx)); len(message) != 0 {
		t.Errorf("a WRITE with immediate arrived as %q", message)
	}
}

func TestWhatATransportCannotDo(t *testing.T) {
	b := newBench(t, emu.Config{})
	uc, ud := &Config{Transport: verbs.UC, MessageSize: 10}, &Config{Transport: verbs.UD}
	client, server := b.connect(uc, uc)
	expectError(t, client.Read(b.ctx, nil, verbs.Remote{}), syscall.EINVAL, "on UC the peer never responds")
	expectError(t, client.Send(b.ctx, make([]byte, 11)), syscall.EMSGSIZE, "raise Config.MessageSize")
	b.pass(client, server, "still fine")

	client, server = b.connect(ud, ud)
	expectError(t, client.Write(b.ctx, nil, verbs.Remote{}), syscall.EINVAL, "UD carries only messages")
	expectError(t, client.Send(b.ctx, make([]byte, 4097)), syscall.EMSGSIZE, "must fit the path MTU")
	expectError(t, server.Send(b.ctx, nil), syscall.EDESTADDRREQ, "receive before sending")
	b.pass(client, server, "still fine")
}

func TestFailureKeepsItsCause(t *testing.T) {
	b := newBench(t, emu.Config{})
	client, server := b.connect(nil, nil)
	region := got(server.Register(make([]byte, 8), verbs.RemoteRead))
	expectError(t, client.Write(b.ctx, []byte("no"), region.Remote(0)), verbs.RemoteAccessError, "write")
	expectError(t, client.Send(b.ctx, nil), verbs.RemoteAccessError, "send")
	_, err := client.Recv(b.ctx)
	expectError(t, err, verbs.RemoteAccessError, "")
	b.ok(errors.Join(client.Close(), server.Close()))
	b.expectNothingLeft()
}

func TestCancelledSendGoesOn(t *testing.T) {
	testenv.Emulation(t)
	b := newBench(t, emu.Config{})
	client, server := b.connect(nil, &Config{Depth: 1})
	b.ok(client.Send(b.ctx, []byte("fills")))
	ctx, cancel := context.WithCancel(b.ctx)
	message := []byte("waits")
	sent := background(func() (bool, error) { return true, client.Send(ctx, message) })
	for got(server.QP().Counters()).RNRNaksSent == 0 {
		time.Sleep(time.Millisecond)
	}
	cancel()
	_, err := sent()
	expectError(t, err, context.Canceled, "")
	clear(message)
	if first, second := got(server.Recv(b.ctx)), got(server.Recv(b.ctx)); string(first)+string(second) != "fillswaits" {
		t.Errorf("received %q and %q", first, second)
	}
	b.pass(client, server, "after")
}

func TestSharedQueues(t *testing.T) {
	const clients, messages = 20, 10
	b := newBench(t, emu.Config{Seed: 3, Faults: []string{"drop=2%"}})
	shared := got(NewShared(b.server, &Config{Depth: 4}))
	var senders sync.WaitGroup
	received := map[*Conn]int{}
	var conns []*Conn
	for range clients {
		// With the default delay, the senders' retries would leave a slow machine no time to receive.
		client, server := b.connect(nil, &Config{Shared: shared, Options: verbs.ConnectOptions{RNRDelay: 20 * time.Millisecond}})
		conns, received[server] = append(conns, client), 0
	}
	for _, client := range conns {
		senders.Go(func() {
			defer client.Close()
			for i := range messages {
				if err := client.Send(b.ctx, fmt.Append(nil, client.LocalAddr(), i)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	expectError(t, shared.Close(), syscall.EBUSY, "20 connections")
	for len(received) > 0 {
		from, data, err := shared.Recv(b.ctx)
		switch {
		case errors.Is(err, io.EOF) && received[from] == messages:
			delete(received, from)
			b.ok(from.Close())
		case err == nil && string(data) == fmt.Sprint(from.RemoteAddr(), received[from]):
			received[from]++
		default:
			t.Fatalf("after %d messages: %q, %v", received[from], data, err)
		}
	}
	senders.Wait()
	b.ok(shared.Close())
	b.expectNothingLeft()
}

func TestClosingReturnsUnreadBuffersToTheSRQ(t *testing.T) {
	b := newBench(t, emu.Config{})
	shared := got(NewShared(b.server, &Config{Depth: 1}))
	for range 3 {
		client, server := b.connect(nil, &Config{Shared: shared, Options: verbs.ConnectOptions{RNRRetries: verbs.NoRetries}})
		b.ok(client.Send(b.ctx, []byte("unread")))
		b.ok(errors.Join(server.Close(), client.Close()))
	}
}

func TestMulticast(t *testing.T) {
	for _, group := range []netip.Addr{netip.MustParseAddr("239.1.2.3"), netip.MustParseAddr("ff0e::123")} {
		b := newBench(t, emu.Config{})
		if group.Is6() && len(b.client.Info().Addrs) == 1 {
			continue // a system's device may have no IPv6
		}
		sender, member := got(Join(b.ctx, b.client, group, nil)), got(Join(b.ctx, b.server, group, nil))
		b.pass(sender, member, "to all")
		if own := got(sender.Recv(b.ctx)); string(own) != "to all" {
			t.Errorf("the sender received %q", own)
		}
		_, err := Join(b.ctx, b.client, b.addr.Addr(), nil)
		expectError(t, err, syscall.EINVAL, "multicast addresses lie in")
		b.ok(errors.Join(sender.Close(), member.Close()))
		b.expectNothingLeft()
	}
}
