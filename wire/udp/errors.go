package udp

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"syscall"

	"github.com/softrdma/softrdma/wire"
)

// An explained error says what to do in place of what its cause says.
type explained struct {
	cause error
	text  string
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }

func explain(cause error, format string, args ...any) error {
	return &explained{cause, fmt.Sprintf(format, args...)}
}

// Windows has numbers of its own for the errors of sockets.
const (
	wsaAddrInUse    = syscall.Errno(10048)
	wsaAddrNotAvail = syscall.Errno(10049)
)

const whoHasPort = `"ss -uapn sport = 4791" shows who; if it names no program, it is the rdma_rxe module`

var errLoopbackFull = explain(syscall.EADDRINUSE,
	"udp: port 4791 is in use on all of 127.0.0.1 to 127.0.0.254 (%s): stop that, or use another network namespace or a TAP device", whoHasPort)

func inUse(err error) bool {
	return errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, wsaAddrInUse)
}

// bindError explains why port 4791 could not be had on an address that the host seems to have.
func bindError(addr netip.Addr, err error) error {
	absent := errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, wsaAddrNotAvail)
	switch {
	case inUse(err):
		return explain(syscall.EADDRINUSE, "udp: port 4791 is in use on %v (%s): each device needs an address of its own, so stop that or choose another address", addr, whoHasPort)
	case absent && addr.Is6():
		return explain(syscall.EADDRNOTAVAIL, "udp: %v is still tentative, or a duplicate: wait a second, or add the address with \"nodad\"", addr)
	case absent && runtime.GOOS == "darwin":
		return explain(syscall.EADDRNOTAVAIL, "udp: this host lacks the address %v: add it with \"sudo ifconfig lo0 alias %[1]v\"", addr)
	}
	return fmt.Errorf("udp: cannot bind port 4791 on %v: %w", addr, err)
}

// sendError explains a refusal by this host's kernel, or an ICMP error.
func sendError(src, dst netip.Addr, err error) *wire.SendError {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		err = explain(err, "nothing listens on UDP port 4791 there: start the peer, or check its address")
	case errors.Is(err, syscall.EMSGSIZE):
		err = explain(err, "the packet is longer than the path allows: lower the link's MTU or the QP's path MTU")
	case src.IsLoopback() && !dst.IsLoopback() && !dst.IsMulticast():
		err = explain(err, "the device's address %v reaches only this host: give it an address of the interface that leads there", src)
	case errors.Is(err, syscall.ENETUNREACH) && dst.Is6() && dst.IsMulticast():
		err = explain(err, "the interface of %v has no route for IPv6 multicast, as the loopback interface never has: use an IPv4 group or another interface", src)
	case errors.Is(err, syscall.ENETUNREACH):
		err = explain(err, "there is no route from %v: check the address, or add a route with \"ip route add\"", src)
	case errors.Is(err, syscall.EHOSTUNREACH):
		err = explain(err, "the host does not answer or the way to it is barred: check with ping that it is up, and that firewalls pass UDP port 4791")
	case errors.Is(err, syscall.EPERM), errors.Is(err, syscall.EACCES):
		err = explain(err, "a firewall or a route forbids it: allow UDP port 4791")
	}
	return &wire.SendError{Dst: dst, Err: err}
}

func foreignSource(ip *wire.IP) *wire.SendError {
	if ip.SrcPort != wire.Port {
		return &wire.SendError{Dst: ip.Dst, Err: explain(syscall.EINVAL, "a UDP link sends from port 4791 only, not %d: use a TAP device for other ports", ip.SrcPort)}
	}
	return &wire.SendError{Dst: ip.Dst, Err: explain(syscall.EADDRNOTAVAIL, "the source %v is not an address of the link: add it to the device's addresses", ip.Src)}
}

func malformed(err error) error {
	return fmt.Errorf("udp: cannot send a packet: %w", err)
}
