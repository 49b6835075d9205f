package conformance

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/softrdma/softrdma/internal/base/printable"
)

// FormatVersion is the version of a [Report]'s JSON. Fields may be added without a new one.
const FormatVersion = 1

// A Verdict is how a case ended.
type Verdict string

// The verdicts.
const (
	Pass  Verdict = "pass"
	Fail  Verdict = "fail"
	Known Verdict = "known" // it failed as a [Deviation] of this target says
	Skip  Verdict = "skip"  // the device or the link lacks something that the case needs
)

// A Result is the outcome of one case.
type Result struct {
	Name    string   `json:"name"`
	Verdict Verdict  `json:"result"`
	Rule    string   `json:"rule"`
	Message string   `json:"message,omitempty"` // expected against seen, or why the case was skipped
	Reason  string   `json:"reason,omitempty"`  // of the recorded deviation
	Fixed   bool     `json:"fixed,omitempty"`   // it passed although a deviation is recorded
	Ladder  []string `json:"ladder,omitempty"`  // the last packets and calls before a failure
	Capture string   `json:"capture,omitempty"` // a file with all its packets
	Seconds float64  `json:"duration"`          // on the target's clock, which may be virtual
}

// String gives the verdict in a line, followed by all that explains it.
func (r Result) String() string {
	var s strings.Builder
	line := func(label, text string) {
		if text != "" {
			fmt.Fprintf(&s, "\n      %s%s", label, printable.Text(text))
		}
	}
	fmt.Fprintf(&s, "%-5s %s", strings.ToUpper(string(r.Verdict)), printable.Text(r.Name))
	switch {
	case r.Fixed:
		line("no longer deviates, so drop this record: ", r.Reason)
	case r.Verdict == Known:
		line("", r.Reason)
	case r.Verdict == Skip:
		line("", r.Message)
	case r.Verdict == Fail:
		line("rule: ", r.Rule)
		for _, rung := range r.Ladder {
			line("", rung)
		}
		line("", r.Message)
		line("capture: ", r.Capture)
	}
	return s.String()
}

// A Report is the outcome of a run.
type Report struct {
	Format int        `json:"format"`
	Target TargetInfo `json:"target"`
	Cases  []Result   `json:"cases"`
	Error  string     `json:"error,omitempty"` // why the run ended early
}

// Count returns how many cases have a verdict.
func (r *Report) Count(v Verdict) (n int) {
	for _, c := range r.Cases {
		if c.Verdict == v {
			n++
		}
	}
	return n
}

// WriteText writes every case but those that simply passed, and then the totals, which say if the run ended early.
func (r *Report) WriteText(w io.Writer) error {
	var s strings.Builder
	for _, v := range []Verdict{Skip, Known, Pass, Fail} {
		for _, c := range r.Cases {
			if c.Verdict == v && (v != Pass || c.Fixed) {
				fmt.Fprintln(&s, c)
			}
		}
	}
	fmt.Fprintf(&s, "%v: %d passed, %d failed, %d known deviations, %d skipped",
		r.Target, r.Count(Pass), r.Count(Fail), r.Count(Known), r.Count(Skip))
	if r.Error != "" {
		s.WriteString("; the run ended early")
	}
	_, err := io.WriteString(w, s.String()+"\n")
	return err
}

// WriteJSON writes the report as one indented object.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}
