package tap

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/softrdma/softrdma/wire"
)

// These tests face a host with frames in virtual time. gopacket makes and reads
// them, so that the host is not held against its own idea of the formats.

var (
	own4, own6   = ip("198.18.0.2"), ip("fd00::2")
	peer4, peer6 = ip("198.18.0.1"), ip("fd00::1")
	peerMAC      = mac{2, 0, 0, 0, 0, 1}
	otherMAC     = mac{2, 0, 0, 0, 0, 9}
)

// A bench is a host with a record of what it has sent.
type bench struct {
	*host
	t    testing.TB
	sent [][]byte
}

func newBench(t testing.TB, config Config) *bench {
	b := &bench{t: t}
	config.Name, config.MTU, config.Addrs = "tap0", 1500, prefixes("198.18.0.2/16", "fd00::2/64")
	b.host = newHost(config, func(frame []byte) error {
		b.sent = append(b.sent, slices.Clone(frame))
		return nil
	})
	return b
}

// pass lets time go by, and runs each timer when it is due.
func (b *bench) pass(d time.Duration) {
	end := b.now + d
	for b.due <= end {
		b.advance(b.due)
	}
	b.advance(end)
}

// expect takes what has been sent and compares its descriptions with want.
func (b *bench) expect(want ...string) {
	b.t.Helper()
	var got []string
	for _, frame := range b.sent {
		got = append(got, describe(frame))
	}
	if b.sent = nil; !slices.Equal(got, want) {
		b.t.Fatalf("at %v the host sent\n%q, want\n%q", b.now, got, want)
	}
}

func describe(frame []byte) string {
	p := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
	text := ""
	for _, layer := range p.Layers() {
		switch l := layer.(type) {
		case *layers.Ethernet:
			text = l.DstMAC.String()
		case *layers.Dot1Q:
			text += fmt.Sprint(" vlan ", l.VLANIdentifier)
		case *layers.ARP:
			return text + fmt.Sprintf(" arp%d %v>%v", l.Operation, net.IP(l.SourceProtAddress), net.IP(l.DstProtAddress))
		case *layers.IPv4:
			text += " " + l.DstIP.String()
		case *layers.IPv6:
			text += " " + l.DstIP.String()
		case *layers.UDP:
			return text + fmt.Sprint(" psn ", l.Payload[11])
		case *layers.ICMPv4:
			return text + " " + l.TypeCode.String()
		case *layers.ICMPv6Echo:
			return text + " echo"
		case *layers.ICMPv6NeighborSolicitation:
			return text + " solicit " + l.TargetAddress.String()
		case *layers.ICMPv6NeighborAdvertisement:
			return text + fmt.Sprintf(" advert %v %#x", l.TargetAddress, l.Flags)
		case *layers.IGMP:
			return text + fmt.Sprintf(" record%d %v", l.GroupRecords[0].Type, l.GroupRecords[0].MulticastAddress)
		case *layers.IGMPv1or2:
			return text + fmt.Sprintf(" igmp%#x %v", byte(l.Type), l.GroupAddress)
		case *layers.MLDv2MulticastListenerReportMessage:
			return text + fmt.Sprintf(" record%d %v", l.MulticastAddressRecords[0].RecordType, l.MulticastAddressRecords[0].MulticastAddress)
		case *layers.MLDv1MulticastListenerReportMessage:
			return text + " report " + l.MulticastAddress.String()
		case *layers.MLDv1MulticastListenerDoneMessage:
			return text + " done " + l.MulticastAddress.String()
		}
	}
	return p.String()
}

func ethernet(from, to mac, kind layers.EthernetType, inner ...gopacket.SerializableLayer) []byte {
	buffer := gopacket.NewSerializeBuffer()
	all := append([]gopacket.SerializableLayer{&layers.Ethernet{SrcMAC: from[:], DstMAC: to[:], EthernetType: kind}}, inner...)
	if err := gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, all...); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

func tagged(frame []byte, tag uint16) []byte {
	return slices.Insert(slices.Clone(frame), 12, 0x81, 0, byte(tag>>8), byte(tag))
}

func roceFrame(to mac, packet []byte) []byte {
	kind := layers.EthernetTypeIPv6
	if wire.Destination(packet).Is4() {
		kind = layers.EthernetTypeIPv4
	}
	return ethernet(peerMAC, to, kind, gopacket.Payload(packet))
}

func arpFrame(op uint16, from mac, sender, target netip.Addr) []byte {
	return ethernet(from, broadcast, layers.EthernetTypeARP, &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: op,
		SourceHwAddress: from[:], SourceProtAddress: sender.AsSlice(), DstHwAddress: make([]byte, 6), DstProtAddress: target.AsSlice(),
	})
}

func ipv4Frame(protocol layers.IPProtocol, dst netip.Addr, inner ...gopacket.SerializableLayer) []byte {
	header := &layers.IPv4{Version: 4, TTL: 1, Protocol: protocol, SrcIP: peer4.AsSlice(), DstIP: dst.AsSlice()}
	return ethernet(peerMAC, broadcast, layers.EthernetTypeIPv4, append([]gopacket.SerializableLayer{header}, inner...)...)
}

func icmp4Frame(kind, code uint8, dst netip.Addr, body []byte) []byte {
	return ipv4Frame(layers.IPProtocolICMPv4, dst, &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(kind, code)}, gopacket.Payload(body))
}

// igmpQueryFrame borrows the ICMP layer, whose first eight bytes are laid out as IGMP's.
func igmpQueryFrame(tenths uint8, group netip.Addr, more int) []byte {
	g := group.AsSlice()
	query := &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(igmpQuery, tenths), Id: be.Uint16(g), Seq: be.Uint16(g[2:])}
	return ipv4Frame(layers.IPProtocolIGMP, allSystems, query, gopacket.Payload(make([]byte, more)))
}

func icmp6Frame(kind, hops uint8, src, dst netip.Addr, body gopacket.SerializableLayer) []byte {
	header := &layers.IPv6{Version: 6, HopLimit: hops, NextHeader: layers.IPProtocolICMPv6, SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}
	icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(kind, 0)}
	if err := icmp.SetNetworkLayerForChecksum(header); err != nil {
		panic(err)
	}
	return ethernet(peerMAC, groupMAC(allNodes), layers.EthernetTypeIPv6, header, icmp, body)
}

func solicitFrame(hops uint8, src, target netip.Addr) []byte {
	return icmp6Frame(neighbourSolicit, hops, src, solicitedNode(target), &layers.ICMPv6NeighborSolicitation{
		TargetAddress: target.AsSlice(), Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptSourceAddress, Data: peerMAC[:]}},
	})
}

func advertFrame(flags uint8, target netip.Addr, at mac) []byte {
	return icmp6Frame(neighbourAdvert, 255, target, own6, &layers.ICMPv6NeighborAdvertisement{
		Flags: flags, TargetAddress: target.AsSlice(), Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptTargetAddress, Data: at[:]}},
	})
}

func mldQueryFrame(version int) []byte {
	body := append([]byte{0x03, 0xe8}, make([]byte, 18+4*(version-1))...) // answer within 1 s
	return icmp6Frame(mldQuery, 1, ip("fe80::1"), allNodes, gopacket.Payload(body))
}
