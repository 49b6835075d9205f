// Package route chooses the source address for a destination.
package route

import (
	"math/bits"
	"net"
	"net/netip"
)

// Source returns the address that this host's routing table gives to packets for dst, or the zero
// value if there is no route. It sends nothing.
func Source(dst netip.Addr) netip.Addr {
	const anyPort = 1
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(dst, anyPort)))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap().WithZone("")
}

// Choose returns the index of the candidate that packets for dst should leave from: the routing
// table's choice if that is a candidate, and otherwise the first that shares the longest prefix with dst.
func Choose(candidates []netip.Addr, dst netip.Addr) (best int) {
	if len(candidates) < 2 {
		return 0
	}
	routed := Source(dst)
	for i, addr := range candidates {
		if addr == routed {
			return i
		}
		if SharedBits(addr, dst) > SharedBits(candidates[best], dst) {
			best = i
		}
	}
	return best
}

// SharedBits returns the length of the longest prefix of both addresses, in their 16-byte forms.
func SharedBits(a, b netip.Addr) int {
	x, y := a.As16(), b.As16()
	for i := range x {
		if x[i] != y[i] {
			return 8*i + bits.LeadingZeros8(x[i]^y[i])
		}
	}
	return 8 * len(x)
}
