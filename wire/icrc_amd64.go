package wire

// With AVX-512 the whole ICRC, masks and all, is one pass of carry-less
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
	hasVectors = detectVectors()

	nextBlock shift
	// lastBlock is indexed by the number of 4-byte words of zeros.
	lastBlock [blockWords][blockLanes]shift
)

func init() {
	if !hasVectors {
		return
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
func detectVectors() bool {
	const (
		osSavesState = 1 << 27             // leaf 1, ECX
		vectorState  = 0b1110_0110         // XCR0: the XMM, YMM, mask and ZMM registers
		instructions = 1<<5 | 1<<8 | 1<<16 // leaf 7, EBX: AVX2, BMI2 and AVX512F
		multiply     = 1 << 10             // leaf 7, ECX: VPCLMULQDQ
	)
	if _, c := cpuid(1); c&osSavesState == 0 || savedState()&vectorState != vectorState {
		return false
	}
	b, c := cpuid(7)
	return b&instructions == instructions && c&multiply != 0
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
	if !hasVectors || len(b)%4 != 0 {
		return portableCRC(b, m)
	}
	words := len(b) / 4
	high, low := fold(&b[0], words, &m.ones, afterRouteHeader, &nextBlock, &lastBlock[-words&(blockWords-1)])
	return ^(addWord(0, high) ^ low)
}

// fold returns a polynomial of 96 terms whose remainder is the CRC.
//
//go:noescape
func fold(data *byte, words int, ones *[64]byte, crc uint32, next *shift, last *[blockLanes]shift) (high uint64, low uint32)
