package lab

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// tapQueue is the number of frames that a TAP holds for a reader that has fallen behind.
const tapQueue = 4096

// A network is the bridge and its ports.
type network struct {
	guestPort *os.File // QEMU's side of GuestPort
	links     []netlink.Link
	loss      lossState
}

func newNetwork() (*network, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, in := range interfaces {
		if in.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
			return nil, fmt.Errorf("the lab starts only in a network namespace of its own, and %s is up in this one", in.Name)
		}
	}
	n := new(network)
	if err := n.build(); err != nil {
		return nil, errors.Join(fmt.Errorf("making the lab's network: %w", err), n.close())
	}
	return n, nil
}

func (n *network) build() error {
	// A bridge should pass frames as they are, and ports should send nothing of their own. Both
	// are niceties: the settings may be absent or read-only.
	for _, setting := range []string{"iptables", "ip6tables", "arptables"} {
		_ = sysctl("net/bridge/bridge-nf-call-"+setting, "0")
	}
	mac, _ := net.ParseMAC(HostMAC) // fixed, or the bridge would follow its lowest port's
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
	bridge.Name, bridge.HardwareAddr = Bridge, mac
	// Batches from UDP sockets are cut up before the bridge, so that loss and captures meet packets.
	bridge.GSOMaxSegs = 1
	if err := netlink.LinkAdd(bridge); err != nil {
		return fmt.Errorf("adding a bridge: %w", err)
	}
	n.links = append(n.links, bridge)

	spare, err := n.addPort(bridge, TAP)
	if err != nil {
		return err
	}
	spare.Close()
	// For the same reason, a softrdma device on the spare TAP is asked to send no runs.
	if err := netlink.LinkSetGSOMaxSegs(n.links[len(n.links)-1], 1); err != nil {
		return fmt.Errorf("setting up %s: %w", TAP, err)
	}
	if n.guestPort, err = n.addPort(bridge, GuestPort); err != nil {
		return err
	}
	return configure(bridge, HostIP, HostIP6)
}

// addPort adds a persistent TAP to the bridge, and returns it open.
func (n *network) addPort(bridge netlink.Link, name string) (*os.File, error) {
	tap := &netlink.Tuntap{Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_TUN_EXCL, Queues: 1}
	tap.Name = name
	if err := netlink.LinkAdd(tap); err != nil {
		return nil, fmt.Errorf("adding the TAP %s: %w", name, err)
	}
	n.links = append(n.links, tap)
	_ = sysctl("net/ipv6/conf/"+name+"/disable_ipv6", "1")
	err := errors.Join(netlink.LinkSetMTU(tap, MTU), netlink.LinkSetTxQLen(tap, tapQueue),
		netlink.LinkSetMaster(tap, bridge), netlink.LinkSetUp(tap))
	if err != nil {
		tap.Fds[0].Close()
		return nil, fmt.Errorf("putting %s on the bridge: %w", name, err)
	}
	return tap.Fds[0], nil
}

// unplugged runs f while the guest's port is down and empty.
func (n *network) unplugged(f func() error) error {
	port, err := netlink.LinkByName(GuestPort)
	if err != nil {
		return err
	}
	if err := netlink.LinkSetDown(port); err != nil {
		return err
	}
	fd := int(n.guestPort.Fd())
	for err = unix.SetNonblock(fd, true); err == nil; {
		_, err = unix.Read(fd, make([]byte, 1)) // takes a whole frame
	}
	if err := f(); err != nil {
		return err
	}
	return netlink.LinkSetUp(port)
}

// configure brings up an interface, on either side, with addresses that can be used at once.
func configure(link netlink.Link, ip, ip6 string) error {
	name := link.Attrs().Name
	_ = sysctl("net/ipv6/conf/"+name+"/accept_dad", "0")
	_ = sysctl("net/ipv6/conf/"+name+"/router_solicitations", "0")
	if err := errors.Join(netlink.LinkSetMTU(link, MTU), netlink.LinkSetUp(link)); err != nil {
		return fmt.Errorf("bringing up %s: %w", name, err)
	}
	for _, text := range []string{ip + Prefix, ip6 + Prefix6} {
		addr, err := netlink.ParseAddr(text)
		if err != nil {
			return err
		}
		if addr.IP.To4() == nil {
			addr.Flags = unix.IFA_F_NODAD
		}
		if err := netlink.AddrAdd(link, addr); err != nil {
			return fmt.Errorf("giving %s to %s: %w", text, name, err)
		}
	}
	return raiseLoopback()
}

func raiseLoopback() error {
	lo, err := netlink.LinkByName("lo")
	if err == nil {
		err = netlink.LinkSetUp(lo)
	}
	if err != nil {
		return missing("the right to configure its own network namespace (bringing up lo: %v)", err)
	}
	return nil
}

func sysctl(name, value string) error {
	return os.WriteFile("/proc/sys/"+name, []byte(value), 0)
}

func (n *network) close() error {
	_, err := n.loss.stop()
	if n.guestPort != nil {
		n.guestPort.Close()
	}
	for _, link := range n.links {
		if failure := netlink.LinkDel(link); !errors.Is(failure, unix.ENODEV) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
