package tap

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/wire"
)

// burst returns packets as a QP makes them, all with one ID. Their runs end at the limits of bytes
// and of packets, at a shorter packet and at a longer one, and their IDs wrap.
func burst(src, dst netip.Addr) (packets [][]byte) {
	sizes := slices.Concat([]int{4112}, slices.Repeat([]int{4096}, 20), []int{8, 1024, 2048}, slices.Repeat([]int{0}, 70))
	for psn, n := range sizes {
		p := wire.Packet{IP: wire.IP{Src: src, Dst: dst, HopLimit: 64, SrcPort: 49152}, Payload: bytes.Repeat([]byte{byte(psn)}, min(n, 4096))}
		if p.Opcode, p.PSN = wire.RCWriteMiddle, wire.PSN(psn); n > 4096 {
			p.Opcode = wire.RCWriteFirst
		}
		if dst.Is4() {
			p.ID = 0xfffd
		}
		packets = append(packets, p.Append(nil))
	}
	return packets
}

// Where the receiver has no offloads, the kernel cuts the runs, and each packet must still have the right ICRC.
func TestRunsArriveAsPacketsWithOrWithoutOffloads(t *testing.T) {
	if !inLab(t) {
		return
	}
	bridge(t, "", "sender", "offloaded", "plain", "limited")
	run(t, "ip link set limited gso_max_segs 1")
	var stations []*station
	for i, name := range []string{"sender", "offloaded", "plain", "limited"} {
		last := string(rune('1' + i))
		s := serve(t, Config{Name: name, Addrs: prefixes("198.18.0."+last+"/24", "fd00::"+last+"/64"), NoOffload: name == "plain"})
		stations = append(stations, s)
		switch offloads := s.link.host.writeRun != nil; {
		case i == 0 && !offloads:
			testenv.Missing(t, "the offloads of Linux 6.2")
		case offloads != (i < 2):
			t.Fatalf("%s has offloads: %v", name, offloads)
		}
	}
	from := stations[0]
	for _, to := range stations[1:] {
		for family := range 2 {
			src, dst := from.link.info.Addrs[family], to.link.info.Addrs[family]
			from.mustSend(t, roce(src, dst, 0, 0)) // packets that wait for ARP go singly
			to.next(t)
			before := framesFrom(t, "sender")
			from.mustSend(t, burst(src, dst)...)
			for i, want := range burst(src, dst) {
				var got, sent wire.Packet
				packet := to.next(t)
				if err := errors.Join(got.Decode(packet), sent.Decode(want)); err != nil || !wire.Verify(packet) {
					t.Fatalf("packet %d to %v is damaged (%v): %.80x", i, dst, err, packet)
				}
				if got.ID, got.UDPChecksum = sent.ID, 0; got.IP != sent.IP || got.Headers != sent.Headers || !bytes.Equal(got.Payload, sent.Payload) {
					t.Fatalf("packet %d to %v is %+v %v", i, dst, got.IP, &got)
				}
			}
			if frames := framesFrom(t, "sender") - before; frames > 30 {
				t.Errorf("94 packets to %v took %d frames", dst, frames)
			}
		}
	}

	// A socket checks the UDP checksums that the kernel has completed.
	run(t, "ip address add 198.18.0.9/24 dev br0", "ip address add fd00::9/64 nodad dev br0", "ip link set br0 mtu 9000")
	for family, dst := range []netip.Addr{ip("198.18.0.9"), ip("fd00::9")} {
		conn, src := listen(t, dst), from.link.info.Addrs[family]
		from.mustSend(t, roce(src, dst, 0, 0))
		eventually(t, "the kernel answers", func() bool {
			from.Lock()
			defer from.Unlock()
			return from.link.host.neighbours.table[dst].known()
		})
		from.mustSend(t, burst(src, dst)[:4]...)
		for datagram, psn := make([]byte, 1<<16), -1; psn != 3; psn = int(datagram[11]) {
			if _, err := conn.Read(datagram); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func framesFrom(t *testing.T, name string) uint64 {
	link, err := netlink.LinkByName(name)
	if err != nil {
		t.Fatal(err)
	}
	return link.Attrs().Statistics.RxPackets
}
