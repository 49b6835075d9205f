package testenv

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestNamespaceHoldsOnlyLoopback(t *testing.T) {
	if !InNamespace(t) {
		return
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, in := range interfaces {
		if up := in.Flags&net.FlagUp != 0; up != (in.Name == "lo") {
			t.Errorf("%s: up = %v", in.Name, up)
		}
	}
	script := `id -u; echo $HOME; grep CapEff /proc/self/status`
	out, err := Unprivileged(t, exec.Command("sh", "-c", script)).CombinedOutput()
	if want := "65534\n/nonexistent\nCapEff:\t0000000000000000\n"; err != nil || string(out) != want {
		t.Errorf("an unprivileged command printed %q, %v; want %q", out, err, want)
	}
}

// TestVerdicts runs itself as a subject that ends in each possible way.
func TestVerdicts(t *testing.T) {
	if how := os.Getenv("SUBJECT"); how != "" {
		if how == "missing" {
			t.Setenv("PATH", "")
			Programs(t, "ibv_devinfo")
		}
		if InNamespace(t) {
			map[string]func(...any){"pass": t.Log, "fail": t.Error, "skip": t.Skip}[how]("said inside")
		}
		return
	}
	Namespaces(t)
	for _, c := range []struct{ how, all, verdict, text string }{
		{"pass", "", "PASS", "said inside"},
		{"fail", "", "FAIL", "said inside"},
		{"skip", "", "SKIP", "said inside"},
		{"missing", "", "SKIP", "ibv_devinfo (Debian package ibverbs-utils)"},
		{"missing", "1", "FAIL", "ibv_devinfo (Debian package ibverbs-utils)"},
	} {
		cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^TestVerdicts$")
		cmd.Env = append(os.Environ(), "SUBJECT="+c.how, "SOFTRDMA_TEST_ALL="+c.all, "GORACE=atexit_sleep_ms=0")
		out, _ := cmd.CombinedOutput()
		if !strings.Contains(string(out), "\n--- "+c.verdict) || !strings.Contains(string(out), c.text) {
			t.Errorf("%+v printed:\n%s", c, out)
		}
	}
}

func TestAnyUserCanRunTheBinary(t *testing.T) {
	Long(t)
	out, err := Unprivileged(t, exec.Command(Binary(t), "--help")).CombinedOutput()
	if err != nil || !strings.Contains(string(out), "RDMA") {
		t.Errorf("softrdma --help: %v\n%s", err, out)
	}
}
