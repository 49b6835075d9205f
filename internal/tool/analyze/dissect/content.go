// Package dissect finds the RDMA packets in captured frames and checks their ICRCs.
//
// It peels off link headers, tags and tunnels by itself, where gopacket would
// allocate for every layer and give up on a frame that was cut short.
package dissect

import (
	"fmt"
	"net/netip"
)

// Content is what a frame holds beneath its link headers and tunnels.
type Content uint8

// The contents. The first three are RDMA.
const (
	RoCEv2 Content = iota
	RoCEv1
	InfiniBand
	CutRoCE   // cut off before the end of the BTH
	Malformed // for RoCE's port, in a form that no adapter takes
	Pause
	Unreachable // an ICMP error that quotes a RoCEv2 packet
	IWARP       // a TCP segment that opens an iWARP connection
	IPoIB
	TCP
	UDP
	ICMP
	ARP
	Encrypted
	OtherIP
	OtherEthernet
	UnknownLink
	Short
	NumContents
)

var contentNames = [NumContents]string{
	RoCEv2: "RoCEv2", RoCEv1: "RoCEv1", InfiniBand: "InfiniBand",
	CutRoCE: "RoCE cut before its BTH", Malformed: "malformed RoCE", Pause: "pause",
	Unreachable: "ICMP about RoCE", IWARP: "iWARP handshake", IPoIB: "IPoIB", TCP: "TCP", UDP: "other UDP", ICMP: "ICMP", ARP: "ARP",
	Encrypted: "encrypted", OtherIP: "other IP", OtherEthernet: "other link-layer",
	UnknownLink: "unknown link type", Short: "too short to tell",
}

func (c Content) String() string { return contentNames[c] }

// IsRDMA reports whether the content has a BTH.
func (c Content) IsRDMA() bool { return c <= InfiniBand }

// An InfiniBand packet without a GRH has only LIDs. They stand as addresses in
// IPv6's discard prefix, which no host has.
var lidPrefix = netip.MustParsePrefix("100::/112")

func lidAddr(lid []byte) netip.Addr {
	return netip.AddrFrom16([16]byte{0: 1, 14: lid[0], 15: lid[1]})
}

// Name returns the address of a [Packet] as people write it.
func Name(host netip.Addr) string {
	if lidPrefix.Contains(host) {
		b := host.As16()
		return fmt.Sprintf("LID %d", be.Uint16(b[14:]))
	}
	return host.String()
}
