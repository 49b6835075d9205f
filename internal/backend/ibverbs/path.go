//go:build ibverbs && linux && cgo

package ibverbs

// #include "system.h"
import "C"

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"unsafe"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/route"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/roce"
)

// A gid is an address of the port that speaks RoCEv2.
type gid struct {
	addr           netip.Addr
	index, ifindex int
}

func toGID(addr netip.Addr) C.union_ibv_gid  { return addr.As16() }
func fromGID(raw C.union_ibv_gid) netip.Addr { return netip.AddrFrom16(raw).Unmap() }

// choosePort takes the wanted port or, if that is 0, the first that is active, or else the first that has addresses.
func (s *system) choosePort(wanted, ports int) error {
	if wanted > ports {
		return refusal.New(syscall.ENODEV, "it has no port %d: its last is %d", wanted, ports)
	}
	var failures []error
	for port := C.uint8_t(max(wanted, 1)); port != 0 && int(port) <= cmp.Or(wanted, ports); port++ {
		attr, gids, err := s.queryPort(port)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		active := attr.state == C.IBV_PORT_ACTIVE
		if s.port == 0 || active {
			s.port, s.info.MTU, s.info.Addrs = port, size.MTUBytes(uint8(attr.active_mtu)), addrsOf(gids)
		}
		if active {
			break
		}
	}
	if s.port == 0 {
		return cmp.Or(errors.Join(failures...), refusal.New(syscall.ENODEV, "it has no port"))
	}
	return nil
}

// queryPort gives the GIDs as they are now: IPv4 first, and link-local last.
func (s *system) queryPort(port C.uint8_t) (attr C.struct_ibv_port_attr, gids []gid, err error) {
	if err := check("query port", C.sys_query_port(s.context, port, &attr), nil); err != nil {
		return attr, nil, err
	}
	if attr.link_layer != C.IBV_LINK_LAYER_ETHERNET {
		return attr, nil, refusal.New(syscall.EOPNOTSUPP, "port %d is InfiniBand: only RoCE, on Ethernet, is supported", port)
	}
	// The table has the entries of all ports, and a call with too little room for them fails.
	table := make([]C.struct_ibv_gid_entry, 16)
	n := C.ibv_query_gid_table(s.context, &table[0], C.size_t(len(table)), 0)
	for n < 0 && len(table) < 1<<16 {
		table = make([]C.struct_ibv_gid_entry, 16*len(table))
		n = C.ibv_query_gid_table(s.context, &table[0], C.size_t(len(table)), 0)
	}
	if n < 0 {
		return attr, nil, check("query GIDs", C.int(n), nil)
	}
	for _, e := range table[:n] {
		if e.port_num == C.uint32_t(port) && e.gid_type == C.IBV_GID_TYPE_ROCE_V2 {
			gids = append(gids, gid{fromGID(e.gid), int(e.gid_index), int(e.ndev_ifindex)})
		}
	}
	if len(gids) == 0 {
		return attr, nil, refusal.New(syscall.EADDRNOTAVAIL, "port %d has no GID for RoCEv2: bring its network interface up, with an IP address", port)
	}
	slices.SortStableFunc(gids, func(a, b gid) int { return cmp.Compare(a.rank(), b.rank()) })
	return attr, gids, nil
}

func (g gid) rank() int {
	if g.addr.IsLinkLocalUnicast() {
		return 1000 + g.addr.BitLen()
	}
	return g.addr.BitLen()
}

func addrsOf(gids []gid) (addrs []netip.Addr) {
	for _, g := range gids {
		if !slices.Contains(addrs, g.addr) { // VLANs of one port may share an address
			addrs = append(addrs, g.addr)
		}
	}
	return addrs
}

