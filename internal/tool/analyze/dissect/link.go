package dissect

import "math"

// Link types, from tcpdump's list.
const (
	linkNull        = 0
	linkEthernet    = 1
	linkRawBSD      = 12
	linkRawOpenBSD  = 14
	linkRaw         = 101
	linkLoop        = 108
	linkCooked      = 113
	linkPKTAPDarwin = 149
	linkERF         = 197
	linkIPv4        = 228
	linkIPv6        = 229
	linkIPoIB       = 242
	linkInfiniBand  = 247
	linkPKTAP       = 258
	linkCookedV2    = 276
)

func (d *Dissector) link(linkType uint16, b []byte) Content {
	switch linkType {
	case linkEthernet:
		return d.network(typeEthernet, b)
	case linkRaw, linkRawBSD, linkRawOpenBSD, linkIPv4, linkIPv6:
		return d.ip(b)
	case linkNull, linkLoop:
		return d.ip(after(b, 4))
	case linkCooked:
		if len(b) < 16 {
			return Short
		}
		d.mix(b[:12])
		return d.cooked(be.Uint16(b[2:]), be.Uint16(b[14:]), b[6:12], b[16:])
	case linkCookedV2:
		if len(b) < 20 {
			return Short
		}
		d.mix(b[4:18])
		return d.cooked(be.Uint16(b[8:]), be.Uint16(b), b[12:18], b[20:])
	case linkPKTAP, linkPKTAPDarwin:
		return d.pktap(b)
	case linkIPoIB:
		return IPoIB
	case linkERF:
		return d.erf(b)
	case linkInfiniBand:
		return d.found(InfiniBand, b)
	}
	return UnknownLink
}

func (d *Dissector) erf(b []byte) Content {
	const more = 0x80 // an extension header follows
	if len(b) < 16 {
		return Short
	}
	kind := b[8]
	d.mix([]byte{b[9] & 3}) // the card's port
	b = b[16:]
	for next := kind; next&more != 0; b = b[8:] {
		if len(b) < 8 {
			return Short
		}
		next = b[0]
	}
	switch kind &^ more {
	case 2, 11, 16, 20:
		return d.network(typeEthernet, after(b, 2))
	case 21:
		return d.found(InfiniBand, b)
	case 22, 23:
		return d.ip(b)
	}
	return OtherEthernet
}

// cooked takes what follows the header that "tcpdump -i any" writes.
func (d *Dissector) cooked(hardware, etherType uint16, sender, b []byte) Content {
	const hardwareInfiniBand = 32
	d.sender = sender
	content := d.network(etherType, b)
	if hardware == hardwareInfiniBand && !content.IsRDMA() {
		return IPoIB
	}
	return content
}

// pktap takes the header that macOS puts before the frames of any interface.
func (d *Dissector) pktap(b []byte) Content {
	const nameEnd = 36
	if len(b) < nameEnd {
		return Short
	}
	length, linkType := le.Uint32(b), le.Uint32(b[8:])
	if d.layers++; length < nameEnd || linkType > math.MaxUint16 || d.layers > maxLayers {
		return UnknownLink
	}
	d.mix(b[12:nameEnd])
	return d.link(uint16(linkType), after(b, int(min(length, math.MaxInt32))))
}
