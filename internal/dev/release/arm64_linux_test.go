package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

// QEMU's user mode is also how containers of another architecture run, and it lacks some of Linux's socket options.
func TestTheArm64BuildRunsUnderEmulation(t *testing.T) {
	testenv.Long(t)
	testenv.Programs(t, "go", "qemu-aarch64")
	dir := t.TempDir()
	program, capture := filepath.Join(dir, "softrdma"), filepath.Join(dir, "demo.pcapng")
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags", "-s -w -X main.release=v1.2.3", "-o", program, "../../../cmd/softrdma")
	build.Env = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	run := func(want string, args ...string) {
		out, err := exec.CommandContext(t.Context(), "qemu-aarch64", append([]string{program}, args...)...).CombinedOutput()
		if err != nil || !strings.Contains(string(out), want) {
			t.Fatalf("%v: %v, want %q in:\n%s", args, err, want, out)
		}
	}
	run("softrdma v1.2.3 ", "--version")
	run("1 MiB", "demo", "--pcap", capture)
	run(`"invalid": 0`, "analyze", "--json", capture)
}
