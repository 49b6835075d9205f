package main

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestDemo(t *testing.T) {
	file := filepath.Join(t.TempDir(), "demo.pcapng")
	r := invoke(t, "demo", "--pcap", file)
	r.want(t, 0, "RC_SEND_MIDDLE", "RC_WRITE_LAST", "RC_READ_RESPONSE_MIDDLE", "RC_ATOMIC_ACK", "timeout", "the add ran once")
	if n := strings.Count(r.stdout, "\n  ok "); n != 5 {
		t.Errorf("%d acts succeeded, want 5:\n%s", n, r.stdout)
	}
}

func TestDemoFailsWhenNothingPasses(t *testing.T) {
	invoke(t, "demo", "--fault", "drop", "--fault", "dup,op=cnp").want(t, exitFailed, "8 sends of PSN", `"dup,op=cnp" never fired`)
}
