package wire

import (
	"errors"
	"fmt"
	"net/netip"
)

// A ServiceID names what a REQ or SIDR_REQ asks for. With IP addressing it is
// a port in a port space.
type ServiceID uint64

// A PortSpace is a set of 65,536 ports, with the value that librdmacm gives it.
type PortSpace uint16

// The port spaces. Their names are borrowed: no TCP or UDP port is involved.
const (
	PortSpaceTCP PortSpace = 0x106 // connections
	PortSpaceUDP PortSpace = 0x111 // datagram services and multicast
	PortSpaceIB  PortSpace = 0x13f // either
)

// Service returns the ID of a port.
func (s PortSpace) Service(port uint16) ServiceID { return ServiceID(s)<<16 | ServiceID(port) }

// Port is the inverse of [PortSpace.Service]. It reports whether the ID lies
// in the range that is set aside for IP addressing.
func (s ServiceID) Port() (space PortSpace, port uint16, ok bool) {
	return PortSpace(s >> 16), uint16(s), s>>24 == 1
}

// String gives the port, as in "tcp/7174", or else the number.
func (s ServiceID) String() string {
	if space, port, ok := s.Port(); ok {
		switch space {
		case PortSpaceTCP:
			return fmt.Sprintf("tcp/%d", port)
		case PortSpaceUDP:
			return fmt.Sprintf("udp/%d", port)
		case PortSpaceIB:
			return fmt.Sprintf("ib/%d", port)
		}
	}
	return fmt.Sprintf("service %#x", uint64(s))
}

// CMAddressingLen is the length of an encoded [CMAddressing].
const CMAddressingLen = 36

// ErrBadAddressing reports private data that does not start with a [CMAddressing].
var ErrBadAddressing = errors.New("the private data starts with no IP addressing header of version 0")

// CMAddressing starts the private data of a REQ or SIDR_REQ for a port. The
// destination port is in the [ServiceID]. Both addresses are of one family.
type CMAddressing struct {
	Src netip.AddrPort
	Dst netip.Addr
}

// Decode reads the header and returns the application's data, which follows it.
func (h *CMAddressing) Decode(private []byte) (rest []byte, err error) {
	if len(private) < CMAddressingLen || private[0] != 0 {
		return nil, ErrBadAddressing
	}
	var src, dst netip.Addr
	switch private[1] >> 4 {
	case 4:
		src, dst = netip.AddrFrom4([4]byte(private[16:])), netip.AddrFrom4([4]byte(private[32:]))
	case 6:
		src, dst = netip.AddrFrom16([16]byte(private[4:])), netip.AddrFrom16([16]byte(private[20:]))
	default:
		return nil, ErrBadAddressing
	}
	*h = CMAddressing{Src: netip.AddrPortFrom(src, be.Uint16(private[2:])), Dst: dst}
	return private[CMAddressingLen:], nil
}

// Append appends the header.
func (h *CMAddressing) Append(b []byte) []byte {
	version, src, dst := byte(6), h.Src.Addr().As16(), h.Dst.As16()
	if h.Dst.Is4() {
		version = 4
		clear(src[:12]) // zeros, where a GID has ::ffff
		clear(dst[:12])
	}
	b = be.AppendUint16(append(b, 0, version<<4), h.Src.Port())
	return append(append(b, src[:]...), dst[:]...)
}
