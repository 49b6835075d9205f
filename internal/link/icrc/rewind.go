package icrc

import "hash/crc32"

// Polynomials are held as the CRC holds them, with x⁰ in the top bit.
const (
	one      = 1 << 31
	inverseX = (crc32.IEEE<<1 | 1) & (1<<32 - 1)
)

// rewind returns the change to four bytes, read least significant first, that
// makes two CRCs differ as they do. The four bytes start so many bytes before
// the end of what the CRC covers.
//
// A CRC is linear, so a change of c there changes the CRC by c·xⁿ, for the n
// bits up to the end. Dividing by xⁿ gives c back.
func (d *Doctor) rewind(difference uint32, bytes int) uint32 {
	factor, known := d.factors[bytes]
	if !known {
		if factor = inversePower(bytes); d.factors == nil {
			d.factors = map[int]uint32{}
		}
		d.factors[bytes] = factor
	}
	return product(difference, factor)
}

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
