package wire

import (
	"testing"
	"time"
)

func TestPSNArithmetic(t *testing.T) {
	for _, c := range []struct {
		from PSN
		n    int
		to   PSN
	}{
		{5, 0, 5}, {5, 3, 8}, {5, -3, 2}, {MaxPSN, 1, 0}, {0, -1, MaxPSN}, {0xfffffe, 5, 3},
		{0, 1<<23 - 1, 0x7fffff}, {0, -1 << 23, 0x800000}, {0x800000, -1 << 23, 0}, {0xc00000, 1<<23 - 1, 0x3fffff},
	} {
		if to, n := c.from.Add(c.n), c.to.Sub(c.from); to != c.to || n != c.n {
			t.Errorf("%v%+d: Add gives %v and Sub %d, want %v", c.from, c.n, to, n, c.to)
		}
	}
}

func TestSyndromes(t *testing.T) {
	for _, c := range []struct {
		s             Syndrome
		ack, rnr, nak bool
		text          string
	}{
		{0x00, true, false, false, "ACK"},
		{0x1f, true, false, false, "ACK"},
		{0x20, false, true, false, "RNR NAK (wait 655.36ms)"},
		{RNRNak(12), false, true, false, "RNR NAK (wait 640µs)"},
		{0x40, false, false, false, "reserved syndrome 0x40"},
		{0x60, false, false, true, "NAK (PSN sequence error)"},
		{0x61, false, false, true, "NAK (invalid request)"},
		{0x62, false, false, true, "NAK (remote access error)"},
		{0x63, false, false, true, "NAK (remote operational error)"},
		{0x7f, false, false, true, "reserved syndrome 0x7f"},
	} {
		if c.s.IsAck() != c.ack || c.s.IsRNR() != c.rnr || c.s.IsNak() != c.nak || c.s.String() != c.text {
			t.Errorf("%#x is %q: ACK %v, RNR %v, NAK %v", uint8(c.s), c.s, c.s.IsAck(), c.s.IsRNR(), c.s.IsNak())
		}
	}
}

func TestTimerCodes(t *testing.T) {
	// In microseconds, as ibv_modify_qp's min_rnr_timer defines them.
	for code, want := range [32]time.Duration{
		655360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920,
		2560, 3840, 5120, 7680, 10240, 15360, 20480, 30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
	} {
		if got := RNRDelay(uint8(code)); got != want*time.Microsecond {
			t.Errorf("RNR code %d is %v, want %d µs", code, got, want)
		}
	}
	for code, want := range map[uint8]time.Duration{0: 4096, 1: 8192, 14: 67_108_864, 31: 8_796_093_022_208} {
		if got := AckTimeout(code); got != want {
			t.Errorf("timeout code %d is %v, want %v", code, got, want)
		}
	}
}

func TestPathMTU(t *testing.T) {
	for link, want := range map[int]int{0: 0, 339: 0, 340: 256, 1500: 1024, 4179: 2048, 4180: 4096, 65535: 4096} {
		if got := PathMTU(link); got != want {
			t.Errorf("PathMTU(%d) = %d, want %d", link, got, want)
		}
	}
}

func TestOpcodeTable(t *testing.T) {
	known := map[Transport]int{}
	for i := range 256 {
		op := Opcode(i)
		if !op.Known() || op == CNP {
			continue
		}
		known[op.Transport()]++
		if op.Has(IsRequest) == op.Has(IsResponse) {
			t.Errorf("%v is not exactly one of request and response", op)
		}
		if op.Has(HasPayload) && ipv6Len+udpLen+op.HeaderLen()+ICRCLen > MaxOverhead {
			t.Errorf("%v exceeds MaxOverhead", op)
		}
	}
	if known[RC] != 25 || known[UC] != 12 || known[UD] != 2 || len(known) != 3 {
		t.Errorf("known opcodes: %v", known)
	}
	for op, want := range map[Opcode]string{0x0c: "RC_READ_REQUEST", 0x2b: "UC_WRITE_ONLY_IMM", 0x64: "UD_SEND_ONLY", 0x81: "CNP", 0x2c: "OPCODE_0x2c"} {
		if op.String() != want {
			t.Errorf("%#x is %v, want %s", uint8(op), op, want)
		}
	}
}
