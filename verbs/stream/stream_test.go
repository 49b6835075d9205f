package stream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/backend/soft"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
	"github.com/softrdma/softrdma/wire/udp"
)

func got[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A site is a listener, and a device to dial it from.
type site struct {
	*testing.T
	network        *emu.Network
	client, server *verbs.Device
	listener       *Listener
	addr           netip.AddrPort
}

func newSite(t *testing.T, config *Config, faults ...string) *site {
	s := &site{T: t}
	if name := testenv.Device(); name != "" { // without the faults
		s.client, s.server = got(verbs.OpenSystem(name)), got(verbs.OpenSystem(name))
	} else {
		s.network = got(emu.New(emu.Config{Seed: 1, Faults: faults, Patience: time.Minute}))
		s.client, s.server = got(verbs.Open(got(s.network.Link()), nil)), got(verbs.Open(got(s.network.Link()), nil))
	}
	s.listen(config)
	return s
}

func (s *site) listen(config *Config) {
	s.listener = got(Listen(s.server, netip.AddrPortFrom(s.server.Info().Addrs[0], 0), config))
	s.addr = s.listener.Addr().(Addr).AddrPort
	s.Cleanup(func() {
		s.listener.Close()
		s.client.Close()
		s.server.Close()
	})
}

func (s *site) connect(config *Config) (client, server *Conn) {
	return got(Dial(s.Context(), s.client, s.addr, config)), got(s.listener.Accept()).(*Conn)
}

func (s *site) expect(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Errorf("got %v, want %v", err, want)
	}
}

func (s *site) testConn() {
	nettest.TestConn(s.T, func() (net.Conn, net.Conn, func(), error) {
		client, server := s.connect(nil)
		return client, server, func() { client.Close(); server.Close() }, nil
	})
}

func TestConnOnALossyNetwork(t *testing.T) { newSite(t, nil, "drop=1%").testConn() }

func TestConnOverUDP(t *testing.T) {
	testenv.Emulation(t)
	link, err := udp.Open(udp.Config{})
	if err != nil {
		t.Skip(err)
	}
	s := &site{T: t, client: got(verbs.Open(link, nil))}
	if link, err = udp.Open(udp.Config{}); err != nil {
		s.client.Close()
		t.Skip(err) // some systems have one loopback address
	}
	s.server = got(verbs.Open(link, nil))
	s.listen(nil)
	s.testConn()
}

func TestUnequalWindowsKeepEveryByte(t *testing.T) {
	for _, windows := range [][2]int{{64, 1000}, {1000, 64}, {5000, 77777}} {
		s := newSite(t, &Config{Window: windows[0]}, "drop=3%")
		client, server := s.connect(&Config{Window: windows[1]})
		data, rng := make([]byte, 300*min(windows[0], windows[1])), rand.New(rand.NewPCG(1, 1))
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		var both sync.WaitGroup
		both.Go(func() {
			got(io.Copy(server, server))
			s.expect(server.Close(), nil)
		})
		both.Go(func() {
			for rest := data; len(rest) > 0; {
				rest = rest[got(client.Write(rest[:min(len(rest), 1<<rng.IntN(14))])):]
			}
			s.expect(client.CloseWrite(), nil)
			_, err := client.Write(data)
			if err == nil {
				t.Error("wrote after CloseWrite")
			}
		})
		if echo := got(io.ReadAll(client)); !bytes.Equal(echo, data) {
			t.Errorf("windows %v: %d bytes came back as %d others", windows, len(data), len(echo))
		}
		both.Wait()
		s.expect(errors.Join(client.Close(), s.listener.Close()), nil)
		if s.network == nil {
			continue // a system's device cannot be looked into
		}
		s.network.Advance(time.Hour)
		for _, device := range []*verbs.Device{s.client, s.server} {
			if left := inside.Of(device).Backend().(*soft.Engine).Census(); left != (soft.Census{}) {
				t.Errorf("left behind: %+v", left)
			}
		}
	}
}

func TestWriterStopsAtTheWindow(t *testing.T) {
	s := newSite(t, &Config{Window: 1000})
	client, server := s.connect(nil)
	got(client.Write(make([]byte, 1000)))
	s.expect(client.SetWriteDeadline(time.Now().Add(20*time.Millisecond)), nil)
	n, err := client.Write([]byte("more"))
	s.expect(err, os.ErrDeadlineExceeded)
	s.expect(client.Close(), nil)
	if all := got(io.ReadAll(server)); n != 0 || len(all) != 1000 {
		t.Errorf("the second write took %d bytes, and %d arrived", n, len(all))
	}
}

