package verbs

import (
	"encoding/binary"
	"net/netip"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
)

// A Path is the way to a peer: libibverbs' address vector, with IP addresses for GIDs.
type Path struct {
	Dst          netip.Addr
	Src          netip.Addr // by default, the device's first address of the same kind as Dst
	TrafficClass uint8
	HopLimit     uint8 // the default is 64
	FlowLabel    uint32
}

// An AH is an address handle, by which a datagram names its destination.
type AH struct{ backend backend.AH }

// CreateAH makes a handle for a path, which may lead to a multicast group.
func (pd *PD) CreateAH(path Path) (*AH, error) {
	b, err := pd.backend.CreateAH(roce.Path(path))
	if err != nil {
		return nil, err
	}
	return &AH{b}, nil
}

// Close releases the handle. Keep it open until the requests that use it have completed.
func (ah *AH) Close() error { return ah.backend.Close() }

// GRHLen is the number of bytes at the start of a UD receive that hold the
// datagram's network header. Its payload follows, and [Completion.Len] counts both.
const GRHLen = 40

// ReplyPath returns the way back to the sender of a datagram, from the start of its receive.
func ReplyPath(grh []byte) (Path, error) {
	if len(grh) < GRHLen {
		return Path{}, refusal.Invalid("a GRH has %d bytes, not %d", GRHLen, len(grh))
	}
	// An adapter leaves anything in the 20 bytes before an IPv4 header, so that is looked for first.
	var p Path
	switch v4 := grh[GRHLen/2 : GRHLen]; {
	case v4[0] == 0x45 && (grh[0]>>4 != 6 || sumsToOnes(v4)):
		p = Path{Dst: netip.AddrFrom4([4]byte(v4[12:])), Src: netip.AddrFrom4([4]byte(v4[16:])), TrafficClass: v4[1]}
	case grh[0]>>4 == 6:
		word := binary.BigEndian.Uint32(grh)
		p = Path{
			Dst: netip.AddrFrom16([16]byte(grh[8:])), Src: netip.AddrFrom16([16]byte(grh[24:])),
			TrafficClass: uint8(word >> 20), FlowLabel: word & 0xfffff,
		}
	default:
		return Path{}, refusal.Invalid("the bytes hold no IP header: pass the start of a UD receive")
	}
	p.TrafficClass &^= 3 // ECN belongs to the one packet
	if p.Src.IsMulticast() {
		p.Src = netip.Addr{}
	}
	return p, nil
}

// sumsToOnes reports whether an IPv4 header's checksum is right.
func sumsToOnes(header []byte) bool {
	sum := 0
	for i := 0; i < len(header); i += 2 {
		sum += int(binary.BigEndian.Uint16(header[i:]))
	}
	return sum%0xffff == 0
}
