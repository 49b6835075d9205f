package dissect

import (
	"cmp"
	"errors"
	"net/netip"

	"github.com/softrdma/softrdma/internal/link/icrc"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

const (
	lrhLen = 8
	grhLen = 40
)

// A Packet is an RDMA packet, whatever carried it.
type Packet struct {
	wire.Headers
	Src, Dst   netip.Addr // see [Name]
	Size       int        // on the wire, from the IP header, GRH or LRH to the ICRC
	PayloadLen int        // on the wire
	Payload    []byte     // the part that was captured, until the next frame
	OnlyBTH    bool       // the other headers were cut off
	ICRC       Check
	Fault      icrc.Fault // of an invalid ICRC of RoCEv2
	CRC        uint32     // the ICRC as captured
	Congested  bool       // a switch has marked it
	ID         uint16
	SrcPort    uint16
	Carriage
	// Vantage differs between two sightings of one packet at different points:
	// on two interfaces, or before and after a router or a tunnel.
	Vantage uint32
}

// Carriage is how a packet travels, apart from its addresses.
type Carriage struct {
	Content      Content
	TrafficClass uint8 // DSCP and ECN
	HopLimit     uint8
	MayFragment  bool // DF is clear
	Checksummed  bool // the UDP checksum is not zero
	Tagged       bool
	Tag          uint16 // of the innermost VLAN
}

// DSCP returns the code point.
func (c Carriage) DSCP() uint8 { return c.TrafficClass >> 2 }

// ECN returns the two ECN bits.
func (c Carriage) ECN() uint8 { return c.TrafficClass & 3 }

// VLAN returns the tag's VLAN ID.
func (c Carriage) VLAN() uint16 { return c.Tag & 0xfff }

// PCP returns the tag's priority.
func (c Carriage) PCP() uint8 { return uint8(c.Tag >> 13) }

// Priority returns the priority that PFC pauses the packet by: that of its
// VLAN tag if it sets one, and otherwise the top three bits of its DSCP, as
// adapters and switches map them by default.
func (c Carriage) Priority() uint8 { return cmp.Or(c.PCP(), c.DSCP()>>3) }

// A Complaint is an ICMP error about a RoCEv2 packet from Src to Dst.
type Complaint struct {
	Src, Dst   netip.Addr
	MTU        int // of the link that the packet was too big for
	PortClosed bool
}

// A Dissector takes one frame after another apart. Its zero value is ready.
type Dissector struct {
	// Complaint describes a frame whose content is [Unreachable].
	Complaint Complaint
	// Pause describes a frame whose content is [Pause].
	Pause PauseFrame

	content  Content
	vantage  uint32
	layers   int
	sender   []byte // the innermost MAC address
	tagged   bool
	tag      uint16
	datagram []byte // if the content is UDP, from its IP header on

	outer     wire.IP
	packet    []byte // what is left to return, from the IP header, GRH or LRH on
	transport []byte // the same from the BTH on
	size      int    // of packet on the wire

	segments segments
	scratch  []byte
	doctor   icrc.Doctor
}

// Open starts on a frame. If its content is RDMA, [Dissector.Next] gives the packets.
func (d *Dissector) Open(frame *capture.Record) Content {
	d.packet, d.segments.rest, d.layers = nil, nil, 0
	d.sender, d.tagged, d.tag = nil, false, 0
	d.vantage = uint32(frame.Interface)<<9 | uint32(frame.Direction)<<8
	d.content = d.link(frame.LinkType, frame.Data)
	return d.content
}

// found reads the network header of an RDMA packet.
func (d *Dissector) found(content Content, b []byte) Content {
	start, size := 0, 0
	switch content {
	case RoCEv2:
		if _, err := d.outer.DecodeIP(b); errors.Is(err, wire.ErrBadIP) {
			return Malformed
		} else if err != nil && len(b) < 48 && (b[0]>>4 == 6 || len(b) < 28) {
			return CutRoCE
		}
		start, size = d.outer.IPLen(), int(be.Uint16(b[2:]))
		if b[0]>>4 == 6 {
			start, size = grhLen+8, grhLen+int(be.Uint16(b[4:]))
		}
	case RoCEv1:
		if len(b) < grhLen {
			return CutRoCE
		}
		d.readGRH(b)
		start, size = grhLen, grhLen+int(be.Uint16(b[4:]))
	default:
		const local, global = 2, 3 // what follows the LRH
		if len(b) < lrhLen || b[1]&3 < local {
			return OtherEthernet
		}
		d.outer = wire.IP{Src: lidAddr(b[6:]), Dst: lidAddr(b[2:])}
		start, size = lrhLen, int(be.Uint16(b[4:])&0x7ff)*4
		if b[1]&3 == global {
			if start += grhLen; len(b) < start {
				return CutRoCE
			}
			d.readGRH(b[lrhLen:])
		}
	}
	switch {
	case size < start+wire.BTHLen+wire.ICRCLen:
		return Malformed
	case len(b) < start+wire.BTHLen:
		return CutRoCE
	}
	d.packet, d.size = b[:min(size, len(b))], size
	d.transport = d.packet[start:]
	return content
}

func (d *Dissector) readGRH(b []byte) {
	d.outer = wire.IP{
		Src: netip.AddrFrom16([16]byte(b[8:])).Unmap(), Dst: netip.AddrFrom16([16]byte(b[24:])).Unmap(),
		TrafficClass: uint8(be.Uint16(b) >> 4), HopLimit: b[7],
	}
}

// More reports whether the frame has another packet. It holds several if it was
// captured before a UDP socket's segmentation offload or after its receive offload.
func (d *Dissector) More() bool { return d.packet != nil || d.nextSegment() }

// Next fills p with the packet that [Dissector.More] has announced.
func (d *Dissector) Next(p *Packet) {
	d.check(p)
	p.Src, p.Dst, p.ID, p.SrcPort = d.outer.Src, d.outer.Dst, d.outer.ID, d.outer.SrcPort
	p.Size, p.Vantage = d.size, d.vantage
	p.Carriage = Carriage{
		Content: d.content, TrafficClass: d.outer.TrafficClass, HopLimit: d.outer.HopLimit,
		MayFragment: d.outer.MayFragment, Checksummed: d.outer.UDPChecksum != 0, Tagged: d.tagged, Tag: d.tag,
	}

	length := d.size - (len(d.packet) - len(d.transport)) - wire.ICRCLen
	body := d.transport[:min(length, len(d.transport))]
	p.OnlyBTH = p.DecodeHeaders(body) != nil
	p.PayloadLen = max(length-p.Opcode.HeaderLen()-int(p.Pad), 0)
	p.Payload = after(body, p.Opcode.HeaderLen())
	p.Payload = p.Payload[:min(p.PayloadLen, len(p.Payload))]
	p.Congested = p.FECN || d.content == RoCEv2 && d.outer.TrafficClass&3 == wire.ECNCongested
	d.packet = nil
}
