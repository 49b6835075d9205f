package dissect

import (
	"hash/crc32"

	"github.com/softrdma/softrdma/wire"
)

// A Check is the verdict on an ICRC. All those after Valid are invalid.
type Check uint8

// The verdicts.
const (
	Unchecked Check = iota // the packet was cut
	Valid
	OtherPort // valid for another UDP source port
	OtherID   // valid for another IPv4 ID
	Wrong
)

func (d *Dissector) check() Check {
	switch {
	case len(d.packet) < d.size:
		return Unchecked
	case d.content != RoCEv2:
		return d.checkInfiniBand()
	case wire.Verify(d.packet):
		return Valid
	}
	d.scratch = append(d.scratch[:0], d.packet...)
	wire.Seal(d.scratch)
	end := d.size - wire.ICRCLen
	difference := le.Uint32(d.scratch[end:]) ^ le.Uint32(d.packet[end:])
	const udpLen, idOffset = 8, 4
	switch {
	case d.explains(difference, len(d.transport)+udpLen):
		return OtherPort
	case d.outer.Dst.Is4() && d.explains(difference, d.size-idOffset):
		return OtherID
	}
	return Wrong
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

// explains reports whether a change to the 16-bit field that starts so many
// bytes before the packet's end could make two ICRCs differ as they do.
//
// A CRC is linear, so a change of c there changes it by c·xⁿ, for n bits up to
// the ICRC. Dividing by xⁿ gives c back; random damage leaves more than 16 bits
// in all but one case of 65,536.
func (d *Dissector) explains(difference uint32, fromEnd int) bool {
	factor, known := d.rewind[fromEnd]
	if !known {
		factor = inversePower(fromEnd - wire.ICRCLen)
		if d.rewind == nil {
			d.rewind = map[int]uint32{}
		}
		d.rewind[fromEnd] = factor
	}
	return product(difference, factor)>>16 == 0
}

// Polynomials are held as the CRC holds them, with x⁰ in the top bit.
const (
	one      = 1 << 31
	inverseX = (crc32.IEEE<<1 | 1) & (1<<32 - 1)
)

// inversePower returns x to the power of minus eight times bytes.
func inversePower(bytes int) uint32 {
	power, square := uint32(one), uint32(inverseX)
	for n := 8 * bytes; n > 0; n >>= 1 {
		if n&1 != 0 {
			power = product(power, square)
		}
		square = product(square, square)
	}
	return power
}

func product(a, b uint32) (sum uint32) {
	for ; a != 0; a, b = a<<1, b>>1^crc32.IEEE&-(b&1) {
		sum ^= b & -(a >> 31)
	}
	return sum
}
