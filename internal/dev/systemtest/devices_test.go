package systemtest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/labtest"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/lab"
)

// The pairing tests get a second rxe in the guest, on a TAP whose other end the engine takes.
const pairingSetup = `set -e
ip tuntap add pair0 mode tap
ip link set pair0 mtu 4200 up
ip addr add 198.18.1.1/24 dev pair0
ip addr add fd00:18:1::1/64 dev pair0 nodad
rdma link add rxe1 type rxe netdev pair0`

var apiSuites = []string{"verbs", "cm", "stream"}

// TestSystemBackEnd builds the tests of the Go API with -tags ibverbs, and runs them on two devices that libibverbs sees.
func TestSystemBackEnd(t *testing.T) {
	testenv.Emulation(t)
	dir := build(t)

	// The engine behind the stock libraries has none of rxe's deviations, so here the back end answers for itself.
	t.Run("run", func(t *testing.T) {
		softrdma := testenv.Binary(t)
		d := device{dir: dir, deviations: runDeviations, execute: func(ctx context.Context, line []string) ([]byte, error) {
			return exec.CommandContext(ctx, softrdma, append([]string{"run", "--"}, line...)...).CombinedOutput()
		}}
		for _, suite := range apiSuites {
			t.Run(suite, func(t *testing.T) { d.test(t, suite, "^Test", "SOFTRDMA_TEST_DEVICE=rxe0") })
		}
	})

	t.Run("rxe", func(t *testing.T) {
		l := labtest.Start(t, lab.Config{Modules: []string{"tun", "8021q"}}, "ip", "rdma", "ping")
		if l == nil {
			return
		}
		if !strings.HasPrefix(l.KernelVersion(), "6.12.") {
			t.Skipf("the deviations on record are those of Linux 6.12, not %s", l.KernelVersion())
		}
		d := device{dir: dir, deviations: rxeDeviations, execute: func(ctx context.Context, line []string) ([]byte, error) {
			return l.Command(ctx, line[0], line[1:]...).CombinedOutput()
		}}
		for _, suite := range apiSuites {
			t.Run(suite, func(t *testing.T) { d.test(t, suite, "^Test", "SOFTRDMA_TEST_DEVICE="+lab.GuestDevice) })
		}
		t.Run("pairing", func(t *testing.T) {
			if out, err := l.Shell(t.Context(), pairingSetup).CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			d.test(t, "systemtest", "^TestPairing$", "SOFTRDMA_TEST_DEVICE=rxe1", "SOFTRDMA_TEST_TAP=pair0")
		})
		// Many hosts' kernels lack 802.1Q, and the guest's has it.
		t.Run("vlan", func(t *testing.T) {
			out, err := d.execute(t.Context(), []string{filepath.Join(dir, "tap.test"), "-test.v", "-test.run=^TestKernelVLAN$"})
			if err != nil || skipped.Match(out) || !strings.Contains(string(out), "--- PASS: TestKernelVLAN") {
				t.Errorf("%v:\n%s", err, out)
			}
		})
	})
}

// build returns a folder of test programs. The process that package labtest starts finds them made.
func build(t *testing.T) string {
	const variable = "SOFTRDMA_TEST_PROGRAMS"
	if dir := os.Getenv(variable); dir != "" {
		return dir
	}
	testenv.Long(t)
	testenv.Linux(t)
	testenv.Programs(t, "gcc")
	testenv.File(t, "/usr/include/infiniband/verbs.h", "libibverbs-dev")
	testenv.File(t, "/usr/include/rdma/rdma_cma.h", "librdmacm-dev")
	testenv.File(t, "/etc/libibverbs.d/rxe.driver", "ibverbs-providers")
	dir := testenv.PublicDir(t)
	cmd := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-tags", "ibverbs", "-o", dir+"/", ".", "../../../verbs/...", "../../../tap")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Setenv(variable, dir)
	return dir
}

// A device is a place to run test programs, with the tests that are known to fail there.
type device struct {
	dir        string
	deviations []deviation
	execute    func(ctx context.Context, line []string) ([]byte, error)
}

// test wants a suite's known deviations to fail as recorded, and all its other tests to pass.
func (d device) test(t *testing.T, suite, tests string, env ...string) {
	run := func(env []string, args ...string) (string, error) {
		program := []string{filepath.Join(d.dir, suite+".test"), "-test.v", "-test.short", "-test.timeout=5m"} // the long tests boot guests
		out, err := d.execute(t.Context(), slices.Concat([]string{"env"}, env, program, args))
		return string(out), err
	}
	var loud, silent []deviation
	for _, known := range d.deviations {
		if known.suite == suite && (known.symptom == silence || known.symptom == varies) {
			silent = append(silent, known)
		} else if known.suite == suite {
			loud = append(loud, known)
		}
	}

	out, err := run(env, "-test.run="+tests, "-test.skip="+pattern(slices.Concat(loud, silent)))
	passed := strings.Count(out, "--- PASS: ")
	if err != nil || passed == 0 {
		t.Errorf("%v:\n%s", err, progress.ReplaceAllString(out, ""))
	}
	t.Logf("%d tests and subtests passed, and %d deviations are known", passed, len(loud)+len(silent))
	for _, match := range skipped.FindAllStringSubmatch(out, -1) {
		t.Logf("%s does not apply: %s", match[1], strings.TrimSpace(messages(out, match[1])))
	}

	// A race in the driver can hide a deviation now and then, so each gets a few chances to show.
	reproduce := func(env []string, deviations []deviation) {
		for try := 0; try < 4 && len(deviations) > 0; try++ {
			out, _ = run(env, "-test.run="+pattern(deviations))
			deviations = slices.DeleteFunc(deviations, func(d deviation) bool { return d.shows(t, out) })
		}
		for _, d := range deviations {
			t.Errorf("%s should fail with %q; if it passes now, take it off the list of deviations:\n%s", d.test, d.symptom, out)
		}
	}
	reproduce(env, loud)
	reproduce(append(env, "SOFTRDMA_TEST_PATIENCE=500ms"), silent)
}

var (
	progress = regexp.MustCompile(`(?m)^(=== |\s*--- PASS).*\n`)
	skipped  = regexp.MustCompile(`--- SKIP: (\S+)`)
)

// pattern selects exactly the tests, for -test.run and -test.skip.
func pattern(deviations []deviation) string {
	var choices []string
	for _, d := range deviations {
		choices = append(choices, "^"+strings.ReplaceAll(d.test, "/", "$/^")+"$")
	}
	return strings.Join(choices, "|")
}

// messages returns what a test and its subtests logged, from the verbose output of a run.
func messages(out, test string) string {
	var text strings.Builder
	ours := false
	for line := range strings.Lines(out) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] == "===" {
			ours = strings.HasPrefix(fields[2]+"/", test+"/")
		} else if ours && strings.Contains(line, ".go:") {
			text.WriteString(line)
		}
	}
	return text.String()
}

// shows reports whether the output of a run has the deviation, or says that it does not apply.
func (d deviation) shows(t *testing.T, out string) bool {
	switch {
	case strings.Contains(out, fmt.Sprintf("--- SKIP: %s (", d.test)):
		t.Logf("%s does not apply: %s", d.test, strings.TrimSpace(messages(out, d.test)))
	case strings.Contains(out, fmt.Sprintf("--- FAIL: %s (", d.test)) && strings.Contains(messages(out, d.test), d.symptom):
		t.Logf("%s fails as it is known to: %s", d.test, d.reason)
	default:
		return false
	}
	return true
}