func TestBrokenStreamsAreNoEOF(t *testing.T) {
	s := newSite(t, nil)
	client, server := s.connect(nil)
	s.expect(client.abort(), nil)
	_, err := io.ReadAll(server)
	s.expect(err, syscall.ECONNRESET)
}

func TestCloseReportsDataThatWasLost(t *testing.T) {
	testenv.Emulation(t)
	s := newSite(t, nil)
	client, _ := s.connect(nil)
	s.expect(s.network.SetFaults("drop"), nil)
	got(client.Write([]byte("lost")))
	s.expect(client.Close(), verbs.RetryExceeded)
}

func TestPeerThatBreaksTheProtocol(t *testing.T) {
	s := newSite(t, &Config{Window: 64})
	_, err := cm.Dial(s.Context(), s.client, s.addr, nil)
	s.expect(err, syscall.ECONNREFUSED)
	for _, n := range []notice{noticeData | 65, noticeRoom | 1, kindMask} {
		liar := got(cm.Dial(s.Context(), s.client, s.addr, &cm.Config{Private: hello{Magic: magic, Window: 64}.encode()}))
		server := got(s.listener.Accept())
		_, _ = liar.Do(s.Context(), verbs.Write(verbs.Span{}, verbs.Remote{}).WithImm(uint32(n))) // it may be cut off before the ACK
		_, err := server.Read(make([]byte, 100))
		s.expect(err, errViolation)
		s.expect(liar.Wait(s.Context()), nil)
	}
}

func TestClosedListener(t *testing.T) {
	s := newSite(t, nil)
	client := got(Dial(s.Context(), s.client, s.addr, nil))
	s.expect(s.listener.Close(), nil)
	_, err := s.listener.Accept()
	s.expect(err, net.ErrClosed)
	_, err = client.Read(make([]byte, 1))
	s.expect(err, syscall.ECONNRESET)
	_, err = Dial(s.Context(), s.client, s.addr, &Config{Window: 1})
	s.expect(err, syscall.EINVAL)
}

func TestHTTP(t *testing.T) {
	s := newSite(t, nil, "drop=2%")
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		got(w.Write(got(io.ReadAll(r.Body))))
	})}
	go func() { _ = server.Serve(s.listener) }()
	defer server.Close()
	client := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
		return Dial(ctx, s.client, netip.MustParseAddrPort(addr), nil)
	}}}
	defer client.CloseIdleConnections()
	workers := 8
	if testing.Short() {
		workers = 2
	}
	var all sync.WaitGroup
	for worker := range workers {
		all.Go(func() {
			for _, size := range []int{0, 100, 600_000} {
				body := bytes.Repeat([]byte{byte(worker)}, size)
				response := got(client.Post("http://"+s.addr.String(), "", bytes.NewReader(body)))
				if echo := got(io.ReadAll(response.Body)); !bytes.Equal(echo, body) {
					t.Errorf("%d bytes came back as %d others", size, len(echo))
				}
				response.Body.Close()
			}
		})
	}
	all.Wait()
}

// BenchmarkThroughput compares a stream between two UDP links with TCP, both on loopback.
func BenchmarkThroughput(b *testing.B) {
	run := func(b *testing.B, l net.Listener, client net.Conn) {
		defer l.Close()
		server, block := got(l.Accept()), make([]byte, 64<<10)
		var reader sync.WaitGroup
		reader.Go(func() {
			defer server.Close()
			got(io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{server}, make([]byte, len(block))))
		})
		b.SetBytes(int64(len(block)))
		for b.Loop() {
			got(client.Write(block))
		}
		client.Close()
		reader.Wait()
	}
	b.Run("stream", func(b *testing.B) {
		client, server := got(verbs.Open(got(udp.Open(udp.Config{})), nil)), got(verbs.Open(got(udp.Open(udp.Config{})), nil))
		defer client.Close()
		defer server.Close()
		addr := netip.AddrPortFrom(server.Info().Addrs[0], 1)
		run(b, got(Listen(server, addr, nil)), got(Dial(b.Context(), client, addr, nil)))
	})
	b.Run("tcp", func(b *testing.B) {
		l := got(net.Listen("tcp", "127.0.0.1:0"))
		run(b, l, got(net.Dial("tcp", l.Addr().String())))
	})
}
