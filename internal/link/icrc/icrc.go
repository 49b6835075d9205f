// Package icrc explains why the ICRC of a RoCEv2 packet is wrong. It recognises
// the mistakes that a new implementation makes, and header fields that changed
// after the sender computed the ICRC. Its functions take whole IP packets.
package icrc

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"

	"github.com/softrdma/softrdma/wire"
)

// A Fault is what is wrong with an ICRC.
type Fault uint8

// The faults.
const (
	None Fault = iota

	// The ICRC is right for another value of one header field.
	OtherPort // the UDP source port
	OtherID   // the IPv4 ID
	OtherDF   // the DF flag, and perhaps the ID too

	// The sender computes the ICRC wrongly.
	Zero
	Swapped
	NoPrefix
	NotInverted
	Unmasked
	NoPad

	Unknown // damage, or a mistake that is not listed here
)

var explanations = [...]string{
	None:        "the ICRC is right",
	OtherPort:   "the ICRC is right for another UDP source port",
	OtherID:     "the ICRC is right for another IPv4 ID",
	OtherDF:     "the ICRC is right for the other value of the IPv4 DF flag",
	Zero:        "the ICRC is zero: the sender does not compute it",
	Swapped:     "the ICRC has the wrong byte order: the least significant byte must go first",
	NoPrefix:    "the ICRC is computed without the eight bytes of ones that must precede the IP header",
	NotInverted: "the ICRC lacks the final inversion of CRC-32",
	Unmasked:    "the ICRC is computed without setting the TOS, the TTL, both checksums and byte 4 of the BTH to ones",
	NoPad:       "the ICRC leaves out the pad bytes, which it must cover",
	Unknown:     "the ICRC is wrong in no recognisable way",
}

// String gives the fault as a sentence, without a capital or a full stop.
func (f Fault) String() string { return explanations[f] }

// IsMistake reports whether the sender's algorithm is at fault.
func (f Fault) IsMistake() bool { return f >= Zero && f < Unknown }

const (
	ipv4Len, udpLen = 20, 8
	idOffset        = 4
	dontFragment    = 0x40
)

var (
	le          = binary.LittleEndian
	afterPrefix = crc32.ChecksumIEEE(le.AppendUint64(nil, ^uint64(0)))
)

// A Doctor diagnoses one packet after another. Its zero value is ready.
type Doctor struct {
	// HidesID says that the packets come from a link that cannot see the IPv4
	// ID, so that a mistake must be recognised under any ID.
	HidesID bool

	scratch []byte
	factors map[int]uint32 // for rewind, by length
}

// Diagnose returns the fault of the packet's ICRC. It does not change the packet.
func (d *Doctor) Diagnose(packet []byte) Fault {
	if wire.Verify(packet) {
		return None
	}
	var ip wire.IP
	transport, err := ip.DecodeIP(packet)
	if err != nil || len(transport) < wire.BTHLen+wire.ICRCLen {
		return Unknown
	}
	end := ip.IPLen() + len(transport) - wire.ICRCLen
	got := le.Uint32(packet[end:])
	if got == 0 {
		return Zero
	}
	const prefix = 8
	d.scratch = append(le.AppendUint64(d.scratch[:0], ^uint64(0)), packet[:end]...)
	b := d.scratch
	mask(b[prefix:], ip.IPLen())
	right := crc32.ChecksumIEEE(b)
	if field := d.otherField(right^got, end, ip.IPLen()); field != Unknown {
		return field
	}
	unmasked := crc32.Update(afterPrefix, crc32.IEEETable, packet[:end])
	pad := min(int(transport[1]>>4&3), len(transport)-wire.BTHLen-wire.ICRCLen)
	candidates := [...]struct {
		fault      Fault
		difference uint32
		covered    int // the bytes of the packet that the sender's CRC ran over
	}{
		{Swapped, right ^ bits.ReverseBytes32(got), end},
		{NoPrefix, crc32.ChecksumIEEE(b[prefix:]) ^ got, end},
		{NotInverted, ^right ^ got, end},
		{Unmasked, unmasked ^ got, end},
		{NoPad, crc32.ChecksumIEEE(b[:len(b)-pad]) ^ got, end - pad},
	}
	for _, c := range candidates {
		if c.difference == 0 {
			return c.fault
		}
	}
	for _, c := range candidates {
		if ip.Dst.Is4() && (d.HidesID || ip.ID == 0) && d.rewind(c.difference, c.covered-idOffset)>>16 == 0 {
			return c.fault
		}
	}
	return Unknown
}

// otherField looks for a header field that, with another value, would make two ICRCs differ as they
// do. Solving for a field spends 16 of the 32 bits, so random damage matches once in 16,384 times.
func (d *Doctor) otherField(difference uint32, covered, bth int) Fault {
	const flagBit = dontFragment << 16
	if d.rewind(difference, covered-bth+udpLen)>>16 == 0 {
		return OtherPort
	}
	switch change := d.rewind(difference, covered-idOffset) &^ 0xffff; {
	case bth != ipv4Len+udpLen:
	case change == 0:
		return OtherID
	case change == flagBit:
		return OtherDF
	}
	return Unknown
}

// mask sets the fields that may change on the way to ones.
func mask(packet []byte, bth int) {
	if bth == ipv4Len+udpLen {
		packet[1], packet[8], packet[10], packet[11] = 0xff, 0xff, 0xff, 0xff
	} else {
		packet[0], packet[1], packet[2], packet[3], packet[7] = packet[0]|0x0f, 0xff, 0xff, 0xff, 0xff
	}
	packet[bth-2], packet[bth-1], packet[bth+4] = 0xff, 0xff, 0xff
}
