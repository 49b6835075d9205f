package cm

import (
	"math/bits"
	"net/netip"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

const defaultHopLimit = 64

// Via makes the ID's packets go to the device at addr, while its request still
// names the destination of ResolveAddr. That lets several devices on one host
// all answer to 127.0.0.1. It may be called at any time before Connect.
func (id *ID) Via(addr netip.Addr) error {
	if id.phase >= connecting || id.phase == listening {
		return id.refuse("change the route")
	}
	addr = plain(addr)
	local, err := id.m.source(addr)
	if err != nil {
		return err
	}
	id.via = addr
	if id.phase >= addrResolved {
		id.path.Local, id.path.Remote = local, addr
	}
	return nil
}

// ResolveAddr sets the destination and chooses the source, then reports
// AddrResolved or AddrError. An unbound ID is first bound to src, which may be
// the zero value. An unspecified destination means this device.
func (id *ID) ResolveAddr(src, dst netip.AddrPort) error {
	to := plain(dst.Addr())
	if !to.IsValid() {
		return refusal.New(syscall.EAFNOSUPPORT, "cannot resolve an address that is neither IPv4 nor IPv6")
	}
	if id.phase == idle {
		if !src.IsValid() {
			src = netip.AddrPortFrom(unspecified(to), src.Port())
		}
		if err := id.Bind(src); err != nil {
			return err
		}
	}
	if id.phase != bound {
		return id.refuse("resolve an address")
	}
	from := id.local.Addr()
	if from.Is4() != to.Is4() {
		return refusal.Invalid("cannot reach %v from %v: they are of different families", to, from)
	}
	if to.IsUnspecified() {
		to = id.m.self(to)
	}

	path := Path{Local: from, Remote: to}
	if id.via.IsValid() {
		path.Remote = id.via
	} else if own, err := id.m.source(to); to.IsLoopback() && (err != nil || !own.IsLoopback()) {
		// No other device can be reached at a loopback address from here.
		path.Remote = id.m.deviceAddr(to)
	}
	if !id.m.owns(from) || from.Is4() != path.Remote.Is4() {
		var err error
		if path.Local, err = id.m.source(path.Remote); err != nil {
			id.emit(Event{Kind: AddrError, Err: err})
			return nil
		}
	}
	if from.IsUnspecified() {
		if from = path.Local; path.Remote != to && to.IsLoopback() || from.Is4() != to.Is4() {
			from = to
		}
	}
	id.phase, id.path = addrResolved, path
	id.local, id.remote = netip.AddrPortFrom(from, id.local.Port()), netip.AddrPortFrom(to, dst.Port())
	id.emit(Event{Kind: AddrResolved})
	return nil
}

// ResolveRoute completes the path and reports RouteResolved. RoCE has no subnet
// administrator to ask, so the path is made from the options.
func (id *ID) ResolveRoute() error {
	if id.phase != addrResolved {
		return id.refuse("resolve the route")
	}
	id.phase, id.path = routeResolved, id.route(id.path.Local, id.path.Remote)
	id.path.FlowLabel = uint32(id.m.cfg.Rand()) & (1<<20 - 1)
	id.emit(Event{Kind: RouteResolved})
	return nil
}

func (id *ID) route(local, remote netip.Addr) Path {
	return Path{Local: local, Remote: remote, MTU: id.maxMTU(), TrafficClass: id.Options.TrafficClass, HopLimit: defaultHopLimit}
}

func (id *ID) maxMTU() int {
	if id.Options.MTU > 0 {
		return min(id.Options.MTU, id.m.cfg.MTU)
	}
	return id.m.cfg.MTU
}

// source returns the device's address that shares the longest prefix with dst.
func (m *Manager) source(dst netip.Addr) (netip.Addr, error) {
	var best netip.Addr
	for _, addr := range m.cfg.Addrs {
		if addr.Is4() == dst.Is4() && (!best.IsValid() || sharedBits(addr, dst) > sharedBits(best, dst)) {
			best = addr
		}
	}
	if !best.IsValid() || !dst.IsValid() {
		return best, refusal.New(syscall.ENETUNREACH, "cannot reach %v: the device has no address of that family, only %v", dst, m.cfg.Addrs)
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
	if family.Is4() {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.IPv6Loopback()
}

func sharedBits(a, b netip.Addr) int {
	x, y := a.As16(), b.As16()
	for i := range x {
		if x[i] != y[i] {
			return 8*i + bits.LeadingZeros8(x[i]^y[i])
		}
	}
	return 8 * len(x)
}

func unspecified(family netip.Addr) netip.Addr {
	if family.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}
