package emu_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
	"github.com/softrdma/softrdma/verbs/stream"
)

// These programs must not stop a bubble's clock. A test that fails here hangs.

// streams returns the client's and the server's end of a stream.
func (p pair) streams() (client, server net.Conn) {
	l := must(stream.Listen(p.server.Device, p.server.at(2), nil))
	defer l.Close()
	return must(stream.Dial(p.Context(), p.client.Device, p.server.at(2), nil)), must(l.Accept())
}

func TestLoopsOfCallsThatFailAtOnceLetTimePass(t *testing.T) {
	inBubble(t, emu.Config{}, func(p pair) {
		e := p.server.end()
		conn, _ := p.streams()
		check(conn.SetDeadline(time.Now()))
		p.server.link.Kill()
		for name, fails := range map[string]func() bool{
			"cm.Dial":     func() bool { return second(cm.Dial(p.Context(), p.server.Device, p.client.at(1), nil)) != nil },
			"stream.Dial": func() bool { return second(stream.Dial(p.Context(), p.server.Device, p.client.at(1), nil)) != nil },
			"Poll":        func() bool { return second(e.cq.Poll(make([]verbs.Completion, 1))) != nil },
			"Read":        func() bool { return second(conn.Read(make([]byte, 1))) != nil },
		} {
			for calls, end := 0, time.Now().Add(time.Millisecond); time.Now().Before(end); calls++ {
				if !fails() || calls == 100_000 {
					p.Fatalf("%s: call %d succeeded, or the clock stands still", name, calls)
				}
			}
		}
	})
}

// Both the client and the server of net/http close connections with a mutex held that the connections' goroutines then want.
func TestHTTPClosesItsConnections(t *testing.T) {
	for name, end := range map[string]func(pair, *http.Client, *http.Server){
		"idle":     func(_ pair, c *http.Client, _ *http.Server) { c.CloseIdleConnections() },
		"close":    func(_ pair, _ *http.Client, s *http.Server) { check(s.Close()) },
		"shutdown": func(p pair, _ *http.Client, s *http.Server) { check(s.Shutdown(p.Context())) },
		"timeout": func(p pair, c *http.Client, _ *http.Server) {
			p.server.link.Kill()
			p.takes(c.Timeout, context.DeadlineExceeded, func() error { return get(c) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, emu.Config{Latency: time.Millisecond}, func(p pair) {
				server, l := &http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: time.Hour}, must(stream.Listen(p.server.Device, p.server.at(80), nil))
				go func() { _ = server.Serve(l) }()
				client := &http.Client{Timeout: time.Second, Transport: &http.Transport{
					DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
						return stream.Dial(ctx, p.client.Device, p.server.at(80), nil)
					},
				}}
				var wg sync.WaitGroup
				for range 3 {
					wg.Go(func() { check(get(client)) })
				}
				wg.Wait()
				time.Sleep(time.Second)
				end(p, client, server)
			})
		})
	}
}

func get(client *http.Client) error {
	response, err := client.Get("http://server/")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return second(io.ReadAll(response.Body))
}

func TestADeviceClosesAfterItsStreamsHaveEnded(t *testing.T) {
	inBubble(t, emu.Config{Latency: time.Millisecond}, func(p pair) {
		conn, peer := p.streams()
		go io.ReadAll(conn) //nolint:errcheck // Close interrupts it
		time.Sleep(time.Second)
		check(p.network.AddFault("drop,for=500ms"))
		must(conn.Write([]byte("last words")))
		p.takes(0, nil, conn.Close)
		check(p.client.Close())
		if got, err := io.ReadAll(peer); err != nil || string(got) != "last words" {
			p.Errorf("the peer read %q and %v", got, err)
		}
	})
}

func TestCloseReportsDataThatIsLost(t *testing.T) {
	inBubble(t, emu.Config{}, func(p pair) {
		conn, _ := p.streams()
		p.server.link.Kill()
		must(conn.Write([]byte("last words")))
		if err := conn.Close(); !errors.Is(err, verbs.RetryExceeded) {
			p.Errorf("Close gave %v", err)
		}
	})
}
