package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var (
	overIPv4 = IP{Src: netip.MustParseAddr("198.18.0.1"), Dst: netip.MustParseAddr("198.18.0.2"), TrafficClass: 0x62, HopLimit: 64, ID: 0x1234, SrcPort: 49152}
	overIPv6 = IP{Src: netip.MustParseAddr("fd00::1"), Dst: netip.MustParseAddr("fd00::2"), TrafficClass: 0x62, HopLimit: 64, FlowLabel: 0xabcde, SrcPort: 49152}
)

// sealed returns a SEND of n bytes.
func sealed(ip IP, n int) []byte {
	p := Packet{IP: ip, Payload: bytes.Repeat([]byte("payload"), n)[:n]}
	p.Opcode = RCSendOnly
	return p.Append(nil)
}

// rxePackets returns the RoCEv2 packets in the captures of rxe that match a pattern.
func rxePackets(t testing.TB, pattern string) (packets [][]byte) {
	const fileHeader, recordHeader, ethernet = 24, 16, 14
	names, _ := filepath.Glob(filepath.Join("testdata", "rxe", pattern+".pcap"))
	for _, name := range names {
		b, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		for b = b[fileHeader:]; len(b) > 0; {
			end := recordHeader + int(le.Uint32(b[8:]))
			packet := b[recordHeader+ethernet : end]
			if _, err := new(IP).DecodeIP(packet); err == nil {
				packets = append(packets, packet)
			}
			b = b[end:]
		}
	}
	return packets
}

func TestRxePacketsRoundTrip(t *testing.T) {
	packets := rxePackets(t, "*")
	if len(packets) != 641 { // as tshark counts them
		t.Errorf("found %d packets", len(packets))
	}
	for _, b := range packets {
		var p Packet
		if err := p.Decode(b); err != nil || !p.Opcode.Known() || !Verify(b) {
			t.Fatalf("%.100x: error %v, ICRC right: %v", b, err, Verify(b))
		}
		if again := p.Append(nil); !bytes.Equal(again, b) {
			t.Fatalf("%v is\n%x, and encodes as\n%x", &p, b, again)
		}
	}
}

// Every field has a value of its own, so that the bytes show where each one went.
func TestHeaderLayouts(t *testing.T) {
	bth := BTH{Solicited: true, Pad: 1, PKey: 0xfffe, BECN: true, DestQP: 0x010203, AckReq: true, PSN: 0x040506}
	reth, rethBytes := RETH{Addr: 0x1112131415161718, RKey: 0x21222324, Length: 0x31323334}, "1112131415161718 21222324 31323334"
	aeth := AETH{Syndrome: NakRemoteAccess, MSN: 0x414243}
	for _, c := range []struct {
		op      Opcode
		headers Headers
		want    string
	}{
		{RCSendMiddle, Headers{}, ""},
		{RCSendOnlyImm, Headers{Imm: 0x51525354}, "51525354"},
		{RCSendLastInvalidate, Headers{IETH: 0x51525354}, "51525354"},
		{RCReadRequest, Headers{RETH: reth}, rethBytes},
		{UCWriteOnlyImm, Headers{RETH: reth, Imm: 0x51525354}, rethBytes + "51525354"},
		{RCAtomicWrite, Headers{RETH: reth}, rethBytes},
		{RCFlush, Headers{FETH: FETH{Selectivity: 1, Placement: 2}, RETH: reth}, "00000012" + rethBytes},
		{RCCompareSwap, Headers{AtomicETH: AtomicETH{Addr: 1, RKey: 2, SwapAdd: 3, Compare: 4}}, "0000000000000001 00000002 0000000000000003 0000000000000004"},
		{RCReadResponseLast, Headers{AETH: aeth}, "62414243"},
		{RCAtomicAck, Headers{AETH: aeth, AtomicAck: 5}, "62414243 0000000000000005"},
		{UDSendOnlyImm, Headers{DETH: DETH{QKey: 0x80010000, SrcQP: 0x616263}, Imm: 7}, "80010000 00616263 00000007"},
		{CNP, Headers{}, strings.Repeat("00", 16)},
	} {
		c.headers.BTH = bth
		c.headers.Opcode = c.op
		want := hex.EncodeToString([]byte{byte(c.op)}) + "90fffe4001020380040506" + strings.ReplaceAll(c.want, " ", "")
		b := c.headers.AppendHeaders(nil)
		if got := hex.EncodeToString(b); got != want || len(b) != c.op.HeaderLen() {
			t.Errorf("%v encodes as %s, want %s in %d bytes", c.op, got, want, c.op.HeaderLen())
		}
		var back Headers
		if err := back.DecodeHeaders(b); err != nil || back != c.headers {
			t.Errorf("%v decodes as %+v, %v", c.op, back, err)
		}
		if err := back.DecodeHeaders(b[:len(b)-1]); !errors.Is(err, ErrShortHeaders) {
			t.Errorf("%v without its last byte: %v", c.op, err)
		}
	}
}

