package tap

import "net/netip"

// ARP for IPv4 over Ethernet (RFC 826).
const (
	// arpPreamble is the hardware type, the protocol type and the lengths of their addresses.
	arpPreamble = "\x00\x01\x08\x00\x06\x04"
	arpLen      = 28
	arpRequest  = 1
	arpReply    = 2
)

func (h *host) sendARP(op uint16, to mac, sender netip.Addr, targetMAC mac, target netip.Addr) {
	b := be.AppendUint16(append(h.begin(to, etherARP), arpPreamble...), op)
	b = appendAddr(append(b, h.mac[:]...), sender)
	h.transmit(appendAddr(append(b, targetMAC[:]...), target))
}

func (h *host) receiveARP(b []byte) {
	if len(b) < arpLen || string(b[:len(arpPreamble)]) != arpPreamble {
		return
	}
	op, senderMAC := be.Uint16(b[6:]), mac(b[8:])
	sender, target := netip.AddrFrom4([4]byte(b[14:])), netip.AddrFrom4([4]byte(b[24:]))
	if op != arpRequest && op != arpReply || !senderMAC.isHost() {
		return
	}
	asksUs := op == arpRequest && h.owns(target)
	if asksUs {
		h.sendARP(arpReply, senderMAC, target, senderMAC, sender)
	}
	h.learn(sender, senderMAC, asksUs)
}
