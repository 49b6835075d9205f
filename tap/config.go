package tap

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/softrdma/softrdma/wire"
)

// Config describes a link. Only Addrs must be set.
type Config struct {
	// Name is the TAP device's. The default is a new device: softrdma0, softrdma1, ...
	Name string
	// Addrs are the link's own addresses, each with the length of its subnet.
	Addrs []netip.Prefix
	// Gateways lead to everything outside those subnets: at most one for IPv4
	// and one for IPv6.
	Gateways []netip.Addr
	// Neighbours gives the MACs of hosts that do not answer ARP or neighbour discovery.
	Neighbours map[netip.Addr]net.HardwareAddr
	// VLAN is the 802.1Q tag of every frame, from 1 to 4094. 0 means untagged.
	VLAN int
	// MTU is the length of the largest IP packet. The default is the
	// interface's, and for a new device 1500.
	MTU int
	// NoOffload hands the kernel each packet by itself, exactly as it was made. That is several times slower, but a capture
	// or a firewall on this host then meets packets and not runs of them. "ip link set NAME gso_max_segs 1" does the same.
	NoOffload bool
}

const (
	maxNameLen = 15
	maxVLAN    = 4094
	minMTU     = wire.MinMTU + wire.MaxOverhead
	maxMTU     = 1<<16 - 1 - untaggedLen
)

// plain returns addr as packets have it.
func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// isHost reports whether addr can be that of a host on an Ethernet.
func isHost(addr netip.Addr) bool {
	return !addr.Is4In6() && (addr.IsGlobalUnicast() || addr.IsLinkLocalUnicast())
}

// checked returns a valid copy that shares nothing with c.
func (c Config) checked() (Config, error) {
	switch {
	case len(c.Name) > maxNameLen || c.Name == "." || c.Name == ".." || strings.ContainsFunc(c.Name, badInName):
		return c, fmt.Errorf("tap: %q cannot name an interface: use at most %d ASCII characters, without spaces, '/', ':' or '%%'", c.Name, maxNameLen)
	case c.VLAN < 0 || c.VLAN > maxVLAN:
		return c, fmt.Errorf("tap: VLAN %d is out of range: use 1 to %d, or 0 for none", c.VLAN, maxVLAN)
	case c.MTU != 0 && (c.MTU < minMTU || c.MTU > maxMTU):
		return c, fmt.Errorf("tap: MTU %d is out of range: use %d to %d", c.MTU, minMTU, maxMTU)
	case len(c.Addrs) == 0:
		return c, errors.New("tap: the device needs an address of its own, such as 198.18.0.2/24")
	}
	c.Addrs, c.Gateways = slices.Clone(c.Addrs), slices.Clone(c.Gateways)
	for i, prefix := range c.Addrs {
		switch addr := prefix.Addr(); {
		case !prefix.IsValid() || !isHost(addr):
			return c, fmt.Errorf("tap: %v cannot be an address on an Ethernet: use one such as 198.18.0.2/24", prefix)
		case owns(c.Addrs[:i], addr):
			return c, fmt.Errorf("tap: address %v is given twice", addr)
		}
	}
	for i, gateway := range c.Gateways {
		gateway = plain(gateway)
		switch c.Gateways[i] = gateway; {
		case !isHost(gateway) || owns(c.Addrs, gateway):
			return c, fmt.Errorf("tap: %v cannot be the gateway: give the address of a router", gateway)
		case !onLink(c.Addrs, gateway):
			return c, fmt.Errorf("tap: gateway %v is in none of the subnets %v: correct it, or shorten a prefix", gateway, c.Addrs)
		case slices.ContainsFunc(c.Gateways[:i], sameFamily(gateway)):
			return c, fmt.Errorf("tap: %v is a second gateway: give at most one for IPv4 and one for IPv6", gateway)
		}
	}
	given := c.Neighbours
	c.Neighbours = make(map[netip.Addr]net.HardwareAddr, len(given))
	for addr, at := range given {
		switch addr = plain(addr); {
		case len(at) != len(mac{}) || !mac(at).isHost():
			return c, fmt.Errorf("tap: %q cannot be the MAC of %v: give six bytes, the first of them even", at, addr)
		case !isHost(addr) || !onLink(c.Addrs, addr):
			return c, fmt.Errorf("tap: neighbour %v is in none of the subnets %v: correct it, or shorten a prefix", addr, c.Addrs)
		}
		c.Neighbours[addr] = slices.Clone(at)
	}
	return c, nil
}

func badInName(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("/:%", r) }

func owns(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// onLink reports whether addr is reached without a gateway.
func onLink(prefixes []netip.Prefix, addr netip.Addr) bool {
	return addr.IsLinkLocalUnicast() || slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func sameFamily(a netip.Addr) func(netip.Addr) bool {
	return func(b netip.Addr) bool { return a.Is4() == b.Is4() }
}
