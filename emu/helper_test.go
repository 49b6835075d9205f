package emu_test

import (
	"net/netip"
	"testing"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/wire"
)

// plug returns a network with so many links.
func plug(config emu.Config, count int) (*emu.Network, []*emu.Link) {
	network := must(emu.New(config))
	links := make([]*emu.Link, count)
	for i := range links {
		links[i] = must(network.Link())
	}
	return network, links
}

func addr(l *emu.Link) netip.Addr { return l.Info().Addrs[0] }

// packet returns an ECN-capable SEND of 44 bytes plus the payload.
func packet(src, dst netip.Addr, psn, payload int) []byte {
	p := wire.Packet{IP: wire.IP{Src: src, Dst: dst, TrafficClass: wire.ECNCapable}, Payload: make([]byte, payload)}
	p.Opcode, p.PSN = wire.RCSendOnly, wire.PSN(psn)
	return p.Append(nil)
}

func send(t testing.TB, from *emu.Link, to netip.Addr, count, payload int) {
	t.Helper()
	for psn := range count {
		if err := from.Send([][]byte{packet(addr(from), to, psn, payload)}); err != nil {
			t.Fatal(err)
		}
	}
}

// drain returns the headers of the packets that have arrived.
func drain(t testing.TB, l *emu.Link) (packets []wire.Packet) {
	t.Helper()
	batch := make([][]byte, 7)
	for n := must(l.Receive(batch)); n > 0; n = must(l.Receive(batch)) {
		for _, b := range batch[:n] {
			var p wire.Packet
			if err := p.Decode(b); err != nil || !wire.Verify(b) {
				t.Fatalf("a damaged packet arrived: %x (%v)", b, err)
			}
			p.Payload = nil
			packets = append(packets, p)
		}
	}
	return packets
}
