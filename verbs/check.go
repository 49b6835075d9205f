package verbs

import (
	"fmt"
	"strings"

	"github.com/softrdma/softrdma/internal/backend/soft"
)

// A Finding is a mistake, or a note, that [Options.Check] has found at one place in the program.
type Finding struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	Kind     string // such as "buffer-reused", "unfenced", "region-in-use" or "missed-wakeup"
	Severity string // "error", "warning" or "note"
	Count    int    // how often it happened
	Message  string

	report string
}

// String returns the whole report: what happened, why it matters on an adapter, and the call stacks.
func (f Finding) String() string {
	if f.Count > 1 {
		return fmt.Sprintf("%s\n  It happened %d times.", f.report, f.Count)
	}
	return f.report
}

// Findings returns what [Options.Check] has found so far, the gravest first. It works after Close too.
func (d *Device) Findings() []Finding {
	var all []Finding
	if engine, ok := d.backend.(*soft.Engine); ok {
		for _, f := range engine.Findings() {
			all = append(all, Finding{
				Kind: string(f.Kind), Severity: string(f.Severity), Count: f.Count, Message: f.Message, report: strings.Join(f.Lines(), "\n"),
			})
		}
	}
	return all
}
