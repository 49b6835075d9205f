package wire

import (
	"context"
	"net"
	"net/netip"
)

// A Resolver is a [Link] that can tell whether anybody answers for an address, as ARP does.
type Resolver interface {
	// Resolve returns nil once dst, or the router that leads to dst, has answered. It returns an
	// error if there is no route, or when the context ends. It is safe at any time.
	Resolve(ctx context.Context, dst netip.Addr) error
}

// A Follower is a [Link] on a network interface, whose state may change.
type Follower interface {
	// Follow reports the interface's state, at first and after each change. It returns nil when
	// the link is closed or cannot be followed, and an error that matches ENODEV when the
	// interface has been deleted. One goroutine may call it, once.
	Follow(report func(LinkState)) error
}

// LinkState is the part of a link that may change.
type LinkState struct {
	// Up says that the interface is up and has a carrier.
	Up bool
	// Addrs are those of [LinkInfo.Addrs] that the link has now.
	Addrs []netip.Addr
	// MAC is the link's hardware address, if it has one.
	MAC net.HardwareAddr
}
