package udp

import (
	"encoding/binary"
	"net/netip"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/wire"
)

// A socket is a non-blocking descriptor on port 4791 of an address or a group.
type socket struct {
	fd      int
	addr    netip.Addr
	ifindex int
	gso     bool // the kernel will cut one send into several packets

	firstPeer netip.Addr    // of a unicast socket: the one peer that it serves itself
	usedAt    time.Duration // of a peer's socket: when it was last read or expected
}

type option struct{ level, name, value int }

// An unconnected socket that may not fragment sends IPv4 packets with DF set
// and ID 0, which is what makes the ICRC computable.
var (
	optionsIPv4 = []option{
		{unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO},
		{unix.SOL_IP, unix.IP_RECVTOS, 1},
		{unix.SOL_IP, unix.IP_RECVTTL, 1},
		{unix.SOL_IP, unix.IP_RECVERR, 1},
	}
	optionsIPv6 = []option{
		{unix.SOL_IPV6, unix.IPV6_V6ONLY, 1},
		{unix.SOL_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO},
		{unix.SOL_IPV6, unix.IPV6_RECVTCLASS, 1},
		{unix.SOL_IPV6, unix.IPV6_RECVHOPLIMIT, 1},
		{unix.SOL_IPV6, unix.IPV6_RECVERR, 1},
		{unix.SOL_UDP, unix.UDP_NO_CHECK6_RX, 1}, // RoCEv2 peers send no UDP checksum
	}
)

// newSocket returns a socket that is not yet bound.
func newSocket(addr netip.Addr, ifindex int, t tuning) (*socket, error) {
	family, options := unix.AF_INET6, optionsIPv6
	if addr.Is4() {
		family, options = unix.AF_INET, optionsIPv4
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	s := &socket{fd: fd, addr: addr, ifindex: ifindex}
	s.try(options...)
	s.try(option{unix.SOL_SOCKET, unix.SO_RCVBUF, t.buffer}, option{unix.SOL_SOCKET, unix.SO_SNDBUF, wantBuffer})
	if t.offload {
		s.gso = s.try(option{unix.SOL_UDP, unix.UDP_SEGMENT, 0})
		s.try(option{unix.SOL_UDP, unix.UDP_GRO, 1})
	}
	return s, nil
}

// openSocket binds a socket to a local address, or to a group that it then joins.
func openSocket(addr netip.Addr, ifindex int, t tuning) (*socket, error) {
	s, err := newSocket(addr, ifindex, t)
	if err != nil {
		return nil, err
	}
	if addr.IsMulticast() {
		err = s.bindGroup()
	} else {
		err = s.bindUnicast()
	}
	if err != nil {
		unix.Close(s.fd)
		return nil, err
	}
	return s, nil
}

// try sets options and reports whether the kernel took them all. Sandboxes
// that stand in for Linux lack some, and two links talk without any of them.
func (s *socket) try(options ...option) bool {
	all := true
	for _, o := range options {
		all = unix.SetsockoptInt(s.fd, o.level, o.name, o.value) == nil && all
	}
	return all
}

func (s *socket) bind() error { return unix.Bind(s.fd, s.endpoint(s.addr, wire.Port)) }

func (s *socket) endpoint(addr netip.Addr, port int) unix.Sockaddr {
	if addr.Is4() {
		return &unix.SockaddrInet4{Addr: addr.As4(), Port: port}
	}
	return &unix.SockaddrInet6{Addr: addr.As16(), Port: port, ZoneId: uint32(s.ifindex)}
}

// bindUnicast also names the interface for multicast, which then needs no route.
func (s *socket) bindUnicast() error {
	if err := s.bind(); err != nil {
		return err
	}
	if s.addr.Is4() {
		// As with try: QEMU's user mode lacks this, and Linux then goes by the bound address.
		_ = unix.SetsockoptIPMreqn(s.fd, unix.SOL_IP, unix.IP_MULTICAST_IF, &unix.IPMreqn{Address: s.addr.As4(), Ifindex: int32(s.ifindex)})
	} else {
		s.try(option{unix.SOL_IPV6, unix.IPV6_MULTICAST_IF, s.ifindex})
	}
	return nil
}

// bindGroup binds the group's own address, which any number of links can
// share. The wildcard address would clash with every link's unicast socket.
func (s *socket) bindGroup() error {
	s.try(option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}, option{unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, s.ifindex})
	if err := s.bind(); err != nil {
		return err
	}
	if s.addr.Is4() {
		return unix.SetsockoptIPMreqn(s.fd, unix.SOL_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreqn{Multiaddr: s.addr.As4(), Ifindex: int32(s.ifindex)})
	}
	return unix.SetsockoptIPv6Mreq(s.fd, unix.SOL_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: s.addr.As16(), Interface: uint32(s.ifindex)})
}

