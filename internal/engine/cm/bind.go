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

// Bind gives the ID an address and a port; port 0 picks a free one. The address is a device's,
// unspecified, or any loopback address, which stands for the device that is nearest to it.
func (id *ID) Bind(addr netip.AddrPort) error { return id.bind(addr, netip.AddrPort{}) }

// bind is Bind for an ID whose destination may be known.
func (id *ID) bind(addr, dst netip.AddrPort) error {
	if id.phase != idle {
		return id.refuse("bind")
	}
	ip, port := plain(addr.Addr()), addr.Port()
	m, err := id.deviceToBind(ip)
	if err != nil {
		return err
	}
	if port != 0 {
		err = id.checkPort(netip.AddrPortFrom(ip, port), id.Options.ReuseAddr)
	} else if port = id.host.freePort(id.space, dst); port == 0 {
		err = refusal.New(syscall.EADDRNOTAVAIL, "cannot bind: all %d ephemeral ports are in use", ephemeralPorts)
	}
	if err != nil {
		return err
	}
	service := id.space.Service(port)
	id.host.ports[service] = append(id.host.ports[service], id)
	id.phase, id.local, id.holdsPort = bound, netip.AddrPortFrom(ip, port), true
	if m != nil {
		id.attach(m)
		id.path.Local = m.deviceAddr(ip)
	}
	return nil
}

// deviceToBind returns the device that a local address stands for, or nil if it stands for all.
func (id *ID) deviceToBind(ip netip.Addr) (*Manager, error) {
	h := id.host
	switch owner := h.Owner(ip); {
	case !ip.IsValid():
		return nil, refusal.New(syscall.EAFNOSUPPORT, "cannot bind: the address is neither IPv4 nor IPv6")
	case ip.IsUnspecified(), ip.IsLoopback() && len(h.devices) == 0:
		return nil, nil
	case ip.IsLoopback():
		return h.nearest(ip)
	case owner == nil && len(h.devices) == 1:
		return nil, refusal.New(syscall.EADDRNOTAVAIL, "cannot bind to %v: the device's addresses are %v", ip, h.addrs())
	case owner == nil:
		return nil, refusal.New(syscall.EADDRNOTAVAIL, "cannot bind to %v: the devices' addresses are %v", ip, h.addrs())
	case id.space == PortSpaceIPoIB:
		return nil, errIPoIB
	default:
		return owner, nil
	}
}

var errIPoIB = refusal.Invalid("a RoCE device does not serve the IPoIB port space: use the UDP port space")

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
func (h *Host) Listener(space wire.PortSpace, addr netip.AddrPort) *ID {
	for _, id := range h.ports[space.Service(addr.Port())] {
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
func (id *ID) keepsToFamily(local netip.Addr) bool {
	return local.Is4() && !id.Options.AnyFamily || id.Options.AFOnly
}

// checkPort follows Linux, where an address that stands for others needs the port to itself.
func (id *ID) checkPort(local netip.AddrPort, share bool) error {
	for _, other := range id.host.ports[id.space.Service(local.Port())] {
		a, b := local.Addr(), other.local.Addr()
		switch {
		case other == id, share && other.Options.ReuseAddr && other.phase != listening:
		case a.Is4() != b.Is4() && id.keepsToFamily(a) && other.keepsToFamily(b):
		case !id.host.configured(a) || !id.host.configured(b):
			return &PortError{local, other.local, syscall.EADDRNOTAVAIL}
		case a == b:
			return &PortError{local, other.local, syscall.EADDRINUSE}
		}
	}
	return nil
}

// A PortError says that another ID has the port. As on Linux, its errno is EADDRINUSE only if both name one address of a device.
type PortError struct {
	wanted, taken netip.AddrPort
	errno         syscall.Errno
}

func (e *PortError) Error() string {
	return fmt.Sprintf("cannot use %v: another ID is bound to %v", e.wanted, e.taken)
}

// Unwrap returns the errno.
func (e *PortError) Unwrap() error { return e.errno }

// freePort returns an ephemeral port, or 0. As on Linux, IDs with different destinations may share one.
func (h *Host) freePort(space wire.PortSpace, dst netip.AddrPort) uint16 {
	clashes := func(other *ID) bool { return !dst.IsValid() || !other.remote.IsValid() || other.remote == dst }
	start := h.rand() % ephemeralPorts
	for i := range uint64(ephemeralPorts) {
		port := uint16(firstEphemeral + (start+i)%ephemeralPorts)
		if !slices.ContainsFunc(h.ports[space.Service(port)], clashes) {
			return port
		}
	}
	return 0
}

func (id *ID) releasePort() {
	if !id.holdsPort {
		return
	}
	ports, service := id.host.ports, id.space.Service(id.local.Port())
	if ports[service] = without(ports[service], id); len(ports[service]) == 0 {
		delete(ports, service)
	}
	id.holdsPort = false
}

// plain returns an address in the form that packets give it.
func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }
