//go:build ibverbs && linux && cgo

package ibverbs

// #include "system.h"
import "C"

import (
	"fmt"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// Attach also makes the host a member of the group. The library's call only steers
// packets to the QP: with no membership, neither switches nor the interface let them in.
func (q *systemQP) Attach(group netip.Addr) error {
	group = group.Unmap().WithZone("")
	return q.locked(func() error {
		switch _, attached := q.groups[group]; {
		case q.config.Transport != wire.UD:
			return refusal.Invalid("attach QP %#06x to %v: only UD has multicast", q.number, group)
		case !group.IsMulticast():
			return refusal.Invalid("attach QP %#06x to %v: that is not a multicast address", q.number, group)
		case attached:
			return nil
		}
		src, err := q.system.source(roce.Path{Dst: group})
		if err != nil {
			return err
		}
		socket, err := join(group, src.ifindex)
		if err != nil {
			return fmt.Errorf("attach QP %#06x: join %v: %w", q.number, group, err)
		}
		raw := toGID(group)
		err = check(fmt.Sprintf("attach QP %#06x to %v", q.number, group), C.ibv_attach_mcast(q.qp, &raw, 0),
			hints{syscall.ENOMEM: "the device has its limit of groups, or of QPs in this one"})
		if err != nil {
			_ = unix.Close(socket)
			return err
		}
		q.groups[group] = socket
		return nil
	})
}

// join returns a socket that keeps an interface in a group, and receives nothing itself.
func join(group netip.Addr, ifindex int) (int, error) {
	family := unix.AF_INET6
	if group.Is4() {
		family = unix.AF_INET
	}
	socket, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if group.Is4() {
		err = unix.SetsockoptIPMreqn(socket, unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(ifindex)})
	} else {
		err = unix.SetsockoptIPv6Mreq(socket, unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(ifindex)})
	}
	if err != nil {
		_ = unix.Close(socket)
		return -1, err
	}
	return socket, nil
}

func (q *systemQP) Detach(group netip.Addr) error {
	return q.locked(func() error { return q.detach(group.Unmap().WithZone("")) })
}

func (q *systemQP) detach(group netip.Addr) error {
	socket, attached := q.groups[group]
	if !attached {
		return refusal.Invalid("detach QP %#06x from %v: it is not attached", q.number, group)
	}
	raw := toGID(group)
	if err := check(fmt.Sprintf("detach QP %#06x from %v", q.number, group), C.ibv_detach_mcast(q.qp, &raw, 0), nil); err != nil {
		return err
	}
	delete(q.groups, group)
	return unix.Close(socket)
}
