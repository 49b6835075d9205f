package tap

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// configure readies the kernel's end of a TAP, and returns what that decides
// about the link. It changes the MTU only of a TAP that was just made.
func configure(config Config, made bool) (info wire.LinkInfo, err error) {
	name := config.Name
	link, err := netlink.LinkByName(name)
	if err != nil {
		return info, fmt.Errorf("tap: cannot read the settings of %s: %w", name, err)
	}
	attrs := link.Attrs()
	mtu := cmp.Or(config.MTU, attrs.MTU)
	switch {
	case made:
		if err := netlink.LinkSetMTU(link, mtu); err != nil {
			return info, fmt.Errorf("tap: cannot set the MTU of %s to %d: %w", name, mtu, err)
		}
	case mtu > attrs.MTU || mtu < minMTU:
		return info, fmt.Errorf("tap: the MTU of %s is only %d: raise it with \"sudo ip link set %[1]s mtu %[3]d\"", name, attrs.MTU, max(mtu, minMTU))
	}
	if config.VLAN == 0 {
		if err := checkAddrs(config.Addrs, attrs.Index, attrs.MasterIndex); err != nil {
			return info, err
		}
	}
	if attrs.Flags&net.FlagUp == 0 {
		if err := netlink.LinkSetUp(link); err != nil {
			return info, refusal.New(unix.ENETDOWN, "tap: %s is down and cannot be brought up (%v): run \"sudo ip link set %[1]s up\"", name, err)
		}
	}
	return wire.LinkInfo{Name: name, MTU: mtu, Window: window(attrs.TxQLen)}, nil
}

// window returns how much fits a TAP's queue, which counts frames whatever
// their size. A quarter is left for acknowledgements and other traffic.
func window(queueLen int) int { return min(queueLen*3/4*wire.PacketCost, 1<<20) }

// checkAddrs catches the usual mistake of giving both ends of a TAP one address.
func checkAddrs(own []netip.Prefix, indexes ...int) error {
	for _, index := range indexes {
		iface, err := net.InterfaceByIndex(index)
		if err != nil {
			continue // the TAP is in no bridge
		}
		addrs, _ := iface.Addrs() // without them there is nothing to check
		for _, a := range addrs {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil && owns(own, prefix.Addr()) {
				return refusal.New(unix.EADDRINUSE,
					"tap: %v is the kernel's address on %s: the device is another host on that network, so give it another address", prefix.Addr(), iface.Name)
			}
		}
	}
	return nil
}
