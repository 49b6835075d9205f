package udp

import (
	"context"
	"net/netip"
	"slices"

	"github.com/softrdma/softrdma/internal/link/netif"
	"github.com/softrdma/softrdma/wire"
)

var (
	_ wire.Follower = (*Link)(nil)
	_ wire.Resolver = (*Link)(nil)
)

// openInterface returns the interface that a link follows. A link on loopback addresses follows none.
func openInterface(info wire.LinkInfo) *netif.Interface {
	if info.Addrs[0].IsLoopback() {
		return nil
	}
	return netif.Open(info.Name)
}

// Follow reports, on Linux, the state of the first address's interface and which of the link's
// addresses the host still has. See [wire.Follower].
func (l *Link) Follow(report func(wire.LinkState)) error {
	return l.iface.Follow(l.info.Addrs, func(s netif.State) { report(wire.LinkState{Up: s.Up, Addrs: s.Addrs, MAC: s.MAC}) })
}

// Resolve waits, on Linux, until the kernel knows the next hop to dst. To make the kernel ask for an
// unknown neighbour, it sends an empty datagram to dst's discard port. See [wire.Resolver].
func (l *Link) Resolve(ctx context.Context, dst netip.Addr) error {
	src := slices.IndexFunc(l.info.Addrs, func(own netip.Addr) bool { return own.Is4() == dst.Is4() })
	if src < 0 || dst.IsLoopback() {
		return nil // Send says what is wrong, if anything is
	}
	return l.iface.Resolve(ctx, l.info.Addrs[src], dst)
}
