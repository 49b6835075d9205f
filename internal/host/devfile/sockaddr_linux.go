package devfile

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// A Sockaddr is room for a struct sockaddr_in or a struct sockaddr_in6.
type Sockaddr [unix.SizeofSockaddrInet6]byte

// NewSockaddr encodes an address. The zero address gives the family AF_UNSPEC.
func NewSockaddr(addr netip.AddrPort) (s Sockaddr) {
	switch ip := addr.Addr(); {
	case ip.Is4():
		binary.NativeEndian.PutUint16(s[:], unix.AF_INET)
		copy(s[4:], ip.AsSlice())
	case ip.Is6():
		binary.NativeEndian.PutUint16(s[:], unix.AF_INET6)
		copy(s[8:], ip.AsSlice())
	}
	binary.BigEndian.PutUint16(s[2:], addr.Port())
	return s
}

// Family returns the address family.
func (s Sockaddr) Family() uint16 { return binary.NativeEndian.Uint16(s[:]) }

// AddrPort decodes the address, which is invalid for any family but AF_INET and AF_INET6.
func (s Sockaddr) AddrPort() netip.AddrPort {
	port := binary.BigEndian.Uint16(s[2:])
	switch s.Family() {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(s[4:])), port)
	case unix.AF_INET6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(s[8:])), port)
	}
	return netip.AddrPort{}
}
