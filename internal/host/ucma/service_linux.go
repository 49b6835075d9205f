package ucma

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"

	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/internal/engine/nic"
	"github.com/softrdma/softrdma/internal/host/devfile"
)

// Config describes the host behind a [Service].
type Config struct {
	Neighbours Neighbours        // nil unless the host shares the loopback network with other runs
	Explain    func(line string) // must not block

	// Route returns the source address that the host's routing table gives for a destination, or the
	// zero value. If Route is nil or names no device, the longest shared prefix chooses the device.
	Route func(dst netip.Addr) netip.Addr
}

// A Device is one of the host's devices.
type Device struct {
	NIC *nic.NIC
	// Index is the number that netlink gives the device. A device that returns needs a new index,
	// or librdmacm goes on using the old device's context.
	Index uint32
	GIDs  []netip.Addr // by GID index
}

// A Service is the rdma_cm interface of one host. Its methods must be called with no device locked.
//
// A command may concern any device, so it holds the service's lock and then every device's lock.
// A device's step holds only that device's lock, and so the events that steps cause take turns.
type Service struct {
	Config
	mu         sync.Locker
	delivering sync.Mutex // held while an event is queued

	host      *cm.Host
	devices   []Device
	channels  map[devfile.ID]*Channel
	ids       devfile.Table[id]
	groups    devfile.Table[group]
	listeners map[portKey]int
}

// New returns a service with no devices and no channels.
func New(cfg Config) *Service {
	return &Service{
		Config: cfg, mu: new(sync.Mutex), host: cm.NewHost(rand.Uint64),
		channels: map[devfile.ID]*Channel{}, listeners: map[portKey]int{},
	}
}

func (s *Service) lock() {
	s.mu.Lock()
	for _, d := range s.devices {
		d.NIC.Lock()
	}
}

func (s *Service) unlock() {
	for _, d := range s.devices {
		d.NIC.Unlock()
	}
	s.mu.Unlock()
}

// Add gives the host a device. Listeners on an unspecified address hear it from now on.
func (s *Service) Add(d Device) {
	s.lock()
	defer s.unlock()
	d.NIC.Lock()
	s.devices = append(s.devices, d)
	s.host.Add(d.NIC.CM())
}

// Remove takes a device away, which must happen before the device is closed. Its peers are
// disconnected, and its IDs get DEVICE_REMOVAL and can then only be destroyed.
func (s *Service) Remove(n *nic.NIC) {
	s.lock()
	defer s.unlock()
	if i := slices.IndexFunc(s.devices, func(d Device) bool { return d.NIC == n }); i >= 0 {
		s.host.Remove(n.CM())
		s.devices = slices.Delete(s.devices, i, i+1)
		n.Unlock()
	}
}

// device returns the device that a manager serves, or the zero value.
func (s *Service) device(m *cm.Manager) Device {
	for _, d := range s.devices {
		if d.NIC.CM() == m {
			return d
		}
	}
	return Device{}
}

// Channel returns the channel behind a descriptor, or nil.
func (s *Service) Channel(file devfile.ID) *Channel {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.channels[file]
}

// Close closes every channel, which disconnects its peers.
func (s *Service) Close() {
	s.lock()
	defer s.unlock()
	for _, ch := range s.channels {
		ch.close()
	}
}

// reap closes at once the channels whose last close has yet to be noticed.
func (s *Service) reap() {
	for _, ch := range s.channels {
		if ch.pipe.Abandoned() {
			ch.close()
		}
	}
}
