package cm

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/softrdma/softrdma/wire"
)

// The ports that an ID gets when it asks for none.
const (
	firstEphemeral = 32768
	ephemeralPorts = 28232
)

// Bind gives the ID an address and a port; port 0 picks a free one. The address
// is the device's, unspecified, or any loopback address, which stands for the device.
func (id *ID) Bind(addr netip.AddrPort) error {
	if id.phase != idle {
		return id.refuse("bind")
	}
	m, ip, port := id.m, plain(addr.Addr()), addr.Port()
	switch {
	case !ip.IsValid():
		return errorf(syscall.EAFNOSUPPORT, "cannot bind: the address is neither IPv4 nor IPv6")
	case !ip.IsUnspecified() && !ip.IsLoopback() && !m.owns(ip):
		return errorf(syscall.EADDRNOTAVAIL, "cannot bind to %v: the device's addresses are %v", ip, m.cfg.Addrs)
	case port == 0:
		if port = m.freePort(id.space); port == 0 {
			return errorf(syscall.EADDRNOTAVAIL, "cannot bind: all %d ephemeral ports are in use", ephemeralPorts)
		}
	}
	local := netip.AddrPortFrom(ip, port)
	if err := id.checkPort(local, id.Options.ReuseAddr); err != nil {
		return err
	}
	service := id.space.Service(port)
	m.ports[service] = append(m.ports[service], id)
	id.phase, id.local, id.holdsPort = bound, local, true
	if !ip.IsUnspecified() {
		id.path.Local = m.deviceAddr(ip)
	}
	return nil
}

// Listen makes the ID receive requests, of which at most backlog wait to be
// claimed. Others are dropped, and their senders try again. An unbound ID is
// bound to a free port of 0.0.0.0.
func (id *ID) Listen(backlog int) error {
	if id.phase == idle {
		if err := id.Bind(netip.AddrPortFrom(netip.IPv4Unspecified(), 0)); err != nil {
			return err
		}
	}
	if id.phase != bound && id.phase != listening {
		return id.refuse("listen")
	}
	if err := id.checkPort(id.local, false); err != nil {
		return err
	}
	if backlog <= 0 || backlog > MaxBacklog {
		backlog = MaxBacklog
	}
	id.phase, id.backlog = listening, backlog
	return nil
}

// Listener returns the ID that a request for addr would reach, or nil.
func (m *Manager) Listener(space wire.PortSpace, addr netip.AddrPort) *ID {
	for _, id := range m.ports[space.Service(addr.Port())] {
		if id.phase == listening && id.covers(id.local.Addr(), plain(addr.Addr())) {
			return id
		}
	}
	return nil
}

// covers reports whether the ID, if bound to local, takes in addr.
func (id *ID) covers(local, addr netip.Addr) bool {
	if !local.IsUnspecified() {
		return local == addr
	}
	return local.Is4() == addr.Is4() || local.Is6() && !id.Options.AFOnly
}

func (id *ID) checkPort(local netip.AddrPort, share bool) error {
	for _, other := range id.m.ports[id.space.Service(local.Port())] {
		if other == id || share && other.Options.ReuseAddr && other.phase != listening {
			continue
		}
		if a, b := local.Addr(), other.local.Addr(); id.covers(a, b) || other.covers(b, a) {
			return errorf(syscall.EADDRINUSE, "cannot use %v: another ID is bound to %v", local, other.local)
		}
	}
	return nil
}

func (m *Manager) freePort(space wire.PortSpace) uint16 {
	start := m.cfg.Rand() % ephemeralPorts
	for i := range uint64(ephemeralPorts) {
		port := uint16(firstEphemeral + (start+i)%ephemeralPorts)
		if len(m.ports[space.Service(port)]) == 0 {
			return port
		}
	}
	return 0
}

func (id *ID) releasePort() {
	if !id.holdsPort {
		return
	}
	ports, service := id.m.ports, id.space.Service(id.local.Port())
	if ports[service] = without(ports[service], id); len(ports[service]) == 0 {
		delete(ports, service)
	}
	id.holdsPort = false
}

func (m *Manager) owns(addr netip.Addr) bool { return slices.Contains(m.cfg.Addrs, addr) }

// plain returns an address in the form that packets give it.
func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }
