// Package linkerr holds what the links share in saying why a packet did not arrive.
package linkerr

import (
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// What ICMP errors mean. Each wraps the errno that Linux gives for it.
var (
	ErrNoListener  = refusal.New(syscall.ECONNREFUSED, "nothing listens on UDP port 4791 there: start the peer, or check its address")
	ErrTooLong     = refusal.New(syscall.EMSGSIZE, "the packet is longer than the path allows: lower the link's MTU or the QP's path MTU")
	ErrHopLimit    = refusal.New(syscall.EHOSTUNREACH, "the hop limit ran out on the way: raise it in the address handle or the QP's path")
	ErrUnreachable = refusal.New(syscall.EHOSTUNREACH,
		"the host does not answer or the way to it is barred: check with ping that it is up, and that firewalls pass UDP port 4791")
)

const (
	maxReports = 16
	// reportLife keeps old news from being taken for the cause of a new failure.
	reportLife = 10 * time.Second
)

// Reports are errors that wait for a Send to return them, at most one for each
// destination. Their times are on any one clock.
type Reports struct{ queue []report }

type report struct {
	dst netip.Addr
	err error
	at  time.Duration
}

// Add records why dst cannot be reached. The zero dst stands for the whole
// link. If too many errors wait, the oldest is forgotten.
func (r *Reports) Add(now time.Duration, dst netip.Addr, err error) {
	r.Forget(dst)
	if len(r.queue) == maxReports {
		r.queue = slices.Delete(r.queue, 0, 1)
	}
	r.queue = append(r.queue, report{dst, err, now})
}

// Forget withdraws the error about dst, if one waits.
func (r *Reports) Forget(dst netip.Addr) {
	r.queue = slices.DeleteFunc(r.queue, func(old report) bool { return old.dst == dst })
}

// Empty reports whether no error waits.
func (r *Reports) Empty() bool { return len(r.queue) == 0 }

// Take removes the oldest error that is still news and returns it, as a
// [*wire.SendError] if it has a destination. It returns nil if there is none.
func (r *Reports) Take(now time.Duration) error {
	for !r.Empty() {
		first := r.queue[0]
		r.queue = slices.Delete(r.queue, 0, 1)
		switch {
		case now-first.at >= reportLife:
		case first.dst.IsValid():
			return &wire.SendError{Dst: first.dst, Err: first.err}
		default:
			return first.err
		}
	}
	return nil
}
