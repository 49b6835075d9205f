package tap

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/softrdma/softrdma/internal/link/netif"
	"github.com/softrdma/softrdma/wire"
)

var (
	_ wire.Follower = (*Link)(nil)
	_ wire.Resolver = (*Link)(nil)
)

// Follow reports whether the kernel's end of the TAP is up. The link's addresses and MAC are its
// own, and never change. See [wire.Follower].
func (l *Link) Follow(report func(wire.LinkState)) error {
	if l.iface == nil {
		return nil
	}
	return l.iface.Follow(nil, func(s netif.State) { report(wire.LinkState{Up: s.Up, Addrs: l.info.Addrs, MAC: l.info.MAC}) })
}

// Resolve asks for the next hop to dst by ARP or neighbour discovery, unless its MAC is known.
// Another goroutine must be calling Wait and Receive. See [wire.Resolver].
func (l *Link) Resolve(ctx context.Context, dst netip.Addr) error {
	answer := make(chan error, 1)
	l.searches.set(answer, plain(dst))
	l.Wake()
	select {
	case err := <-answer:
		return err
	case <-ctx.Done():
		l.searches.set(answer, netip.Addr{})
		return ctx.Err()
	}
}

// searches are the calls of Resolve that wait for whoever next uses the host.
type searches struct {
	pending atomic.Bool
	mu      sync.Mutex
	waiting map[chan<- error]netip.Addr
}

// set starts a search or, given the zero address, ends it.
func (s *searches) set(answer chan<- error, dst netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = map[chan<- error]netip.Addr{}
	}
	if s.waiting[answer] = dst; !dst.IsValid() {
		delete(s.waiting, answer)
	}
	s.pending.Store(len(s.waiting) > 0)
}

// pursue answers the searches that have an answer, and has the host ask on behalf of the others.
func (s *searches) pursue(h *host) {
	if !s.pending.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for answer, dst := range s.waiting {
		hop, err := h.nextHop(dst)
		if err == nil {
			if _, known := h.resolve(hop, dst, nil); !known {
				continue
			}
		}
		answer <- err
		delete(s.waiting, answer)
	}
	s.pending.Store(len(s.waiting) > 0)
}
