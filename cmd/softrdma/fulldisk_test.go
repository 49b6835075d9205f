package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

// A limit on the size of files stands in for a disk that fills up.
func TestAFullDiskStopsTheCaptureAndNotTheTraffic(t *testing.T) {
	testenv.Long(t)
	testenv.Linux(t)
	testenv.Programs(t, "sh")
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -f 8 && exec "$0" demo --pcap demo.pcapng`, testenv.Binary(t))
	cmd.Dir = t.TempDir()
	out, err := cmd.CombinedOutput()
	if err != nil || strings.Count(string(out), "the capture stops here") != 1 {
		t.Errorf("want success and one report, got %v:\n%s", err, out)
	}
}
