package tap

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/wire"
)

func TestKernelPings(t *testing.T) {
	if !inLab(t, "ping") {
		return
	}
	s := facingKernel(t, "tap0", "1")
	for _, addr := range []string{"198.18.1.2", "fd00:1::2"} {
		for _, size := range []int{0, 57, 1452} {
			if out := run(t, fmt.Sprintf("ping -n -c 1 -W 20 -p a5 -s %d %s", size, addr)); strings.Contains(out, "wrong") || strings.Contains(out, "BAD") {
				t.Error(out)
			}
		}
		if out := run(t, "ip neighbour show "+addr); !strings.Contains(out, s.link.Info().MAC.String()) {
			t.Errorf("the kernel's neighbour is %q, want MAC %v", out, s.link.Info().MAC)
		}
	}
}

// The link speaks first, so it is the one that asks for the MAC.
func TestKernelSocket(t *testing.T) {
	if !inLab(t) {
		return
	}
	s := facingKernel(t, "tap0", "1")
	for _, own := range s.link.Info().Addrs {
		kernel := own.Prev()
		conn := listen(t, kernel)
		sent := withUDPChecksum(roce(own, kernel, 7, 1000))
		s.mustSend(t, sent)
		datagram := make([]byte, 2000)
		n, err := conn.Read(datagram)
		if err != nil || !bytes.HasSuffix(sent, datagram[:n]) || n != 1016 {
			t.Fatalf("the socket read %d bytes, %v", n, err)
		}

		for _, port := range []uint16{wire.Port + 1, wire.Port} {
			if _, err := conn.WriteToUDPAddrPort(datagram[:n], netip.AddrPortFrom(own, port)); err != nil {
				t.Fatal(err)
			}
		}
		var got wire.Packet
		if err := got.Decode(s.next(t)); err != nil || got.Src != kernel || got.PSN != 7 {
			t.Errorf("received %v from %v, %v", &got, got.Src, err)
		}
	}
}

// withUDPChecksum makes an IPv6 packet acceptable to an ordinary socket.
func withUDPChecksum(packet []byte) []byte {
	var d datagram
	if d.decode(etherIPv6, packet) {
		be.PutUint16(d.payload[6:], checksum(d.pseudoSum(len(d.payload)), d.payload))
	}
	return packet
}

// A whole window is sent before the neighbour is known, and before anything reads the other TAP.
func TestWindowCrossesBridge(t *testing.T) {
	if !inLab(t) {
		return
	}
	bridge(t, "", "tap0", "tap1")
	a := serve(t, Config{Name: "tap0", Addrs: prefixes("198.18.0.1/24", "fd00::1/64"), VLAN: 5})
	b := serve(t, Config{Name: "tap1", Addrs: prefixes("198.18.0.2/24", "fd00::2/64"), VLAN: 5})
	for _, size := range []int{4096, 0} {
		for _, src := range a.link.Info().Addrs {
			var packets [][]byte
			for i := range a.link.Info().Window / (size + wire.PacketCost) {
				packets = append(packets, roce(src, src.Next(), i, size))
			}
			b.Lock()
			a.mustSend(t, packets...)
			b.Unlock()
			b.expect(t, packets...)
		}
	}
}

func TestKernelAsGateway(t *testing.T) {
	if !inLab(t) {
		return
	}
	for _, path := range []string{"ipv4/ip_forward", "ipv6/conf/all/forwarding"} {
		if err := os.WriteFile("/proc/sys/net/"+path, []byte("1"), 0); err != nil {
			t.Fatal(err)
		}
	}
	// The kernel asks for a forwarded packet's neighbour from its link-local address.
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0); err != nil {
		t.Fatal(err)
	}
	a := facingKernel(t, "tap0", "1", ip("198.18.1.1"), ip("fd00:1::1"))
	b := facingKernel(t, "tap1", "2", ip("198.18.2.1"), ip("fd00:2::1"))
	run(t, "ip link set tap1 mtu 1300")
	for i, src := range a.link.Info().Addrs {
		dst := b.link.Info().Addrs[i]
		a.mustSend(t, roce(src, dst, 1, 100))
		var got wire.Packet
		if packet := b.next(t); got.Decode(packet) != nil || !wire.Verify(packet) || got.HopLimit != 63 {
			t.Errorf("routed packet: %x", packet)
		}

		lastHop := wire.Packet{IP: wire.IP{Src: src, Dst: dst, HopLimit: 1}}
		for _, c := range []struct {
			packet []byte
			cause  error
			says   string
		}{
			{lastHop.Append(nil), syscall.EHOSTUNREACH, "hop limit"},
			{roce(src, dst, 2, 1400), syscall.EMSGSIZE, "MTU"},
			{withUDPChecksum(roce(src, src.Prev(), 3, 0)), syscall.ECONNREFUSED, "nothing listens"},
		} {
			err := a.send(c.packet)
			eventually(t, "an ICMP error says "+c.says, func() bool {
				if err == nil {
					err = a.send()
				}
				return err != nil
			})
			checkSendError(t, err, wire.Destination(c.packet), c.cause, c.says)
		}
	}
}