// A message is the kernel's struct mmsghdr.
type message struct {
	unix.Msghdr
	n uint32
}

// transfer calls sendmmsg or recvmmsg. Neither blocks, so the scheduler need not hear of them.
func (s *socket) transfer(call uintptr, messages []message, flags int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(s.fd), uintptr(unsafe.Pointer(&messages[0])), uintptr(len(messages)), uintptr(flags), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

var native = binary.NativeEndian

// A sockaddr is a struct sockaddr_in or sockaddr_in6.
type sockaddr [unix.SizeofSockaddrInet6]byte

// set makes it port 4791 of addr. The kernel reads the interface only for a link-local address.
func (a *sockaddr) set(addr netip.Addr, ifindex int) {
	binary.BigEndian.PutUint16(a[2:], wire.Port)
	if addr.Is4() {
		native.PutUint16(a[:], unix.AF_INET)
		*(*[4]byte)(a[4:]) = addr.As4()
		return
	}
	native.PutUint16(a[:], unix.AF_INET6)
	clear(a[4:8])
	*(*[16]byte)(a[8:]) = addr.As16()
	native.PutUint32(a[24:], uint32(ifindex))
}

func (a *sockaddr) get() (netip.Addr, uint16) {
	port := binary.BigEndian.Uint16(a[2:])
	if native.Uint16(a[:]) == unix.AF_INET {
		return netip.AddrFrom4([4]byte(a[4:])), port
	}
	return netip.AddrFrom16([16]byte(a[8:])), port
}

// An envelope is the storage for a message's address and control messages.
type envelope struct {
	_       [0]uintptr // aligns control
	control [160]byte
	peer    sockaddr
}

// attach points m at the envelope, with n bytes of control messages or of room for them.
func (e *envelope) attach(m *message, n int) {
	m.Name, m.Namelen, m.Control = &e.peer[0], uint32(len(e.peer)), &e.control[0]
	m.SetControllen(n)
}

// put adds a control message of n bytes at offset at, and returns its data and its end.
func (e *envelope) put(at int, level, kind int32, n int) (data []byte, end int) {
	h := (*unix.Cmsghdr)(unsafe.Pointer(&e.control[at]))
	h.Level, h.Type = level, kind
	h.SetLen(unix.CmsgLen(n))
	return e.control[at+unix.CmsgLen(0):][:n], at + unix.CmsgSpace(n)
}

// A controlKind is a control message's level and type.
type controlKind struct{ level, kind int32 }

// controls yields the control messages that the kernel wrote for m.
func (e *envelope) controls(m *message, yield func(controlKind, []byte)) {
	for at, end := 0, int(m.Controllen); at+unix.CmsgLen(0) <= end; {
		h := (*unix.Cmsghdr)(unsafe.Pointer(&e.control[at]))
		n := int(h.Len) - unix.CmsgLen(0)
		if n <= 0 || at+int(h.Len) > end {
			return
		}
		yield(controlKind{h.Level, h.Type}, e.control[at+unix.CmsgLen(0):][:n])
		at += unix.CmsgSpace(n)
	}
}
