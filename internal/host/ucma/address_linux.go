package ucma

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/internal/host/devfile"
)

// route consults the routing table, which may wait.
func (c *call) route(dst netip.Addr) (source netip.Addr) {
	if c.s.Route != nil && !dst.IsLoopback() && !dst.IsUnspecified() {
		c.unlocked(func() { source = c.s.Route(dst.Unmap()) })
	}
	return source
}

func (s *storage) ip() *devfile.Sockaddr { return (*devfile.Sockaddr)(s[:len(devfile.Sockaddr{})]) }

// size returns the length of the address's structure, or 0 for a family that rdma_cm does not have.
func (s *storage) size() uint16 {
	switch s.ip().Family() {
	case unix.AF_INET:
		return unix.SizeofSockaddrInet4
	case unix.AF_INET6:
		return unix.SizeofSockaddrInet6
	case unix.AF_IB:
		return uint16(binary.Size(sockaddrIB{}))
	}
	return 0
}

// check refuses an address whose stated length is not that of its family.
func (s *storage) check(size uint16) error {
	if size == 0 || size != s.size() {
		return refusal.Invalid("an address of family %d cannot have %d bytes", s.ip().Family(), size)
	}
	return nil
}

func decodeIP(s *devfile.Sockaddr) (netip.AddrPort, error) {
	switch s.Family() {
	case unix.AF_INET, unix.AF_INET6:
		return s.AddrPort(), nil
	case unix.AF_IB:
		return netip.AddrPort{}, refusal.Invalid("RoCE has no use for an AF_IB address: use IPv4 or IPv6")
	}
	return netip.AddrPort{}, refusal.Invalid("the address has family %d, and must be IPv4 or IPv6", s.Family())
}

func (c *call) bindIP(in *bindIP) error { return c.bindTo(in.ID, &in.Addr) }

func (c *call) bind(in *bind) error {
	if err := in.Addr.check(in.Size); err != nil {
		return err
	}
	if in.Addr.ip().Family() == unix.AF_IB {
		return c.bindIB(in)
	}
	return c.bindTo(in.ID, in.Addr.ip())
}

func (c *call) bindTo(handle uint32, sockaddr *devfile.Sockaddr) error {
	addr, err := decodeIP(sockaddr)
	if err != nil {
		return err
	}
	return c.distinguish(addr.Addr(), c.claimPort(handle, func(id *id) error { return id.Bind(addr) }))
}

// distinguish gives Linux's errno to the refusal of an address that the host has and no device does.
func (c *call) distinguish(addr netip.Addr, err error) error {
	_, taken := errors.AsType[*cm.PortError](err)
	if !taken && errors.Is(err, syscall.EADDRNOTAVAIL) && addr.IsValid() && c.s.host.Owner(addr) == nil && c.route(addr) == addr {
		return refusal.New(syscall.ENODEV, "%v", err)
	}
	return err
}

// bindIB takes what Linux takes on RoCE: only the addresses that name no device. Librdmacm binds to
// such an address once, to learn that the newer commands exist.
func (c *call) bindIB(in *bind) error {
	addr, _, err := devfile.Decode[sockaddrIB](in.Addr[:])
	if err != nil {
		return err
	}
	if gid := netip.AddrFrom16(addr.GID); !gid.IsUnspecified() && gid != netip.IPv6Loopback() {
		return refusal.New(syscall.ENODEV, "no InfiniBand device has the GID %v: on RoCE, bind to an IPv4 or IPv6 address", gid)
	}
	port := uint16(binary.BigEndian.Uint64(addr.Service[:]) & binary.BigEndian.Uint64(addr.ServiceMask[:]))
	return c.claimPort(in.ID, func(id *id) error {
		err := id.Bind(netip.AddrPortFrom(netip.IPv6Unspecified(), port))
		id.native = id.native || err == nil
		return err
	})
}

func (c *call) listen(in *idValue) error {
	return c.claimPort(in.ID, func(id *id) error {
		if id.Listening() {
			c.tolerate("the ID is listening already")
		}
		if err := id.Listen(int(int32(in.Value))); err != nil {
			return err
		}
		id.advertise()
		return nil
	})
}

// claimPort is [Channel.with] for an action that needs a port. As on Linux, the port of a program
// that has exited is free at once.
func (c *call) claimPort(handle uint32, action func(*id) error) error {
	err := c.with(handle, action)
	if _, taken := errors.AsType[*cm.PortError](err); taken {
		c.s.reap()
		err = c.with(handle, action)
	}
	return err
}

func (c *call) resolveAddr(in *resolveAddr) error {
	if err := in.Dst.check(in.DstSize); err != nil {
		return err
	}
	if err := in.Src.check(in.SrcSize); err != nil && in.SrcSize != 0 {
		return err
	}
	return c.resolveIP(&resolveIP{Src: *in.Src.ip(), Dst: *in.Dst.ip(), ID: in.ID, Timeout: in.Timeout})
}

func (c *call) resolveIP(in *resolveIP) error {
	var src netip.AddrPort
	dst, err := decodeIP(&in.Dst)
	if err == nil && in.Src.Family() != unix.AF_UNSPEC {
		src, err = decodeIP(&in.Src)
	}
	if err != nil {
		return err
	}
	routed := c.route(dst.Addr())
	return c.distinguish(src.Addr(), c.claimPort(in.ID, func(id *id) error {
		id.stayOnHost(dst.Addr())
		m, next, err := id.BeginResolve(src, dst, routed)
		if m != nil {
			id.seek(c.s.device(m), next, time.Duration(in.Timeout)*time.Millisecond)
		}
		return err
	}))
}

// seek ends the resolution of an address once the device's link has found its owner, or has given up.
func (id *id) seek(d Device, addr netip.Addr, timeout time.Duration) {
	s := id.ch.s
	if !d.NIC.Seeks(addr) || s.host.Owner(addr) != nil {
		id.EndResolve(nil)
		return
	}
	// On Linux a neighbour that is known needs no time at all, so programs get away with tiny timeouts.
	const leastPatience = 500 * time.Millisecond
	ctx, cancel := context.WithTimeout(context.Background(), max(timeout, leastPatience))
	id.stopSeeking = cancel
	go func() {
		defer cancel()
		err := d.NIC.Seek(ctx, addr)
		s.lock()
		defer s.unlock()
		id.EndResolve(err)
	}()
}

func (c *call) resolveRoute(in *idValue) error {
	if in.Value == 0 {
		c.tolerate("the timeout is 0")
	}
	return c.with(in.ID, (*id).ResolveRoute)
}
