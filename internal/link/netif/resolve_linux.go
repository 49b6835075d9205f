package netif

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

const (
	// The kernel's table is read again after firstPause, and then after twice as long each time.
	firstPause, longestPause = 200 * time.Microsecond, 50 * time.Millisecond
	// knockAgain is less than the 3 s after which the kernel stops asking for a neighbour.
	knockAgain  = time.Second
	discardPort = 9
)

// Resolve waits until the kernel knows the MAC of the next hop from src to dst.
func (i *Interface) Resolve(ctx context.Context, src, dst netip.Addr) error {
	if i == nil {
		return nil
	}
	var knocked time.Time
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		var known bool
		switch err := i.ask(func(kernel *netlink.Handle) (err error) { known, err = i.knows(kernel, src, dst); return err }); {
		case errors.Is(err, unix.ENETUNREACH), errors.Is(err, unix.EHOSTUNREACH):
			return refusal.New(err, "there is no route from %v to %v: check the address, or add a route with \"ip route add\"", src, dst)
		case errors.Is(err, netlink.ErrDumpInterrupted):
		case known || err != nil: // if the kernel will not say, the packets will tell
			return nil
		}
		if time.Since(knocked) >= knockAgain {
			i.knock(src, dst)
			knocked = time.Now()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// knows reports whether a packet for dst could leave at once.
func (i *Interface) knows(kernel *netlink.Handle, src, dst netip.Addr) (bool, error) {
	options := netlink.RouteGetOptions{SrcAddr: src.AsSlice()}
	if dst.IsLinkLocalUnicast() {
		options.OifIndex = i.index
	}
	routes, err := kernel.RouteGetWithOptions(dst.AsSlice(), &options)
	if err != nil || len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST || routes[0].Via != nil {
		return true, err
	}
	link, err := kernel.LinkByIndex(routes[0].LinkIndex)
	if err != nil || link.Attrs().RawFlags&(unix.IFF_NOARP|unix.IFF_LOOPBACK|unix.IFF_POINTOPOINT) != 0 {
		return true, err
	}
	hop := routes[0].Gw
	if hop == nil {
		hop = dst.AsSlice()
	}
	const usable = netlink.NUD_PERMANENT | netlink.NUD_NOARP | netlink.NUD_REACHABLE | netlink.NUD_STALE | netlink.NUD_DELAY | netlink.NUD_PROBE
	neighbours, err := kernel.NeighList(routes[0].LinkIndex, routes[0].Family)
	return slices.ContainsFunc(neighbours, func(n netlink.Neigh) bool { return n.IP.Equal(hop) && n.State&usable != 0 }), err
}

// knock makes the kernel ask for a neighbour. The only way that needs no privilege is to send
// something there, so an empty datagram goes to the discard port.
func (i *Interface) knock(src, dst netip.Addr) {
	endpoint := func(addr netip.Addr, port uint16) *net.UDPAddr {
		if addr.IsLinkLocalUnicast() {
			addr = addr.WithZone(strconv.Itoa(i.index))
		}
		return net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, port))
	}
	if conn, err := net.DialUDP("udp", endpoint(src, 0), endpoint(dst, discardPort)); err == nil {
		_, _ = conn.Write(nil) // the table shows what came of it
		conn.Close()
	}
}