// source returns the GID that a path leaves from. Unless the path names it, the route chooses.
func (s *system) source(p roce.Path) (gid, error) {
	dst, src := p.Dst.Unmap().WithZone(""), p.Src.Unmap().WithZone("")
	if !dst.IsValid() || dst.IsUnspecified() {
		return gid{}, refusal.Invalid("the path has no destination: RoCE needs the peer's IP address (its GID)")
	}
	_, gids, err := s.queryPort(s.port)
	if err != nil {
		return gid{}, err
	}
	if src.IsValid() {
		i := slices.IndexFunc(gids, func(g gid) bool { return g.addr == src })
		switch {
		case i < 0:
			return gid{}, refusal.New(syscall.EADDRNOTAVAIL, "the path's source %v is not an address of the device, which has %v", src, addrsOf(gids))
		case src.Is4() != dst.Is4():
			return gid{}, refusal.Invalid("the path from %v mixes IPv4 and IPv6: choose a source of the destination's family", p)
		}
		return gids[i], nil
	}
	for _, suits := range []func(gid) bool{
		func(g gid) bool { return g.addr == dst },
		func(g gid) bool {
			return g.addr.Is4() == dst.Is4() && g.addr.IsLinkLocalUnicast() == dst.IsLinkLocalUnicast()
		},
		func(g gid) bool { return g.addr.Is4() == dst.Is4() },
	} {
		suitable := slices.DeleteFunc(slices.Clone(gids), func(g gid) bool { return !suits(g) })
		if addrs := addrsOf(suitable); len(addrs) > 0 {
			chosen := addrs[route.Choose(addrs, dst)]
			return suitable[slices.IndexFunc(suitable, func(g gid) bool { return g.addr == chosen })], nil
		}
	}
	return gid{}, refusal.New(syscall.ENETUNREACH, "the device has no address of the same family as %v: it has %v", dst, addrsOf(gids))
}

// vector returns a path as the library wants it.
func (s *system) vector(p roce.Path) (C.struct_ibv_ah_attr, error) {
	src, err := s.source(p)
	if err != nil {
		return C.struct_ibv_ah_attr{}, err
	}
	return C.struct_ibv_ah_attr{is_global: 1, port_num: s.port, grh: C.struct_ibv_global_route{
		dgid: toGID(p.Dst), sgid_index: C.uint8_t(src.index), flow_label: C.uint32_t(p.FlowLabel & 0xfffff),
		hop_limit: C.uint8_t(cmp.Or(p.HopLimit, 64)), traffic_class: C.uint8_t(p.TrafficClass),
	}}, nil
}

// path undoes vector.
func (s *system) path(v *C.struct_ibv_ah_attr) roce.Path {
	g := &v.grh
	if fromGID(g.dgid).IsUnspecified() {
		return roce.Path{}
	}
	p := roce.Path{Dst: fromGID(g.dgid), TrafficClass: uint8(g.traffic_class), HopLimit: uint8(g.hop_limit), FlowLabel: uint32(g.flow_label)}
	var src C.union_ibv_gid
	if C.ibv_query_gid(s.context, s.port, C.int(g.sgid_index), &src) == 0 {
		p.Src = fromGID(src)
	}
	return p
}

// pathHints explain the failures of the kernel's search for the next hop.
func pathHints(p roce.Path) hints {
	silent := p.Dst.String() + " does not answer ARP or neighbour discovery: the peer must be up first"
	noRoute := "the device's network interface has no route to " + p.Dst.String()
	return hints{syscall.ETIMEDOUT: silent, syscall.EHOSTUNREACH: silent, syscall.ENETUNREACH: noRoute, syscall.ENODEV: noRoute}
}

type systemAH struct {
	systemObject
	ah *C.struct_ibv_ah
}

func (p *systemPD) CreateAH(path roce.Path) (handle backend.AH, err error) {
	err = p.makeChild(func() error {
		vector, err := p.system.vector(path)
		if err != nil {
			return err
		}
		ah, err := C.ibv_create_ah(p.pd, &vector)
		if ah == nil {
			return refused("create address handle", err, pathHints(path))
		}
		a := &systemAH{ah: ah}
		p.system.add(&a.systemObject, unsafe.Pointer(ah), func() error { return check("close address handle", C.ibv_destroy_ah(ah), nil) })
		handle = a
		return nil
	})
	return handle, err
}
