package tap

import "net/netip"

// Neighbour discovery for IPv6 (RFC 4861).
const (
	neighbourSolicit = 135
	neighbourAdvert  = 136
	// discoveryLen is the length of either message without its options.
	discoveryLen = 24
	// discoveryHopLimit proves that a message has passed no router.
	discoveryHopLimit = 255

	flagSolicited = 0x40
	flagOverride  = 0x20

	optionSourceMAC = 1
	optionTargetMAC = 2
)

var allNodes = netip.IPv6LinkLocalAllNodes()

// solicitedNode returns the group in which the owner of addr is asked for.
func solicitedNode(addr netip.Addr) netip.Addr {
	b := addr.As16()
	return netip.AddrFrom16([16]byte{0xff, 0x02, 11: 0x01, 0xff, b[13], b[14], b[15]})
}

func (h *host) sendSolicit(target netip.Addr) {
	dst := solicitedNode(target)
	h.sendDiscovery(groupMAC(dst), h.sourceFor(target), dst, neighbourSolicit, 0, target)
}

func (h *host) sendAdvert(to mac, dst, target netip.Addr, solicited bool) {
	flags := byte(flagOverride)
	if solicited {
		flags |= flagSolicited
	}
	h.sendDiscovery(to, target, dst, neighbourAdvert, flags, target)
}

func (h *host) sendDiscovery(to mac, src, dst netip.Addr, kind, flags byte, target netip.Addr) {
	var buffer [discoveryLen + 8]byte
	b := appendAddr(append(buffer[:0], kind, 0, 0, 0, flags, 0, 0, 0), target)
	b = append(append(b, macOption(kind), 1), h.mac[:]...)
	h.sendMessage(to, &datagram{src: src, dst: dst, protocol: protocolICMPv6, hopLimit: discoveryHopLimit}, b)
}

// macOption returns the option in which a message gives the MAC that it is about.
func macOption(kind byte) byte {
	if kind == neighbourSolicit {
		return optionSourceMAC
	}
	return optionTargetMAC
}

func (h *host) receiveDiscovery(from mac, d *datagram) {
	b := d.payload
	if len(b) < discoveryLen || b[1] != 0 || d.hopLimit != discoveryHopLimit {
		return
	}
	kind, flags, target := b[0], b[4], netip.AddrFrom16([16]byte(b[8:]))
	given, valid := findMAC(b[discoveryLen:], macOption(kind))
	switch {
	case !valid || !isHost(target):
	case kind == neighbourAdvert:
		// Without the override flag, an advertisement may fill a gap but not change an entry.
		if n := h.neighbours.table[target]; n != nil && (flags&flagOverride != 0 || !n.known() || given == n.mac) {
			h.learn(target, given, false)
		}
	case !h.owns(target):
	case d.src.IsUnspecified(): // another host asks whether the address is free
		h.sendAdvert(groupMAC(allNodes), allNodes, target, false)
	case isHost(d.src):
		h.sendAdvert(from, d.src, target, true)
		h.learn(d.src, given, true)
	}
}

// findMAC returns the MAC in the wanted option, which is zero if there is none,
// and reports whether the options are well formed.
func findMAC(options []byte, wanted byte) (found mac, valid bool) {
	for len(options) >= 8 {
		n := 8 * int(options[1])
		if n == 0 || n > len(options) {
			break
		}
		if options[0] == wanted && n == 8 {
			found = mac(options[2:])
		}
		options = options[n:]
	}
	return found, len(options) == 0
}
