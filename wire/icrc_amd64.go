package wire

import "hash/crc32"

// With VPCLMULQDQ, on AVX-512 or on AVX2, the whole ICRC, masks and all, is one pass of carry-less
// multiplication. hash/crc32 uses those instructions only from 1,024 bytes on,
// and leaves the masked headers and the last bytes to tables.
//
// The packet is taken in blocks of eight 128-bit lanes. Each lane is moved on by
// one block, which is a multiplication by a power of x, and added to the next
// block. The last block is filled up with zeros, and the factors that then move
// all lanes to one place also divide those zeros out again.

const (
	laneBits   = 128
	blockLanes = 8
	blockWords = blockLanes * laneBits / 32
)

// A shift holds the factors for both halves of a lane.
type shift [2]uint64

var (
	vectorBits = detectVectors() // 512, 256, or 0 for none

	nextBlock shift
	// lastBlock is indexed by the number of 4-byte words of zeros.
	lastBlock [blockWords][blockLanes]shift
	// tailMasks is a block of words that are wanted, and then a block of words that are not.
	tailMasks [2 * blockWords]uint32
	// barrett holds x⁹⁵ divided by the CRC's polynomial, and that polynomial. Tables would
	// reduce as fast, but the payloads push them out of the cache.
	barrett = [2]uint64{0xb4e5b025f7011641, crc32.IEEE<<1 | 1} //nolint:unused // the assembly reads it
)

func init() {
	if vectorBits == 0 {
		return
	}
	for i := range blockWords {
		tailMasks[i] = 1 << 31
	}
	nextBlock = shiftBy(blockLanes * laneBits)
	for lane := range blockLanes {
		s := shiftBy((blockLanes-1-lane)*laneBits + 64)
		for zeros := range lastBlock {
			lastBlock[zeros][lane] = s
			for range 32 {
				s = shift{uint64(overX(uint32(s[0]))), uint64(overX(uint32(s[1])))}
			}
		}
	}
}

// detectVectors asks the processor itself, so that the package needs no other module.
func detectVectors() (bits int) {
	const (
		osSavesState = 1 << 27     // leaf 1, ECX
		ymmState     = 0b0000_0110 // XCR0: the XMM and YMM registers
		zmmState     = 0b1110_0000 // XCR0: the mask and ZMM registers
		avx2         = 1<<5 | 1<<8 // leaf 7, EBX: with BMI2
		avx512       = 1 << 16     // leaf 7, EBX
		carryless    = 1 << 10     // leaf 7, ECX: VPCLMULQDQ
	)
	if _, c := cpuid(1); c&osSavesState == 0 || savedState()&ymmState != ymmState {
		return 0
	}
	switch b, c := cpuid(7); {
	case b&avx2 != avx2 || c&carryless == 0:
		return 0
	case b&avx512 == 0 || savedState()&zmmState != zmmState:
		return 256
	}
	return 512
}

func cpuid(leaf uint32) (b, c uint32)
func savedState() uint32

// shiftBy multiplies a lane by xⁿ. The instruction's own order of bits supplies x³³ of that.
func shiftBy(n int) shift {
	power := func(n int) uint64 {
		p := uint32(1 << 31)
		for range n {
			p = timesX(p)
		}
		return uint64(p)
	}
	return shift{power(n + 64 - 33), power(n - 33)}
}

func maskedCRC(b []byte, m *mask) uint32 {
	if vectorBits == 0 || len(b)%4 != 0 {
		return portableCRC(b, m)
	}
	words := len(b) / 4
	last := &lastBlock[-words&(blockWords-1)]
	if vectorBits == 512 {
		return ^fold(&b[0], words, &m.ones, afterRouteHeader, &nextBlock, last)
	}
	return ^fold256(&b[0], words, &m.ones, afterRouteHeader, &nextBlock, last)
}

func multiply(a, b uint32) uint32 {
	if vectorBits == 0 {
		return portableProduct(a, b)
	}
	return vectorProduct(a, b)
}

func vectorProduct(a, b uint32) uint32

// fold advances a CRC over the words.
//
//go:noescape
func fold(data *byte, words int, ones *[64]byte, crc uint32, next *shift, last *[blockLanes]shift) uint32

// fold256 is fold with AVX2.
//
//go:noescape
func fold256(data *byte, words int, ones *[64]byte, crc uint32, next *shift, last *[blockLanes]shift) uint32
