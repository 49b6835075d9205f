package nic

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

const (
	// reachableTime is how long an answer is believed, as in Linux's neighbour table.
	reachableTime = 30 * time.Second
	maxFound      = 4096
)

// found remembers when each destination last answered.
type found struct {
	mu sync.Mutex
	at map[netip.Addr]time.Duration
}

// Seeks reports whether Seek has anything to find out about dst. It needs no lock.
func (n *NIC) Seeks(dst netip.Addr) bool {
	dst = dst.Unmap()
	if _, able := n.link.(wire.Resolver); !able || dst.IsMulticast() || dst.IsUnspecified() || slices.Contains(n.Addrs(), dst) {
		return false
	}
	n.found.mu.Lock()
	defer n.found.mu.Unlock()
	at, known := n.found.at[dst]
	return !known || n.Now()-at > reachableTime
}

// Seek waits until the link has found the neighbour that packets for dst go to. If the context ends
// first, the errno is ETIMEDOUT. It must not be called with the lock.
func (n *NIC) Seek(ctx context.Context, dst netip.Addr) error {
	if dst = dst.Unmap(); !n.Seeks(dst) {
		return nil
	}
	switch err := n.link.(wire.Resolver).Resolve(ctx, dst); {
	case err != nil && ctx.Err() != nil:
		return refusal.New(syscall.ETIMEDOUT, "nobody answers for %v on %s: check the address, and that the peer is up", dst, n.info.Name)
	case err != nil:
		return &wire.SendError{Dst: dst, Err: err}
	}
	n.found.mu.Lock()
	defer n.found.mu.Unlock()
	if n.found.at == nil || len(n.found.at) >= maxFound {
		n.found.at = map[netip.Addr]time.Duration{}
	}
	n.found.at[dst] = n.Now()
	return nil
}
