package cm

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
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
		return refusal.New(syscall.EAFNOSUPPORT, "cannot bind: the address is neither IPv4 nor IPv6")
	case !ip.IsUnspecified() && !ip.IsLoopback() && !m.owns(ip):
		return refusal.New(syscall.EADDRNOTAVAIL, "cannot bind to %v: the device's addresses are %v", ip, m.cfg.Addrs)
	case port == 0:
		if port = m.freePort(id.space); port == 0 {
			return refusal.New(syscall.EADDRNOTAVAIL, "cannot bind: all %d ephemeral ports are in use", ephemeralPorts)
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
	return local.Is4() == addr.Is4() || !id.keepsToFamily(local)
}

// keepsToFamily reports whether the ID, if bound to local, leaves the other family alone.
func (id *ID) keepsToFamily(local netip.Addr) bool { return local.Is4() || id.Options.AFOnly }

// checkPort follows Linux, where an address that stands for others needs the port to itself.
func (id *ID) checkPort(local netip.AddrPort, share bool) error {
	for _, other := range id.m.ports[id.space.Service(local.Port())] {
		a, b := local.Addr(), other.local.Addr()
		switch {
		case other == id, share && other.Options.ReuseAddr && other.phase != listening:
		case a.Is4() != b.Is4() && id.keepsToFamily(a) && other.keepsToFamily(b):
		case !id.m.owns(a) || !id.m.owns(b):
			return &PortError{local, other.local, syscall.EADDRNOTAVAIL}
		case a == b:
			return &PortError{local, other.local, syscall.EADDRINUSE}
		}
	}
	return nil
}

// A PortError says that another ID has the port. As on Linux, its errno is EADDRINUSE only if both name one address of the device.
type PortError struct {
	wanted, taken netip.AddrPort
	errno         syscall.Errno
}

func (e *PortError) Error() string {
	return fmt.Sprintf("cannot use %v: another ID is bound to %v", e.wanted, e.taken)
}

// Unwrap returns the errno.
func (e *PortError) Unwrap() error { return e.errno }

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
