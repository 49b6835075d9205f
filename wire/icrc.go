package wire

import (
	"encoding/binary"
	"hash/crc32"
)

// The ICRC is Ethernet's CRC-32 over eight bytes of ones, which stand for
// InfiniBand's local route header, and then the IP packet. The fields that may
// change on the way count as ones: traffic class, flow label, hop limit, both
// checksums and byte 4 of the BTH. It is stored least significant byte first.

var le = binary.LittleEndian

// A mask has ones in the fields that count as ones.
type mask struct {
	ones [64]byte
	len  int // of the fewest 8-byte words that reach past byte 4 of the BTH
}

var (
	maskIPv4 = mask{[64]byte{1: 0xff, 8: 0xff, 10: 0xff, 0xff, 26: 0xff, 0xff, 32: 0xff}, ipv4Len + udpLen + BTHLen}
	maskIPv6 = mask{[64]byte{0x0f, 0xff, 0xff, 0xff, 7: 0xff, 46: 0xff, 0xff, 52: 0xff}, ipv6Len + udpLen + 8}

	afterRouteHeader = addWord(^uint32(0), ^uint64(0))
)

// wordTables advance a CRC by eight bytes at once. hash/crc32 cannot mask as
// it goes, and a masked copy handed to it would be allocated.
var wordTables = func() (t [8]crc32.Table) {
	t[0] = *crc32.IEEETable
	for i := 1; i < len(t); i++ {
		for b, crc := range t[i-1] {
			t[i][b] = t[0][byte(crc)] ^ crc>>8
		}
	}
	return t
}()

func addWord(crc uint32, word uint64) uint32 {
	w, t := word^uint64(crc), &wordTables
	return t[7][byte(w)] ^ t[6][byte(w>>8)] ^ t[5][byte(w>>16)] ^ t[4][byte(w>>24)] ^
		t[3][byte(w>>32)] ^ t[2][byte(w>>40)] ^ t[1][byte(w>>48)] ^ t[0][byte(w>>56)]
}

// icrc computes the ICRC of the IP packet that b starts with, and finds the
// field that holds it. The field is nil if b is too short to have one.
func icrc(b []byte) (sum uint32, field []byte) {
	if len(b) < maskIPv4.len {
		return 0, nil
	}
	m, total := &maskIPv4, int(be.Uint16(b[2:]))
	if b[0]>>4 == 6 {
		m, total = &maskIPv6, ipv6Len+int(be.Uint16(b[4:]))
	}
	end := total - ICRCLen
	if end < m.len || total > len(b) {
		return 0, nil
	}
	return maskedCRC(b[:end], m), b[end:total]
}

// portableCRC is maskedCRC on any processor.
func portableCRC(b []byte, m *mask) uint32 {
	crc := afterRouteHeader
	for i := 0; i < m.len; i += 8 {
		crc = addWord(crc, le.Uint64(b[i:])|le.Uint64(m.ones[i:]))
	}
	return crc32.Update(^crc, crc32.IEEETable, b[m.len:])
}

// Seal writes the ICRC of an IP packet into its last four bytes.
// It leaves alone a packet that is too short to have one.
func Seal(packet []byte) {
	if sum, field := icrc(packet); field != nil {
		le.PutUint32(field, sum)
	}
}

// Verify reports whether an IP packet is whole and has the right ICRC.
func Verify(packet []byte) bool {
	sum, field := icrc(packet)
	return field != nil && le.Uint32(field) == sum
}
