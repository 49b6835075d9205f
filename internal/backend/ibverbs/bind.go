//go:build ibverbs && linux && cgo

package ibverbs

// #include <rdma/rdma_cma.h>
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// standIn returns the device's own address for one that means "this host", which Linux would not give to RoCE.
func (s *system) standIn(addr netip.Addr) netip.Addr {
	addr = addr.Unmap().WithZone("")
	i := slices.IndexFunc(s.info.Addrs, func(a netip.Addr) bool { return a.Is4() == addr.Is4() })
	if i >= 0 && (addr.IsUnspecified() || addr.IsLoopback() && !s.info.Addrs[i].IsLoopback()) {
		return s.info.Addrs[i]
	}
	return addr
}

const portTaken = "another ID is bound to that port"

// bind makes the library's ID, on an address of the device or on an unspecified one.
func (i *systemID) bind(addr netip.AddrPort) error {
	s, ifindex := i.system, 0
	if i.id != nil {
		return refusal.Invalid("the ID is bound already")
	}
	if !addr.Addr().Unmap().IsUnspecified() {
		addr = netip.AddrPortFrom(s.standIn(addr.Addr()), addr.Port())
		own, err := s.source(roce.Path{Dst: addr.Addr(), Src: addr.Addr()})
		if err != nil {
			return explained(err, hints{
				syscall.EADDRNOTAVAIL: fmt.Sprintf("%v is not this device's: the device's addresses are %v", addr.Addr(), s.info.Addrs),
			})
		}
		ifindex = own.ifindex
	}
	switch err := i.create(sockaddr(addr, ifindex)); {
	case errors.Is(err, syscall.EADDRINUSE), errors.Is(err, syscall.EADDRNOTAVAIL): // the latter if either address is unspecified
		return refusal.New(syscall.EADDRINUSE, portTaken)
	case err != nil:
		return explained(err, hints{syscall.EACCES: "a port below 1024 needs CAP_NET_BIND_SERVICE"})
	}
	s.cm.ids[i.id] = i
	i.local = addrPort(C.rdma_get_local_addr(i.id))

	err := i.setOption(C.RDMA_OPTION_ID_TOS, i.options.TrafficClass)
	if err == nil && i.transport == wire.RC {
		err = i.setOption(C.RDMA_OPTION_ID_ACK_TIMEOUT, i.options.AckTimeout)
	}
	return err
}

// create goes by rdma_create_ep, since rdma_create_id cannot be told of UC. Asked for
// a passive ID, that does no more than bind, and leaves the ID free to be either.
func (i *systemID) create(addr *C.struct_sockaddr) error {
	var pinner runtime.Pinner
	pinner.Pin(addr)
	defer pinner.Unpin()
	info := C.struct_rdma_addrinfo{
		ai_flags: C.RAI_PASSIVE, ai_qp_type: C.int(qpTypes[i.transport]), ai_port_space: portSpaces[i.transport],
		ai_src_addr: addr, ai_src_len: unix.SizeofSockaddrInet6,
	}
	if addr.sa_family == unix.AF_INET {
		info.ai_src_len = unix.SizeofSockaddrInet4
	}
	var id *C.struct_rdma_cm_id
	if result, errno := C.rdma_create_ep(&id, &info, nil, nil); result != 0 {
		return failure(result, errno)
	}
	if result, errno := C.rdma_migrate_id(id, i.system.cm.channel); result != 0 {
		C.rdma_destroy_id(id)
		return failure(result, errno)
	}
	i.id = id
	return nil
}

var portSpaces = map[wire.Transport]C.int{wire.RC: C.RDMA_PS_TCP, wire.UC: C.RDMA_PS_IB, wire.UD: C.RDMA_PS_UDP}

// setOption leaves the kernel's default for 0.
func (i *systemID) setOption(name C.int, value uint8) error {
	if value == 0 {
		return nil
	}
	result, errno := C.rdma_set_option(i.id, C.RDMA_OPTION_ID, name, unsafe.Pointer(&value), 1)
	return hints(nil).outcome(result, errno)
}

// onOurPort is false if the kernel has given the ID to another device, as it may on an unspecified address.
func (i *systemID) onOurPort() bool {
	return i.id.verbs != nil && i.id.port_num == i.system.port && C.GoString(C.ibv_get_device_name(i.id.verbs.device)) == i.system.info.Name
}

func (i *systemID) noteAddrs() {
	i.local, i.remote = addrPort(C.rdma_get_local_addr(i.id)), addrPort(C.rdma_get_peer_addr(i.id))
}

func (i *systemID) LocalAddr() netip.AddrPort {
	i.system.cm.mu.Lock()
	defer i.system.cm.mu.Unlock()
	return i.local
}

func (i *systemID) RemoteAddr() netip.AddrPort {
	i.system.cm.mu.Lock()
	defer i.system.cm.mu.Unlock()
	return i.remote
}

// networkOrder turns a port to or from the order that a socket address has.
func networkOrder(port uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, port))
}

// sockaddr gives a link-local address the interface as its scope.
func sockaddr(a netip.AddrPort, ifindex int) *C.struct_sockaddr {
	raw, addr := unsafe.Pointer(new(unix.RawSockaddrAny)), a.Addr().Unmap()
	if addr.Is4() {
		*(*unix.RawSockaddrInet4)(raw) = unix.RawSockaddrInet4{Family: unix.AF_INET, Port: networkOrder(a.Port()), Addr: addr.As4()}
		return (*C.struct_sockaddr)(raw)
	}
	if !addr.IsLinkLocalUnicast() {
		ifindex = 0
	}
	*(*unix.RawSockaddrInet6)(raw) = unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: networkOrder(a.Port()), Addr: addr.As16(), Scope_id: uint32(ifindex)}
	return (*C.struct_sockaddr)(raw)
}

func addrPort(a *C.struct_sockaddr) netip.AddrPort {
	switch a.sa_family {
	case unix.AF_INET:
		v4 := (*unix.RawSockaddrInet4)(unsafe.Pointer(a))
		return netip.AddrPortFrom(netip.AddrFrom4(v4.Addr), networkOrder(v4.Port))
	case unix.AF_INET6:
		v6 := (*unix.RawSockaddrInet6)(unsafe.Pointer(a))
		return netip.AddrPortFrom(netip.AddrFrom16(v6.Addr).Unmap(), networkOrder(v6.Port))
	}
	return netip.AddrPort{}
}
