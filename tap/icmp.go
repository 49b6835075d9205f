package tap

import "github.com/softrdma/softrdma/internal/link/linkerr"

// ICMP types, and the codes of "unreachable" that have a cure of their own.
const (
	echoReply4    = 0
	unreachable4  = 3
	echoRequest4  = 8
	timeExceeded4 = 11

	noPort4  = 3
	tooLong4 = 4
)

// The same for ICMPv6.
const (
	unreachable6  = 1
	tooLong6      = 2
	timeExceeded6 = 3
	echoRequest6  = 128
	echoReply6    = 129

	noPort6 = 4
)

const replyHopLimit = 64

func (h *host) receiveICMP(from mac, d *datagram) {
	switch kind, code := d.payload[0], d.payload[1]; {
	case kind == echoRequest4:
		h.answerPing(from, d, echoReply4)
	case kind == unreachable4 && code == noPort4:
		h.receiveError(etherIPv4, d, linkerr.ErrNoListener)
	case kind == unreachable4 && code == tooLong4:
		h.receiveError(etherIPv4, d, linkerr.ErrTooLong)
	case kind == unreachable4:
		h.receiveError(etherIPv4, d, linkerr.ErrUnreachable)
	case kind == timeExceeded4:
		h.receiveError(etherIPv4, d, linkerr.ErrHopLimit)
	}
}

func (h *host) receiveICMPv6(from mac, d *datagram) {
	switch kind, code := d.payload[0], d.payload[1]; {
	case kind == echoRequest6:
		h.answerPing(from, d, echoReply6)
	case kind == neighbourSolicit, kind == neighbourAdvert:
		h.receiveDiscovery(from, d)
	case kind == mldQuery:
		h.receiveMLDQuery(d)
	case kind == unreachable6 && code == noPort6:
		h.receiveError(etherIPv6, d, linkerr.ErrNoListener)
	case kind == unreachable6:
		h.receiveError(etherIPv6, d, linkerr.ErrUnreachable)
	case kind == tooLong6:
		h.receiveError(etherIPv6, d, linkerr.ErrTooLong)
	case kind == timeExceeded6:
		h.receiveError(etherIPv6, d, linkerr.ErrHopLimit)
	}
}

// answerPing replies the way that the request came, so a ping leaves no state behind.
func (h *host) answerPing(from mac, d *datagram, reply byte) {
	if h.owns(d.dst) && isHost(d.src) && len(d.packet) <= h.MTU {
		d.payload[0] = reply
		h.sendMessage(from, &datagram{src: d.dst, dst: d.src, protocol: d.protocol, hopLimit: replyHopLimit}, d.payload)
	}
}

// receiveError passes on an ICMP error that quotes one of this host's RoCEv2 packets.
func (h *host) receiveError(kind uint16, d *datagram, err error) {
	var quoted datagram
	if h.owns(d.dst) && quoted.decode(kind, d.payload[messageLen:]) && quoted.isRoCE() && h.owns(quoted.src) {
		h.reports.Add(h.now, quoted.dst, err)
	}
}
