package tap

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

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

func TestKernelVLAN(t *testing.T) {
	if !inLab(t, "ping") {
		return
	}
	serve(t, Config{Name: "tap0", Addrs: prefixes("198.18.5.2/24", "fd00:5::2/64"), VLAN: 5})
	if out, err := exec.Command("ip", "link", "add", "link", "tap0", "name", "vlan5", "up", "type", "vlan", "id", "5").CombinedOutput(); err != nil {
		t.Skipf("this kernel has no 802.1Q: %s", out) // package systemtest runs the test in a guest that has it
	}
	run(t, "ip address add 198.18.5.1/24 dev vlan5", "ip address add fd00:5::1/64 nodad dev vlan5",
		"ping -c 1 -W 20 -s 1472 198.18.5.2", "ping -c 1 -W 20 -s 1452 fd00:5::2")
}

// A bridge that snoops is the judge of the reports.
func TestBridgeLearnsGroups(t *testing.T) {
	if !inLab(t, "bridge") {
		return
	}
	bridge(t, "mcast_snooping 1 mcast_igmp_version 3 mcast_mld_version 2", "tap0", "tap1")
	run(t, "bridge link set dev tap1 fastleave on")
	sender := serve(t, Config{Name: "tap0", Addrs: prefixes("198.18.0.1/24", "fd00::1/64")})
	member := serve(t, Config{Name: "tap1", Addrs: prefixes("198.18.0.2/24", "fd00::2/64")})
	listed := func(group netip.Addr) bool {
		return strings.Contains(run(t, "bridge mdb show"), "port tap1 grp "+group.String()+" ")
	}
	for i, group := range []netip.Addr{group4, group6, solicitedNode(own6)} {
		if i < 2 {
			member.join(t, group)
		}
		eventually(t, "the bridge lists "+group.String(), func() bool { return listed(group) })
	}
	for _, packet := range [][]byte{roce(peer4, group4, 1, 10), roce(peer6, group6, 2, 10)} {
		sender.mustSend(t, roce(peer4, group4.Next(), 0, 0), packet)
		member.expect(t, packet)
	}

	// Each version of the querier gets its answers, which put back what is deleted here.
	for _, versions := range []string{"mcast_igmp_version 3 mcast_mld_version 2", "mcast_igmp_version 2 mcast_mld_version 1"} {
		run(t, "ip link set br0 type bridge mcast_querier 0 "+versions)
		time.Sleep(repeatAfter) // for the second report of the join to pass
		run(t, "bridge mdb del dev br0 port tap1 grp "+group4.String(), "bridge mdb del dev br0 port tap1 grp "+group6.String(),
			"ip address replace fe80::1/64 nodad dev br0",
			"ip link set br0 type bridge mcast_query_response_interval 20 mcast_query_interval 100 mcast_startup_query_interval 100 mcast_querier 1")
		eventually(t, "the answers to "+versions+" arrive", func() bool { return listed(group4) && listed(group6) })
	}

	member.Lock()
	err := errors.Join(member.link.Leave(group4), member.link.Leave(group6))
	member.Unlock()
	if err != nil {
		t.Fatal(err)
	}
	eventually(t, "the bridge forgets the groups", func() bool { return !listed(group4) && !listed(group6) })
}

func TestNobodyAnswers(t *testing.T) {
	if !inLab(t) {
		return
	}
	s := facingKernel(t, "tap0", "1")
	for dst, protocol := range map[netip.Addr]string{ip("198.18.1.9"): "ARP", ip("fd00:1::9"): "neighbour discovery"} {
		packet := roce(s.link.host.sourceFor(dst), dst, 1, 0)
		var err error
		eventually(t, "Send complains", func() bool {
			err = s.send(packet)
			return err != nil && strings.Contains(err.Error(), dst.String())
		})
		checkSendError(t, err, dst, syscall.EHOSTUNREACH, "does not answer "+protocol+" on tap0")
	}
}
