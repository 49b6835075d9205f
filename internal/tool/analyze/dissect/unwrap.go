package dissect

import (
	"encoding/binary"

	"github.com/softrdma/softrdma/wire"
)

var (
	be = binary.BigEndian
	le = binary.LittleEndian
)

// EtherTypes, which GRE and Geneve use too.
const (
	typeIPv4      = 0x0800
	typeARP       = 0x0806
	typeERSPAN3   = 0x22eb
	typeEthernet  = 0x6558
	typeVLAN      = 0x8100
	typeIPv6      = 0x86dd
	typePause     = 0x8808
	typeMPLS      = 0x8847
	typeOuterVLAN = 0x88a8
	typeERSPAN    = 0x88be
	typeMACsec    = 0x88e5
	typeRoCEv1    = 0x8915
	typeSpectrum  = 0x8949
	typeOldVLAN   = 0x9100
	typeArista    = 0xd28b
)

const (
	protocolICMP   = 1
	protocolIPv4   = 4
	protocolTCP    = 6
	protocolUDP    = 17
	protocolIPv6   = 41
	protocolGRE    = 47
	protocolESP    = 50
	protocolICMPv6 = 58

	portVXLAN      = 4789
	portGeneve     = 6081
	portLinuxVXLAN = 8472

	// maxLayers bounds the work that one frame can cause.
	maxLayers = 16
)

// after returns what follows n bytes, or nothing.
func after(b []byte, n int) []byte { return b[min(n, len(b)):] }

// mix adds bytes that tell one point of capture from another.
func (d *Dissector) mix(b []byte) {
	for _, c := range b {
		d.vantage = (d.vantage ^ uint32(c)) * 16777619
	}
}

func (d *Dissector) network(etherType uint16, b []byte) Content {
	if d.layers++; d.layers > maxLayers {
		return OtherEthernet
	}
	switch etherType {
	case typeEthernet:
		if len(b) < 14 {
			return Short
		}
		d.mix(b[8:12]) // a router puts its own address here
		d.sender, d.tagged, d.tag = b[6:12], false, 0
		return d.network(be.Uint16(b[12:]), b[14:])
	case typeVLAN, typeOuterVLAN, typeOldVLAN:
		if len(b) < 4 {
			return Short
		}
		d.mix(b[:2])
		d.tagged, d.tag = true, be.Uint16(b)
		return d.network(be.Uint16(b[2:]), b[4:])
	case typeArista:
		return d.arista(b)
	case typeMPLS:
		if len(b) >= 4 && b[2]&1 == 0 {
			return d.network(typeMPLS, b[4:])
		}
		return d.ip(after(b, 4))
	case typeIPv4, typeIPv6:
		return d.ip(b)
	case typeRoCEv1:
		return d.found(RoCEv1, b)
	case typeARP:
		return ARP
	case typePause:
		return d.pause(b)
	case typeMACsec:
		return Encrypted
	}
	return OtherEthernet
}

// arista passes over the timestamp that an Arista switch puts after the MAC addresses.
func (d *Dissector) arista(b []byte) Content {
	const timestamp, bits64, bits48 = 1, 0x10, 0x20
	if len(b) < 14 {
		return Short
	}
	switch format := b[3] & 0xf0; {
	case be.Uint16(b) != timestamp:
	case format == bits64:
		return d.network(be.Uint16(b[12:]), b[14:])
	case format == bits48:
		return d.network(be.Uint16(b[10:]), b[12:])
	}
	return OtherEthernet
}

func (d *Dissector) ip(b []byte) Content {
	var protocol byte
	var body []byte
	switch {
	case len(b) >= 20 && b[0]>>4 == 4:
		if laterFragment := be.Uint16(b[6:])&0x1fff != 0; laterFragment || b[0]&0xf < 5 {
			return OtherIP
		}
		protocol, body = b[9], after(b, int(b[0]&0xf)*4)
		d.mix(b[8:9])
	case len(b) >= 40 && b[0]>>4 == 6:
		protocol, body = b[6], b[40:]
		d.mix(b[7:8])
	case len(b) < 40:
		return Short
	}
	switch protocol {
	case protocolUDP:
		return d.udp(b, body)
	case protocolGRE:
		return d.gre(body)
	case protocolIPv4, protocolIPv6:
		return d.network(typeIPv4, body)
	case protocolICMP, protocolICMPv6:
		return d.icmp(protocol, body)
	case protocolTCP:
		return tcp(body)
	case protocolESP:
		return Encrypted
	}
	return OtherIP
}

func (d *Dissector) udp(packet, b []byte) Content {
	if len(b) < 4 {
		return Short
	}
	body := after(b, 8)
	switch be.Uint16(b[2:]) {
	case wire.Port:
		return d.found(RoCEv2, packet)
	case portVXLAN, portLinuxVXLAN:
		return d.network(typeEthernet, after(body, 8))
	case portGeneve:
		if len(body) >= 8 {
			return d.network(be.Uint16(body[2:]), after(body, 8+int(body[0]&0x3f)*4))
		}
	}
	d.datagram = packet
	return UDP
}

func (d *Dissector) gre(b []byte) Content {
	const hasChecksum, hasKey, hasSequence = 0x80, 0x20, 0x10
	if len(b) < 4 {
		return Short
	}
	flags, etherType := b[0], be.Uint16(b[2:])
	b = b[4:]
	for _, field := range [...]byte{hasChecksum, hasKey, hasSequence} {
		if flags&field != 0 {
			b = after(b, 4)
		}
	}
	switch {
	case etherType == typeERSPAN && flags&hasSequence == 0: // type I has no header
	case etherType == typeERSPAN && len(b) >= 8:
		d.mix(b[2:8]) // the session and the port
		b = b[8:]
	case etherType == typeERSPAN3 && len(b) >= 12:
		d.mix([]byte{b[2], b[3], b[11] & 8}) // the session and the direction
		const frameIsIP = 2
		isIP := b[10]>>2&0x1f == frameIsIP
		if b = after(b, 12+8*int(b[11]&1)); isIP {
			return d.network(typeIPv4, b)
		}
	case etherType == typeSpectrum:
		const mirrorHeader = 22
		b = after(b, mirrorHeader)
	default:
		return d.network(etherType, b)
	}
	return d.network(typeEthernet, b)
}
