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
	Skip  Verdict = "skip"  // the device or the link lacks something that the case needs, or the device declines a choice
)

// A Level says how binding a rule is.
type Level string

// The levels.
const (
	Required Level = "required"
	Choice   Level = "choice" // one of the permitted behaviours: a device that has another skips the case
)

// A Result is the outcome of one case.
type Result struct {
	Name    string   `json:"name"`
	Verdict Verdict  `json:"result"`
	Rule    string   `json:"rule"`
	Level   Level    `json:"level,omitempty"`
	Message string   `json:"message,omitempty"` // expected against seen, or why the case was skipped
	Reason  string   `json:"reason,omitempty"`  // of the recorded deviation
	Fixed   bool     `json:"fixed,omitempty"`   // it passed although a deviation is recorded
	Ladder  []string `json:"ladder,omitempty"`  // the last packets and calls before a failure
	Capture string   `json:"capture,omitempty"` // a file with all its packets
	Seconds float64  `json:"duration"`          // on the target's clock, which may be virtual

	Warnings []string `json:"warnings,omitempty"` // what the device's kernel printed meanwhile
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
		line("no longer deviates, so give this record a fixed_in: ", r.Reason)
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
	writeWarnings(&s, r.Warnings)
	return s.String()
}

func writeWarnings(s *strings.Builder, warnings []string) {
	for _, warning := range warnings {
		for line := range strings.Lines(warning) {
			fmt.Fprintf(s, "\n      kernel: %s", printable.Text(strings.TrimRight(line, "\r\n")))
		}
	}
}

// A Report is the outcome of a run.
type Report struct {
	Format int        `json:"format"`
	Target TargetInfo `json:"target"`
	Cases  []Result   `json:"cases"`
	Error  string     `json:"error,omitempty"` // why the run ended early

	Warnings []string  `json:"warnings,omitempty"` // what the device's kernel printed outside any case
	Baseline *Baseline `json:"baseline,omitempty"` // set by [Report.Compare]
}

// Failed reports whether a case has failed or the kernel has warned. After
// [Report.Compare], it reports whether anything has changed for the worse.
func (r *Report) Failed() bool {
	if r.Baseline != nil {
		return len(r.Baseline.Worse) > 0
	}
	return r.Count(Fail) > 0 || len(r.Warnings) > 0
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
	r.writeSkips(&s)
	for _, v := range []Verdict{Known, Pass, Fail} {
		for _, c := range r.Cases {
			if c.Verdict == v && (v != Pass || c.Fixed) {
				fmt.Fprintln(&s, c)
			}
		}
	}
	if len(r.Warnings) > 0 {
		s.WriteString("FAIL  the kernel warned outside any case")
		writeWarnings(&s, r.Warnings)
		s.WriteString("\n")
	}
	r.Baseline.writeText(&s)
	fmt.Fprintf(&s, "%v: %d passed, %d failed, %d known deviations, %d skipped",
		r.Target, r.Count(Pass), r.Count(Fail), r.Count(Known), r.Count(Skip))
	if r.Error != "" {
		s.WriteString("; the run ended early")
	}
	_, err := io.WriteString(w, s.String()+"\n")
	return err
}

// writeSkips gives each reason once, with the count of its cases if there are many.
func (r *Report) writeSkips(s *strings.Builder) {
	const many = 4
	counts := map[string]int{}
	for _, c := range r.Cases {
		if c.Verdict == Skip {
			counts[c.Message]++
		}
	}
	for _, c := range r.Cases {
		if n := counts[c.Message]; c.Verdict == Skip && n > 0 {
			if n >= many {
				c.Name, counts[c.Message] = fmt.Sprintf("%s and %d more", c.Name, n-1), 0
			}
			fmt.Fprintln(s, c)
		}
	}
}

// WriteJSON writes the report as one indented object.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}
