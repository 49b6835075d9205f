package conformance

import (
	"bytes"
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

func self(t *testing.T, options *verbs.Options) *Target {
	t.Helper()
	target, err := Self(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { target.Close() })
	return target
}

func run(t *testing.T, target *Target, options *Options, cases ...Case) *Report {
	t.Helper()
	report, err := target.Run(t.Context(), cases, options)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func matching(pattern string) []Case {
	re := regexp.MustCompile(pattern)
	return slices.DeleteFunc(Cases(), func(c Case) bool { return !re.MatchString(c.Name) })
}

func allPass(t *testing.T, report *Report) {
	t.Helper()
	if len(report.Cases) == 0 {
		t.Error("no case ran")
	}
	for _, r := range report.Cases {
		if r.Verdict != Pass {
			t.Error(r)
		}
	}
}

func TestSoftrdmaPassesEveryCaseWithTheSamePacketsEachTime(t *testing.T) {
	var captures [2]bytes.Buffer
	for i := range captures {
		w := capture.NewWriter(&captures[i])
		allPass(t, run(t, self(t, &verbs.Options{Recorder: w}), nil, Cases()...))
		w.Flush()
	}
	if captures[0].Len() < 100_000 || !bytes.Equal(captures[0].Bytes(), captures[1].Bytes()) {
		t.Errorf("two runs gave captures of %d and %d bytes, which differ or are too short", captures[0].Len(), captures[1].Len())
	}
}

// A device that takes 20 ms for each packet gets the same verdicts. Only the upper bounds of timers would tell.
func TestVerdictsDoNotDependOnSpeed(t *testing.T) {
	allPass(t, run(t, self(t, &verbs.Options{Faults: []string{"delay=20ms"}}), nil, Cases()...))
}

func TestCasesHaveNamesAndRulesOfTheirOwn(t *testing.T) {
	name, seen := regexp.MustCompile(`^[a-z]+(/[a-z0-9-]+)+$`), map[string]bool{}
	for _, c := range Cases() {
		if !name.MatchString(c.Name) || !strings.HasSuffix(c.Rule, ".") || seen[c.Name] || seen[c.Rule] {
			t.Errorf("%q: %q", c.Name, c.Rule)
		}
		seen[c.Name], seen[c.Rule] = true, true
	}
}

// Each script claims something that the device does not do.
func TestWrongClaimsFail(t *testing.T) {
	target := self(t, nil)
	for message, script := range map[string]func(*T, *QP){
		"saw nothing":             func(_ *T, qp *QP) { qp.Expect(Ack(0)) },
		"saw RC_ACK psn=1":        func(_ *T, qp *QP) { qp.Inject(Write(0, far, nil), Write(1, far, nil)); qp.Expect(Ack(0)) },
		"msn=2, saw":              func(_ *T, qp *QP) { qp.Inject(Write(0, far, nil)); qp.Expect(Ack(0).MSN(2)) },
		"with other bytes":        func(t *T, qp *QP) { qp.Post(Work{Local: t.Buffer(8)}); qp.Expect(Send(0, t.Data(8))) },
		"lacks solicited=true":    func(_ *T, qp *QP) { qp.Post(Work{}); qp.Expect(Send(0, nil).Solicited(true)) },
		"expected nothing, saw":   func(_ *T, qp *QP) { qp.Post(Work{}) },
		"expected memory to hold": func(t *T, qp *QP) { qp.Inject(writeTo(t, t.Buffer(8))); qp.Expect(Ack(0)) },
		"no more completions":     func(_ *T, qp *QP) { qp.PostRecv(); qp.Inject(Send(0, nil)); qp.Expect(Ack(0)) },
		"to be pending":           func(_ *T, qp *QP) { r := qp.PostRecv(); qp.Inject(Send(0, nil)); r.Pending() },
		"to fail, saw":            func(_ *T, qp *QP) { r := qp.PostRecv(); qp.Inject(Send(0, nil)); r.Fails() },
		"to report 4 bytes":       func(t *T, qp *QP) { r := qp.PostRecv(t.Buffer(8)); qp.Inject(Send(0, nil)); r.Receives(t.Data(4)) },
		"saw receive #1 complete": func(_ *T, qp *QP) { qp.PostRecv(); r := qp.PostRecv(); qp.MoveTo(verbs.StateError); r.Fails() },
		"the state ERR, saw RTS":  func(_ *T, qp *QP) { qp.ExpectState(verbs.StateError) },
		"expected the event":      func(_ *T, qp *QP) { qp.ExpectEvent(verbs.EventQPFatal) },
		"expected no event":       func(_ *T, qp *QP) { qp.MoveTo(verbs.StateSQD); qp.ExpectNoEvent(verbs.EventSQDrained) },
		"at least 1s":             func(t *T, _ *QP) { t.Took(time.Millisecond, time.Second, time.Hour) },
		"at most 1s":              func(t *T, _ *QP) { t.Took(time.Hour, 0, time.Second) },
		"post-send failed":        func(_ *T, qp *QP) { qp.MoveTo(verbs.StateReset); qp.Post(Work{}) },
		"expected REJ, saw REP":   func(t *T, _ *QP) { x := t.Listen(AppConfig{}).Exchange(); x.Inject(wire.CMReq); x.Expect(wire.CMRej) },
		"no more messages":        func(t *T, _ *QP) { t.Listen(AppConfig{}).Exchange().Inject(wire.CMReq); t.quietApps() },
		"4 bytes more than the buffers": func(t *T, qp *QP) {
			r, data := reads(t, qp, 0, 8), t.Data(12)
			qp.Inject(Response(0, data[:8]))
			r.Receives(data)
		},
		"more than 16384 packets": func(_ *T, qp *QP) {
			for qp.Post(Work{}); ; qp.Next() {
				qp.Inject(Nak(0, wire.RNRNak(1)))
			}
		},
	} {
		r := run(t, target, nil, Case{Run: func(t *T) { script(t, t.RC()) }}).Cases[0]
		if r.Verdict != Fail || !strings.Contains(r.Message, message) || len(r.Ladder) > ladderLength+1 {
			t.Errorf("want a failure with %q, got %v", message, r)
		}
	}
	allPass(t, run(t, target, nil, matching("^responder/send/")...))
}

func TestADamagedOrSilentDeviceFails(t *testing.T) {
	for fault, message := range map[string]string{"corrupt,dir=out": "ICRC is wrong", "drop": "does not acknowledge an empty WRITE"} {
		r := run(t, self(t, &verbs.Options{Faults: []string{fault}, Seed: 3}), nil, matching("^responder/read/segments$")...).Cases[0]
		if r.Verdict != Fail || !strings.Contains(r.String(), message) {
			t.Errorf("%s: want a failure with %q, got %v", fault, message, r)
		}
	}
}

func TestAFailureSavesItsCapture(t *testing.T) {
	dir := t.TempDir() + "/new"
	report := run(t, self(t, nil), &Options{CaptureDir: dir},
		Case{Name: "passes", Run: func(t *T) { alive(t, t.RC(), 0) }},
		Case{Name: "../a/b", Run: func(t *T) { alive(t, t.RC(), 1) }})
	files, _ := os.ReadDir(dir)
	if len(files) != 1 || files[0].Name() != "a-b.pcapng" {
		t.Fatalf("saved %v", files)
	}
	saved, err := os.ReadFile(report.Cases[1].Capture)
	if err != nil {
		t.Fatal(err)
	}
	r, err := capture.NewReader(bytes.NewReader(saved))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []wire.Opcode{wire.RCWriteOnly, wire.RCAck} {
		var p wire.Packet
		if record, err := r.Next(); err != nil || p.Decode(record.Data) != nil || p.Opcode != want {
			t.Fatalf("want %v, got %v (%v)", want, &p, err)
		}
	}
}

func TestARunEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	report, err := self(t, nil).Run(ctx, Cases(), &Options{Progress: func(Result) { cancel() }})
	if !errors.Is(err, context.Canceled) || len(report.Cases) != 1 || report.Error == "" {
		t.Errorf("got %v after %d cases", err, len(report.Cases))
	}
}

func TestAFailureIsReportedThoughTheRunEndsAtIt(t *testing.T) {
	cases := []Case{{Name: "fails", Run: func(t *T) { t.Failf("wrong") }}, {Name: "passes", Run: func(*T) {}}}
	report, err := self(t, nil).Run(t.Context(), cases, &Options{CaptureDir: "run_test.go/no-folder"})
	var text strings.Builder
	if report.WriteText(&text) != nil || err == nil || !strings.HasSuffix(text.String(), "0 passed, 1 failed, 0 known deviations, 0 skipped; the run ended early\n") {
		t.Errorf("%v\n%s", err, &text)
	}
}

func TestARunGivesUpOnASilentDevice(t *testing.T) {
	target := self(t, &verbs.Options{Faults: []string{"drop"}})
	target.maxSilent = 3 // as in wall time
	report, err := target.Run(t.Context(), Cases(), nil)
	if err == nil || !strings.Contains(err.Error(), "UDP port 4791") || report.Count(Fail) != 3 {
		t.Errorf("got %v after %d cases", err, len(report.Cases))
	}
}
