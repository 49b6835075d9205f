package tap

import (
	"net/netip"

	"github.com/softrdma/softrdma/wire"
)

// IP protocol numbers.
const (
	protocolHopByHop = 0
	protocolICMP     = 1
	protocolIGMP     = 2
	protocolUDP      = 17
	protocolICMPv6   = 58
)

const (
	ipv4Len = 20
	ipv6Len = 40
	udpLen  = 8
	// messageLen is the least that an ICMP, ICMPv6 or IGMP message has.
	messageLen = 8

	dontFragment   = 0x4000
	moreFragments  = 0x2000
	fragmentOffset = 0x1fff
)

// A datagram is an IP packet of either family.
type datagram struct {
	src, dst netip.Addr
	protocol uint8
	hopLimit uint8
	alert    bool // has the router alert option; used only in sending

	packet  []byte // without Ethernet's padding
	payload []byte
	partial bool // a first fragment, or cut short
}

// decode reads an IP packet, and reports whether it has the start of a payload.
func (d *datagram) decode(kind uint16, b []byte) bool {
	var start, total int
	switch {
	case kind == etherIPv4 && len(b) >= ipv4Len && b[0]>>4 == 4:
		start, total = int(b[0]&0xf)*4, int(be.Uint16(b[2:]))
		flags := be.Uint16(b[6:])
		if start < ipv4Len || flags&fragmentOffset != 0 {
			return false
		}
		d.src, d.dst = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:]))
		d.hopLimit, d.protocol, d.partial = b[8], b[9], flags&moreFragments != 0
	case kind == etherIPv6 && len(b) >= ipv6Len && b[0]>>4 == 6:
		start, total = ipv6Len, ipv6Len+int(be.Uint16(b[4:]))
		d.src, d.dst = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:]))
		d.protocol, d.hopLimit = b[6], b[7]
		if d.protocol == protocolHopByHop && len(b) >= ipv6Len+2 { // MLD comes behind one
			d.protocol, start = b[ipv6Len], ipv6Len+8+8*int(b[ipv6Len+1])
		}
	default:
		return false
	}
	if total > len(b) {
		total, d.partial = len(b), true
	}
	if start > total {
		return false
	}
	d.packet, d.payload = b[:total:total], b[start:total]
	return true
}

// isRoCE reports whether d is for port 4791. What else is wrong with it is for the device to count.
func (d *datagram) isRoCE() bool {
	return d.protocol == protocolUDP && len(d.payload) >= udpLen && be.Uint16(d.payload[2:]) == wire.Port
}

// intact reports whether d is a whole ICMP, ICMPv6 or IGMP message with the right checksums.
func (d *datagram) intact() bool {
	if d.partial || len(d.payload) < messageLen {
		return false
	}
	if d.dst.Is4() && checksum(0, d.packet[:len(d.packet)-len(d.payload)]) != 0 {
		return false
	}
	return checksum(d.pseudoSum(len(d.payload)), d.payload) == 0
}

// pseudoSum returns what the IP header adds to the checksum of a message of n bytes.
func (d *datagram) pseudoSum(n int) uint32 {
	if d.dst.Is4() {
		return 0
	}
	src, dst := d.src.As16(), d.dst.As16()
	return addWords(addWords(uint32(n)+uint32(d.protocol), src[:]), dst[:])
}

func addWords(sum uint32, b []byte) uint32 {
	for ; len(b) >= 2; b = b[2:] {
		sum += uint32(be.Uint16(b))
	}
	if len(b) == 1 {
		sum += uint32(b[0]) << 8
	}
	return sum
}

// checksum is the Internet checksum of b, starting from sum.
func checksum(sum uint32, b []byte) uint16 {
	for sum = addWords(sum, b); sum>>16 != 0; {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}

// sendMessage transmits an ICMP, ICMPv6 or IGMP message with the headers that
// d describes, and fills in its checksum.
func (h *host) sendMessage(to mac, d *datagram, message []byte) {
	var b []byte
	if d.dst.Is4() {
		b = d.appendIPv4(h.begin(to, etherIPv4), len(message))
	} else {
		b = d.appendIPv6(h.begin(to, etherIPv6), len(message))
	}
	b = append(b, message...)
	message = b[len(b)-len(message):]
	be.PutUint16(message[2:], 0)
	be.PutUint16(message[2:], checksum(d.pseudoSum(len(message)), message))
	h.transmit(b)
}

func (d *datagram) appendIPv4(b []byte, n int) []byte {
	var options []byte
	if d.alert {
		options = []byte{0x94, 4, 0, 0}
	}
	start, headerLen := len(b), ipv4Len+len(options)
	b = append(b, 4<<4|byte(headerLen/4), 0)
	b = be.AppendUint16(b, uint16(headerLen+n))
	b = be.AppendUint32(b, dontFragment)
	b = append(b, d.hopLimit, d.protocol, 0, 0)
	b = append(appendAddr(appendAddr(b, d.src), d.dst), options...)
	be.PutUint16(b[start+10:], checksum(0, b[start:]))
	return b
}

func (d *datagram) appendIPv6(b []byte, n int) []byte {
	next, options := d.protocol, []byte(nil)
	if d.alert {
		next, options = protocolHopByHop, []byte{d.protocol, 0, 5, 2, 0, 0, 1, 0}
	}
	b = be.AppendUint32(b, 6<<28)
	b = be.AppendUint16(b, uint16(len(options)+n))
	b = append(b, next, d.hopLimit)
	return append(appendAddr(appendAddr(b, d.src), d.dst), options...)
}

// appendAddr appends 4 or 16 bytes.
func appendAddr(b []byte, addr netip.Addr) []byte {
	a := addr.As16()
	return append(b, a[len(a)-addr.BitLen()/8:]...)
}
