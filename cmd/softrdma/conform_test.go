package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/conformance"
	"github.com/softrdma/softrdma/internal/dev/labtest"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/lab"
	"github.com/softrdma/softrdma/verbs"
)

func TestConformSelf(t *testing.T) {
	t.Chdir(t.TempDir())
	invoke(t, "conform", "--target", "self").want(t, 0, " 0 failed, 0 known deviations, 0 skipped")
	invoke(t, "conform", "--list", "--run", "^uc/lost-first").want(t, 0, "without its first packet")
	invoke(t, "conform", "--junit", "report.xml").want(t, 2, "needs --target")
	if files, _ := os.ReadDir("."); len(files) > 0 {
		t.Errorf("a clean run, or one that never began, left %v", files)
	}

	broken := []string{"conform", "--target", "self", "--run", "gap/nak$", "--fault", "drop,op=nak"}
	invoke(t, append(broken, "--junit", "report.xml")...).want(t, 1, "peer --> device  RC_WRITE_ONLY psn=3", "saw nothing")
	invoke(t, "analyze", "conform-failures/responder-gap-nak.pcapng").want(t, 0)
	if junit, _ := os.ReadFile("report.xml"); !strings.Contains(string(junit), `failures="1"`) {
		t.Errorf("the JUnit report is %s", junit)
	}

	known := `{"format": 1, "deviations": [{"case": "responder/gap/nak", "driver": "softrdma", "symptom": "saw nothing", "reason": "It is lost."}]}`
	if err := os.WriteFile("known.json", []byte(known), 0o666); err != nil {
		t.Fatal(err)
	}
	invoke(t, append(broken, "--known", "known.json", "--json")...).want(t, 0, `"result": "known"`, "It is lost.")

	if err := os.WriteFile("known.json", []byte(strings.Replace(known, "/nak", "/nack", 1)), 0o666); err != nil {
		t.Fatal(err)
	}
	invoke(t, append(broken, "--known", "known.json")...).want(t, 1, `no case is named "responder/gap/nack"`)
}

