package conformance

import (
	"encoding/json"
	"encoding/xml"
	"slices"
	"strings"
	"testing"
)

// mixedReport has each kind of result.
func mixedReport(t *testing.T) *Report {
	fails := func(t *T) { t.Failf("saw <it> \x1b[2J") }
	record := func(name, symptom string) Deviation {
		return Deviation{Case: name, Driver: "softrdma", Symptom: symptom, Reason: "because of " + name}
	}
	known := []Deviation{record("a/known", "saw <it>"), record("a/otherwise", "saw that"), record("a/fixed", "")}
	return run(t, self(t, nil), &Options{Known: known},
		Case{Name: "a/passes", Run: func(*T) {}},
		Case{Name: "a/fixed", Run: func(*T) {}},
		Case{Name: "a/known", Run: fails},
		Case{Name: "a/otherwise", Run: fails},
		Case{Name: "a/skips", Run: func(t *T) { t.Skipf("no such thing") }})
}

func TestTextReport(t *testing.T) {
	var got strings.Builder
	if err := mixedReport(t).WriteText(&got); err != nil {
		t.Fatal(err)
	}
	const want = `SKIP  a/skips
      no such thing
KNOWN a/known
      because of a/known
PASS  a/fixed
      no longer deviates, so give this record a fixed_in: because of a/fixed
FAIL  a/otherwise
      saw <it> ` + "\ufffd" + `[2J
softrdma (softrdma): 2 passed, 1 failed, 1 known deviations, 1 skipped
`
	if got.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &got, want)
	}
}

func TestJSONReport(t *testing.T) {
	var text strings.Builder
	var got struct {
		Format int
		Cases  []struct{ Name, Result string }
	}
	if err := mixedReport(t).WriteJSON(&text); err != nil || json.Unmarshal([]byte(text.String()), &got) != nil {
		t.Fatal(err, &text)
	}
	want := []struct{ Name, Result string }{{"a/passes", "pass"}, {"a/fixed", "pass"}, {"a/known", "known"}, {"a/otherwise", "fail"}, {"a/skips", "skip"}}
	if got.Format != 1 || !slices.Equal(got.Cases, want) {
		t.Errorf("got %+v", got)
	}
}

func TestJUnitReport(t *testing.T) {
	var text strings.Builder
	var got junitSuite
	report := mixedReport(t)
	report.Error = "lost the agent"
	if err := report.WriteJUnit(&text); err != nil || xml.Unmarshal([]byte(text.String()), &got) != nil {
		t.Fatal(err, &text)
	}
	if got.Tests != 6 || got.Failures != 1 || got.Skipped != 2 || got.Errors != 1 || !strings.HasPrefix(got.Cases[3].Failure.Message, "saw <it>") {
		t.Errorf("got %s", &text)
	}
}

func TestADeviationHoldsUntilItIsFixed(t *testing.T) {
	d := Deviation{Driver: "rxe", Kernels: []string{"6.6.20", "6.12"}, FixedIn: "7.3"}
	for kernel, want := range map[string]bool{
		"6.1.0-42-amd64": false, "6.6.3": false, "6.6.20+deb": true, "6.6.201": true, "6.12.5": true, "6.19-rc1": true, "7.2.9": true,
		"7.3-rc7-amd64": false, "7.3.4": false, "7.10": false, "": false,
	} {
		if got := d.Concerns(TargetInfo{Driver: "rxe", Kernel: kernel}); got != want {
			t.Errorf("%q: got %v", kernel, got)
		}
	}
	if d.Concerns(TargetInfo{Driver: "mlx5_core", Kernel: "6.12"}) {
		t.Error("it concerns another driver")
	}
}

func TestBadListsOfDeviations(t *testing.T) {
	for text, want := range map[string]string{
		``:              "not a list",
		`{"format": 2}`: "format 2",
		`{"format": 1, "deviations": [{"case": "a"}]}`:                                 "deviation 1 needs",
		`{"format": 1, "deviations": [{"case": "a", "driver": "rxe", "reason": "b"}]}`: "a symptom",
		`{"format": 1} {"format": 1}`:                                                  "more follows",
		`{"format": 1, "deviations": [{"kernel": "6"}]}`:                               `unknown field "kernel"`,
	} {
		if _, err := ReadDeviations(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
