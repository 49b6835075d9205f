package udp

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/wire"
)

// run runs commands, split at spaces.
func run(t testing.TB, commands ...string) {
	t.Helper()
	for _, command := range commands {
		words := strings.Fields(command)
		if out, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, out)
		}
	}
}

// A cable is the far end of a veth pair. The kernel cuts runs apart before
// they enter it, so it carries what an Ethernet would.
type cable struct {
	fd, index int
	peers     map[netip.Addr]netip.Addr // from each address at the near end, to one at the far end
}

// newCable moves the test into a namespace. It returns nil where testenv.InNamespace returns false.
func newCable(t *testing.T) *cable {
	t.Helper()
	testenv.Programs(t, "ip")
	if !testenv.InNamespace(t) {
		return nil
	}
	run(t, "ip link add near address 02:00:00:00:00:01 mtu 9000 gso_max_segs 1 type veth peer name far mtu 9000",
		"ip link set far up", "ip link set near up")
	c := &cable{peers: map[netip.Addr]netip.Addr{}}
	for _, text := range []string{"198.18.0.1/24", "fd00::1/64", "fe80::1/64"} {
		own, flags := netip.MustParsePrefix(text).Addr(), ""
		if c.peers[own] = own.Next(); own.Is6() {
			flags = " nodad"
		}
		run(t, "ip address add "+text+" dev near"+flags, "ip neighbour add "+own.Next().String()+" lladdr 02:00:00:00:00:02 dev near")
	}
	far, err := net.InterfaceByName("far")
	if err != nil {
		t.Fatal(err)
	}
	c.index = far.Index
	if c.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Close(c.fd) })
	timeout := unix.NsecToTimeval(int64(patience))
	for _, err := range []error{
		unix.Bind(c.fd, &unix.SockaddrLinklayer{Protocol: networkOrder(unix.ETH_P_ALL), Ifindex: c.index}),
		unix.SetsockoptTimeval(c.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout),
		unix.SetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, wantBuffer),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	return c
}

func networkOrder(n uint16) uint16 { return native.Uint16(binary.BigEndian.AppendUint16(nil, n)) }

// sniff returns the next n packets for port 4791.
func (c *cable) sniff(t testing.TB, n int) (packets [][]byte) {
	t.Helper()
	for len(packets) < n {
		b := make([]byte, 1<<16)
		size, err := unix.Read(c.fd, b)
		if err == unix.EINTR {
			continue
		}
		if err != nil {
			t.Fatalf("%d of %d packets crossed the cable: %v", len(packets), n, err)
		}
		if _, err := new(wire.IP).DecodeIP(b[:size]); err == nil {
			packets = append(packets, b[:size])
		}
	}
	return packets
}

func (c *cable) inject(t testing.TB, packet []byte) {
	t.Helper()
	to := unix.SockaddrLinklayer{Protocol: networkOrder(unix.ETH_P_IPV6), Ifindex: c.index, Halen: 6, Addr: [8]byte{2, 0, 0, 0, 0, 1}}
	if wire.Destination(packet).Is4() {
		to.Protocol = networkOrder(unix.ETH_P_IP)
	}
	if err := unix.Sendto(c.fd, packet, 0, &to); err != nil {
		t.Fatal(err)
	}
}
