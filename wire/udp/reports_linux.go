package udp

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/wire"
)

const (
	maxReports = 16
	// reportLife keeps old news from being taken for the cause of a new failure.
	reportLife = 10 * time.Second
	// maxErrorReads keeps a flood of ICMP errors from holding up a step.
	maxErrorReads = 256

	// The ICMP and ICMPv6 types for a hop limit that ran out.
	timeExceeded4 = 11
	timeExceeded6 = 3
)

// reports are errors that wait for a Send to return them, at most one for each destination.
type reports []report

type report struct {
	dst netip.Addr
	err error
	at  time.Time
}

func (r *reports) add(dst netip.Addr, err error) {
	*r = slices.DeleteFunc(*r, func(old report) bool { return old.dst == dst })
	if len(*r) == maxReports {
		*r = slices.Delete(*r, 0, 1)
	}
	*r = append(*r, report{dst, err, time.Now()})
}

func (r *reports) take() error {
	for len(*r) > 0 {
		first := (*r)[0]
		*r = slices.Delete(*r, 0, 1)
		if time.Since(first.at) < reportLife {
			return first.err
		}
	}
	return nil
}

// readErrors empties a socket's error queue, and reports whether it held ICMP
// errors. The others repeat what a system call has already returned.
func (d *sockets) readErrors(s *socket) (icmp bool) {
	m, e := d.errorMessage[:], &d.errorEnvelope
	for range maxErrorReads {
		e.attach(&m[0], len(e.control))
		if n, _ := s.transfer(unix.SYS_RECVMMSG, m, unix.MSG_ERRQUEUE); n == 0 {
			break
		}
		e.controls(&m[0], func(kind controlKind, data []byte) {
			if kind != (controlKind{unix.SOL_IP, unix.IP_RECVERR}) && kind != (controlKind{unix.SOL_IPV6, unix.IPV6_RECVERR}) {
				return
			}
			// data is a struct sock_extended_err.
			errno, origin, icmpType := unix.Errno(native.Uint32(data)), data[4], data[5]
			if origin == unix.SO_EE_ORIGIN_LOCAL {
				return
			}
			icmp = true
			dst, _ := e.peer.get()
			if origin == unix.SO_EE_ORIGIN_ICMP && icmpType == timeExceeded4 || origin == unix.SO_EE_ORIGIN_ICMP6 && icmpType == timeExceeded6 {
				d.reports.add(dst, &wire.SendError{Dst: dst, Err: errHopLimit})
			} else {
				d.reports.add(dst, sendError(s.addr, dst, errno))
			}
		})
	}
	return icmp
}

var errHopLimit = explain(unix.EHOSTUNREACH, "the hop limit ran out on the way: raise it in the address handle or the QP's path")
