package cm

import (
	"cmp"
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
	m, err := id.deviceFor(addr, netip.Addr{})
	if err != nil {
		return err
	}
	local, err := m.source(addr)
	if err != nil {
		return err
	}
	id.via = addr
	if id.phase >= addrResolved {
		id.path.Local, id.path.Remote = local, addr
	}
	return nil
}

// deviceFor returns the device by which the ID reaches dst. Source is what the routing table says, if anything.
func (id *ID) deviceFor(dst, source netip.Addr) (*Manager, error) {
	if m := cmp.Or(id.m, id.host.Owner(dst), id.host.Owner(source)); m != nil {
		return m, nil
	}
	return id.host.nearest(dst)
}

// ResolveAddr sets the destination and chooses the device and the source, then reports
// AddrResolved or AddrError. An unbound ID is first bound to src, which may be
// the zero value. An unspecified destination means this host.
func (id *ID) ResolveAddr(src, dst netip.AddrPort) error {
	m, _, err := id.BeginResolve(src, dst, netip.Addr{})
	if m != nil {
		id.EndResolve(nil)
	}
	return err
}

// BeginResolve is the first half of ResolveAddr, for a caller that can find out whether anybody
// has the destination. Routed is the source that the caller's routing table gives, or the zero value.
// If the result has a device, the caller looks for next on its link and then calls EndResolve.
func (id *ID) BeginResolve(src, dst netip.AddrPort, routed netip.Addr) (m *Manager, next netip.Addr, err error) {
	dst = netip.AddrPortFrom(plain(dst.Addr()), dst.Port())
	if err := id.prepareSource(src, dst); err != nil {
		return nil, next, err
	}
	to := dst.Addr()
	m, err = id.deviceFor(cmp.Or(id.via, to), routed)
	if err != nil && (to.IsLoopback() || to.IsUnspecified()) {
		return nil, next, err
	}
	if err == nil {
		if to.IsUnspecified() {
			to = m.self(to)
		}
		id.pending, err = id.choosePath(m, to, routed)
	}
	if err != nil {
		id.emit(Event{Kind: AddrError, Err: err})
		return nil, next, nil
	}
	id.phase, id.pendingOn, id.remote = resolving, m, netip.AddrPortFrom(to, dst.Port())
	return m, id.pending.Remote, nil
}

// prepareSource leaves the ID bound to an address of dst's family.
func (id *ID) prepareSource(src, dst netip.AddrPort) error {
	to := dst.Addr()
	if !to.IsValid() {
		return refusal.New(syscall.EAFNOSUPPORT, "cannot resolve an address that is neither IPv4 nor IPv6")
	}
	if id.phase == idle {
		if !src.IsValid() {
			src = netip.AddrPortFrom(unspecified(to), src.Port())
		}
		if err := id.bind(src, dst); err != nil {
			return err
		}
	}
	if id.phase != bound {
		return id.refuse("resolve an address")
	}
	if from := id.local.Addr(); from.Is4() != to.Is4() {
		return refusal.Invalid("cannot reach %v from %v: they are of different families", to, from)
	}
	return nil
}

// choosePath returns the addresses of the packets that m sends for the destination to.
func (id *ID) choosePath(m *Manager, to, routed netip.Addr) (path Path, err error) {
	if id.space == PortSpaceIPoIB && !to.IsLoopback() {
		return path, errIPoIB
	}
	path.Remote = cmp.Or(id.via, to)
	if own, err := m.source(to); !id.via.IsValid() && to.IsLoopback() && (err != nil || !own.IsLoopback()) {
		// No other device can be reached at a loopback address from here.
		path.Remote = m.deviceAddr(to)
	}
	for _, path.Local = range [...]netip.Addr{id.local.Addr(), path.Remote, routed} {
		if m.has(path.Local) && path.Local.Is4() == path.Remote.Is4() {
			return path, nil
		}
	}
	path.Local, err = m.source(path.Remote)
	return path, err
}

// EndResolve reports AddrResolved or, given a failure, AddrError, after which the ID may try again.
// It does nothing to an ID that has been closed since BeginResolve.
func (id *ID) EndResolve(failure error) {
	if id.phase != resolving {
		return
	}
	m, path, to := id.pendingOn, id.pending, id.remote.Addr()
	if m.host != id.host {
		failure = refusal.New(syscall.ENODEV, "the device that leads to %v has been removed", to)
	}
	if failure != nil {
		id.phase = bound
		id.emit(Event{Kind: AddrError, Err: failure})
		return
	}
	from := id.local.Addr()
	if from.IsUnspecified() {
		if from = path.Local; path.Remote != to && to.IsLoopback() || from.Is4() != to.Is4() {
			from = to
		}
	}
	id.attach(m)
	id.phase, id.path, id.local = addrResolved, path, netip.AddrPortFrom(from, id.local.Port())
	id.emit(Event{Kind: AddrResolved})
}

// ResolveRoute completes the path and reports RouteResolved. RoCE has no subnet
// administrator to ask, so the path is made from the options.
func (id *ID) ResolveRoute() error {
	if id.phase != addrResolved {
		return id.refuse("resolve the route")
	}
	path := id.route(id.m, id.path.Local, id.path.Remote)
	path.FlowLabel = uint32(id.m.cfg.Rand()) & (1<<20 - 1)
	return id.SetRoute(path)
}

// SetRoute is ResolveRoute with the application's own path, of which the addresses are ignored.
func (id *ID) SetRoute(path Path) error {
	if id.phase != addrResolved {
		return id.refuse("set the route")
	}
	path.Local, path.Remote = id.path.Local, id.path.Remote
	path.MTU, path.HopLimit = cmp.Or(path.MTU, id.maxMTU(id.m)), cmp.Or(path.HopLimit, defaultHopLimit)
	id.phase, id.path = routeResolved, path
	id.emit(Event{Kind: RouteResolved})
	return nil
}

func (id *ID) route(m *Manager, local, remote netip.Addr) Path {
	return Path{Local: local, Remote: remote, MTU: id.maxMTU(m), TrafficClass: id.Options.TrafficClass, HopLimit: defaultHopLimit}
}

func (id *ID) maxMTU(m *Manager) int {
	if id.Options.MTU > 0 {
		return min(id.Options.MTU, m.cfg.MTU)
	}
	return m.cfg.MTU
}
