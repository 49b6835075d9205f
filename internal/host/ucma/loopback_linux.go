package ucma

import (
	"cmp"
	"net/netip"
	"slices"
)

// Several devices share the loopback network, each at an address of its own from 127.0.0.1 up, but
// programs dial 127.0.0.1 or ::1 and mean "this host". Such a request goes to a listener on this
// host if there is one, so that copies of one test can use one port side by side, and otherwise
// to a neighbour that listens on the port.

// Neighbours are the user's other runs on the loopback network.
type Neighbours interface {
	// Advertise says whether this host listens on a port.
	Advertise(space, port uint16, listening bool)
	// Find returns the addresses of the others that do.
	Find(space, port uint16) []netip.Addr
}

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

type portKey struct{ space, port uint16 }

// meansHost reports whether addr stands for the host rather than for one device on it.
func meansHost(addr netip.Addr) bool {
	deviceRange := netip.PrefixFrom(netip.AddrFrom4([4]byte{127}), 24)
	return addr.IsLoopback() && (!deviceRange.Contains(addr) || addr == localhost)
}

func (id *id) advertise() {
	s, addr := id.ch.s, id.LocalAddr().Addr()
	if s.Neighbours != nil && !id.listener && (addr.IsUnspecified() || meansHost(addr)) {
		id.listener = true
		s.countListeners(id, +1)
	}
}

func (id *id) stopAdvertising() {
	if id.listener {
		id.listener = false
		id.ch.s.countListeners(id, -1)
	}
}

func (s *Service) countListeners(id *id, change int) {
	key := portKey{uint16(id.Space()), id.LocalAddr().Port()}
	s.listeners[key] += change
	s.Neighbours.Advertise(key.space, key.port, s.listeners[key] > 0)
	if s.listeners[key] == 0 {
		delete(s.listeners, key)
	}
}

// stayOnHost keeps a request for 127.0.0.1 on a host whose loopback network has no neighbours.
func (id *id) stayOnHost(dst netip.Addr) {
	s := id.ch.s
	if s.Neighbours == nil && dst == localhost && s.host.Owner(dst) == nil && len(s.devices) > 0 {
		d := s.devices[0]
		if id.Device() != nil {
			d = s.device(id.Device())
		}
		_ = id.Via(d.GIDs[0]) // an ID that refuses this also refuses to resolve
	}
}

// routeLoopback chooses the device that an ID's request goes to.
func (c *call) routeLoopback(handle uint32) error {
	found, err := c.find(handle)
	if err != nil {
		return err
	}
	space, dst := found.Space(), found.RemoteAddr()
	if c.s.Neighbours == nil || !dst.Addr().IsLoopback() || found.Device() == nil {
		return nil
	}
	var candidates []netip.Addr
	switch own := c.s.host.Listener(space, dst); {
	case own != nil && c.s.host.Owner(dst.Addr()) != nil:
	case own != nil && (meansHost(dst.Addr()) || own.LocalAddr() == dst):
		candidates = append(candidates, cmp.Or(own.Path().Local, found.Path().Local))
	case meansHost(dst.Addr()):
		c.unlocked(func() { candidates = c.s.Neighbours.Find(uint16(space), dst.Port()) })
	}
	if len(candidates) == 0 || slices.Contains(candidates, dst.Addr()) {
		return nil
	}
	return c.with(handle, func(id *id) error { return id.Via(candidates[0]) })
}
