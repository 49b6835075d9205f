package dissect_test

import (
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/gopacket"

	"github.com/softrdma/softrdma/internal/link/icrc"
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

func send(from, to string, psn wire.PSN, payload int) []byte {
	p := wire.Packet{Payload: make([]byte, payload)}
	p.IP = wire.IP{Src: netip.MustParseAddr(from), Dst: netip.MustParseAddr(to), SrcPort: 49152, HopLimit: 64}
	p.BTH = wire.BTH{Opcode: wire.RCSendOnly, PKey: wire.DefaultPKey, DestQP: 17, PSN: psn}
	return p.Append(nil)
}

var ipv4, ipv6 = send("198.18.0.1", "198.18.0.2", 5, 99), send("fd00::1", "fd00::2", 5, 99)

func behind(header string, packet []byte) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(header, " ", ""))
	if err != nil {
		panic(err)
	}
	return append(b, packet...)
}

func dissectAll(linkType uint16, data []byte) (content dissect.Content, packets []dissect.Packet) {
	var d dissect.Dissector
	content = d.Open(&capture.Record{LinkType: linkType, Data: data})
	for d.More() {
		var p dissect.Packet
		d.Next(&p)
		packets = append(packets, p)
	}
	return content, packets
}

const (
	macs      = "020000000002 020000000001 "
	inner     = macs + "0800"
	inGRE     = "4500 0000 0000 4000 402f 0000 c6130001 c6130002 "
	inUDP     = "4500 0000 0000 4000 4011 0000 c6130001 c6130002 c350 "
	erfHeader = "0000000000000000 "
)

func roceV1() []byte {
	grh := capture.GRH{HopLimit: 3, TrafficClass: 9, Src: netip.MustParseAddr("fe80::1"), Dst: netip.MustParseAddr("fe80::2")}
	var roce capture.RoCE
	roce.BTH = wire.BTH{Opcode: wire.RCSendOnly, DestQP: 17, PSN: 5}
	roce.SetLayersForICRC(&grh, nil)
	out := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(out, options, &grh, &roce, gopacket.Payload(make([]byte, 99))); err != nil {
		panic(err)
	}
	return out.Bytes()
}

// infiniBand is on virtual lane 3, which the ICRC leaves out as it does byte 4 of the BTH.
func infiniBand() []byte {
	b := behind("f002 0003 001f 0002", ipv4[28:len(ipv4)-4])
	b[12] = 0xff
	b = binary.LittleEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
	b[0], b[12] = 0x30, 0
	return b
}

var carriers = map[string]struct {
	linkType uint16
	data     []byte
}{
	"raw IPv6":                  {101, ipv6},
	"loopback":                  {0, behind("02000000", ipv4)},
	"two tags":                  {1, behind(macs+"88a8 000a 8100 6064 86dd", ipv6)},
	"cooked":                    {113, behind("0000 0001 0006 0200000000010000 0800", ipv4)},
	"cooked v2":                 {276, behind("0800 0000 00000002 0001 00 06 0200000000010000", ipv4)},
	"MPLS":                      {1, behind(macs+"8847 00001040 00002140", ipv4)},
	"VXLAN":                     {101, behind(inUDP+"12b5 0000 0000 08000000 00002a00"+inner, ipv4)},
	"Geneve":                    {101, behind(inUDP+"17c1 0000 0000 0100 6558 00002a00 00000000"+inner, ipv4)},
	"GRE with a key":            {101, behind(inGRE+"2000 0800 00000007", ipv4)},
	"ERSPAN I":                  {101, behind(inGRE+"0000 88be"+inner, ipv4)},
	"ERSPAN II":                 {101, behind(inGRE+"1000 88be 00000001 10000001 00000000"+inner, ipv4)},
	"ERSPAN III":                {101, behind(inGRE+"0000 22eb 20000001 00000000 00000001 0000000000000000"+inner, ipv4)},
	"ERSPAN III of IP":          {101, behind(inGRE+"0000 22eb 20000001 00000000 00000800", ipv4)},
	"Spectrum mirror":           {101, behind(inGRE+"0000 8949"+strings.Repeat("00", 22)+inner, ipv4)},
	"Arista, 64 bits":           {1, behind(macs+"d28b 0001 0110 0000000000000000 8100 6064 0800", ipv4)},
	"Arista, 48 bits":           {1, behind(macs+"d28b 0001 0020 000000000000 0800", ipv4)},
	"PKTAP":                     {258, behind("6c000000 01000000 01000000"+strings.Repeat("00", 96)+inner, ipv4)},
	"PKTAP as macOS numbers it": {149, behind("6c000000 01000000 00000000"+strings.Repeat("00", 96)+"02000000", ipv4)},
	"Ethernet in ERF":           {197, behind(erfHeader+"8204 0000 0000 0000 0500000000000000 0000"+inner, ipv4)},
	"RoCEv1":                    {1, behind(macs+"8915", roceV1())},
	"InfiniBand":                {197, behind(erfHeader+"1504 0000 0000 0000", infiniBand())},
	"with a GRH":                {247, behind("3003 0003 0029 0002", roceV1())},
}

