package cm

import (
	"net/netip"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/route"
)

// source returns the device's address that shares the longest prefix with dst.
func (m *Manager) source(dst netip.Addr) (netip.Addr, error) {
	var best netip.Addr
	for _, addr := range m.addrs {
		if addr.Is4() == dst.Is4() && (!best.IsValid() || route.SharedBits(addr, dst) > route.SharedBits(best, dst)) {
			best = addr
		}
	}
	if !best.IsValid() || !dst.IsValid() {
		return best, refusal.New(syscall.ENETUNREACH, "cannot reach %v: the device has no address of that family, only %v", dst, m.addrs)
	}
	return best, nil
}

// deviceAddr returns the device's address that stands for a local one.
func (m *Manager) deviceAddr(local netip.Addr) netip.Addr {
	if addr, err := m.source(local); err == nil {
		return addr
	}
	return m.cfg.Addrs[0]
}

// self returns an address of the same family that means this device.
func (m *Manager) self(family netip.Addr) netip.Addr {
	if addr, err := m.source(family); err == nil {
		return addr
	}
	return localhost(family)
}

func localhost(family netip.Addr) netip.Addr {
	if family.Is4() {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.IPv6Loopback()
}

func unspecified(family netip.Addr) netip.Addr {
	if family.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}