func TestConformSelectsAndCompares(t *testing.T) {
	t.Chdir(t.TempDir())
	invoke(t, "conform", "--list", "--json", "--run", "timeout/count").want(t, 0, `"format": 1`, `"level": "choice"`, "adaptive")
	gaps := []string{"conform", "--target", "self", "--run", "^responder/gap/(nak|one-nak|send)$", "--skip", "one-"}
	invoke(t, append(gaps, "--without", "serve-send")...).want(t, 0, "1 passed, 0 failed, 0 known deviations, 1 skipped", `"serve-send"`)
	invoke(t, "conform", "--target", "self", "--run", "timeout/", "--time-scale", "1000").want(t, 0, " 0 failed, 0 known deviations, 0 skipped")
	invoke(t, "conform", "--target", "self", "--run", "sqd/holds", "--profile", "connectx").want(t, 0, "does not have the state SQD")

	const report = `{"format": 1, "cases": [{"name": "responder/gap/nak", "result": "fail"}, {"name": "responder/gap/send", "result": "pass"}]}`
	if err := os.WriteFile("before.json", []byte("\ufeff"+report+"\r\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	gaps = append(gaps, "--baseline", "before.json")
	invoke(t, gaps...).want(t, 0, "BETTER  responder/gap/nak")
	invoke(t, append(gaps, "--fault", "drop,op=nak", "--skip", "send")...).want(t, 0, "1 failed", "0 worse")
	invoke(t, append(gaps, "--fault", "drop,op=nak")...).want(t, 1, "WORSE   responder/gap/send: was pass, is fail")
}

func TestConformBadUsage(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, text := range map[string]string{
		"conform":                       "needs --target",
		"conform --target self --run (": "--run",
		"conform --target self --run nothing-at-al":  "--list",
		"conform --target self --tap tap0":           "--tap does not apply",
		"conform --target self --fault sometimes":    "sometimes",
		"conform --target self --known missing":      "missing",
		"conform --target self --junit no/such.xml":  "no/such.xml",
		"conform --target rxe --fault drop":          "--fault does not apply",
		"conform --target self --junit -":            "--junit needs a name",
		"conform --target self --out --json":         "--out needs a name",
		"conform --target self --pcap -":             "--pcap needs a name",
		"conform --list --junit a.xml":               "--list runs nothing",
		"conform --list --skip .":                    "leaves no case",
		"conform --list --skip (":                    "--skip",
		"conform --target self --time-scale 0.5":     "--time-scale",
		"conform --target self --time-scale NaN":     "--time-scale",
		"conform --target self --without reads":      "serve-read",
		"conform --target self --baseline missing":   "--baseline",
		"conform --target self --reset true":         "--reset does not apply",
		"conform --target static:host":               "IP address",
		"conform --target static:127.0.0.1 --qpn 17": "needs --rkey",

		"conform --target static:127.0.0.1 --qpn 2 --remote-qpn 2 --rkey 1 --length 64 --driver rxe": "with --kernel",

		"agent --tap tap0": "add --soft",
	} {
		invoke(t, strings.Fields(line)...).want(t, 2, text)
	}
	if _, err := verbs.OpenSystem("\n"); errors.Is(err, errors.ErrUnsupported) {
		invoke(t, "agent").want(t, 2, "-tags ibverbs")
		invoke(t, "conform", "--target", "rxe").want(t, 2, "-tags ibverbs")
	}
}

func TestConformAgainstAnAgent(t *testing.T) {
	testenv.Linux(t)
	t.Setenv(tokenVariable, "sixteen or more characters")
	ctx, stop := context.WithCancel(t.Context())
	said, stdout := io.Pipe()
	status := make(chan int)
	go func() {
		code := execute(ctx, []string{"agent", "--soft", "--listen", "127.0.0.1:0"}, stdout, stdout)
		stdout.Close()
		status <- code
	}()
	line, _ := bufio.NewReader(said).ReadString('\n')
	_, address, _ := strings.Cut(strings.TrimSpace(line), "listens on ")
	if !strings.HasPrefix(address, "127.0.0.1:") {
		t.Fatalf("the agent said %q", line)
	}
	args := []string{"conform", "--target", address, "--run", "^responder/gap/", "--out", t.TempDir()}
	invoke(t, args...).want(t, 0, " 0 failed, 0 known deviations, 0 skipped")
	t.Setenv(tokenVariable, "")
	invoke(t, args...).want(t, 2, "token is wrong or missing")
	if stop(); <-status != 0 {
		t.Error("the agent did not stop cleanly")
	}
}

func TestAnOpenAgentNeedsAToken(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	t.Setenv(tokenVariable, "")
	invoke(t, "agent", "--soft", "--listen", "0.0.0.0").want(t, 2, "needs a token", tokenVariable)
}

// TestConformRxe runs the whole suite. SOFTRDMA_LAB_KERNEL=6.1 has it check that kernel's deviations.
func TestConformRxe(t *testing.T) {
	labtest.Needs(t, lab.Config{}, "gcc")
	testenv.File(t, "/usr/include/infiniband/verbs.h", "libibverbs-dev")
	testenv.File(t, "/usr/include/rdma/rdma_cma.h", "librdmacm-dev")
	program := testenv.Binary(t, "ibverbs")
	testenv.LockGuest(t)
	run := func(pattern string) (report conformance.Report) {
		cmd := exec.CommandContext(t.Context(), program, "conform", "--target", "rxe", "--json", "--out", t.TempDir(), "--run", pattern)
		var stderr strings.Builder
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		if bad := json.Unmarshal(out, &report); bad != nil || err != nil && cmd.ProcessState.ExitCode() != exitFailed {
			t.Fatalf("%v\n%s", errors.Join(err, bad), &stderr)
		}
		return report
	}
	report := run("")
	if skipped := report.Count(conformance.Skip); report.Target.Driver != "rxe" || len(report.Cases) != len(conformance.Cases()) || skipped > 10 {
		t.Errorf("%v ran %d cases and skipped %d", report.Target, len(report.Cases), skipped)
	}

	// Some of rxe's faults are races between its tasks, so a recorded fault counts as gone only if it stays unseen twice.
	var again []string
	for _, r := range report.Cases {
		switch {
		case r.Fixed:
			testenv.Retrying(t, "the known fault of rxe in %s did not show", r.Name)
		case missedWakeUp(r):
			testenv.Retrying(t, "rxe stopped at its limit of packets in flight in %s: %s", r.Name, r.Message)
		case r.Verdict == conformance.Fail:
			t.Error(r)
			continue
		default:
			continue
		}
		again = append(again, "^"+regexp.QuoteMeta(r.Name)+"$")
	}
	if len(again) > 3 {
		t.Fatalf("too many cases differ from the record for races to be the cause: %v", again)
	}
	if len(again) > 0 {
		for _, r := range run(strings.Join(again, "|")).Cases {
			if r.Fixed || r.Verdict == conformance.Fail {
				t.Errorf("this case differs from the record twice: %v", r)
			}
		}
	}
}

// missedWakeUp reports whether rxe fell silent within a message that had passed its limit of packets
// in the network driver's queue. docs/reference/rxe-deviations.md describes that race.
func missedWakeUp(r conformance.Result) bool {
	const limit = 64 // RXE_INFLIGHT_SKBS_PER_QP_HIGH
	silence := regexp.MustCompile(`^expected RC_SEND_\w+ psn=(\d+) bytes=\d+, saw nothing$`).FindStringSubmatch(r.Message)
	if r.Name != "requester/send/long" || r.Verdict != conformance.Fail || len(r.Warnings) > 0 || silence == nil {
		return false
	}
	sent, _ := strconv.Atoi(silence[1])
	return sent > limit
}
