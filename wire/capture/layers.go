package capture

import (
	"errors"
	"fmt"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/softrdma/softrdma/wire"
)

// The layer types of [RoCE], [CM] and [GRH]. gopacket leaves the numbers from
// 2000 to anyone, so these start at RoCE's port.
var (
	LayerTypeRoCE = register(wire.Port, "RoCE", func() decodingLayer { return new(RoCE) })
	LayerTypeCM   = register(wire.Port+1, "CM", func() decodingLayer { return new(CM) })
	LayerTypeGRH  = register(wire.Port+2, "GRH", func() decodingLayer { return new(GRH) })
)

type decodingLayer interface {
	gopacket.Layer
	gopacket.DecodingLayer
}

func register(number int, name string, fresh func() decodingLayer) gopacket.LayerType {
	decode := func(data []byte, p gopacket.PacketBuilder) error {
		layer := fresh()
		if err := layer.DecodeFromBytes(data, p); err != nil {
			return err
		}
		p.AddLayer(layer)
		return p.NextDecoder(layer.NextLayerType())
	}
	return gopacket.RegisterLayerType(number, gopacket.LayerTypeMetadata{Name: name, Decoder: gopacket.DecodeFunc(decode)})
}

func init() {
	layers.RegisterUDPPortLayerType(wire.Port, LayerTypeRoCE)
	layers.EthernetTypeMetadata[etherTypeRoCEv1] = layers.EnumMetadata{DecodeWith: LayerTypeGRH, Name: "RoCEv1", LayerType: LayerTypeGRH}
}

// RoCE is the gopacket layer of the transport headers, with the pad and the
// ICRC that follow the payload. Decoding takes the last four bytes for the
// ICRC, so a packet that gopacket marks as truncated has a wrong one.
type RoCE struct {
	layers.BaseLayer
	wire.Headers
	ICRC uint32

	network gopacket.SerializableLayer
	udp     *layers.UDP
}

// LayerType returns [LayerTypeRoCE].
func (*RoCE) LayerType() gopacket.LayerType { return LayerTypeRoCE }

// CanDecode returns [LayerTypeRoCE].
func (*RoCE) CanDecode() gopacket.LayerClass { return LayerTypeRoCE }

// NextLayerType returns [LayerTypeCM] for a connection management message.
func (l *RoCE) NextLayerType() gopacket.LayerType {
	if l.Opcode == wire.UDSendOnly && l.DestQP == wire.ManagementQPN && new(wire.CMMessage).Decode(l.Payload) == nil {
		return LayerTypeCM
	}
	return gopacket.LayerTypePayload
}

// DecodeFromBytes reads a packet from its BTH to its ICRC.
func (l *RoCE) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	end := max(len(data)-wire.ICRCLen, 0)
	if err := l.DecodeHeaders(data[:end]); err != nil {
		feedback.SetTruncated()
		return err
	}
	start := l.Opcode.HeaderLen()
	if end-start < int(l.Pad) {
		return wire.ErrBadPad
	}
	l.Contents, l.Payload, l.ICRC = data[:start], data[start:end-int(l.Pad)], le.Uint32(data[end:])
	return nil
}

// SetLayersForICRC names the layers that will come before this one, which the
// ICRC covers: IPv4 or IPv6 and UDP, or a [GRH] and nil.
func (l *RoCE) SetLayersForICRC(network gopacket.SerializableLayer, udp *layers.UDP) {
	l.network, l.udp = network, udp
}

// SerializeTo puts the headers before the payload in b, and the pad and the
// ICRC after it. FixLengths sets Pad. ComputeChecksums sets ICRC, and needs
// [RoCE.SetLayersForICRC].
func (l *RoCE) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	if opts.FixLengths {
		l.Pad = uint8(padding(len(b.Bytes())))
	}
	if err := prepend(b, l.AppendHeaders(nil)); err != nil {
		return err
	}
	tail, err := b.AppendBytes(int(l.Pad&3) + wire.ICRCLen)
	if err != nil {
		return err
	}
	clear(tail)
	if opts.ComputeChecksums {
		if l.ICRC, err = l.computeICRC(b.Bytes()); err != nil {
			return err
		}
	}
	le.PutUint32(tail[len(tail)-wire.ICRCLen:], l.ICRC)
	return nil
}

// computeICRC serialises the outer layers on the side, since gopacket builds a packet from the inside.
func (l *RoCE) computeICRC(transport []byte) (uint32, error) {
	var stack []gopacket.SerializableLayer
	switch network := l.network.(type) {
	case *GRH:
		return network.icrc(transport), nil
	case *layers.IPv4:
		stack = append(stack, new(*network))
	case *layers.IPv6:
		stack = append(stack, new(*network))
	}
	if stack == nil || l.udp == nil {
		return 0, errors.New("the ICRC covers the IP and UDP headers: call SetLayersForICRC with both")
	}
	whole := gopacket.NewSerializeBuffer()
	stack = append(stack, new(*l.udp), gopacket.Payload(transport))
	if err := gopacket.SerializeLayers(whole, gopacket.SerializeOptions{FixLengths: true}, stack...); err != nil {
		return 0, fmt.Errorf("cannot compute the ICRC: %w", err)
	}
	packet := whole.Bytes()
	wire.Seal(packet)
	return le.Uint32(packet[len(packet)-wire.ICRCLen:]), nil
}

// CM is the gopacket layer of a connection management message.
type CM struct {
	layers.BaseLayer
	Message wire.CMMessage
}

// LayerType returns [LayerTypeCM].
func (*CM) LayerType() gopacket.LayerType { return LayerTypeCM }

// CanDecode returns [LayerTypeCM].
func (*CM) CanDecode() gopacket.LayerClass { return LayerTypeCM }

// NextLayerType returns no type: the private data is part of the message.
func (*CM) NextLayerType() gopacket.LayerType { return gopacket.LayerTypeZero }

// DecodeFromBytes reads a management datagram.
func (l *CM) DecodeFromBytes(data []byte, _ gopacket.DecodeFeedback) error {
	l.Contents, l.Payload = data, nil
	return l.Message.Decode(data)
}

// SerializeTo puts the message at the start of b.
func (l *CM) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	return prepend(b, l.Message.Append(nil))
}

func prepend(b gopacket.SerializeBuffer, header []byte) error {
	room, err := b.PrependBytes(len(header))
	copy(room, header)
	return err
}
