package nic

import (
	"context"
	"net/netip"
	"slices"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// A resolver is a link that can tell whether anybody answers for an address, as ARP does.
type resolver interface {
	// Resolve returns nil once dst, or the router that leads to dst, has answered, and otherwise
	// the context's error. It is safe at any time.
	Resolve(ctx context.Context, dst netip.Addr) error
}

// Seeks reports whether Seek has anything to find out about dst. It needs no lock.
func (n *NIC) Seeks(dst netip.Addr) bool {
	_, able := n.link.(resolver)
	return able && !dst.IsMulticast() && !slices.Contains(n.Addrs(), dst.Unmap())
}

// Seek waits until the link has found the neighbour that packets for dst go to. If the context ends
// first, the errno is ETIMEDOUT. It must not be called with the lock.
func (n *NIC) Seek(ctx context.Context, dst netip.Addr) error {
	if !n.Seeks(dst) {
		return nil
	}
	err := n.link.(resolver).Resolve(ctx, dst.Unmap())
	if err != nil && ctx.Err() != nil {
		return refusal.New(syscall.ETIMEDOUT, "nobody answers for %v on %s: check the address, and that the peer is up", dst.Unmap(), n.info.Name)
	}
	return err
}