func TestCarriers(t *testing.T) {
	for name, c := range carriers {
		expect := func(data []byte, want dissect.Check) {
			t.Helper()
			content, got := dissectAll(c.linkType, data)
			if len(got) != 1 || got[0].PSN != 5 || got[0].DestQP != 17 || got[0].PayloadLen != 99 || got[0].ICRC != want {
				t.Errorf("%s: %v with %+v, want ICRC verdict %d", name, content, got, want)
			}
		}
		expect(c.data, dissect.Valid)
		expect(slices.Concat(c.data, []byte("trailer")), dissect.Valid)
		expect(c.data[:len(c.data)-50], dissect.Unchecked)
		damaged := slices.Clone(c.data)
		damaged[len(damaged)-20] ^= 4
		expect(damaged, dissect.Wrong)

		const fromBTH = wire.BTHLen + 100 + wire.ICRCLen
		for end := range len(c.data) {
			content, got := dissectAll(c.linkType, c.data[:end:end])
			if hasBTH := end >= len(c.data)-fromBTH+wire.BTHLen; content.IsRDMA() != hasBTH || (len(got) == 1) != hasBTH {
				t.Fatalf("%s cut at %d: %v with %d packets", name, end, content, len(got))
			}
		}
	}
}

func TestRewrittenFields(t *testing.T) {
	for _, test := range []struct {
		packet []byte
		at     int
		want   icrc.Fault
	}{{ipv4, 20, icrc.OtherPort}, {ipv6, 40, icrc.OtherPort}, {ipv4, 4, icrc.OtherID}, {ipv4, 14, icrc.Unknown}} {
		b := slices.Clone(test.packet)
		b[test.at], b[test.at+1] = b[test.at]^0x81, b[test.at+1]^0xc3
		if _, got := dissectAll(101, b); got[0].Fault != test.want {
			t.Errorf("byte %d: verdict %d, want %d", test.at, got[0].Fault, test.want)
		}
	}
}

func TestSegmentationOffload(t *testing.T) {
	for _, hosts := range [][2]string{{"198.18.0.1", "198.18.0.2"}, {"fd00::1", "fd00::2"}} {
		var ip wire.IP
		var joined []byte
		for i, payload := range []int{256, 256, 256, 40} {
			packet := send(hosts[0], hosts[1], wire.PSN(i), payload)
			wire.SetID(packet, uint16(i))
			body, _ := ip.DecodeIP(packet)
			joined = append(joined, body...)
		}
		ip.ID = 0
		_, got := dissectAll(101, append(ip.AppendIP(nil, len(joined)), joined...))
		if len(got) != 4 || got[3].PSN != 3 || got[3].PayloadLen != 40 || slices.ContainsFunc(got, func(p dissect.Packet) bool { return p.ICRC != dissect.Valid }) {
			t.Errorf("%+v", got)
		}
	}
}

func FuzzDissector(f *testing.F) {
	for _, c := range carriers {
		f.Add(c.linkType, c.data)
	}
	f.Fuzz(func(t *testing.T, linkType uint16, data []byte) {
		if content, packets := dissectAll(linkType, data); content.IsRDMA() != (len(packets) > 0) {
			t.Errorf("%v with %d packets", content, len(packets))
		}
	})
}
