package icrc

import (
	"hash/crc32"
	"math/bits"
)

// Polynomials are held as the CRC holds them, with x⁰ in the top bit.
const inverseX = (crc32.IEEE<<1 | 1) & (1<<32 - 1)

// inversePowers holds x to the power of -8, -16, -32 and so on.
var inversePowers = func() (table [17]uint32) {
	power := uint32(inverseX)
	for i := -3; i < len(table); i++ {
		if i >= 0 {
			table[i] = power
		}
		power = product(power, power)
	}
	return table
}()

// rewind returns the change to four bytes, read least significant first, that
// makes two CRCs differ as they do. The four bytes start so many bytes before
// the end of what the CRC covers.
//
// A CRC is linear, so a change of c there changes the CRC by c·xⁿ, for the n
// bits up to the end. Dividing by xⁿ gives c back.
func rewind(difference uint32, bytes int) uint32 {
	for n := uint(bytes); n != 0; n &= n - 1 {
		difference = product(difference, inversePowers[bits.TrailingZeros(n)])
	}
	return difference
}

func product(a, b uint32) (sum uint32) {
	for ; a != 0; a, b = a<<1, b>>1^crc32.IEEE&-(b&1) {
		sum ^= b & -(a >> 31)
	}
	return sum
}
