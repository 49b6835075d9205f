package supervisor

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/printable"
	"github.com/softrdma/softrdma/internal/host/stacks"
)

// A reporter is where a supervisor's diagnostics meet. It counts them all, gives explanations and hints
// one line each, and under --check prints each new finding whole.
type reporter struct {
	*explainer
	stream diag.Stream
	stacks stacks.Table

	out     io.Writer
	fresh   chan func() diag.Finding // nil without --check; a nil function is the last
	printed chan struct{}
}

func newReporter(config *Config) *reporter {
	r := &reporter{explainer: newExplainer(config.Log), stream: diag.Stream{Ignored: config.Ignored}, out: config.Findings}
	if config.Check {
		r.fresh, r.printed = make(chan func() diag.Finding, diag.MaxPlaces*len(diag.Kinds())+1), make(chan struct{})
		go r.printFindings()
	}
	return r
}

// report takes a diagnostic, and never waits. It returns a channel that is closed when its line is written, or nil.
func (r *reporter) report(d diag.Diagnostic) (written chan struct{}) {
	switch first := r.stream.Add(d); {
	case r.stream.Ignores(d.Kind):
	case d.Kind.IsExplanation() || r.fresh == nil:
		return r.admit(d.Line(), time.Now())
	case first != nil:
		r.fresh <- first
	}
	return nil
}

// printFindings also reads the symbols of each note at once, while its program's files still exist.
func (r *reporter) printFindings() {
	defer close(r.printed)
	shown := map[string]bool{}
	for next := range r.fresh {
		if next == nil {
			r.summarize()
			return
		}
		if f := next(); f.Severity != diag.Note && !shown[f.Place()] {
			shown[f.Place()] = true
			r.print(f.Lines())
		}
	}
}

func (r *reporter) print(lines []string) {
	for i, line := range lines {
		lines[i] = printable.Text(line)
	}
	fmt.Fprintf(r.out, "softrdma: %s\n", strings.Join(lines, "\n"))
}

// summarize gives each place one line, with its count.
func (r *reporter) summarize() {
	const notesShown = 10
	totals, lines := map[diag.Severity]int{}, []string{""}
	for _, f := range r.stream.Findings() {
		if f.Kind.IsExplanation() {
			continue
		}
		if totals[f.Severity]++; f.Severity != diag.Note || totals[diag.Note] <= notesShown {
			lines = append(lines, "  "+f.Summary())
		}
	}
	if more := totals[diag.Note] - notesShown; more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more notes, which --report lists", more))
	}
	lines[0] = fmt.Sprintf("check: errors %d, warnings %d, notes %d", totals[diag.Error], totals[diag.Warning], totals[diag.Note])
	r.print(lines)
}

// finish waits a while for the output, and completes a result.
func (r *reporter) finish(result *Result) {
	r.explainer.finish()
	result.Findings = r.stream.Findings()
	if r.fresh == nil {
		return
	}
	r.fresh <- nil
	await(r.printed)
	if result.Status == 0 && len(result.Findings) > 0 && result.Findings[0].Severity != diag.Note {
		result.Status = 1
	}
}

// report passes on a diagnostic of this host. It does not block.
func (h *host) report(d diag.Diagnostic) { h.reportLine(d) }

func (h *host) reportLine(d diag.Diagnostic) (written chan struct{}) {
	if h.dead.Load() {
		return nil
	}
	if h.name != "" {
		d.Process = strings.TrimSuffix(h.name+": "+d.Process, ": ")
	}
	return h.log.report(d)
}

// checkedStacks returns the table of stacks under --check, and otherwise nil.
func (r *reporter) checkedStacks() *stacks.Table {
	if r.fresh == nil {
		return nil
	}
	return &r.stacks
}
