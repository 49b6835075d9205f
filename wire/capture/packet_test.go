package capture_test

import (
	"errors"
	"net/netip"
	"slices"
	"testing"

	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

func sendTo(dst string) []byte {
	addr := netip.MustParseAddr(dst)
	p := wire.Packet{IP: wire.IP{Src: addr, Dst: addr, SrcPort: 53}, Payload: []byte("hello")}
	p.Opcode = wire.RCSendOnly
	return p.Append(nil)
}

func recordsWithPackets() map[string]capture.Record {
	v4, v6, macs := sendTo("198.18.0.1"), sendTo("fd00:18::1"), make([]byte, 12)
	ethernet := slices.Concat(macs, []byte{8, 0}, v4)
	outer := (&wire.IP{Src: netip.MustParseAddr("198.18.9.1"), Dst: netip.MustParseAddr("198.18.9.2")}).AppendIP(nil, 8+len(ethernet))
	outer[23] = 4789 & 0xff
	return map[string]capture.Record{
		"raw IP":          {LinkType: 101, Data: v4},
		"IPv6":            {LinkType: 229, Data: v6},
		"Ethernet, FCS":   {LinkType: 1, Data: slices.Concat(ethernet, []byte{1, 2, 3, 4})},
		"a VLAN":          {LinkType: 1, Data: slices.Concat(macs, []byte{0x81, 0, 0, 5, 0x86, 0xdd}, v6)},
		"BSD's loopback":  {LinkType: 0, Data: slices.Concat([]byte{2, 0, 0, 0}, v4)},
		"Linux cooked":    {LinkType: 113, Data: slices.Concat(make([]byte, 14), []byte{8, 0}, v4)},
		"Linux cooked v2": {LinkType: 276, Data: slices.Concat([]byte{8, 0}, make([]byte, 18), v4)},
		"VXLAN":           {LinkType: 101, Data: slices.Concat(outer, []byte{8, 0, 0, 0, 0, 0, 1, 0}, ethernet)},
	}
}

func TestARecordGivesItsPacket(t *testing.T) {
	for name, r := range recordsWithPackets() {
		if p, err := r.Packet(); err != nil || string(p.Payload) != "hello" || p.Src != p.Dst {
			t.Errorf("%s: got %v from %v (%v)", name, &p, p.Src, err)
		}
		r.Data = r.Data[:len(r.Data)-10]
		if _, err := r.Packet(); !errors.Is(err, wire.ErrTruncated) {
			t.Errorf("%s, cut short: got %v", name, err)
		}
	}
	for name, r := range map[string]capture.Record{
		"nothing":              {LinkType: 101},
		"ARP":                  {LinkType: 1, Data: slices.Concat(make([]byte, 12), []byte{8, 6}, make([]byte, 28))},
		"an unknown link type": {LinkType: 256 + 101, Data: sendTo("198.18.0.1")},
	} {
		if _, err := r.Packet(); !errors.Is(err, wire.ErrNotRoCE) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzRecordPacket(f *testing.F) {
	for _, r := range recordsWithPackets() {
		f.Add(r.LinkType, r.Data)
	}
	f.Fuzz(func(t *testing.T, linkType uint16, data []byte) {
		r := capture.Record{LinkType: linkType, Data: data}
		if p, err := r.Packet(); err == nil && len(p.Payload) >= len(data) {
			t.Errorf("a frame of %d bytes has a payload of %d", len(data), len(p.Payload))
		}
	})
}
