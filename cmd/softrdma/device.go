package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/tap"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
	"github.com/softrdma/softrdma/wire/udp"
)

// deviceFlags are the flags of every command that makes a device.
type deviceFlags struct {
	tap, socket                 string
	addrs, gateways, neighbours []string
	vlan, mtu, buffer           int

	pcap   string
	faults []string
	seed   uint64
}

// The names of the two kinds of device flag.
var (
	linkFlags    = []string{"tap", "socket", "addr", "gateway", "neighbour", "vlan", "link-mtu", "link-buffer"}
	trafficFlags = []string{"pcap", "fault", "seed"}
)

func (f *deviceFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.tap, "tap", "", "use the TAP device `NAME`, made if it is missing, and not a UDP socket")
	flags.StringVar(&f.socket, "socket", "", "exchange Ethernet frames over the Unix socket `PATH`, as QEMU's -netdev stream does; connects, or else listens")
	flags.StringArrayVar(&f.addrs, "addr", nil, "give the device the address `IP[/BITS]`; may repeat (default: the first free of 127.0.0.1, 127.0.0.2, ...)")
	flags.StringArrayVar(&f.gateways, "gateway", nil, "with --tap or --socket, reach other subnets through `IP`; once for each family")
	flags.StringArrayVar(&f.neighbours, "neighbour", nil, "with --tap or --socket, give the MAC of a host that does not answer ARP, as `IP=MAC`; may repeat")
	flags.IntVar(&f.vlan, "vlan", 0, "with --tap or --socket, tag frames with this VLAN `ID`")
	flags.IntVar(&f.mtu, "link-mtu", 0, "send IP packets of at most `N` bytes (default: the interface's MTU)")
	flags.IntVar(&f.buffer, "link-buffer", 0, "on a UDP socket, ask for receive buffers of `N` bytes, as on a host with a low net.core.rmem_max (default: 8 MiB)")
	f.registerTraffic(cmd)
}

// registerTraffic adds only the flags that do not choose a link.
func (f *deviceFlags) registerTraffic(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.pcap, "pcap", "", "record every packet in `FILE`")
	flags.StringArrayVar(&f.faults, "fault", nil, "apply a fault `RULE`, such as drop=2% or drop,op=ack,nth=3; may repeat")
	flags.Uint64Var(&f.seed, "seed", 0, "make the faults repeatable with this `N` (default: a random one)")
}

// openLink checks the flags and opens the link that they describe.
func (f *deviceFlags) openLink() (wire.Link, error) {
	if _, err := fault.Parse(f.faults); err != nil {
		return nil, err
	}
	var addrs []netip.Addr
	var prefixes []netip.Prefix
	for _, text := range f.addrs {
		addr, prefix, err := parseAddr(text)
		if err != nil {
			return nil, err
		}
		addrs, prefixes = append(addrs, addr), append(prefixes, prefix)
	}
	if !f.isEthernet() {
		if len(f.gateways) > 0 || len(f.neighbours) > 0 || f.vlan != 0 {
			return nil, errors.New("--neighbour, --gateway and --vlan need --tap or --socket: a UDP socket follows this host's own routes and interfaces")
		}
		return asLink(udp.Open(udp.Config{Addrs: addrs, MTU: f.mtu, Buffer: f.buffer}))
	}
	if f.buffer != 0 {
		return nil, errors.New("--link-buffer is for a UDP socket: a TAP's buffer is its txqueuelen")
	}
	switch {
	case f.tap != "" && f.socket != "":
		return nil, errors.New("--tap and --socket each choose the link: give one of them")
	case len(addrs) == 0 && f.tap != "":
		return nil, errors.New("--tap needs --addr, with an address that is free on the TAP's network, such as --addr 198.18.0.3/24")
	case len(addrs) == 0:
		return nil, errors.New("--socket needs --addr, with an address in the other end's subnet, such as --addr 198.18.0.3/24")
	}
	config := tap.Config{Name: f.tap, Addrs: prefixes, VLAN: f.vlan, MTU: f.mtu}
	for _, text := range f.gateways {
		gateway, err := netip.ParseAddr(text)
		if err != nil {
			return nil, fmt.Errorf("--gateway %q is not an IP address", text)
		}
		config.Gateways = append(config.Gateways, gateway)
	}
	config.Neighbours = map[netip.Addr]net.HardwareAddr{}
	for _, text := range f.neighbours {
		addrText, macText, _ := strings.Cut(text, "=")
		addr, addrErr := netip.ParseAddr(addrText)
		mac, macErr := net.ParseMAC(macText)
		if addrErr != nil || macErr != nil {
			return nil, fmt.Errorf("--neighbour %q is not IP=MAC, such as 198.18.0.2=02:00:00:00:00:02", text)
		}
		config.Neighbours[addr] = mac
	}
	if f.socket != "" {
		return asLink(tap.OpenSocket(f.socket, config))
	}
	return asLink(tap.Open(config))
}

