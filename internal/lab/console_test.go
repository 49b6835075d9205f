package lab

import (
	"slices"
	"strings"
	"testing"
)

const rule = "=================================================================="

var transcript = strings.Join([]string{
	"[    0.100000] Spectre V2 : WARNING: Unprivileged eBPF is enabled",
	"[    1.000000] ------------[ cut here ]------------",
	"[    1.000000] refcount_t: underflow; use-after-free.",
	"[    1.000001] WARNING: CPU: 0 PID: 7 at lib/refcount.c:28 refcount_warn_saturate+0xba/0x110",
	"[    1.000002] Call Trace:\x1b\r",
	"[    1.000003] ---[ end trace 0000000000000000 ]---",
	"[    1.500000] rxe0: an ordinary message",
	"[    2.000000][   T12] " + rule,
	"[    2.000000][   T12] BUG: KASAN: slab-use-after-free in rxe_requester+0x10/0x20",
	"[    2.000001][   T12] Read of size 8",
	"[    2.000002][   T12] " + rule,
	"UBSAN: shift-out-of-bounds in rxe_qp.c:1:2",
	"BUG: kernel NULL pointer dereference, address: 0000000000000000",
	"Oops: 0000 [#1]",
	"---[ end trace 0000000000000000 ]---",
	"",
}, "\n")

func TestTheConsolePicksOutReports(t *testing.T) {
	want := []string{
		"WARNING: CPU: 0 PID: 7 at lib/refcount.c:28 refcount_warn_saturate+0xba/0x110\nrefcount_t: underflow; use-after-free.\n" +
			"Call Trace:\n---[ end trace 0000000000000000 ]---",
		"BUG: KASAN: slab-use-after-free in rxe_requester+0x10/0x20\nRead of size 8\n" + rule,
		"UBSAN: shift-out-of-bounds in rxe_qp.c:1:2",
		"BUG: kernel NULL pointer dereference, address: 0000000000000000\nOops: 0000 [#1]\n---[ end trace 0000000000000000 ]---",
	}
	for _, size := range []int{7, len(transcript)} {
		var log strings.Builder
		c := console{log: &log}
		for part := range slices.Chunk([]byte(transcript), size) {
			_, _ = c.Write(part)
		}
		if got := c.warnings(); !slices.Equal(got, want) {
			t.Errorf("in writes of %d bytes: got %q", size, got)
		}
		if log.String() != strings.Replace(transcript, "\x1b\r", "", 1) || c.String() != log.String() {
			t.Errorf("in writes of %d bytes, the log is %q", size, &log)
		}
	}
}

func FuzzConsole(f *testing.F) {
	f.Add(transcript)
	f.Fuzz(func(t *testing.T, text string) {
		var c console
		_, _ = c.Write([]byte(text))
		c.open = false
		for _, report := range c.warnings() {
			if strings.ContainsAny(report, "\x1b\r") || !headline.MatchString(report) && !fatal.MatchString(report) {
				t.Errorf("the report %q", report)
			}
		}
	})
}
