package tap

import (
	"bytes"
	"net/netip"
	"slices"

	"github.com/softrdma/softrdma/wire"
)

// A run is packets of one flow and one length, and perhaps a shorter last one, that cross
// the TAP as one frame: the headers once, and then each UDP payload. Whoever cuts a run apart
// counts the IPv4 IDs up from the first, so each packet's ICRC must be made for that ID.

const (
	maxRunPackets = 64
	maxRunBytes   = 1<<16 - 128
	// maxSegments is the most packets that Linux puts in a run.
	maxSegments = 128
)

// headersLen returns the length of the IP and UDP headers of a packet that may be in a run, and otherwise 0.
// A packet with unusual headers goes alone, so that it stays as it was made.
func headersLen(packet []byte, ip *wire.IP) int {
	payload, err := ip.DecodeIP(packet)
	if err != nil || ip.MayFragment || ip.UDPChecksum != 0 || len(payload) == 0 || ip.IPLen()+len(payload) != len(packet) ||
		ip.Dst.Is4() && checksum(0, packet[:ipv4Len]) != 0 {
		return 0
	}
	return ip.IPLen()
}

// formRun returns how many packets go in one run with the first, and gives them their IDs.
func formRun(packets [][]byte) (n, headers int) {
	first := packets[0]
	var ip, other wire.IP
	if len(packets) == 1 || len(packets[1]) > len(first) {
		return 1, 0
	}
	if headers = headersLen(first, &ip); headers == 0 {
		return 1, 0
	}
	total := len(first)
	for n = 1; n < min(len(packets), maxRunPackets) && len(packets[n-1]) == len(first); n++ {
		next := packets[n]
		alike := len(next) == len(first) && bytes.Equal(next[:headers], first[:headers]) ||
			len(next) < len(first) && headersLen(next, &other) != 0 && other == ip
		if total += len(next) - headers; !alike || total > maxRunBytes || ip.Dst.Is4() && !wire.SetID(next, ip.ID+uint16(n)) {
			break
		}
	}
	return n, headers
}

// sendRun transmits the first packet and those that can go with it, and returns how many.
func (h *host) sendRun(to mac, packets [][]byte) int {
	n, headers := 1, 0
	if h.writeRun != nil {
		n, headers = formRun(packets)
	}
	if n == 1 {
		h.sendPacket(to, packets[0])
		return 1
	}
	length := udpLen
	for _, packet := range packets[:n] {
		length += len(packet) - headers
	}
	frame := append(h.begin(to, etherTypeOf(packets[0])), packets[0][:headers]...)
	ip := frame[len(frame)-headers:]
	setLengths(ip, length)
	addrs := ip[8 : headers-udpLen]
	if ip[0]>>4 == 4 {
		addrs = ip[12:ipv4Len]
	}
	// The kernel completes each packet's checksum from the sum of the pseudo-header.
	be.PutUint16(ip[headers-2:], ^checksum(uint32(length)+protocolUDP, addrs))
	if err := h.writeRun(frame, packets[:n], headers); err != nil {
		h.reports.Add(h.now, netip.Addr{}, err)
	}
	return n
}

// setLengths makes IP and UDP headers those of a datagram of the given length.
func setLengths(headers []byte, length int) {
	be.PutUint16(headers[len(headers)-4:], uint16(length))
	if headers[0]>>4 == 6 {
		be.PutUint16(headers[4:], uint16(length))
		return
	}
	be.PutUint16(headers[2:], uint16(ipv4Len+length))
	be.PutUint16(headers[10:], 0)
	be.PutUint16(headers[10:], checksum(0, headers[:ipv4Len]))
}

// cutRun adds the packets of a run to ready. It builds them at the start of free, and returns what is left of that.
func cutRun(run []byte, segment int, free []byte, ready [][]byte) ([]byte, [][]byte) {
	var ip wire.IP
	payloads, err := ip.DecodeIP(run)
	if err != nil || len(payloads) > segment*maxSegments {
		return free, append(ready, run) // for the device to count
	}
	ip.UDPChecksum = 0 // the kernel has not finished it
	for payload := range slices.Chunk(payloads, segment) {
		packet := append(ip.AppendIP(free[:0], len(payload)), payload...)
		free, ready = free[len(packet):], append(ready, packet[:len(packet):len(packet)])
		ip.ID++
	}
	return free, ready
}
