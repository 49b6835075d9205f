package tap

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/gopacket/layers"

	"github.com/softrdma/softrdma/wire"
)

// FuzzEthernet gives two frames to a host that is in groups and is waiting for neighbours.
func FuzzEthernet(f *testing.F) {
	seeds := [][]byte{
		arpFrame(arpRequest, peerMAC, peer4, own4), arpFrame(arpReply, peerMAC, peer4, own4),
		solicitFrame(255, peer6, own6), advertFrame(flagOverride, peer6, peerMAC),
		icmp4Frame(echoRequest4, 0, own4, []byte("ping")), icmp6Frame(echoRequest6, 9, peer6, own6, &layers.ICMPv6Echo{}),
		icmp4Frame(unreachable4, noPort4, own4, roce(own4, peer4, 1, 0)),
		igmpQueryFrame(10, group4, 0), igmpQueryFrame(10, netip.IPv4Unspecified(), 4), mldQueryFrame(1), mldQueryFrame(2),
		roceFrame(broadcast, roce(peer4, own4, 1, 4)), roceFrame(broadcast, roce(peer6, group6, 1, 4)),
	}
	for i, seed := range seeds {
		f.Add(seed, tagged(seeds[(i+1)%len(seeds)], 0), uint16(10*i), i%2 == 0)
	}
	f.Fuzz(func(t *testing.T, first, second []byte, millis uint16, repair bool) {
		b := newBench(t, Config{})
		b.start()
		b.mustJoin(group4)
		b.mustJoin(group6)
		b.mustSend(roce(own4, peer4, 1, 0), roce(own6, peer6, 2, 0))
		for _, frame := range [][]byte{slices.Clone(first), slices.Clone(second)} {
			if repair {
				b.repairChecksums(frame)
			}
			b.sent = nil
			if packet := b.receive(slices.Clip(frame)); packet != nil {
				if dst := wire.Destination(packet); !slices.Contains([]netip.Addr{own4, own6, group4, group6}, dst) {
					t.Errorf("delivered a packet for %v", dst)
				}
			}
			if len(b.sent) > 2 { // an answer, and a packet that waited
				t.Errorf("one frame drew %d", len(b.sent))
			}
			b.pass(time.Duration(millis) * time.Millisecond)
			b.checkSent()
		}
		b.pass(time.Minute)
		b.checkSent()
		if all := b.neighbours; b.due != wire.Never || len(all.asking)+all.queued != 0 || len(all.table) > 4 {
			t.Errorf("the host does not come to rest: due %v, neighbours %+v", b.due, all)
		}
	})
}

// repairChecksums lets the fuzzer past the checks that it could not pass by chance.
func (b *bench) repairChecksums(frame []byte) {
	var d datagram
	if _, kind, payload := b.accept(frame); !d.decode(kind, payload) || len(d.payload) < messageLen {
		return
	}
	if header := d.packet[:len(d.packet)-len(d.payload)]; d.dst.Is4() {
		clear(header[10:12])
		be.PutUint16(header[10:], checksum(0, header))
	}
	if d.protocol != protocolUDP {
		clear(d.payload[2:4])
		be.PutUint16(d.payload[2:], checksum(d.pseudoSum(len(d.payload)), d.payload))
	}
}

// checkSent wants every frame to be the host's own and well formed.
func (b *bench) checkSent() {
	for _, frame := range b.sent {
		var d datagram
		kind := be.Uint16(frame[12:])
		valid := kind == etherARP || d.decode(kind, frame[untaggedLen:]) && b.owns(d.src) && (d.isRoCE() || d.intact())
		if !valid || mac(frame[6:]) != b.mac || len(frame) > untaggedLen+b.MTU {
			b.t.Errorf("sent %x", frame)
		}
	}
}
