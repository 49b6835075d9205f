package udp

import (
	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/link/linkerr"
	"github.com/softrdma/softrdma/wire"
)

const (
	// maxErrorReads keeps a flood of ICMP errors from holding up a step.
	maxErrorReads = 256

	// The ICMP and ICMPv6 types for a hop limit that ran out.
	timeExceeded4 = 11
	timeExceeded6 = 3
)

// report keeps, for a Send to return, the reason why a packet was dropped.
func (d *sockets) report(packet []byte, err error) {
	d.reports.Add(d.poller.Now(), wire.Destination(packet), err)
}

// readErrors empties a socket's error queue, and keeps the ICMP errors.
// The others repeat what a system call has already returned.
func (d *sockets) readErrors(s *socket) {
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
			dst, _ := e.peer.get()
			if origin == unix.SO_EE_ORIGIN_ICMP && icmpType == timeExceeded4 || origin == unix.SO_EE_ORIGIN_ICMP6 && icmpType == timeExceeded6 {
				d.reports.Add(d.poller.Now(), dst, linkerr.ErrHopLimit)
			} else {
				d.reports.Add(d.poller.Now(), dst, whyNot(s.addr, dst, errno))
			}
		})
	}
}
