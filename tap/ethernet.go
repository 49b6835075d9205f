package tap

import (
	"encoding/binary"
	"net/netip"
)

var be = binary.BigEndian

// EtherTypes.
const (
	etherIPv4 = 0x0800
	etherARP  = 0x0806
	etherVLAN = 0x8100
	etherIPv6 = 0x86dd
)

const (
	untaggedLen  = 14
	maxHeaderLen = untaggedLen + 4
	vlanMask     = 0xfff
)

type mac [6]byte

var broadcast = mac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

func (m mac) isGroup() bool { return m[0]&1 != 0 }
func (m mac) isHost() bool  { return !m.isGroup() && m != mac{} }

// groupMAC maps a multicast address to Ethernet (RFC 1112 and RFC 2464).
func groupMAC(group netip.Addr) mac {
	b := group.As16()
	if group.Is4() {
		return mac{0x01, 0x00, 0x5e, b[13] & 0x7f, b[14], b[15]}
	}
	return mac{0x33, 0x33, b[12], b[13], b[14], b[15]}
}

// splitFrame takes a frame of at least maxHeaderLen bytes apart.
func splitFrame(frame []byte) (to, from mac, vlan int, kind uint16, payload []byte) {
	kind, payload = be.Uint16(frame[12:]), frame[untaggedLen:]
	if kind == etherVLAN { // a tag with VLAN 0 carries only a priority
		vlan, kind, payload = int(be.Uint16(payload)&vlanMask), be.Uint16(payload[2:]), frame[maxHeaderLen:]
	}
	return mac(frame), mac(frame[6:]), vlan, kind, payload
}

// accept reads the Ethernet header. The EtherType is 0 if the frame is for
// another host or VLAN, or is this host's own come back.
func (h *host) accept(frame []byte) (from mac, kind uint16, payload []byte) {
	if len(frame) < maxHeaderLen {
		return mac{}, 0, nil
	}
	to, from, vlan, kind, payload := splitFrame(frame)
	if vlan != h.VLAN || to != h.mac && !to.isGroup() || from == h.mac || from.isGroup() {
		return mac{}, 0, nil
	}
	return from, kind, payload
}

// begin starts a frame, for the caller to append to and pass to transmit.
func (h *host) begin(to mac, kind uint16) []byte {
	b := append(append(h.frame, to[:]...), h.mac[:]...)
	if h.VLAN != 0 {
		b = be.AppendUint32(b, etherVLAN<<16|uint32(h.VLAN))
	}
	return be.AppendUint16(b, kind)
}

func (h *host) transmit(frame []byte) {
	if err := h.write(frame); err != nil {
		h.reports.Add(h.now, netip.Addr{}, err)
	}
}

// sendPacket transmits an IP packet.
func (h *host) sendPacket(to mac, packet []byte) {
	h.transmit(append(h.begin(to, etherTypeOf(packet)), packet...))
}

func etherTypeOf(packet []byte) uint16 {
	if packet[0]>>4 == 4 {
		return etherIPv4
	}
	return etherIPv6
}
