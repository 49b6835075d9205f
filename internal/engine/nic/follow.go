package nic

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// following is what the device knows of the interface beneath its link.
type following struct {
	noCarrier bool
	mac       net.HardwareAddr
	addrs     atomic.Pointer[[]netip.Addr] // those that the device has now; nil means all
	removed   chan struct{}                // closed once the interface is deleted
}

// follow keeps the device in step with its link's interface until the link is closed.
func (n *NIC) follow(link wire.Follower) {
	err := link.Follow(func(state wire.LinkState) {
		n.Lock()
		defer n.Unlock()
		if !n.closed && n.failure == nil {
			n.adopt(state)
		}
	})
	n.Lock()
	defer n.Unlock()
	if err != nil && !n.closed {
		n.fail(err)
	}
}

func (n *NIC) adopt(state wire.LinkState) {
	f := &n.following
	f.noCarrier = !state.Up
	n.watchPort(n.Now())

	if slices.ContainsFunc(n.Addrs(), func(addr netip.Addr) bool { return n.Has(addr) != slices.Contains(state.Addrs, addr) }) {
		f.addrs.Store(&state.Addrs)
		n.raise(roce.EventGIDChange)
		n.manager.SetAddrs(state.Addrs)
	}
	if !slices.Equal(f.mac, state.MAC) && len(f.mac) > 0 {
		n.manager.MACChanged()
	}
	f.mac = state.MAC
}

// noteFailure tells AwaitRemoval if the device's first failure is the loss of its interface.
func (f *following) noteFailure(cause error) {
	if errors.Is(cause, syscall.ENODEV) {
		close(f.removed)
	}
}

// Has reports whether one of the device's addresses is still on its interface. It needs no lock.
func (n *NIC) Has(addr netip.Addr) bool {
	present := n.following.addrs.Load()
	return present == nil || slices.Contains(*present, addr)
}

// AwaitRemoval waits until the link's interface is deleted or the device is closed, and reports
// whether it was the former. It must not be called with the lock.
func (n *NIC) AwaitRemoval() bool {
	select {
	case <-n.following.removed:
		return true
	case <-n.stopped:
		return false
	}
}
