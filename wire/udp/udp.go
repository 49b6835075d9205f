// Package udp is a [wire.Link] over ordinary UDP sockets. It needs no
// privilege and no set-up:
//
//	link, err := udp.Open(udp.Config{}) // on 127.0.0.1, or the next free address
//
// RoCEv2 always uses port 4791, so each link needs an IP address of its own.
//
// # The ICRC
//
// The ICRC covers the IP header, which here the kernel writes. On Linux that
// header can be predicted, so the packets on the wire have the right ICRC.
// A socket does not show the IPv4 ID of what it receives. The link says so in
// [wire.LinkInfo.HidesID], and [wire.RecoverID] then checks an IPv4 packet
// with 16 of the ICRC's 32 bits. IPv6 packets are checked with all 32.
//
// # Other systems
//
// On macOS and Windows the link stands on package net. It cannot predict the
// IPv4 ID, so over IPv4 only another link of this package accepts its packets.
// It has no multicast and no offloads, neither sets nor sees the traffic class
// and hop limit, and does not report ICMP errors.
package udp

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/link/netif"
	"github.com/softrdma/softrdma/wire"
)

// Config describes a link. The zero value is a link on the loopback interface.
type Config struct {
	// Addrs are addresses of this host. The default is the first of 127.0.0.1,
	// 127.0.0.2, ... whose port 4791 is free. A zone picks the interface.
	Addrs []netip.Addr
	// MTU is the length of the largest IP packet. The default is the interface's.
	MTU int
	// NoOffload hands the kernel each packet by itself. That is several times
	// slower, but a capture on this host then shows packets and not runs of them.
	NoOffload bool
	// Buffer is the size of each socket's receive buffer in bytes, as Linux
	// reports it, from 16 KiB to 1 GiB. The default is 8 MiB. The system may give less.
	Buffer int
}

// A Link is a [wire.Link] with one UDP socket for each of its addresses.
type Link struct {
	info   wire.LinkInfo
	driver driver
	iface  *netif.Interface
}

var (
	_ wire.Link     = (*Link)(nil)
	_ wire.Expecter = (*Link)(nil)
)

// A driver is the part of a link that differs between operating systems.
type driver interface {
	send(packets [][]byte) error
	receive(packets [][]byte) (int, error)
	wait(timeout time.Duration)
	wake()
	expect(local, peer netip.Addr)
	join(group netip.Addr) error
	leave(group netip.Addr)
	close() error
	// buffer returns how many bytes of kernel memory a socket may fill with packets.
	buffer() int
}

// An opener binds a driver to addresses.
type opener func(locals []local, t tuning) (driver, error)

// tuning is what all of a link's sockets share.
type tuning struct {
	offload bool
	buffer  int // the receive buffer to ask for. Linux doubles the figure
}

// wantBuffer is the size of socket buffer to ask for by default. The kernel may give less.
const wantBuffer = 4 << 20

const minBuffer, maxBuffer = 16 << 10, 1 << 30

// window returns how much fits a receive buffer. Linux charges a packet with
// the memory that holds it, which is up to 2.1 times its payload plus
// [wire.PacketCost], and is up to a quarter of the buffer late in taking back
// the charge. More than a mebibyte in flight only makes a loss cost more.
func window(buffer int) int { return min(buffer*3/4*10/21, 1<<20) }

// Open binds port 4791 on each address.
func Open(config Config) (*Link, error) { return open(config, openNative) }

func open(config Config, bind opener) (*Link, error) {
	if b := config.Buffer; b != 0 && (b < minBuffer || b > maxBuffer) {
		return nil, fmt.Errorf("udp: the buffer is %d bytes: it must be from %d to %d", b, minBuffer, maxBuffer)
	}
	host, err := hostAddrs()
	if err != nil {
		return nil, err
	}
	if len(config.Addrs) > 0 {
		return openOn(host, config, bind)
	}
	for last := byte(1); last < 255; last++ {
		config.Addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, last})}
		if link, err := openOn(host, config, bind); !inUse(err) {
			return link, err
		}
	}
	return nil, errLoopbackFull
}

