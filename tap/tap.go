// Package tap is a [wire.Link] over a Linux TAP device or, with [OpenSocket], over a Unix socket that carries the same frames.
//
// A TAP is one end of an Ethernet cable: the kernel has that end, as an
// interface, and the link is a host of its own at the other. So the link's
// addresses are not the kernel's. Put the interface in a bridge, or give it
// another address of the same subnet:
//
//	sudo ip tuntap add tap0 mode tap user $USER
//	sudo ip address add 198.18.0.1/24 dev tap0
//	sudo ip link set tap0 up
//
// The link can then be opened on 198.18.0.2/24 with no privilege.
//
// Unlike a UDP socket, a TAP carries whole IP packets, so the header fields are
// the device's to choose (see [Config.NoOffload]) and all 32 bits of the ICRC
// are checked. In return the link has to be a small IP host. It asks and
// answers ARP and neighbour discovery, answers ping, and reports its multicast
// groups by IGMP and MLD. All that happens inside [Link.Send] and
// [Link.Receive]: the link starts no goroutine, and is silent unless it is read.
package tap

import (
	"net"
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/internal/link/netif"
	"github.com/softrdma/softrdma/wire"
)

const (
	// maxFrame is the longest frame that a TAP can deliver.
	maxFrame = 1<<16 + maxHeaderLen
	// frameRoom holds the longest frame, and the packets that are cut from it if it is a run.
	frameRoom = 2*maxFrame + maxSegments*(ipv6Len+udpLen)
	// arenaLen is the room for the frames of one Receive.
	arenaLen = 256<<10 + frameRoom
	// maxOtherFrames keeps frames that are not RoCE from holding up one Receive for long.
	maxOtherFrames = 64
)

// A Link is a [wire.Link] on a TAP device or a Unix socket.
type Link struct {
	*dropDoor // the host's

	info   wire.LinkInfo
	device device
	host   *host
	arena  []byte
	ready  [][]byte // packets in the arena
	taken  int      // how many of those Receive has returned

	iface    *netif.Interface // nil on a socket
	searches searches
}

var _ wire.Link = (*Link)(nil)

// A device is an open TAP or socket. The methods with capitals are those of a poll.Poller.
type device interface {
	Enter() bool
	Exit()
	Now() time.Duration
	Schedule(due time.Duration)
	Wait(timeout time.Duration) bool
	Wake()

	// read returns the length of the next frame, or 0 if there is none. If the frame is a run, segment is the length of its UDP payloads.
	read(frame []byte) (n, segment int, err error)
	write(frame []byte) error
	// flush sends what write has held back, and returns when read next has work that Wait cannot see.
	flush() time.Duration
	// close calls last when nothing else uses the device, and then releases it.
	close(last func()) error
}

// A runWriter is a device with segmentation offload.
type runWriter interface {
	writeRun(start []byte, packets [][]byte, headers int) error
}

// Open attaches to a TAP device and brings it up. A device that is missing is
// made, which takes CAP_NET_ADMIN, and goes away again with the link. One that
// was there stays. On systems other than Linux, Open returns an error that
// wraps [errors.ErrUnsupported].
func Open(config Config) (*Link, error) {
	config, err := config.checked()
	if err != nil {
		return nil, err
	}
	d, info, err := openDevice(config)
	if err != nil {
		return nil, err
	}
	config.Name, config.MTU = info.Name, info.MTU
	l := newLink(info, d, newHost(config, d.write))
	if o, ok := d.(runWriter); ok {
		l.host.writeRun = o.writeRun
	}
	l.iface = netif.Open(info.Name)
	return l, nil
}

func newLink(info wire.LinkInfo, d device, h *host) *Link {
	l := &Link{dropDoor: &h.dropDoor, info: info, device: d, host: h, arena: make([]byte, arenaLen)}
	l.info.MAC = append(net.HardwareAddr(nil), l.host.mac[:]...)
	for _, prefix := range h.Addrs {
		l.info.Addrs = append(l.info.Addrs, prefix.Addr())
	}
	l.host.start()
	d.Schedule(min(l.host.due, d.flush()))
	return l
}

// enter begins a call that uses the host, and reports whether the link is open.
func (l *Link) enter() bool {
	if !l.device.Enter() {
		return false
	}
	l.host.advance(l.device.Now())
	return true
}

func (l *Link) exit() {
	l.searches.pursue(l.host)
	due := min(l.host.due, l.device.flush())
	if l.taken < len(l.ready) {
		due = 0
	}
	l.device.Schedule(due)
	l.device.Exit()
}

// Info describes the link. Its MAC is not the interface's. It is derived from
// the first address, so that peers need not learn a new one after a restart.
func (l *Link) Info() wire.LinkInfo { return l.info }

// Send transmits sealed packets. Those for a neighbour whose MAC is not yet
// known wait in a bounded queue. If the neighbour does not answer, or an ICMP
// error comes back, a later Send returns a [*wire.SendError], even a Send of no packets.
func (l *Link) Send(packets [][]byte) error {
	if !l.enter() {
		return net.ErrClosed
	}
	defer l.exit()
	return l.host.send(packets)
}

// Receive returns the RoCEv2 packets that have arrived, and deals with all other frames.
func (l *Link) Receive(packets [][]byte) (n int, err error) {
	if !l.enter() {
		return 0, net.ErrClosed
	}
	defer l.exit()
	if l.taken == len(l.ready) {
		err = l.fill(len(packets))
	}
	n = copy(packets, l.ready[l.taken:])
	if l.taken += n; n > 0 {
		err = nil // a broken device says so again
	}
	return n, err
}

// fill reads frames until so many packets are ready, or a few more if the last frame is a run.
func (l *Link) fill(wanted int) error {
	free := l.arena
	l.ready, l.taken = l.ready[:0], 0
	for others := 0; len(l.ready) < wanted && len(free) >= frameRoom && others < maxOtherFrames; {
		size, segment, err := l.device.read(free[:maxFrame])
		if size == 0 {
			return err
		}
		switch packet := l.host.receive(free[:size:size]); {
		case packet == nil:
			l.host.explainStray(free[:size])
			others++
		case segment == 0:
			free, l.ready = free[size:], append(l.ready, packet)
		default:
			free, l.ready = cutRun(packet, segment, free[size:], l.ready)
		}
	}
	return nil
}

// Wait blocks until Receive has work to do, Wake or Close is called, or the timeout passes.
func (l *Link) Wait(timeout time.Duration) { l.device.Wait(timeout) }

// Wake ends the current Wait or, if there is none, the next.
func (l *Link) Wake() { l.device.Wake() }

// Join starts the reception of a multicast group, and tells switches and
// routers so. Joining twice is joining once.
func (l *Link) Join(group netip.Addr) error {
	if !l.enter() {
		return net.ErrClosed
	}
	defer l.exit()
	return l.host.join(plain(group))
}

// Leave ends the reception of a multicast group, if it was joined.
func (l *Link) Leave(group netip.Addr) error {
	if l.enter() {
		l.host.leave(plain(group))
		l.exit()
	}
	return nil
}

// Close leaves all groups and releases the device. Send, Receive and Join then
// return [net.ErrClosed].
func (l *Link) Close() error {
	if l.iface != nil {
		l.iface.Close()
	}
	return l.device.close(l.host.stop)
}
