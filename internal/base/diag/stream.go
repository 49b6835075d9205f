package diag

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// MaxPlaces is how many different diagnostics of one kind a [Stream] keeps. It counts the rest with the last.
const MaxPlaces = 1000

// A Stream counts diagnostics by the place where they arise. Its zero value is empty, and its methods
// are safe for concurrent use.
type Stream struct {
	Ignored []Kind

	mu      sync.Mutex
	places  map[place]*entry
	kinds   map[Kind][]*entry
	entries []*entry
}

// A place is what makes two diagnostics the same: their stacks or, with none, their text.
type place struct {
	kind   Kind
	stacks [3]*Stack
	text   string
}

type entry struct {
	count   int
	finding func() Finding
}

// Ignores reports whether the stream drops diagnostics of a kind.
func (s *Stream) Ignores(k Kind) bool { return slices.Contains(s.Ignored, k) }

// Add counts a diagnostic, and never waits. For the first from each place it returns a function
// that gives the finding, which may be slow. Otherwise it returns nil.
func (s *Stream) Add(d Diagnostic) (first func() Finding) {
	if s.Ignores(d.Kind) {
		return nil
	}
	at := place{kind: d.Kind, text: d.Aspect}
	for i, e := range d.Events[:min(len(d.Events), len(at.stacks))] {
		at.stacks[i] = e.Stack
	}
	if at.stacks == [3]*Stack{} {
		at.text = d.Message
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.places[at]
	if kept := s.kinds[d.Kind]; e == nil && len(kept) == MaxPlaces {
		e = kept[MaxPlaces-1]
	}
	if e != nil {
		e.count++
		return nil
	}
	if s.places == nil {
		s.places, s.kinds = map[place]*entry{}, map[Kind][]*entry{}
	}
	e = &entry{1, sync.OnceValue(d.finding)}
	s.places[at], s.kinds[d.Kind], s.entries = e, append(s.kinds[d.Kind], e), append(s.entries, e)
	return e.finding
}

// Findings returns one finding for each place: errors, then warnings, then notes, each in order of time.
func (s *Stream) Findings() []Finding {
	s.mu.Lock()
	entries := make([]entry, len(s.entries))
	for i, e := range s.entries {
		entries[i] = *e
	}
	s.mu.Unlock()
	findings, seen := []Finding{}, map[string]int{}
	for _, e := range entries {
		f := e.finding()
		i, known := seen[f.Place()]
		if !known {
			i, seen[f.Place()], findings = len(findings), len(findings), append(findings, f)
			findings[i].Count = 0
		}
		findings[i].Count += e.count
	}
	rank := map[Severity]int{Error: 0, Warning: 1, Note: 2}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(rank[a.Severity], rank[b.Severity]) })
	return findings
}

// A Report is what --report writes.
type Report struct {
	Format   int       `json:"format"`
	Findings []Finding `json:"findings"`
}

// NewReport returns a report in the present format. Its list is never null.
func NewReport(findings []Finding) Report {
	return Report{Format: 1, Findings: append([]Finding{}, findings...)}
}

// A Finding stands for all the diagnostics from one place, and describes the first.
type Finding struct {
	Kind     Kind     `json:"kind"`
	Severity Severity `json:"severity"`
	Count    int      `json:"count"`
	Message  string   `json:"message"`
	Process  string   `json:"process,omitempty"`
	Object   string   `json:"object,omitempty"`
	Why      string   `json:"why,omitempty"` // it matters on an adapter
	Stacks   []Trace  `json:"stacks,omitempty"`

	aspect string
}

// A Trace is the call stack of one event.
type Trace struct {
	Event  string  `json:"event"`
	Frames []Frame `json:"frames"`
}

func (d Diagnostic) finding() Finding {
	f := Finding{
		Kind: d.Kind, Severity: d.Kind.Severity(), Count: 1, Message: d.Message, Process: d.Process, Object: d.Object,
		Why: kinds[d.Kind].why, aspect: d.Aspect,
	}
	for _, e := range d.Events {
		if e.Stack != nil {
			f.Stacks = append(f.Stacks, Trace{e.What, e.Stack.resolve()})
		}
	}
	return f
}

// Place identifies the finding by its lines of source, so that copies of a loop's body count as one.
func (f *Finding) Place() string {
	if len(f.Stacks) == 0 {
		return fmt.Sprint(f.Kind, f.Message)
	}
	return fmt.Sprint(f.Kind, f.aspect, f.Stacks)
}

// Line returns the finding's first line.
func (f *Finding) Line() string {
	return (&Diagnostic{Kind: f.Kind, Process: f.Process, Message: f.Message}).Line()
}

// Lines returns the whole report: what happened, why it matters, and the stacks.
func (f *Finding) Lines() []string {
	lines := []string{f.Line()}
	for line := range strings.Lines(f.Why) {
		lines = append(lines, "  "+strings.TrimSpace(line))
	}
	for _, trace := range f.Stacks {
		lines = append(lines, "  "+trace.Event+" at:")
		for i, frame := range trace.Frames {
			lines = append(lines, fmt.Sprintf("    #%d %v", i, frame))
		}
	}
	return lines
}

// Summary returns the finding in one line, with its count and the innermost line of source that is not a system header's.
func (f *Finding) Summary() string {
	text := f.Line()
	if len(f.Stacks) > 0 {
		frames := f.Stacks[0].Frames
		if i := slices.IndexFunc(frames, func(f Frame) bool { return f.File != "" && !strings.HasPrefix(f.File, "/usr/include/") }); i >= 0 {
			text += fmt.Sprint(", in ", frames[i])
		}
	}
	if f.Count > 1 {
		text += fmt.Sprintf(" (%d times)", f.Count)
	}
	return text
}
