package netif

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// An Interface is a network interface. Its sockets stay in the network namespace that it was
// opened in. A nil Interface never changes.
type Interface struct {
	name    string
	index   int
	notices *os.File // readable when any interface or address has changed

	mu     sync.Mutex
	kernel *netlink.Handle // nil after Close
}

// Open returns the interface with a name, or nil if the kernel cannot be asked about it.
func Open(name string) *Interface {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil
	}
	err = unix.Bind(fd, &unix.SockaddrNetlink{Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR})
	i := &Interface{name: name, notices: os.NewFile(uintptr(fd), "netlink")}
	if err == nil {
		i.kernel, err = netlink.NewHandle(unix.NETLINK_ROUTE)
	}
	var link netlink.Link
	if err == nil {
		link, err = i.kernel.LinkByName(name)
	}
	if err != nil {
		i.Close()
		return nil
	}
	i.index = link.Attrs().Index
	return i
}

// Close ends Follow and Resolve. It may be called more than once.
func (i *Interface) Close() {
	if i == nil {
		return
	}
	i.notices.Close()
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.kernel != nil {
		i.kernel.Close()
		i.kernel = nil
	}
}

// ask puts questions to the kernel, unless the interface is closed.
func (i *Interface) ask(questions func(*netlink.Handle) error) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.kernel == nil {
		return net.ErrClosed
	}
	return questions(i.kernel)
}

// Follow reports the state, at first and after each change. It returns nil after Close, and an
// error with ENODEV once the interface has been deleted.
func (i *Interface) Follow(addrs []netip.Addr, report func(State)) error {
	if i == nil {
		return nil
	}
	// Notices are lost when many come at once, so a notice only says when to look again.
	for {
		state, err := i.state(addrs)
		if _, deleted := errors.AsType[netlink.LinkNotFoundError](err); deleted {
			return refusal.New(unix.ENODEV, "its interface %s has been deleted", i.name)
		}
		if err == nil { // otherwise a change cut the listing short, and its notice is waiting
			report(state)
		}
		if !i.awaitNotices() {
			return nil
		}
	}
}

// awaitNotices waits for a notice, discards all that there are, and reports whether the interface is open.
func (i *Interface) awaitNotices() bool {
	conn, err := i.notices.SyscallConn()
	return err == nil && conn.Read(func(fd uintptr) (noticed bool) {
		for {
			if _, err := unix.Read(int(fd), make([]byte, 1)); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return noticed
			}
			noticed = true
		}
	}) == nil
}

func (i *Interface) state(wanted []netip.Addr) (state State, err error) {
	err = i.ask(func(kernel *netlink.Handle) error {
		link, err := kernel.LinkByIndex(i.index)
		if err != nil {
			return err
		}
		const working = unix.IFF_UP | unix.IFF_LOWER_UP
		state.Up, state.MAC = link.Attrs().RawFlags&working == working, link.Attrs().HardwareAddr
		if len(wanted) == 0 {
			return nil
		}
		present, err := kernel.AddrList(nil, netlink.FAMILY_ALL)
		for _, addr := range wanted {
			if slices.ContainsFunc(present, func(a netlink.Addr) bool { return provides(a, addr) }) {
				state.Addrs = append(state.Addrs, addr)
			}
		}
		return err
	})
	return state, err
}

// provides reports whether a configured address lets a socket use addr. The loopback interface
// answers for the whole of each of its IPv4 subnets.
func provides(configured netlink.Addr, addr netip.Addr) bool {
	const loopbackIndex = 1
	if configured.LinkIndex == loopbackIndex && addr.Is4() {
		return configured.Contains(addr.AsSlice())
	}
	return configured.IP.Equal(addr.AsSlice()) && configured.Flags&unix.IFA_F_TENTATIVE == 0
}
