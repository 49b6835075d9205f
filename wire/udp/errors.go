package udp

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/link/linkerr"
	"github.com/softrdma/softrdma/wire"
)

// Windows has numbers of its own for the errors of sockets.
const (
	wsaAddrInUse    = syscall.Errno(10048)
	wsaAddrNotAvail = syscall.Errno(10049)
)

const whoHasPort = `"ss -uapn sport = 4791" shows who; if it names no program, it is the rdma_rxe module`

var errLoopbackFull = refusal.New(syscall.EADDRINUSE,
	"udp: port 4791 is in use on all of 127.0.0.1 to 127.0.0.254 (%s): stop that, or use another network namespace or a TAP device", whoHasPort)

func inUse(err error) bool {
	return errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, wsaAddrInUse)
}

// bindError explains why port 4791 could not be had on an address that the host seems to have.
func bindError(addr netip.Addr, err error) error {
	absent := errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, wsaAddrNotAvail)
	switch {
	case inUse(err):
		return refusal.New(syscall.EADDRINUSE, "udp: port 4791 is in use on %v (%s): each device needs an address of its own, so stop that or choose another address", addr, whoHasPort)
	case absent && addr.Is6():
		return refusal.New(syscall.EADDRNOTAVAIL, "udp: %v is still tentative, or a duplicate: wait a second, or add the address with \"nodad\"", addr)
	case absent && runtime.GOOS == "darwin":
		return refusal.New(syscall.EADDRNOTAVAIL, "udp: this host lacks the address %v: add it with \"sudo ifconfig lo0 alias %[1]v\"", addr)
	}
	return fmt.Errorf("udp: cannot bind port 4791 on %v: %w", addr, err)
}

// whyNot explains a refusal by this host's kernel, or an ICMP error.
func whyNot(src, dst netip.Addr, err error) error {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return linkerr.ErrNoListener
	case errors.Is(err, syscall.EMSGSIZE):
		return linkerr.ErrTooLong
	case src.IsLoopback() && !dst.IsLoopback() && !dst.IsMulticast():
		return refusal.New(err, "the device's address %v reaches only this host: give it an address of the interface that leads there", src)
	case errors.Is(err, syscall.ENETUNREACH) && dst.Is6() && dst.IsMulticast():
		return refusal.New(err, "the interface of %v has no route for IPv6 multicast, as the loopback interface never has: use an IPv4 group or another interface", src)
	case errors.Is(err, syscall.ENETUNREACH):
		return refusal.New(err, "there is no route from %v: check the address, or add a route with \"ip route add\"", src)
	case errors.Is(err, syscall.EHOSTUNREACH):
		return linkerr.ErrUnreachable
	case errors.Is(err, syscall.EPERM), errors.Is(err, syscall.EACCES):
		return refusal.New(err, "a firewall or a route forbids it: allow UDP port 4791")
	}
	return err
}

func foreignSource(ip *wire.IP) error {
	if ip.SrcPort != wire.Port {
		return refusal.Invalid("a UDP link sends from port 4791 only, not %d: use a TAP device for other ports", ip.SrcPort)
	}
	return refusal.New(syscall.EADDRNOTAVAIL, "the source %v is not an address of the link: add it to the device's addresses", ip.Src)
}

func malformed(err error) error {
	return fmt.Errorf("udp: cannot send a packet: %w", err)
}
