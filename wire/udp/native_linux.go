package udp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/link/linkerr"
	"github.com/softrdma/softrdma/internal/link/poll"
	"github.com/softrdma/softrdma/wire"
)

// maxGroups bounds the descriptors that multicast takes, one for each group.
const maxGroups = 1024

// sockets is the driver for Linux.
//
// Nearly every link has one socket, so the first is read and polled directly.
// The others, those of groups and peers included, are behind one epoll descriptor: however many
// they are, they add one system call to an empty Receive.
type sockets struct {
	poller  *poll.Poller
	unicast []*socket
	groups  map[netip.Addr]*socket
	epoll   int
	others  map[int32]*socket // what epoll watches, by descriptor
	peers   map[route]*socket
	tuning  tuning

	in      inbox
	out     outbox
	backlog backlog
	reports linkerr.Reports

	errorMessage  [1]message
	errorEnvelope envelope
	// failed is set by wait when the first socket has errors to be read.
	failed atomic.Bool
}

func openNative(locals []local, t tuning) (_ driver, err error) {
	d := &sockets{groups: map[netip.Addr]*socket{}, others: map[int32]*socket{}, peers: map[route]*socket{}, tuning: t}
	if d.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, fmt.Errorf("udp: %w", os.NewSyscallError("epoll_create1", err))
	}
	defer func() {
		if err != nil {
			_ = d.release()
		}
	}()
	for i, l := range locals {
		s, err := openSocket(l.addr, l.iface.Index, t)
		if err == nil && i > 0 {
			err = d.watch(s)
		}
		if err != nil {
			return nil, bindError(l.addr, err)
		}
		d.unicast = append(d.unicast, s)
	}
	if d.poller, err = poll.New(d.unicast[0].fd, d.epoll); err != nil {
		return nil, fmt.Errorf("udp: %w", err)
	}
	d.in.init()
	return d, nil
}

// watch adds a socket to the others, or else closes it.
func (d *sockets) watch(s *socket) error {
	if err := unix.EpollCtl(d.epoll, unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(s.fd)}); err != nil {
		unix.Close(s.fd)
		return os.NewSyscallError("epoll_ctl", err)
	}
	d.others[int32(s.fd)] = s
	return nil
}

// discard closes one of the others.
func (d *sockets) discard(s *socket) {
	// Closing is not enough while a child between fork and exec shares the socket.
	_ = unix.EpollCtl(d.epoll, unix.EPOLL_CTL_DEL, s.fd, nil)
	unix.Close(s.fd)
	delete(d.others, int32(s.fd))
}

// socketOf returns the socket of a unicast address, or nil if it is not the link's.
func (d *sockets) socketOf(addr netip.Addr) *socket {
	for _, s := range d.unicast {
		if s.addr == addr {
			return s
		}
	}
	return nil
}

func (d *sockets) buffer() int {
	n, err := unix.GetsockoptInt(d.unicast[0].fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	if err != nil {
		return 0
	}
	return n
}

// schedule tells wait when receive next has work that no descriptor shows.
func (d *sockets) schedule() {
	switch {
	case d.in.pending():
		d.poller.Schedule(0)
	case len(d.backlog.packets) > 0:
		d.poller.Schedule(d.backlog.retry)
	default:
		d.poller.Schedule(wire.Never)
	}
}

func (d *sockets) wait(timeout time.Duration) {
	if d.poller.Wait(timeout) {
		d.failed.Store(true)
	}
}

func (d *sockets) wake() { d.poller.Wake() }

func (d *sockets) join(group netip.Addr) error {
	if !d.poller.Enter() {
		return net.ErrClosed
	}
	defer d.poller.Exit()
	if d.groups[group] != nil {
		return nil
	}
	if len(d.groups) == maxGroups {
		return refusal.New(unix.ENOBUFS, "udp: cannot join %v: a link can be in %d groups, so leave one first", group, maxGroups)
	}
	via := max(0, slices.IndexFunc(d.unicast, func(s *socket) bool { return s.addr.Is4() == group.Is4() }))
	s, err := openSocket(group, d.unicast[via].ifindex, d.tuning)
	if err == nil {
		err = d.watch(s)
	}
	if err != nil {
		return fmt.Errorf("udp: cannot join %v: %w", group, err)
	}
	d.groups[group] = s
	return nil
}

func (d *sockets) leave(group netip.Addr) {
	if !d.poller.Enter() {
		return
	}
	defer d.poller.Exit()
	if s := d.groups[group]; s != nil {
		d.discard(s)
		delete(d.groups, group)
	}
}

func (d *sockets) close() error { return d.poller.Close(d.release) }

func (d *sockets) release() error {
	err := unix.Close(d.epoll)
	for _, s := range d.unicast {
		err = errors.Join(err, unix.Close(s.fd))
	}
	for _, s := range d.peers {
		err = errors.Join(err, unix.Close(s.fd))
	}
	for _, s := range d.groups {
		err = errors.Join(err, unix.Close(s.fd))
	}
	return err
}
