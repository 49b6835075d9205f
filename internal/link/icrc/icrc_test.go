package icrc_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"slices"
	"testing"

	"github.com/softrdma/softrdma/internal/link/icrc"
	"github.com/softrdma/softrdma/wire"
)

func send(address string, id uint16, mayFragment bool, payload int) []byte {
	host := netip.MustParseAddr(address)
	p := wire.Packet{Payload: bytes.Repeat([]byte{7}, payload)}
	p.IP = wire.IP{Src: host, Dst: host, SrcPort: 49152, HopLimit: 64, ID: id, MayFragment: mayFragment}
	p.BTH = wire.BTH{Opcode: wire.RCSendOnly, PKey: wire.DefaultPKey, DestQP: 17, PSN: 5}
	return p.Append(nil)
}

// seal writes the ICRC as a sender with the fault would. The packet has one byte of pad.
func seal(packet []byte, fault icrc.Fault) {
	end := len(packet) - wire.ICRCLen
	b := slices.Concat(bytes.Repeat([]byte{0xff}, 8), packet[:end])
	variant := []int{1, 8, 10, 11, 26, 27, 32}
	if packet[0]>>4 == 6 {
		variant = []int{1, 2, 3, 7, 46, 47, 52}
	}
	if fault != icrc.Unmasked {
		for _, at := range variant {
			b[8+at] = 0xff
		}
		if packet[0]>>4 == 6 {
			b[8] |= 0x0f
		}
	}
	sum := map[icrc.Fault]uint32{
		icrc.None: crc32.ChecksumIEEE(b), icrc.Swapped: crc32.ChecksumIEEE(b), icrc.Unmasked: crc32.ChecksumIEEE(b),
		icrc.NoPrefix: crc32.ChecksumIEEE(b[8:]), icrc.NotInverted: ^crc32.ChecksumIEEE(b), icrc.NoPad: crc32.ChecksumIEEE(b[:len(b)-1]),
		icrc.Unknown: 0x12345678,
	}[fault]
	if binary.LittleEndian.PutUint32(packet[end:], sum); fault == icrc.Swapped {
		slices.Reverse(packet[end:])
	}
}

func TestMistakes(t *testing.T) {
	for _, want := range []icrc.Fault{icrc.None, icrc.Zero, icrc.Swapped, icrc.NoPrefix, icrc.NotInverted, icrc.Unmasked, icrc.NoPad, icrc.Unknown} {
		for _, address := range []string{"198.18.0.1", "fd00::1"} {
			packet := send(address, 0x1234, false, 99)
			seal(packet, want)
			doctor := icrc.Doctor{HidesID: true}
			if got := doctor.Diagnose(packet); got != want {
				t.Errorf("%s: %v, want %v", address, got, want)
			}
			if packet[0]>>4 == 4 && want != icrc.None {
				packet[4], packet[5] = 0, 3
				if got := doctor.Diagnose(packet); got != want {
					t.Errorf("with the ID hidden: %v, want %v", got, want)
				}
			}
		}
	}
}

func TestChangedFields(t *testing.T) {
	for want, changes := range map[icrc.Fault]map[int]byte{
		icrc.OtherPort: {20: 0x81, 21: 3}, icrc.OtherID: {4: 0x81, 5: 3}, icrc.OtherDF: {5: 9, 6: 0x40}, icrc.Unknown: {14: 1},
	} {
		packet := send("198.18.0.1", 1, false, 1024)
		for at, change := range changes {
			packet[at] ^= change
		}
		if got := new(icrc.Doctor).Diagnose(packet); got != want {
			t.Errorf("%v, want %v", got, want)
		}
	}
}

func FuzzDiagnose(f *testing.F) {
	f.Add(send("198.18.0.1", 0, false, 3))
	f.Add(send("fd00::1", 0, false, 0))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if got := new(icrc.Doctor).Diagnose(packet); (got == icrc.None) != wire.Verify(packet) {
			t.Error(got)
		}
	})
}
