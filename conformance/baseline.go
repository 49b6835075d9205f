package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/softrdma/softrdma/internal/base/printable"
	"github.com/softrdma/softrdma/internal/base/saved"
)

// A Baseline says how a run differs from an earlier one.
type Baseline struct {
	Target TargetInfo `json:"target"` // of the earlier run
	Worse  []Change   `json:"worse"`
	Better []Change   `json:"better"`
	Other  []Change   `json:"other"` // such as a case that is skipped now, or a failure in a case that is new
}

// A Change is a case whose outcome differs from the earlier run's.
type Change struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	Name    string  `json:"name"`             // empty for a warning of the kernel outside any case
	Before  Verdict `json:"before,omitempty"` // empty if the earlier run lacks the case
	After   Verdict `json:"after"`
	Warning bool    `json:"warning,omitempty"` // the kernel warns now, and did not
}

// ReadReport reads up to 64 MiB of what [Report.WriteJSON] has written.
func ReadReport(r io.Reader) (*Report, error) {
	report := new(Report)
	switch err := saved.JSON(r, 64<<20, saved.AnyFields, report); {
	case err != nil:
		return nil, fmt.Errorf("not a report of 'softrdma conform --json': %w", err)
	case report.Format != FormatVersion:
		return nil, fmt.Errorf("the report has format %d, and only %d is known", report.Format, FormatVersion)
	case report.Count(Pass)+report.Count(Fail)+report.Count(Known)+report.Count(Skip) == 0:
		return nil, errors.New("the report has no verdicts: make one with 'softrdma conform --target TARGET --json'")
	}
	return report, nil
}

// Compare sets [Report.Baseline]. These are changes for the worse: a case that passed and
// no longer does, unless it is skipped; a case that fails and did not; and a new warning of the kernel.
// A known deviation that has only lost its excuse, as on a kernel that its record does not cover, is no worse.
func (r *Report) Compare(earlier *Report) {
	b := &Baseline{Target: earlier.Target, Worse: []Change{}, Better: []Change{}, Other: []Change{}}
	before := map[string]Result{}
	for _, c := range earlier.Cases {
		before[c.Name] = c
	}
	for _, now := range r.Cases {
		then := before[now.Name]
		// An excused warning is printed only once, in whichever of its cases runs first.
		warns := now.Verdict == Fail && len(now.Warnings) > 0 && len(then.Warnings) == 0
		c := Change{Name: now.Name, Before: then.Verdict, After: now.Verdict, Warning: warns}
		switch {
		case c.Warning, c.After == Fail && c.Before != Fail && c.Before != "" && !now.repeats(&then), c.After == Known && c.Before == Pass:
			b.Worse = append(b.Worse, c)
		case c.After == Pass && (c.Before == Fail || c.Before == Known):
			b.Better = append(b.Better, c)
		case c.After != c.Before && (c.Before != "" || c.After == Fail):
			b.Other = append(b.Other, c)
		}
	}
	if len(r.Warnings) > len(earlier.Warnings) {
		b.Worse = append(b.Worse, Change{After: Fail, Warning: true})
	}
	r.Baseline = b
}

// addressOrKey matches what differs between two runs that fail alike.
var addressOrKey = regexp.MustCompile(`0x[0-9a-f]+`)

// repeats reports whether a failure is the one that an earlier run has excused.
func (r *Result) repeats(earlier *Result) bool {
	return earlier.Verdict == Known && r.Message != "" && len(r.Warnings) == 0 &&
		addressOrKey.ReplaceAllString(r.Message, "") == addressOrKey.ReplaceAllString(earlier.Message, "")
}

func (b *Baseline) writeText(s *strings.Builder) {
	if b == nil {
		return
	}
	list := func(label string, changes []Change) {
		for _, c := range changes {
			before, warning := string(c.Before), ""
			if before == "" {
				before = "not in the baseline"
			}
			if c.Warning {
				warning = ", with a new warning of the kernel"
			}
			fmt.Fprintf(s, "%-7s %s: was %s, is %s%s\n", label, printable.Text(cmp.Or(c.Name, "outside any case")), printable.Text(before), c.After, warning)
		}
	}
	list("CHANGED", b.Other)
	list("BETTER", b.Better)
	list("WORSE", b.Worse)
	fmt.Fprintf(s, "against the baseline %v: %d worse, %d better\n", b.Target, len(b.Worse), len(b.Better))
}
