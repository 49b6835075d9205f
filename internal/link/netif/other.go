//go:build !linux

package netif

import (
	"context"
	"net/netip"
)

// An Interface is one that never changes.
type Interface struct{}

// Open returns nil, which stands for an interface that never changes.
func Open(string) *Interface { return nil }

// Follow returns at once.
func (*Interface) Follow([]netip.Addr, func(State)) error { return nil }

// Resolve returns at once.
func (*Interface) Resolve(_ context.Context, _, _ netip.Addr) error { return nil }

// Close does nothing.
func (*Interface) Close() {}