func openOn(host []hostAddr, config Config, bind opener) (*Link, error) {
	info := wire.LinkInfo{SrcPort: wire.Port, HidesID: true, MTU: 1<<16 - 1}
	var locals []local
	for _, addr := range config.Addrs {
		l, err := findLocal(host, addr)
		if err != nil {
			return nil, err
		}
		if slices.Contains(info.Addrs, l.addr) {
			return nil, fmt.Errorf("udp: address %v is given twice", addr)
		}
		if config.MTU > l.iface.MTU && l.iface.MTU > 0 {
			return nil, fmt.Errorf("udp: MTU %d is more than the %d of %s: ask for less, or raise it with \"ip link set %[3]s mtu %[1]d\"",
				config.MTU, l.iface.MTU, l.iface.Name)
		}
		if l.iface.MTU > 0 { // Windows gives none for loopback
			info.MTU = min(info.MTU, l.iface.MTU)
		}
		locals, info.Addrs = append(locals, l), append(info.Addrs, l.addr)
	}
	if config.MTU != 0 {
		info.MTU = min(info.MTU, config.MTU)
	}
	if wire.PathMTU(info.MTU) == 0 {
		return nil, fmt.Errorf("udp: MTU %d is too small: RoCEv2 needs at least %d", info.MTU, wire.MinMTU+wire.MaxOverhead)
	}
	d, err := bind(locals, tuning{offload: !config.NoOffload, buffer: cmp.Or(config.Buffer/2, wantBuffer)})
	if err != nil {
		return nil, err
	}
	info.Name, info.MAC, info.Window = locals[0].iface.Name, locals[0].iface.HardwareAddr, window(d.buffer())
	return &Link{info: info, driver: d, iface: openInterface(info)}, nil
}

// Info describes the link. Its name and MAC are those of the first address's interface.
func (l *Link) Info() wire.LinkInfo { return l.info }

// Send transmits sealed packets, which must come from one of the link's
// addresses and port 4791. What the kernel has no room for waits in a short
// queue. An ICMP error is returned by a later Send, as a [*wire.SendError].
func (l *Link) Send(packets [][]byte) error { return l.driver.send(packets) }

// Receive returns packets that have arrived, with IP and UDP headers rebuilt
// from what the socket tells: the ID is a guess, the flow label and UDP checksum
// are 0, and DF is set.
func (l *Link) Receive(packets [][]byte) (n int, err error) { return l.driver.receive(packets) }

// Wait blocks until Receive has work to do, Wake or Close is called, or the timeout passes.
func (l *Link) Wait(timeout time.Duration) { l.driver.wait(timeout) }

// Wake ends the current Wait or, if there is none, the next.
func (l *Link) Wake() { l.driver.wake() }

// Expect gives a peer a socket of its own on Linux, and so a whole receive buffer. The
// first peer of each address needs none. Beyond 256 more, peers share the first one's buffer.
func (l *Link) Expect(local, peer netip.Addr) { l.driver.expect(local, peer) }

// Join starts the reception of a multicast group, on the interface of the
// link's first address of that family. Joining twice is joining once.
func (l *Link) Join(group netip.Addr) error {
	if !group.IsMulticast() {
		return fmt.Errorf("udp: cannot join %v: a group is in 224.0.0.0/4 or ff00::/8", group)
	}
	return l.driver.join(group.Unmap().WithZone(""))
}

// Leave ends the reception of a multicast group, if it was joined.
func (l *Link) Leave(group netip.Addr) error {
	l.driver.leave(group.Unmap().WithZone(""))
	return nil
}

// Close releases the sockets. Send, Receive and Join then return [net.ErrClosed].
func (l *Link) Close() error {
	l.iface.Close()
	return l.driver.close()
}