func TestDecodeErrors(t *testing.T) {
	with := func(b []byte, at int, to ...byte) []byte {
		b = slices.Clone(b)
		copy(b[at:], to)
		return b
	}
	v4, v6 := sealed(overIPv4, 0), sealed(overIPv6, 0)
	for name, c := range map[string]struct {
		packet []byte
		want   error
	}{
		"empty":               {nil, ErrTruncated},
		"cut in the IPv6":     {v6[:47], ErrTruncated},
		"cut in the ICRC":     {v4[:len(v4)-1], ErrTruncated},
		"Ethernet's padding":  {append(slices.Clone(v4), 0, 0), nil},
		"version 5":           {with(v4, 0, 0x55), ErrNotRoCE},
		"TCP":                 {with(v4, 9, 6), ErrNotRoCE},
		"extension header":    {with(v6, 6, 0), ErrNotRoCE},
		"another port":        {with(v4, 22, 0, 53), ErrNotRoCE},
		"options":             {with(v4, 0, 0x46), ErrBadIP},
		"first fragment":      {with(v4, 6, 0x20), ErrBadIP},
		"later fragment":      {with(v4, 7, 1), ErrBadIP},
		"UDP length":          {with(v6, 45, 20), ErrBadIP},
		"IP length 0":         {with(v4, 2, 0, 0), ErrBadIP},
		"no BTH":              {append(overIPv4.AppendIP(nil, 2), 0, 0), ErrShortHeaders},
		"no RETH":             {with(v4, 28, byte(RCWriteOnly)), ErrShortHeaders},
		"pad without payload": {with(v4, 29, 0x10), ErrBadPad},
		"ragged":              {append(overIPv4.AppendIP(nil, 17), make([]byte, 17)...), ErrBadPad},
	} {
		if err := new(Packet).Decode(c.packet); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestAppendClearsThePadOfAUsedBuffer(t *testing.T) {
	for n := range 5 {
		p := Packet{IP: overIPv4, Payload: []byte("payload")[:n]}
		p.Opcode = RCSendOnly
		if got := p.Append(bytes.Repeat([]byte{0xff}, 100)[:3]); !bytes.Equal(got[3:], sealed(overIPv4, n)) {
			t.Errorf("%d bytes give %x", n, got)
		}
	}
}

func TestCodecDoesNotAllocate(t *testing.T) {
	b, out := sealed(overIPv4, 1021), make([]byte, 0, MaxPacket)
	if n := testing.AllocsPerRun(10, func() {
		var p Packet
		if p.Decode(b) != nil || !Verify(p.Append(out)) || !SetID(b, 9) || !RecoverID(b) {
			t.Fatal("a good packet failed")
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// plainICRC follows the definition step by step.
func plainICRC(packet []byte) uint32 {
	b := slices.Clone(packet[:len(packet)-ICRCLen])
	variant := []int{1, 8, 10, 11, 26, 27, 32}
	if b[0]>>4 == 6 {
		b[0] |= 0x0f
		variant = []int{1, 2, 3, 7, 46, 47, 52}
	}
	for _, at := range variant {
		b[at] = 0xff
	}
	return crc32.ChecksumIEEE(append(bytes.Repeat([]byte{0xff}, 8), b...))
}

func FuzzPacket(f *testing.F) {
	seen := map[Opcode]bool{}
	for _, b := range rxePackets(f, "*") {
		if op := Opcode(b[28]); len(b) < 400 && !seen[op] {
			seen[op] = true
			f.Add(b)
		}
	}
	f.Add(sealed(overIPv6, 5))
	f.Fuzz(func(t *testing.T, b []byte) {
		// None of these may panic, whatever the bytes.
		Destination(b)
		for _, change := range []func([]byte){Seal, MarkCongested, func(b []byte) { SetID(b, 77) }} {
			change(slices.Clip(slices.Clone(b)))
		}
		if c := slices.Clone(b); RecoverID(c) != Verify(c) {
			t.Error("RecoverID and Verify disagree about its result")
		}

		var p, again Packet
		if p.Decode(slices.Clip(b)) != nil {
			return
		}
		encoded := p.Append(nil)
		if err := again.Decode(encoded); err != nil || again.IP != p.IP || again.Headers != p.Headers || again.String() != p.String() || !bytes.Equal(again.Payload, p.Payload) {
			t.Fatalf("%+v comes back as %+v, %v", p, again, err)
		}
		if len(encoded) > len(b) || !Verify(encoded) || le.Uint32(encoded[len(encoded)-ICRCLen:]) != plainICRC(encoded) {
			t.Errorf("encoded as %x", encoded)
		}
	})
}

func BenchmarkSeal(b *testing.B) {
	packet := sealed(overIPv4, MaxMTU)
	b.SetBytes(MaxMTU)
	for b.Loop() {
		Seal(packet)
	}
}
