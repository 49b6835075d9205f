// Package diag is the one stream of things that softrdma has to tell its user: explanations of
// failures, hints, and the findings of the checker. It feeds standard error, --report, stat and the
// Go API. No package acts on a diagnostic.
package diag

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Severity says how much a diagnostic matters. Under --check, all but notes fail the run.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Note    Severity = "note"
)

// A Kind names a class of diagnostics, as --ignore and --report do.
type Kind string

// The mistakes.
const (
	StaleRegion  Kind = "stale-region"
	BufferReused Kind = "buffer-reused"
	Unfenced     Kind = "unfenced"
	RegionInUse  Kind = "region-in-use"
	UnackedEvent Kind = "unacked-event"
	MissedWakeup Kind = "missed-wakeup"
)

// The checker's notes.
const (
	Leak         Kind = "leak"
	EarlySend    Kind = "early-send"
	SmallCQ      Kind = "small-cq"
	ProfileLimit Kind = "profile-limit"
)

// The explanations, which every run has.
const (
	Refused     Kind = "refused"     // a call failed
	Trouble     Kind = "trouble"     // a QP, a connection or a link failed, or a message was dropped
	Unreachable Kind = "unreachable" // a program cannot see the device
	NoTraffic   Kind = "no-traffic"
)

// kinds says why each kind matters on an adapter, and what to do. An explanation needs no more than its own sentence.
var kinds = map[Kind]struct {
	severity Severity
	why      string
}{
	StaleRegion: {Error, "An adapter keeps using the pages that were registered, so the transfer succeeds with the wrong memory.\n" +
		"Close the region before releasing its memory, and register the new memory."},
	BufferReused: {Error, "An adapter may read the buffer at any time until the message is delivered, so the peer may get the new bytes.\n" +
		"Wait for the completion or the peer's reply, or send the data inline."},
	Unfenced: {Error, "An adapter starts a request without waiting for earlier READs and atomics, so either may see the wrong bytes.\n" +
		"Fence the later request (IBV_SEND_FENCE), or wait for the earlier request's completion."},
	RegionInUse: {Error, "On an adapter the request succeeds or fails its QP with a protection error, depending on timing.\n" +
		"Wait for the completion, or destroy the QP, before closing the region."},
	UnackedEvent: {Warning, "The library waits until every event that was read is acknowledged, so the call hangs on any device.\n" +
		"Call ibv_ack_cq_events, ibv_ack_async_event or rdma_ack_cm_event first."},
	MissedWakeup: {Warning, "Arming gives an event only for a later completion, so on any device the program sleeps until another comes.\n" +
		"After arming a CQ, poll it until it is empty."},
	Leak:         {Note, "The kernel frees them at exit, but a long-running program would keep them, and their pinned memory."},
	EarlySend:    {Note, "RC waits for the RNR timer and tries again, and fails if rnr_retry runs out. UC and UD lose the message."},
	SmallCQ:      {Note, "A CQ that overruns fails its QPs. That is safe only if the program bounds its own completions."},
	ProfileLimit: {Note, "The same call fails on that adapter. Try --profile."},
	Refused:      {Note, ""}, Trouble: {Note, ""}, Unreachable: {Note, ""}, NoTraffic: {Note, ""},
}

// Severity returns the severity of the kind's diagnostics.
func (k Kind) Severity() Severity { return kinds[k].severity }

// IsExplanation reports whether the kind's diagnostics are single lines that say why something failed.
func (k Kind) IsExplanation() bool { return kinds[k].why == "" }

// Kinds lists the kinds in alphabetical order.
func Kinds() []Kind { return slices.Sorted(maps.Keys(kinds)) }

// A Diagnostic is one occurrence of something that the user should know.
type Diagnostic struct {
	Kind    Kind
	Process string // as "name[pid]", or empty
	Object  string // as "QP 0x000011", or empty
	Aspect  string // tells apart the diagnostics of one kind that one call can draw
	Message string
	Events  []Event // the calls that led to it, the latest first
}

// An Event is a call that has a part in a diagnostic.
type Event struct {
	What  string // as "The request was posted"
	Stack *Stack // nil if it is not known
}

// Line returns the diagnostic as one line.
func (d *Diagnostic) Line() string {
	line := d.Message
	if d.Process != "" {
		line = d.Process + ": " + line
	}
	if !d.Kind.IsExplanation() {
		line = fmt.Sprintf("%s: %s: %s", d.Kind.Severity(), d.Kind, line)
	}
	return line
}

// A Stack is a call stack, innermost first. Equal stacks should share one Stack.
type Stack struct {
	Frames []Frame
	// Symbolize, if set, completes a frame that has only a module and an offset. It may be slow,
	// and gives several frames where functions were inlined.
	Symbolize func(Frame) []Frame
}

// A Frame is one call. It holds as much as the program's files tell.
type Frame struct {
	Function string `json:"function,omitempty"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Module   string `json:"module,omitempty"`
	Offset   uint64 `json:"offset,omitempty"` // in the module's file
}

func (f Frame) String() string {
	place := fmt.Sprintf("%s:%d", f.File, f.Line)
	if f.File == "" {
		place = fmt.Sprintf("(%s+%#x)", f.Module, f.Offset)
	}
	return strings.TrimSpace(f.Function + " " + place)
}

func (s *Stack) resolve() []Frame {
	if s.Symbolize == nil {
		return s.Frames
	}
	var all []Frame
	for _, f := range s.Frames {
		frames := s.Symbolize(f)
		if strings.HasPrefix(frames[0].Function, "__libc_start") {
			break
		}
		all = append(all, frames...)
	}
	return all
}