// isEthernet reports whether the device is a host of its own, and not on a UDP socket.
func (f *deviceFlags) isEthernet() bool { return f.tap != "" || f.socket != "" }

func asLink[L wire.Link](link L, err error) (wire.Link, error) {
	if err != nil {
		return nil, err
	}
	return link, nil
}

// parseAddr reads IP[/BITS]. Without a length the subnet is a /24 or a /64.
func parseAddr(text string) (netip.Addr, netip.Prefix, error) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return prefix.Addr(), prefix, nil
	}
	addr, err := netip.ParseAddr(text)
	if err != nil {
		return addr, netip.Prefix{}, fmt.Errorf("--addr %q is not an IP address, such as 198.18.0.3 or fd00:18::3/64", text)
	}
	bits := 64
	if addr = addr.Unmap(); addr.Is4() {
		bits = 24
	}
	return addr, netip.PrefixFrom(addr, bits), nil
}

// openRecorder starts the capture, or returns nil if none is wanted. A failed
// write is reported when it happens, and the traffic goes on.
func (f *deviceFlags) openRecorder(stderr io.Writer) (recorder wire.Recorder, finish func(), err error) {
	if f.pcap == "" {
		return nil, func() {}, nil
	}
	if err := checkOutputName("pcap", f.pcap); err != nil {
		return nil, nil, err
	}
	w, err := capture.Create(f.pcap)
	if err != nil {
		return nil, nil, err
	}
	reported := false
	w.OnError = func(err error) {
		reported = true
		fmt.Fprintf(stderr, "softrdma: the capture stops here, and the traffic goes on: %v\n", err)
	}
	return w, func() {
		if err := w.Close(); err != nil && !reported {
			fmt.Fprintf(stderr, "softrdma: the capture is not whole: %v\n", err)
		}
	}, nil
}

// openDevice makes the device. Its finish closes it and says what the faults did.
func (f *deviceFlags) openDevice(stderr io.Writer) (device *verbs.Device, finish func(), err error) {
	link, err := f.openLink()
	if err != nil {
		return nil, nil, err
	}
	recorder, finishRecorder, err := f.openRecorder(stderr)
	if err != nil {
		return nil, nil, errors.Join(err, link.Close())
	}
	device, err = verbs.Open(link, &verbs.Options{Faults: f.faults, Seed: f.seed, Recorder: recorder})
	if err != nil {
		finishRecorder()
		return nil, nil, err
	}
	return device, func() {
		_ = device.Close() // nothing depends on it any more
		finishRecorder()
		for _, count := range device.FaultCounts() {
			reportFault(stderr, count.Rule, count.Fired)
		}
	}, nil
}

// reportFault says how often a rule fired, so that one that never matched is noticed.
func reportFault(stderr io.Writer, rule string, fired uint64) {
	switch fired {
	case 0:
		fmt.Fprintf(stderr, "softrdma: fault %q never fired\n", rule)
	case 1:
		fmt.Fprintf(stderr, "softrdma: fault %q fired once\n", rule)
	default:
		fmt.Fprintf(stderr, "softrdma: fault %q fired %d times\n", rule, fired)
	}
}
