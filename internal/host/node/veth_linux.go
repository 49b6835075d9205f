package node

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A farNetwork holds the far ends of a site's veth pairs. They have no addresses, and a packet socket
// on each takes the place of a TAP device's file. A TAP device is better where it is allowed: its queue is
// longer than the buffer that an ordinary user's socket may have, and it closes at once.
type farNetwork struct {
	namespaces namespaces
	made       int // pairs, ever: those of a killed node may linger under their names
}

// newVeth makes a pair whose near end is in the thread's network.
func (f *farNetwork) newVeth(name string, mtu int) (c cable, err error) {
	f.made++
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.Name, pair.MTU, pair.NumTxQueues, pair.NumRxQueues = name, mtu, 1, 1
	pair.PeerName, pair.PeerNamespace = fmt.Sprint("far", f.made), netlink.NsFd(f.namespaces["net"].Fd())
	if err := cmp.Or(netlink.LinkAdd(pair), disableOffloads(name)); err != nil {
		return c, fmt.Errorf("making the veth device %s, since %s cannot be opened: %w", name, tunPath, err)
	}
	err = f.namespaces.within(func() error {
		far, err := netlink.LinkByName(pair.PeerName)
		if err != nil {
			return err
		}
		c.setCarrier = func(on bool) { f.setUp(far, on) }
		if err = netlink.LinkSetUp(far); err == nil {
			c.file, err = openPacketSocket(far.Attrs().Index)
		}
		return err
	})
	return c, err
}

// setUp brings a far end up or down, which gives the near end its carrier or takes the carrier away.
func (f *farNetwork) setUp(far netlink.Link, up bool) {
	set := netlink.LinkSetDown
	if up {
		set = netlink.LinkSetUp
	}
	_ = f.namespaces.within(func() error { return set(far) })
}

// disableOffloads has the kernel fill in the checksums of what an interface sends, and so segment it too.
func disableOffloads(name string) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	type ethtoolValue struct{ command, value uint32 }
	request := struct { // a struct ifreq
		name [unix.IFNAMSIZ]byte
		data *ethtoolValue
		_    [16]byte
	}{data: &ethtoolValue{command: unix.ETHTOOL_STXCSUM, value: 0}}
	copy(request.name[:], name)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return os.NewSyscallError("ioctl SIOCETHTOOL", errno)
	}
	return nil
}

// openPacketSocket returns a socket for the IPv4 frames of one interface in the thread's network.
func openPacketSocket(index int) (*os.File, error) {
	const buffer = 4 << 20 // or as much as Linux grants
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket AF_PACKET", err)
	}
	ipv4 := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP))
	if err := cmp.Or(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, buffer),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: ipv4, Ifindex: index}),
	); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("setting up a packet socket: %w", err)
	}
	return os.NewFile(uintptr(fd), "packet socket"), nil
}
