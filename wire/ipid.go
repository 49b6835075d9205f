package wire

import (
	"hash/crc32"
	"math/bits"
	"sync"
)

// The ICRC covers the IPv4 ID, which a UDP socket neither chooses nor shows.
// A CRC is linear: changing the ID by d changes the ICRC by d·xⁿ modulo the CRC
// polynomial, where n is the number of bits from the ID to the ICRC's end. So
// an ICRC can be moved to another ID, and the ID can be read back from an ICRC,
// without a second pass over the packet.
//
// Polynomials are held as the CRC holds them, with x⁰ in the top bit.

const idOffset = 4

// idFactors holds xⁿ and x⁻ⁿ for each packet length, counted in 4-byte words.
var idFactors = sync.OnceValue(func() *[MaxPacket/4 + 1]struct{ forward, back uint32 } {
	var table [MaxPacket/4 + 1]struct{ forward, back uint32 }
	forward, back := uint32(1<<31), uint32(1<<31)
	for words := (idOffset + ICRCLen) / 4; words < len(table); words++ {
		table[words].forward, table[words].back = forward, back
		for range 32 {
			forward, back = timesX(forward), overX(back)
		}
	}
	return &table
})

func timesX(p uint32) uint32 { return p>>1 ^ crc32.IEEE&-(p&1) }

func overX(p uint32) uint32 {
	odd := p >> 31
	return (p^crc32.IEEE&-odd)<<1 | odd
}

// portableProduct is multiply on any processor. It takes a step for each term of a, of which a small ID has few.
func portableProduct(a, b uint32) uint32 {
	var product uint64 // x⁰ to x⁶³
	for ; a != 0; a &= a - 1 {
		product ^= uint64(b) << (bits.TrailingZeros32(a) + 1)
	}
	return uint32(product>>32) ^ addWord(0, product<<32) // the CRC reduces the terms from x³²
}

// hasID reports whether b is exactly one IPv4 packet of a length that RoCEv2 allows.
func hasID(b []byte) bool {
	return len(b) >= maskIPv4.len+ICRCLen && len(b) <= MaxPacket && len(b)%4 == 0 &&
		b[0]>>4 == 4 && int(be.Uint16(b[2:])) == len(b)
}

// SetID changes the ID of a sealed IPv4 packet and adjusts its checksum and
// ICRC. An ICRC that was wrong stays wrong. It reports whether it did so: not
// for IPv6, nor for a length that RoCEv2 does not allow.
func SetID(packet []byte, id uint16) bool {
	if !hasID(packet) {
		return false
	}
	old := le.Uint16(packet[idOffset:])
	be.PutUint16(packet[idOffset:], id)
	if change := old ^ le.Uint16(packet[idOffset:]); change != 0 {
		setIPv4Checksum(packet)
		field := packet[len(packet)-ICRCLen:]
		le.PutUint32(field, le.Uint32(field)^multiply(uint32(change), idFactors()[len(packet)/4].forward))
	}
	return true
}

// RecoverID is [Verify] for a packet whose IPv4 ID was lost. It writes the ID
// that makes the ICRC right, if there is one. That spends 16 of the ICRC's 32
// bits: one randomly damaged IPv4 packet in 65,536 passes.
func RecoverID(packet []byte) bool {
	sum, field := icrc(packet)
	if field == nil {
		return false
	}
	difference := sum ^ le.Uint32(field)
	if difference == 0 || !hasID(packet) {
		return difference == 0
	}
	change := multiply(difference, idFactors()[len(packet)/4].back)
	if change>>16 != 0 {
		return false
	}
	le.PutUint16(packet[idOffset:], le.Uint16(packet[idOffset:])^uint16(change))
	setIPv4Checksum(packet)
	return true
}
