package tap

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/wire"
)

const askPeer4 = "ff:ff:ff:ff:ff:ff arp1 198.18.0.2>198.18.0.1"

func TestPacketsWaitForTheAnswer(t *testing.T) {
	b := newBench(t, Config{})
	first := roce(own4, peer4, 1, 0)
	b.mustSend(first, roce(own4, peer4, 2, 0))
	clear(first) // the link does not keep the caller's bytes
	b.expect(askPeer4)
	b.pass(firstRetry)
	b.expect(askPeer4)
	b.receive(arpFrame(arpReply, peerMAC, peer4, own4))
	b.mustSend(roce(own4, peer4, 3, 0))
	b.pass(time.Hour)
	b.expect("02:00:00:00:00:01 198.18.0.1 psn 1", "02:00:00:00:00:01 198.18.0.1 psn 2", "02:00:00:00:00:01 198.18.0.1 psn 3")
	if b.due != wire.Never {
		t.Errorf("an idle host has a timer at %v", b.due)
	}
}

func TestSilentNeighbour(t *testing.T) {
	b, far := newBench(t, Config{Gateways: []netip.Addr{peer4}}), ip("198.19.0.1")
	b.mustSend(roce(own4, far, 1, 0))
	b.pass(299 * time.Millisecond)
	b.mustSend(roce(own4, far, 1, 0))
	b.pass(time.Millisecond)
	checkSendError(t, b.send([][]byte{roce(own4, far, 1, 0)}), far, syscall.EHOSTUNREACH, "the gateway 198.18.0.1 does not answer ARP on tap0")
	b.mustSend()

	b.pass(2800 * time.Millisecond)
	b.expect(askPeer4, askPeer4, askPeer4, askPeer4, askPeer4)
	checkSendError(t, b.send(nil), far, syscall.EHOSTUNREACH)
	b.receive(arpFrame(arpReply, peerMAC, peer4, own4))
	b.expect() // too late: the packets are gone
	if all := b.neighbours; len(all.table)+len(all.asking)+all.queued != 0 {
		t.Errorf("left behind: %+v", all)
	}
}

func TestStaleNeighbourIsCheckedWhileInUse(t *testing.T) {
	b := newBench(t, Config{})
	b.receive(arpFrame(arpRequest, peerMAC, peer4, own4))
	b.sent = nil
	b.pass(freshFor)
	b.mustSend(roce(own4, peer4, 1, 0))
	b.expect(askPeer4, "02:00:00:00:00:01 198.18.0.1 psn 1")
	b.receive(arpFrame(arpReply, otherMAC, peer4, own4))
	b.mustSend(roce(own4, peer4, 2, 0))
	b.expect("02:00:00:00:00:09 198.18.0.1 psn 2")

	b.receive(arpFrame(arpRequest, peerMAC, peer4, peer4)) // gratuitous
	b.mustSend(roce(own4, peer4, 3, 0))
	b.expect("02:00:00:00:00:01 198.18.0.1 psn 3")
}

func TestAdvertisementNeedsOverrideToChangeAnEntry(t *testing.T) {
	b := newBench(t, Config{})
	b.receive(solicitFrame(255, peer6, own6))
	b.sent = nil
	b.receive(advertFrame(0, peer6, otherMAC))
	b.mustSend(roce(own6, peer6, 1, 0))
	b.receive(advertFrame(flagOverride, peer6, otherMAC))
	b.mustSend(roce(own6, peer6, 2, 0))
	b.expect("02:00:00:00:00:01 fd00::1 psn 1", "02:00:00:00:00:09 fd00::1 psn 2")
}

func TestCallersCannotPushOutANeighbourInUse(t *testing.T) {
	b := newBench(t, Config{})
	b.pass(time.Second)
	b.mustSend(roce(own4, peer4, 1, 0))
	b.receive(arpFrame(arpReply, peerMAC, peer4, own4))
	caller := own4
	for range maxNeighbours + 10 {
		caller = caller.Next()
		b.receive(arpFrame(arpRequest, otherMAC, caller, own4))
	}
	b.sent = nil
	b.mustSend(roce(own6, peer6, 2, 0), roce(own4, peer4, 3, 0))
	b.expect("33:33:ff:00:00:01 ff02::1:ff00:1 solicit fd00::1", "02:00:00:00:00:01 198.18.0.1 psn 3")
	if n := len(b.neighbours.table); n != maxNeighbours {
		t.Errorf("the table has %d entries, want %d", n, maxNeighbours)
	}
}

func TestQuestionsAndQueuesAreBounded(t *testing.T) {
	b := newBench(t, Config{})
	dst := own4
	for i := range maxAsking {
		dst = dst.Next()
		packet := roce(own4, dst, 1, 1024)
		for range max(1, 1000-100*i) {
			b.mustSend(packet)
		}
		if cost := b.neighbours.table[dst].cost; cost > maxQueue {
			t.Fatalf("%d bytes wait for %v", cost, dst)
		}
	}
	if queued := b.neighbours.queued; queued > maxQueued || queued < maxQueued-2000 {
		t.Errorf("%d bytes wait, want just under %d", queued, maxQueued)
	}
	checkSendError(t, b.send([][]byte{roce(own4, peer4, 1, 0)}), peer4, syscall.ENOBUFS, "256 other")

	b.pass(4 * time.Second)
	if all := b.neighbours; len(all.table)+len(all.asking)+all.queued != 0 {
		t.Errorf("left behind: %d entries and %d bytes", len(all.table), all.queued)
	}
}

func TestAFixedNeighbourIsNotAskedFor(t *testing.T) {
	var frames [][]byte
	h := newHost(Config{Addrs: prefixes("198.18.0.2/24"), MTU: 1500, Neighbours: map[netip.Addr]net.HardwareAddr{peer4: peerMAC[:]}},
		func(frame []byte) error { frames = append(frames, slices.Clone(frame)); return nil })
	if err := h.send([][]byte{roce(own4, peer4, 0, 0)}); err != nil || len(frames) != 1 || mac(frames[0]) != peerMAC {
		t.Errorf("sent %x, %v", frames, err)
	}
}

func TestOnASocketALateAnswerStillReleasesThePackets(t *testing.T) {
	var last []byte
	h := newHost(Config{Addrs: prefixes("198.18.0.2/24"), MTU: 1500}, func(frame []byte) error { last = slices.Clone(frame); return nil })
	h.onSocket = true
	packet := roce(own4, peer4, 0, 0)
	for _ = h.send([][]byte{packet}); h.now < time.Minute; {
		h.advance(h.due)
	}
	if h.learn(peer4, peerMAC, false); !bytes.HasSuffix(last, packet) {
		t.Errorf("the last frame is %x", last)
	}
}
