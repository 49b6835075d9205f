package lineup

import (
	"math/bits"
	"net/netip"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

// Hash is equal for all sightings of a packet, whatever a switch, a router or a
// NAT does to it, and for the packet's repetitions.
func Hash(p *dissect.Packet) uint64 {
	// A cut frame may lack the other headers, and then Identity tells packets apart.
	high, low := bits.Mul64(uint64(p.Opcode)<<48|uint64(p.DestQP)<<24|uint64(p.PSN)^0x243f6a8885a308d3, uint64(p.PayloadLen)*2+0x9e3779b97f4a7c15)
	high, low = bits.Mul64(high^low, 0xd6e8feb86659fd93)
	return high ^ low
}

// An Identity tells apart the packets that have one [Hash].
type Identity struct {
	src, dst netip.Addr
	crc      uint32
	syndrome wire.Syndrome
	whole    bool // crc is known
	datagram bool
	onlyBTH  bool
}

// Identify returns the packet's identity.
func Identify(p *dissect.Packet) Identity {
	id := Identity{
		src: p.Src, dst: p.Dst, crc: p.CRC, whole: p.ICRC != dissect.Unchecked && p.CRC != 0,
		datagram: p.Opcode.Transport() == wire.UD, onlyBTH: p.OnlyBTH,
	}
	if p.Opcode.Has(wire.HasAETH) {
		id.syndrome = p.AETH.Syndrome
	}
	return id
}

// Same reports whether two sightings with one hash can be of the same packet.
// A NAT changes an address and leaves the ICRC. A connected QP has one peer, so its address is enough.
func (id *Identity) Same(other *Identity) bool {
	if id.syndrome != other.syndrome && !id.onlyBTH && !other.onlyBTH {
		return false
	}
	return id.dst == other.dst && (id.src == other.src || !id.datagram) || id.whole && other.whole && id.crc == other.crc
}
