// Package netif asks the kernel about the network interface beneath a link: its state, its
// addresses and its neighbours.
//
// Where the kernel cannot be asked, as on systems other than Linux, an interface never changes and
// every neighbour is taken to be there.
package netif

import (
	"net"
	"net/netip"
)

// A State is an interface at one moment.
type State struct {
	Up    bool // and it has a carrier
	MAC   net.HardwareAddr
	Addrs []netip.Addr // those that were asked about and that the host has, on any interface
}
