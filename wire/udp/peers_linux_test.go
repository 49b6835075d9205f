package udp

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/wire"
)

func TestEveryExpectedPeerMayFillItsWindowAtOnce(t *testing.T) {
	const senders, size = 32, 1024
	config := apart(true)
	config.Buffer = 212992
	receiver := mustOpen(t, config)
	to, count := addrOf(receiver), receiver.Info().Window/(size+wire.PacketCost)
	if want := window(212992); receiver.Info().Window != want {
		t.Fatalf("the window is %d, want %d", receiver.Info().Window, want)
	}
	for range senders {
		sender := mustOpen(t, apart(true))
		receiver.Expect(to, addrOf(sender))
		receiver.Expect(to, addrOf(sender))
		mustSend(t, sender, batch(addrOf(sender), to, slices.Repeat([]int{size}, count)...))
	}
	next := map[netip.Addr]wire.PSN{}
	for _, b := range collect(t, receiver, senders*count, 64) {
		var p wire.Packet
		if err := p.Decode(b); err != nil || !wire.RecoverID(b) || p.PSN != next[p.Src] {
			t.Fatalf("%v from %v is damaged or out of order (%v)", &p, p.Src, err)
		}
		next[p.Src]++
	}
	if _, err := Open(config); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("a second link on the address gave %v", err)
	}
}

func TestPeersBeyondTheLimitAreStillHeard(t *testing.T) {
	receiver, sender := mustOpen(t, apart(false)), mustOpen(t, apart(false))
	to, d := addrOf(receiver), receiver.driver.(*sockets)
	for i := range 2 * maxPeers {
		receiver.Expect(to, netip.AddrFrom4([4]byte{127, 255, byte(i >> 8), byte(i)}))
	}
	r := route{to, addrOf(sender)}
	for _, idle := range []bool{false, true} {
		receiver.Expect(r.local, r.peer)
		if len(d.peers) != maxPeers || (d.peers[r] != nil) != idle {
			t.Fatalf("with idle peers %v there are %d sockets, and the sender's is %v", idle, len(d.peers), d.peers[r])
		}
		mustSend(t, sender, batch(r.peer, to, 8))
		expect(t, receiver, batch(r.peer, to, 8))
		for _, s := range d.peers {
			s.usedAt -= peerIdleTime
		}
	}
}
