package udp

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// A hostAddr is an address that is configured on this host.
type hostAddr struct {
	prefix netip.Prefix
	iface  net.Interface
}

// A local is an address of a link, without a zone, and the interface that has it.
type local struct {
	addr  netip.Addr
	iface net.Interface
}

func hostAddrs() ([]hostAddr, error) {
	ifaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("udp: cannot list the network interfaces: %w", err)
	}
	var host []hostAddr
	for _, iface := range ifaces {
		addrs, err := iface.Addrs()
		if err != nil {
			continue // it has just been removed
		}
		for _, a := range addrs {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil {
				host = append(host, hostAddr{prefix, iface})
			}
		}
	}
	return host, nil
}

// has reports whether a socket can be bound to addr on account of h. A
// loopback interface answers for the whole of each of its IPv4 subnets.
func (h *hostAddr) has(addr netip.Addr) bool {
	if zone := addr.Zone(); zone != "" && zone != h.iface.Name && zone != strconv.Itoa(h.iface.Index) {
		return false
	}
	return h.prefix.Addr() == addr.WithZone("") ||
		addr.Is4() && h.iface.Flags&net.FlagLoopback != 0 && h.prefix.Contains(addr)
}

func findLocal(host []hostAddr, addr netip.Addr) (local, error) {
	addr = addr.Unmap()
	if !addr.IsValid() || addr.IsUnspecified() || addr.IsMulticast() {
		return local{}, fmt.Errorf("udp: %v cannot be a device's address, which peers send to and the ICRC covers: choose one of this host's (%s)", addr, listAddrs(host))
	}
	for _, h := range host {
		if !h.has(addr) {
			continue
		}
		if h.iface.Flags&net.FlagUp == 0 {
			return local{}, refusal.New(syscall.ENETDOWN, "udp: %v is on %s, which is down: run \"ip link set %[2]s up\"", addr, h.iface.Name)
		}
		return local{addr.WithZone(""), h.iface}, nil
	}
	if addr.IsLoopback() {
		return local{}, refusal.New(syscall.EADDRNOTAVAIL, "udp: this host lacks the address %v: bring the loopback interface up with \"ip link set lo up\"", addr)
	}
	return local{}, refusal.New(syscall.EADDRNOTAVAIL,
		"udp: this host lacks the address %v: choose one that it has (%s), add it with \"ip address add\", or use a TAP device, which can have any address",
		addr, listAddrs(host))
}

func listAddrs(host []hostAddr) string {
	const most = 8
	var names []string
	for _, h := range host[:min(len(host), most)] {
		names = append(names, h.prefix.Addr().String())
	}
	if len(host) > most {
		names = append(names, "...")
	}
	return strings.Join(names, ", ")
}
