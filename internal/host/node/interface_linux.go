package node

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	ethernetHeader = 14
	ipv4Header     = 20
)

// An Interface is an Ethernet interface of a node, as seen from the cable. It carries IPv4 only.
//
// The interface does without ARP. Linux has one table of neighbours for all namespaces, whose 1,024
// entries 33 nodes would fill.
type Interface struct {
	// Index is the interface's number on its node.
	Index int

	file    *os.File
	network namespaces
	mac     net.HardwareAddr
}

// macOf returns the hardware address that goes with an IPv4 address.
func macOf(addr netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x53}, addr.AsSlice()...)
}

// AddInterface gives the node an interface that is up.
func (n *Node) AddInterface(name string, addr netip.Prefix, mtu int) (*Interface, error) {
	i := &Interface{mac: macOf(addr.Addr()), network: namespaces{"net": n.namespaces["net"]}}
	err := i.network.within(func() error {
		fd, err := openTAP(name)
		if err != nil {
			return err
		}
		i.file = os.NewFile(uintptr(fd), name)
		if err := i.configure(name, addr, mtu); err != nil {
			i.file.Close()
			return fmt.Errorf("setting up %s: %w", name, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	// Deleting an interface takes tens of milliseconds. One that persists goes with its namespace, which
	// Linux clears away in the background.
	i.ioctl(func(fd int) error { return unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1) })
	return i, nil
}

func openTAP(name string) (int, error) {
	const path = "/dev/net/tun"
	request, err := unix.NewIfreq(name)
	if err != nil {
		return -1, err
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: path, Err: err}
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		unix.Close(fd)
		return -1, fmt.Errorf("making the TAP device %s: %w", name, err)
	}
	return fd, nil
}

func (i *Interface) configure(name string, addr netip.Prefix, mtu int) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	i.Index = link.Attrs().Index
	subnet := &net.IPNet{IP: addr.Addr().AsSlice(), Mask: net.CIDRMask(addr.Bits(), 32)}
	return cmp.Or(
		netlink.LinkSetHardwareAddr(link, i.mac),
		netlink.LinkSetMTU(link, mtu),
		netlink.LinkSetARPOff(link),
		netlink.AddrAdd(link, &netlink.Addr{IPNet: subnet}),
		netlink.LinkSetUp(link),
		declareUp(i.Index),
	)
}

// declareUp sets the operational state, which Linux shows as unknown until a TAP's carrier has changed.
func declareUp(index int) error {
	request, link := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK), nl.NewIfInfomsg(unix.AF_UNSPEC)
	link.Index = int32(index)
	request.AddData(link)
	request.AddData(nl.NewRtAttr(unix.IFLA_OPERSTATE, []byte{netlink.OperUp}))
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// ioctl ignores failure: each setting only makes the interface quicker or more lifelike.
func (i *Interface) ioctl(set func(fd int) error) {
	if raw, err := i.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = set(int(fd)) })
	}
}

// SetCarrier plugs the cable in or pulls it out, as the node's kernel sees it.
func (i *Interface) SetCarrier(on bool) {
	value := 0
	if on {
		value = 1
	}
	i.ioctl(func(fd int) error { return unix.IoctlSetPointerInt(fd, unix.TUNSETCARRIER, value) })
	// Linux may take a second to act on the change, unless somebody asks about the interface.
	_ = i.network.within(func() error { _, err := netlink.LinkByIndex(i.Index); return err })
}

// Listen calls take with each IP packet that the node sends, until the interface is closed. The packet is
// valid during the call.
func (i *Interface) Listen(mtu int, take func(packet []byte)) {
	for frame := make([]byte, ethernetHeader+mtu); ; {
		n, err := i.file.Read(frame)
		if err != nil {
			return
		}
		if n >= ethernetHeader+ipv4Header && binary.BigEndian.Uint16(frame[12:]) == unix.ETH_P_IP {
			take(frame[ethernetHeader:n])
		}
	}
}

// Deliver gives an IPv4 packet to the node's kernel. It does not block, and may be called from any goroutine.
func (i *Interface) Deliver(packet []byte) {
	if len(packet) < ipv4Header {
		return
	}
	var header [ethernetHeader]byte
	copy(header[:], i.mac)
	copy(header[6:], macOf(netip.AddrFrom4([4]byte(packet[12:]))))
	binary.BigEndian.PutUint16(header[12:], unix.ETH_P_IP)
	if raw, err := i.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.Writev(int(fd), [][]byte{header[:], packet}) }) // lost, as on a network
	}
}

// Remove takes the interface away from a node that lives on.
func (i *Interface) Remove() {
	i.ioctl(func(fd int) error { return unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 0) })
	i.Close()
}

// Close lets go of the interface, which stays until its node ends.
func (i *Interface) Close() { i.file.Close() }
