package conformance

import (
	"strings"
	"testing"
)

func TestAKernelWarningFailsItsCase(t *testing.T) {
	console := []string{"WARNING: at boot"}
	warns := func(name, text string) Case {
		return Case{Name: name, Run: func(*T) { console = append(console, text) }}
	}
	record := func(name string) Deviation {
		return Deviation{Case: name, Driver: "softrdma", Symptom: "the kernel warned", Warning: "old_bug+", Reason: "It is old."}
	}
	options := &Options{Warnings: func() []string { return console }, Known: []Deviation{record("recorded"), record("other")}}
	report := run(t, self(t, nil), options,
		warns("new", "BUG: KASAN: use-after-free\n stack"), Case{Name: "quiet", Run: func(*T) {}},
		warns("recorded", "WARNING: old_bug+0x1"), warns("other", "WARNING: new_bug+0x1"))
	var text strings.Builder
	if err := report.WriteText(&text); err != nil || !report.Failed() {
		t.Fatal(err, report.Failed())
	}
	for _, want := range []string{
		"FAIL  new\n      the kernel warned: BUG: KASAN: use-after-free\n", "kernel:  stack\n", "FAIL  other\n",
		"KNOWN recorded\n      It is old.\n      kernel: WARNING: old_bug+0x1\n", "outside any case\n      kernel: WARNING: at boot\n", "1 passed, 2 failed",
	} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("%q is missing from\n%s", want, &text)
		}
	}
}

func TestOnlyAChangeForTheWorseFailsAgainstABaseline(t *testing.T) {
	for change, want := range map[[2]Verdict]string{
		{Pass, Fail}: "WORSE", {Pass, Known}: "WORSE", {Known, Fail}: "WORSE", {Skip, Fail}: "WORSE",
		{Fail, Pass}: "BETTER", {Known, Pass}: "BETTER", {Pass, Skip}: "CHANGED", {"", Fail}: "CHANGED",
		{Fail, Fail}: "against", {Known, Known}: "against", {Pass, Pass}: "against", {"", Pass}: "against",
	} {
		report := &Report{Cases: []Result{{Name: "a", Verdict: change[1]}}}
		report.Compare(&Report{Cases: []Result{{Name: "a", Verdict: change[0]}}})
		var text strings.Builder
		if report.Baseline.writeText(&text); !strings.HasPrefix(text.String(), want) || report.Failed() != (want == "WORSE") {
			t.Errorf("%v: failed is %v, with\n%s", change, report.Failed(), &text)
		}
	}
	report := &Report{Cases: []Result{{Name: "a", Verdict: Fail, Warnings: []string{"BUG"}}}}
	if report.Compare(&Report{Cases: []Result{{Name: "a", Verdict: Fail}}}); !report.Failed() {
		t.Error("a new warning in a case that failed before is no change for the worse")
	}
}

func TestADeviationThatLosesItsExcuseIsNoWorse(t *testing.T) {
	for message, worse := range map[string]bool{"expected addr=0x2f, saw nothing": false, "expected addr=0x2f, saw a NAK": true} {
		report := &Report{Cases: []Result{{Name: "a", Verdict: Fail, Message: message}}}
		report.Compare(&Report{Cases: []Result{{Name: "a", Verdict: Known, Message: "expected addr=0x1e, saw nothing"}}})
		if report.Failed() != worse {
			t.Errorf("%s: got %+v", message, report.Baseline)
		}
	}
}

func TestBadBaselines(t *testing.T) {
	for text, want := range map[string]string{
		"": "not a report", `{"format": 2}`: "format 2", `{"format": 1, "cases": [{"name": "a", "rule": "A list."}]}`: "no verdicts",
	} {
		if _, err := ReadReport(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
