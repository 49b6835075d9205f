package tap

import (
	"crypto/sha256"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/link/linkerr"
	"github.com/softrdma/softrdma/wire"
)

// A host is the IP host at the link's end of the cable. It has no descriptor
// and no clock: it is handed frames and the time, and writes frames.
type host struct {
	Config
	dropDoor
	mac       mac
	linkLocal netip.Addr // the source of MLD, and of neighbour discovery if there is no other
	write     func(frame []byte) error
	writeRun  func(start []byte, packets [][]byte, headers int) error // nil without offloads
	frame     []byte                                                  // the frame being built
	reports   linkerr.Reports
	onSocket  bool
	unheard   error // why no frame goes anywhere, while that is so

	now time.Duration
	due time.Duration // no timer expires before this

	neighbours neighbours
	groups     groups
}

var errNotIP = errors.New("tap: cannot send a packet that is neither IPv4 nor IPv6")

func newHost(config Config, write func(frame []byte) error) *host {
	h := &host{Config: config, write: write, frame: make([]byte, 0, maxHeaderLen+config.MTU), due: wire.Never}
	sum := sha256.Sum256(config.Addrs[0].Addr().AsSlice())
	h.mac = mac{0x02, sum[0], sum[1], sum[2], sum[3], sum[4]} // unicast and locally administered
	m := h.mac
	h.linkLocal = netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 0x02, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
	h.neighbours.table = map[netip.Addr]*neighbour{}
	h.groups.table = map[netip.Addr]*group{}
	return h
}

// start announces the addresses, which may have been another host's until now.
func (h *host) start() {
	for _, prefix := range h.Addrs {
		if addr := prefix.Addr(); addr.Is4() {
			h.sendARP(arpRequest, broadcast, addr, mac{}, addr)
		} else {
			h.listenFor(h.linkLocal)
			h.listenFor(addr)
			h.sendAdvert(groupMAC(allNodes), allNodes, addr, false)
		}
	}
}

// advance sets the time and runs the timers that have expired.
func (h *host) advance(now time.Duration) {
	if h.now = now; now >= h.due {
		h.due = wire.Never
		h.expireNeighbours()
		h.expireGroups()
	}
}

// wakeAt makes sure that timers are looked at by the given time.
func (h *host) wakeAt(due time.Duration) { h.due = min(h.due, due) }

func (h *host) owns(addr netip.Addr) bool { return owns(h.Addrs, addr) || addr == h.linkLocal }

// sourceFor picks the address from which to talk to a neighbour or a group.
func (h *host) sourceFor(peer netip.Addr) netip.Addr {
	source := h.linkLocal
	if peer.Is4() {
		source = netip.IPv4Unspecified()
	}
	for _, prefix := range slices.Backward(h.Addrs) {
		if prefix.Contains(peer) {
			return prefix.Addr()
		}
		if prefix.Addr().Is4() && peer.Is4() {
			source = prefix.Addr()
		}
	}
	return source
}

// send routes packets, and returns the oldest error that has not yet been returned.
func (h *host) send(packets [][]byte) error {
	var last netip.Addr // the latest destination whose MAC was known
	var to mac
	for len(packets) > 0 {
		packet, done := packets[0], 1
		switch dst := wire.Destination(packet); {
		case !dst.IsValid():
			h.reports.Add(h.now, dst, errNotIP)
		case len(packet) > h.MTU:
			h.reports.Add(h.now, dst, linkerr.ErrTooLong)
		case dst == last:
			done = h.sendRun(to, packets)
		default:
			if next, known := h.route(dst, packet); known {
				last, to = dst, next
				done = h.sendRun(to, packets)
			}
		}
		packets = packets[done:]
	}
	return h.reports.Take(h.now)
}

var (
	errOwnAddress = refusal.Invalid("that is the link's own address, and a TAP does not loop packets back")
	errNotHost    = refusal.New(syscall.ENETUNREACH, "no host on an Ethernet can have that address: give the peer an address on the TAP's network")
	errNoRoute    = refusal.New(syscall.ENETUNREACH, "it is outside the device's subnets and there is no gateway: check the address and the prefix length, or name a gateway")
)

// route returns the MAC that leads to dst. If that is not known, it has queued or dropped the packet.
func (h *host) route(dst netip.Addr, packet []byte) (to mac, known bool) {
	if dst.IsMulticast() && !dst.Is4In6() {
		return groupMAC(dst), true
	}
	hop, err := h.nextHop(dst)
	if err != nil {
		h.reports.Add(h.now, dst, err)
		return mac{}, false
	}
	return h.resolve(hop, dst, packet)
}

// nextHop returns the neighbour that leads to a unicast address.
func (h *host) nextHop(dst netip.Addr) (netip.Addr, error) {
	switch gateway := slices.IndexFunc(h.Gateways, sameFamily(dst)); {
	case !isHost(dst):
		return dst, errNotHost
	case h.owns(dst):
		return dst, errOwnAddress
	case onLink(h.Addrs, dst):
		return dst, nil
	case gateway >= 0:
		return h.Gateways[gateway], nil
	}
	return dst, errNoRoute
}

// receive takes a frame. It returns the IP packet inside if that is RoCEv2 for this host.
func (h *host) receive(frame []byte) []byte {
	from, kind, payload := h.accept(frame)
	if kind == etherARP {
		h.receiveARP(payload)
		return nil
	}
	var d datagram
	if !d.decode(kind, payload) {
		return nil
	}
	switch {
	case d.protocol == protocolUDP:
		if d.isRoCE() && (owns(h.Addrs, d.dst) || h.groups.joined(d.dst)) {
			h.overhear(d.src, from)
			return d.packet
		}
	case !d.intact():
	case d.protocol == protocolICMP && d.dst.Is4():
		h.receiveICMP(from, &d)
	case d.protocol == protocolIGMP && d.dst.Is4():
		h.receiveIGMP(&d)
	case d.protocol == protocolICMPv6 && d.dst.Is6():
		h.receiveICMPv6(from, &d)
	}
	return nil
}
