package tap

import (
	"bytes"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/wire"
)

// patience bounds every wait for something that must happen.
const patience = 20 * time.Second

// inLab moves a test into a network namespace of its own, as testenv.InNamespace does.
func inLab(t *testing.T, programs ...string) bool {
	t.Helper()
	testenv.TUN(t)
	testenv.Programs(t, append(programs, "ip")...)
	t.Parallel()
	return testenv.InNamespace(t)
}

// run runs commands, split at spaces, and returns the output of the last.
func run(t testing.TB, commands ...string) (output string) {
	t.Helper()
	for _, command := range commands {
		words := strings.Fields(command)
		out, err := exec.Command(words[0], words[1:]...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", command, err, out)
		}
		output = string(out)
	}
	return output
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func mustOpen(t testing.TB, config Config) *Link {
	t.Helper()
	link, err := Open(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { link.Close() })
	return link
}

// A station is a link that is read all the time, as under a device.
type station struct {
	sync.Mutex
	link    *Link
	arrived chan []byte
}

func serve(t testing.TB, config Config) *station {
	t.Helper()
	s := &station{link: mustOpen(t, config), arrived: make(chan []byte, 4096)}
	go func() {
		packets := make([][]byte, 16)
		for {
			s.link.Wait(wire.Never)
			s.Lock()
			n, err := s.link.Receive(packets)
			s.Unlock()
			if err != nil {
				return
			}
			for _, packet := range packets[:n] {
				s.arrived <- slices.Clone(packet)
			}
		}
	}()
	return s
}

func (s *station) send(packets ...[]byte) error {
	s.Lock()
	defer s.Unlock()
	return s.link.Send(packets)
}

func (s *station) mustSend(t testing.TB, packets ...[]byte) {
	t.Helper()
	// A slow machine can make a neighbour overdue, and the packets then still go.
	if err := s.send(packets...); err != nil {
		t.Log(err)
	}
}

func (s *station) join(t testing.TB, group netip.Addr) {
	t.Helper()
	s.Lock()
	defer s.Unlock()
	if err := s.link.Join(group); err != nil {
		t.Fatal(err)
	}
}

func (s *station) next(t testing.TB) []byte {
	t.Helper()
	select {
	case packet := <-s.arrived:
		return packet
	case <-time.After(patience):
		t.Fatal("no packet arrived")
		return nil
	}
}

func (s *station) expect(t testing.TB, packets ...[]byte) {
	t.Helper()
	for i, want := range packets {
		if got := s.next(t); !bytes.Equal(got, want) {
			t.Fatalf("packet %d is\n%x, want\n%x", i, got, want)
		}
	}
}

// facingKernel returns a station at the other end of a TAP on which the kernel has addresses.
func facingKernel(t testing.TB, name, subnet string, gateways ...netip.Addr) *station {
	t.Helper()
	s := serve(t, Config{Name: name, Addrs: prefixes("198.18."+subnet+".2/24", "fd00:"+subnet+"::2/64"), Gateways: gateways})
	run(t, "ip address add 198.18."+subnet+".1/24 dev "+name, "ip address add fd00:"+subnet+"::1/64 nodad dev "+name)
	return s
}

// bridge makes br0 with the given options, and a TAP on it for each name.
func bridge(t testing.TB, options string, names ...string) {
	t.Helper()
	run(t, "ip link add br0 up type bridge "+options)
	for _, name := range names {
		run(t, "ip tuntap add "+name+" mode tap", "ip link set "+name+" mtu 9000 master br0 up")
	}
}

func listen(t testing.TB, addr netip.Addr) *net.UDPConn {
	t.Helper()
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, wire.Port)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		t.Fatal(err)
	}
	return conn
}
