package systemtest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
	"github.com/softrdma/softrdma/verbs/stream"
	"github.com/softrdma/softrdma/wire"
)

func pass(t *testing.T, from, to *cm.Conn, message []byte) {
	t.Helper()
	ctx := patient(t)
	ok(t, from.Send(ctx, message))
	if got := try(to.Recv(ctx))(t); !bytes.Equal(got, message) {
		t.Fatalf("%d bytes arrived as %d others", len(message), len(got))
	}
}

// connections has one device's connection manager dial the other's, to be rejected and then accepted.
func connections(t *testing.T, from, to *verbs.Device) {
	for _, transport := range everywhere {
		for family := range 2 {
			t.Run(fmt.Sprintf("%v_ipv%d", transport, 4+2*family), func(t *testing.T) {
				ctx := patient(t)
				l := try(cm.Listen(to, netip.AddrPortFrom(to.Info().Addrs[family], 0), &cm.Config{Transport: transport, Private: []byte("enter")}))(t)
				defer l.Close()
				config := &cm.Config{Transport: transport, Private: []byte("knock")}

				var client *cm.Conn
				dialled := make(chan error, 1)
				dial := func() {
					var err error
					client, err = cm.Dial(ctx, from, l.Addr(), config)
					dialled <- err
				}
				go dial()
				ok(t, try(l.Next(ctx))(t).Reject([]byte("later")))
				err := <-dialled
				if e, is := errors.AsType[*cm.RejectError](err); !is || e.Reason != wire.RejectConsumer || !bytes.HasPrefix(e.Private, []byte("later")) {
					t.Fatalf("got %v, want the listener's rejection", err)
				}

				go dial()
				server := try(l.Accept(ctx))(t)
				defer server.Close()
				ok(t, <-dialled)
				if !bytes.HasPrefix(server.Private(), []byte("knock\x00")) || !bytes.HasPrefix(client.Private(), []byte("enter\x00")) {
					t.Errorf("the private data is %q and %q", server.Private(), client.Private())
				}
				if client.LocalAddr() != server.RemoteAddr() || client.RemoteAddr() != server.LocalAddr() {
					t.Errorf("%v to %v is accepted as %v to %v", client.LocalAddr(), client.RemoteAddr(), server.RemoteAddr(), server.LocalAddr())
				}
				pass(t, client, server, noise[:4095])
				pass(t, server, client, noise[7:1000])
				if ok(t, client.Close()); transport != verbs.UD {
					ok(t, server.Wait(ctx))
				}
			})
		}
	}
}

func multicast(t *testing.T, from, to *verbs.Device) {
	for _, group := range []string{"239.1.2.3", "ff0e::123"} {
		ctx, addr := patient(t), netip.MustParseAddr(group)
		member, sender := try(cm.Join(ctx, to, addr, nil))(t), try(cm.Join(ctx, from, addr, nil))(t)
		pass(t, sender, member, noise[:1001])
		ok(t, errors.Join(sender.Close(), member.Close()))
	}
}

// echo sends a stream there and back under loss. That spares the handshake, which Linux repeats only after seconds.
func (c couple) echo(t *testing.T, from, to *verbs.Device) {
	l := try(stream.Listen(to, netip.AddrPortFrom(to.Info().Addrs[0], 0), nil))(t)
	defer l.Close()
	client, server := try(stream.Dial(patient(t), from, l.Addr().(stream.Addr).AddrPort, nil))(t), try(l.Accept())(t)
	defer server.Close()
	defer client.Close()
	deadline := time.Now().Add(testenv.Patience())
	ok(t, errors.Join(client.SetDeadline(deadline), server.SetDeadline(deadline)))

	c.lose(t, 4)
	var both sync.WaitGroup
	var echoed, written error
	both.Go(func() { _, echoed = io.CopyN(server, server, int64(len(noise))) })
	both.Go(func() { _, written = client.Write(noise) })
	back := make([]byte, len(noise))
	_, err := io.ReadFull(client, back)
	both.Wait()
	if ok(t, errors.Join(err, echoed, written)); !bytes.Equal(back, noise) {
		t.Error("the stream came back changed")
	}
}
