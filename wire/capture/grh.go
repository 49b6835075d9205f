package capture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net/netip"
	"slices"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/softrdma/softrdma/wire"
)

const (
	etherTypeRoCEv1 = 0x8915
	grhLen          = 40
	nextHeaderBTH   = 0x1b
)

var be = binary.BigEndian

// GRH is the gopacket layer of InfiniBand's global route header, which RoCEv1
// has in place of IP and UDP.
type GRH struct {
	layers.BaseLayer
	TrafficClass uint8
	FlowLabel    uint32
	Length       uint16 // of all that follows, to the end of the ICRC
	HopLimit     uint8
	Src, Dst     netip.Addr // the GIDs; an IPv4 address is not in its mapped form
}

// LayerType returns [LayerTypeGRH].
func (*GRH) LayerType() gopacket.LayerType { return LayerTypeGRH }

// CanDecode returns [LayerTypeGRH].
func (*GRH) CanDecode() gopacket.LayerClass { return LayerTypeGRH }

// NextLayerType returns [LayerTypeRoCE].
func (*GRH) NextLayerType() gopacket.LayerType { return LayerTypeRoCE }

// DecodeFromBytes reads the header, and leaves out any bytes that trail the packet.
func (l *GRH) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	if len(data) < grhLen {
		feedback.SetTruncated()
		return errors.New("the packet ends inside its GRH")
	}
	if data[6] != nextHeaderBTH {
		return errors.New("no BTH follows the GRH")
	}
	*l = GRH{
		TrafficClass: uint8(be.Uint16(data) >> 4), FlowLabel: be.Uint32(data) & 0xfffff,
		Length: be.Uint16(data[4:]), HopLimit: data[7],
		Src: netip.AddrFrom16([16]byte(data[8:])).Unmap(), Dst: netip.AddrFrom16([16]byte(data[24:])).Unmap(),
	}
	end := grhLen + int(l.Length)
	if end > len(data) {
		feedback.SetTruncated()
		end = len(data)
	}
	l.Contents, l.Payload = data[:grhLen], data[grhLen:end]
	return nil
}

// SerializeTo puts the header at the start of b. FixLengths sets Length.
func (l *GRH) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	if opts.FixLengths {
		l.Length = uint16(len(b.Bytes()))
	}
	return prepend(b, l.header())
}

func (l *GRH) header() []byte {
	src, dst := l.Src.As16(), l.Dst.As16()
	b := be.AppendUint32(nil, 6<<28|uint32(l.TrafficClass)<<20|l.FlowLabel&0xfffff)
	return slices.Concat(be.AppendUint16(b, l.Length), []byte{nextHeaderBTH, l.HopLimit}, src[:], dst[:])
}

// icrc takes a packet from its BTH to the room for its ICRC. What may change on the way counts as ones.
func (l *GRH) icrc(transport []byte) uint32 {
	masked := GRH{TrafficClass: 0xff, FlowLabel: 0xfffff, HopLimit: 0xff, Length: uint16(len(transport)), Src: l.Src, Dst: l.Dst}
	b := slices.Concat(bytes.Repeat([]byte{0xff}, 8), masked.header(), transport[:len(transport)-wire.ICRCLen])
	b[8+grhLen+4] = 0xff
	return crc32.ChecksumIEEE(b)
}
