package node

import (
	"cmp"
	"encoding/binary"
	"errors"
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

	cable   cable
	network namespaces
	mac     net.HardwareAddr
}

// A cable is the caller's end of an interface.
type cable struct {
	file *os.File // reads and writes whole frames
	// setCarrier ignores failure, since the caller can stop the traffic without the kernel's help.
	setCarrier func(on bool)
}

// macOf returns the hardware address that goes with an IPv4 address.
func macOf(addr netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x53}, addr.AsSlice()...)
}

// AddInterface gives the node an interface that is up.
func (n *Node) AddInterface(name string, addr netip.Prefix, mtu int) (*Interface, error) {
	i := &Interface{mac: macOf(addr.Addr()), network: namespaces{"net": n.namespaces["net"]}}
	err := i.network.within(func() (err error) {
		if far := n.site.far; far != nil {
			i.cable, err = far.newVeth(name, mtu)
		} else {
			i.cable, err = newTAP(name)
		}
		if err != nil {
			return err
		}
		if err := i.configure(name, addr, mtu); err != nil {
			i.Close()
			return fmt.Errorf("setting up %s: %w", name, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return i, nil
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

// SetCarrier plugs the cable in or pulls it out, as the node's kernel sees it.
func (i *Interface) SetCarrier(on bool) {
	i.cable.setCarrier(on)
	// Linux may take a second to act on the change, unless somebody asks about the interface.
	_ = i.network.within(func() error { _, err := netlink.LinkByIndex(i.Index); return err })
}

// Listen calls take with each IP packet that the node sends, until the interface is closed. The packet is
// valid during the call.
func (i *Interface) Listen(mtu int, take func(packet []byte)) {
	for frame := make([]byte, ethernetHeader+mtu); ; {
		n, err := i.cable.file.Read(frame)
		if err != nil && !errors.Is(err, unix.ENETDOWN) { // a veth says so once, each time that it loses its carrier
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
	withDescriptor(i.cable.file, func(fd int) { _, _ = unix.Writev(fd, [][]byte{header[:], packet}) }) // lost, as on a network
}

// withDescriptor calls do unless the file has been closed.
func withDescriptor(file *os.File, do func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { do(int(fd)) })
	}
}

// Remove takes the interface away from a node that lives on.
func (i *Interface) Remove() {
	i.Close()
	_ = i.network.within(func() error { return netlink.LinkDel(numbered(i.Index)) }) // root of the node may have done so
}

// Close lets go of the interface, which stays until its node ends.
func (i *Interface) Close() { i.cable.file.Close() }

// numbered returns enough of a link to name it in a request.
func numbered(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
}
