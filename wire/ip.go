package wire

import (
	"errors"
	"net/netip"
)

// Port is the UDP destination port of RoCEv2.
const Port = 4791

const (
	ipv4Len     = 20
	ipv6Len     = 40
	udpLen      = 8
	protocolUDP = 17

	dontFragment = 0x4000
	fragmentBits = 0x3fff
)

// The values of the two ECN bits at the bottom of [IP.TrafficClass].
const (
	ECNCapable   = 2 // ECT(0); 1 means the same
	ECNCongested = 3 // a switch has marked the packet
)

// Errors in the IP and UDP headers.
var (
	ErrNotRoCE   = errors.New("not a UDP packet for port 4791")
	ErrTruncated = errors.New("the packet is shorter than its IP header says")
	ErrBadIP     = errors.New("RoCEv2 allows no IP options, fragments or disagreeing lengths")
)

// IP is what varies in a packet's IP and UDP headers. The family of Dst
// decides between IPv4 and IPv6, and Src must be of the same.
type IP struct {
	Src, Dst     netip.Addr
	TrafficClass uint8  // DSCP and ECN
	HopLimit     uint8  // the TTL
	FlowLabel    uint32 // IPv6 only
	ID           uint16 // IPv4 only
	MayFragment  bool   // IPv4 only: DF is clear, which RoCEv2 forbids
	SrcPort      uint16 // only spreads flows over paths, and may be anything
	UDPChecksum  uint16 // 0: none
}

// IPLen returns the length of the IP and UDP headers: 28 or 48.
func (h *IP) IPLen() int {
	if h.Dst.Is4() {
		return ipv4Len + udpLen
	}
	return ipv6Len + udpLen
}

// DecodeIP reads the IP and UDP headers and returns the UDP payload, without
// any bytes that trail the IP packet. With [ErrTruncated], h is set if both
// headers are whole, and the payload is the part that is there.
// Neither checksum is checked: the ICRC is stronger.
func (h *IP) DecodeIP(b []byte) (payload []byte, err error) {
	// The fields are set one by one. A literal would be built on the stack, and its copy would wait for those stores.
	var start, total int
	switch {
	case len(b) < ipv4Len+udpLen || b[0]>>4 == 6 && len(b) < ipv6Len+udpLen:
		return nil, ErrTruncated
	case b[0]>>4 == 4 && b[9] == protocolUDP:
		flags := be.Uint16(b[6:])
		if b[0]&0xf != ipv4Len/4 || flags&fragmentBits != 0 {
			return nil, ErrBadIP
		}
		start, total = ipv4Len, int(be.Uint16(b[2:]))
		h.Src, h.Dst = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:]))
		h.TrafficClass, h.HopLimit, h.FlowLabel = b[1], b[8], 0
		h.ID, h.MayFragment = be.Uint16(b[4:]), flags&dontFragment == 0
	case b[0]>>4 == 6 && b[6] == protocolUDP:
		start, total = ipv6Len, ipv6Len+int(be.Uint16(b[4:]))
		h.Src, h.Dst = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:]))
		h.TrafficClass, h.HopLimit, h.FlowLabel = uint8(be.Uint16(b)>>4), b[7], be.Uint32(b)&0xfffff
		h.ID, h.MayFragment = 0, false
	default:
		return nil, ErrNotRoCE
	}
	udp := b[start:]
	h.SrcPort, h.UDPChecksum = be.Uint16(udp), be.Uint16(udp[6:])
	switch {
	case be.Uint16(udp[2:]) != Port:
		return nil, ErrNotRoCE
	case total < start+udpLen || int(be.Uint16(udp[4:])) != total-start:
		return nil, ErrBadIP
	case total > len(b):
		return udp[udpLen:], ErrTruncated
	}
	return b[start+udpLen : total], nil
}

// AppendIP appends the IP and UDP headers for a UDP payload of n bytes.
func (h *IP) AppendIP(b []byte, n int) []byte {
	if h.Dst.Is4() {
		b = h.appendIPv4(b, n)
	} else {
		src, dst := h.Src.As16(), h.Dst.As16()
		b = be.AppendUint32(b, 6<<28|uint32(h.TrafficClass)<<20|h.FlowLabel&0xfffff)
		b = be.AppendUint16(b, uint16(udpLen+n))
		b = append(b, protocolUDP, h.HopLimit)
		b = append(append(b, src[:]...), dst[:]...)
	}
	return be.AppendUint64(b, uint64(h.SrcPort)<<48|Port<<32|uint64(uint16(udpLen+n))<<16|uint64(h.UDPChecksum))
}

// appendIPv4 builds the header in registers, so that the ICRC's wide loads need not wait for narrow stores.
func (h *IP) appendIPv4(b []byte, n int) []byte {
	flags := uint64(dontFragment)
	if h.MayFragment {
		flags = 0
	}
	first := 0x45<<56 | uint64(h.TrafficClass)<<48 | uint64(uint16(ipv4Len+udpLen+n))<<32 | uint64(h.ID)<<16 | flags
	hops, src, dst := uint64(h.HopLimit)<<24|protocolUDP<<16, low32(h.Src), low32(h.Dst)
	b = be.AppendUint64(b, first)
	b = be.AppendUint64(b, (hops|uint64(checksum(first>>32+first&0xffffffff+hops+src+dst)))<<32|src)
	return be.AppendUint32(b, uint32(dst))
}

func low32(addr netip.Addr) uint64 {
	if addr.Is4() { // four times as fast as As16
		b := addr.As4()
		return uint64(be.Uint32(b[:]))
	}
	b := addr.As16()
	return uint64(be.Uint32(b[12:]))
}

// checksum folds a sum that is not 0 into the Internet checksum.
func checksum(sum uint64) uint16 { return ^uint16((sum-1)%0xffff + 1) }

// setIPv4Checksum reads no more at once than its callers have just written at
// once, because a wider load would have to wait for those stores.
func setIPv4Checksum(b []byte) {
	sum := uint64(be.Uint32(b)) + uint64(be.Uint16(b[4:])) + uint64(be.Uint16(b[6:])) + uint64(be.Uint16(b[8:])) +
		uint64(be.Uint32(b[12:])) + uint64(be.Uint32(b[16:]))
	be.PutUint16(b[10:], checksum(sum))
}

// Destination returns where an IP packet is going, or the zero address if b is none.
func Destination(b []byte) netip.Addr {
	switch {
	case len(b) >= ipv4Len && b[0]>>4 == 4:
		return netip.AddrFrom4([4]byte(b[16:]))
	case len(b) >= ipv6Len && b[0]>>4 == 6:
		return netip.AddrFrom16([16]byte(b[24:]))
	}
	return netip.Addr{}
}

// MarkCongested sets both ECN bits of an IP packet, as a switch does when its
// queue is long. The ICRC stays valid.
func MarkCongested(b []byte) {
	switch {
	case len(b) >= ipv4Len && b[0]>>4 == 4:
		b[1] |= ECNCongested
		setIPv4Checksum(b)
	case len(b) >= ipv6Len && b[0]>>4 == 6:
		b[1] |= ECNCongested << 4
	}
}
