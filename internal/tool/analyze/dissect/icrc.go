package dissect

import (
	"hash/crc32"

	"github.com/softrdma/softrdma/internal/link/icrc"
	"github.com/softrdma/softrdma/wire"
)

// A Check is the verdict on an ICRC. All those after Valid are invalid.
type Check uint8

// The verdicts.
const (
	Unchecked Check = iota // the packet was cut
	Valid
	Rewritten   // valid for another value of one header field
	Miscomputed // the sender's algorithm is wrong, and the packet is otherwise intact
	Wrong
)

// check sets the verdict on the current packet.
func (d *Dissector) check(p *Packet) {
	p.Fault = icrc.None
	switch {
	case len(d.packet) < d.size:
		p.ICRC, p.CRC = Unchecked, 0
		return
	case d.content != RoCEv2:
		p.ICRC = d.checkInfiniBand()
	case wire.Verify(d.packet):
		p.ICRC = Valid
	case d.split():
		d.check(p)
	default:
		switch p.Fault = d.doctor.Diagnose(d.packet); {
		case p.Fault == icrc.Unknown:
			p.ICRC = Wrong
		case p.Fault.IsMistake():
			p.ICRC = Miscomputed
		default:
			p.ICRC = Rewritten
		}
	}
	p.CRC = le.Uint32(d.packet[d.size-wire.ICRCLen:])
}

// checkInfiniBand serves RoCEv1 too. The LRH counts as ones if there is a GRH,
// and otherwise only its virtual lane does.
func (d *Dissector) checkInfiniBand() Check {
	headers := d.packet[:len(d.packet)-len(d.transport)]
	b := be.AppendUint64(d.scratch[:0], ^uint64(0))
	if len(headers) == lrhLen {
		copy(b, headers)
		b[0] |= 0xf0
	} else {
		b = append(b, headers[len(headers)-grhLen:]...)
		be.PutUint32(b[lrhLen:], be.Uint32(b[lrhLen:])|0x0fffffff)
		b[lrhLen+7] = 0xff
	}
	b = append(append(b, d.transport[:4]...), 0xff)
	d.scratch = b
	end := len(d.transport) - wire.ICRCLen
	if crc32.Update(crc32.ChecksumIEEE(b), crc32.IEEETable, d.transport[5:end]) == le.Uint32(d.transport[end:]) {
		return Valid
	}
	return Wrong
}
