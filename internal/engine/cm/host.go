package cm

import (
	"maps"
	"net/netip"
	"slices"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/route"
	"github.com/softrdma/softrdma/wire"
)

// A Host owns the ports that its devices share, and chooses the device for an address. A new
// [Manager] is the only device of a host of its own.
//
// Each manager may have its own lock. The driver's calls of a manager only read the host and the
// listeners. A call of the host or of an ID needs the locks of all the host's managers.
type Host struct {
	rand    func() uint64
	devices []*Manager
	ports   map[wire.ServiceID][]*ID
	loose   int // open IDs that have no device
}

// NewHost returns a host with no devices, which draws its ephemeral ports from rand.
func NewHost(rand func() uint64) *Host {
	return &Host{rand: rand, ports: map[wire.ServiceID][]*ID{}}
}

// Add gives the host a device that has no IDs. Listeners on an unspecified address hear it from now on.
func (h *Host) Add(m *Manager) {
	m.host = h
	h.devices = append(h.devices, m)
}

// Remove takes a device away. Each of its IDs is closed and then gets DeviceRemoval.
func (h *Host) Remove(m *Manager) {
	ids := slices.Collect(maps.Keys(m.ids))
	for _, id := range ids {
		id.Close()
	}
	h.devices = without(h.devices, m)
	NewHost(m.cfg.Rand).Add(m)
	for _, id := range ids {
		id.emit(Event{Kind: DeviceRemoval})
	}
}

// SetAddrs says which of the configured addresses the device has now. The IDs of an address that
// has gone get AddrChange, and no new ID is given that address.
func (m *Manager) SetAddrs(present []netip.Addr) {
	before := m.addrs
	m.addrs = slices.Clone(present)
	m.announceChange(func(addr netip.Addr) bool { return slices.Contains(before, addr) && !m.has(addr) })
}

// MACChanged gives AddrChange to every ID of the device.
func (m *Manager) MACChanged() { m.announceChange(netip.Addr.IsValid) }

func (m *Manager) announceChange(concerns func(local netip.Addr) bool) {
	for _, id := range slices.Collect(maps.Keys(m.ids)) {
		if id.phase != closed && concerns(id.path.Local) {
			id.emit(Event{Kind: AddrChange})
		}
	}
}

// SetPortDown tells the manager the state of its port. Of two devices that are equally near a
// destination, the host prefers the device whose port is up.
func (m *Manager) SetPortDown(down bool) { m.portDown = down }

// Owner returns the device that has an address, or nil.
func (h *Host) Owner(addr netip.Addr) *Manager {
	for _, m := range h.devices {
		if m.has(plain(addr)) {
			return m
		}
	}
	return nil
}

// nearest returns the device whose address shares the longest prefix with dst. If no device has
// dst's family, it returns the first device.
func (h *Host) nearest(dst netip.Addr) (*Manager, error) {
	if len(h.devices) == 0 {
		return nil, refusal.New(syscall.ENODEV, "the host has no RDMA device")
	}
	best, bestScore := h.devices[0], -1
	for _, m := range h.devices {
		if addr, err := m.source(dst); err == nil {
			score := 2 * route.SharedBits(addr, dst)
			if !m.portDown {
				score++
			}
			if score > bestScore {
				best, bestScore = m, score
			}
		}
	}
	return best, nil
}

// configured reports whether a device was configured with an address. Unlike [Host.Owner], it
// reads nothing that another device's driver may be writing.
func (h *Host) configured(addr netip.Addr) bool {
	return slices.ContainsFunc(h.devices, func(m *Manager) bool { return m.owns(addr) })
}

func (h *Host) addrs() (all []netip.Addr) {
	for _, m := range h.devices {
		all = append(all, m.addrs...)
	}
	return all
}

func (h *Host) openIDs() int {
	count := h.loose
	for _, m := range h.devices {
		count += len(m.ids)
	}
	return count
}

// attach ties an ID to a device for the rest of its life.
func (id *ID) attach(m *Manager) {
	if id.m == nil {
		id.m, m.ids[id] = m, struct{}{}
		id.host.loose--
	}
}

func (m *Manager) owns(addr netip.Addr) bool { return slices.Contains(m.cfg.Addrs, addr) }
func (m *Manager) has(addr netip.Addr) bool  { return slices.Contains(m.addrs, addr) }
