package capture

import (
	"encoding/binary"
	"fmt"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/softrdma/softrdma/wire"
)

// Packet decodes the RoCEv2 packet in the record, behind any VLAN tags and tunnels that gopacket
// knows. The packet's payload points into Data. The ICRC is not checked.
//
// A frame that holds something else gives [wire.ErrNotRoCE], and one that
// the sniffer cut short gives [wire.ErrTruncated].
func (r *Record) Packet() (wire.Packet, error) {
	var p wire.Packet
	data, first := r.firstLayer()
	if first == nil {
		return p, fmt.Errorf("%w: frames of link type %d are not understood", wire.ErrNotRoCE, r.LinkType)
	}
	var ip []byte
	for _, layer := range gopacket.NewPacket(data, first, gopacket.NoCopy).Layers() {
		switch layer := layer.(type) {
		case gopacket.NetworkLayer:
			ip = rest(data, layer.LayerContents())
		case *layers.UDP:
			if layer.DstPort == wire.Port {
				err := p.Decode(ip)
				return p, err
			}
		}
	}
	return p, wire.ErrNotRoCE
}

// firstLayer returns where gopacket should start, and with which decoder. That is nil for an unknown link type.
func (r *Record) firstLayer() ([]byte, gopacket.Decoder) {
	// Link types, from tcpdump's list, that gopacket does not decode.
	const (
		rawBSD, rawOpenBSD, ipv4, ipv6 = 12, 14, 228, 229
		cookedV2, cookedV2Len          = 276, 20
	)
	switch link := layers.LinkType(r.LinkType); {
	case len(r.Data) == 0:
		return r.Data, gopacket.DecodePayload
	case r.LinkType == rawBSD, r.LinkType == rawOpenBSD, r.LinkType == ipv4, r.LinkType == ipv6:
		return r.Data, layers.LinkTypeRaw
	case r.LinkType == cookedV2 && len(r.Data) >= cookedV2Len:
		return r.Data[cookedV2Len:], layers.EthernetType(binary.BigEndian.Uint16(r.Data))
	case uint16(link) != r.LinkType:
		return nil, nil
	case link == layers.LinkTypeEthernet, link == layers.LinkTypeRaw, link == layers.LinkTypeLinuxSLL,
		link == layers.LinkTypeNull, link == layers.LinkTypeLoop:
		return r.Data, link
	}
	return nil, nil
}

// rest returns data from the start of a part on. With NoCopy, every layer is such a part.
func rest(data, part []byte) []byte { return data[min(max(cap(data)-cap(part), 0), len(data)):] }
