package wire

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestICRCLeavesOutOnlyWhatMayChange(t *testing.T) {
	for ip, want := range map[IP]map[int]byte{
		overIPv4: {1: 0xff, 8: 0xff, 10: 0xff, 11: 0xff, 26: 0xff, 27: 0xff, 32: 0xff},
		overIPv6: {0: 0x0f, 1: 0xff, 2: 0xff, 3: 0xff, 7: 0xff, 46: 0xff, 47: 0xff, 52: 0xff},
	} {
		b := sealed(ip, 5)
		for i := range 8 * len(b) {
			at, bit := i/8, byte(1)<<(i%8)
			b[at] ^= bit
			if got := Verify(b); got != (want[at]&bit != 0) {
				t.Errorf("to %v, with bit %#x of byte %d flipped, Verify says %v", ip.Dst, bit, at, got)
			}
			b[at] ^= bit
		}
	}
}

func TestMarkCongested(t *testing.T) {
	for _, ip := range []IP{overIPv4, overIPv6} {
		b := sealed(ip, 5)
		MarkCongested(b)
		if ip.TrafficClass |= ECNCongested; !bytes.Equal(b, sealed(ip, 5)) {
			t.Errorf("marked as %x", b)
		}
	}
}

func TestIDMovesAndComesBackAtEveryLength(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	ip := overIPv4
	for n := 0; len(sealed(ip, n)) <= MaxPacket; n += 4 {
		moved, lost := sealed(ip, n), sealed(ip, n)
		ip.ID = uint16(random.Uint32())
		want := sealed(ip, n)
		if !SetID(moved, ip.ID) || !bytes.Equal(moved, want) {
			t.Fatalf("SetID(%#x) is wrong for %d bytes", ip.ID, len(want))
		}
		copy(lost[len(lost)-ICRCLen:], want[len(want)-ICRCLen:])
		if !RecoverID(lost) || !bytes.Equal(lost, want) {
			t.Fatalf("RecoverID misses %#x in %d bytes", ip.ID, len(want))
		}
	}
}

func TestRecoverIDFindsWhatRxeChose(t *testing.T) {
	for _, want := range rxePackets(t, "*") {
		b := slices.Clone(want)
		if Destination(b).Is4() {
			b[idOffset], b[idOffset+1] = 0, 0
		}
		if !RecoverID(b) || !bytes.Equal(b, want) {
			t.Fatalf("got %.40x, want %.40x", b, want)
		}
	}
}

func TestSetIDKeepsDamageAndRefusesOddPackets(t *testing.T) {
	damaged := sealed(overIPv4, 100)
	damaged[90] ^= 1
	if !SetID(damaged, 7) || Verify(damaged) {
		t.Error("a damaged packet was refused or mended")
	}
	for _, b := range [][]byte{nil, sealed(overIPv6, 0), sealed(overIPv4, MaxPacket), append(sealed(overIPv4, 0), 0, 0, 0, 0)} {
		if before := slices.Clone(b); SetID(b, 7) || !bytes.Equal(b, before) {
			t.Errorf("changed %.40x", before)
		}
	}
}

// Whether a flip looks like another ID depends only on its distance from the
// ID, so the longest packet covers all lengths.
func TestRecoverIDCatchesEverySingleBitFlip(t *testing.T) {
	for _, n := range []int{0, 256, MaxPacket - len(sealed(overIPv4, 0))} {
		b := sealed(overIPv4, n)
		for i := range 8 * len(b) {
			at, bit := i/8, byte(1)<<(i%8)
			if at/2 == idOffset/2 || at < maskIPv4.len && maskIPv4.ones[at] != 0 {
				continue
			}
			b[at] ^= bit
			if RecoverID(b) {
				t.Fatalf("in %d bytes, bit %#x of byte %d passes as ID %x", len(b), bit, at, b[idOffset:][:2])
			}
			b[at] ^= bit
		}
	}
}

func TestRecoverIDPassesOneWrongICRCIn65536(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	b, passed := sealed(overIPv4, 0), 0
	for range 1 << 20 {
		le.PutUint32(b[len(b)-ICRCLen:], random.Uint32())
		if RecoverID(b) {
			passed++
		}
	}
	if passed < 6 || passed > 30 {
		t.Errorf("%d passed, want about 16", passed)
	}
}

func TestBothCRCsAreRightAtEveryLength(t *testing.T) {
	data := make([]byte, 2*MaxPacket)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	for _, m := range []*mask{&maskIPv4, &maskIPv6} {
		for n := m.len; n <= MaxPacket; n++ {
			b := data[n%67:][:n] // at any alignment, and not followed by zeros
			plain := append(bytes.Repeat([]byte{0xff}, 8), b...)
			for i, ones := range m.ones[:m.len] {
				plain[8+i] |= ones
			}
			want := crc32.ChecksumIEEE(plain)
			if fast, portable := maskedCRC(b, m), portableCRC(b, m); fast != want || portable != want {
				t.Fatalf("%d bytes give %#x, and %#x portably; want %#x", n, fast, portable, want)
			}
		}
	}
}
