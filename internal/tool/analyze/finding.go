package analyze

import (
	"fmt"
	"slices"
	"time"
)

// A Kind is a sort of finding.
type Kind string

// The kinds. docs/reference/analyze.md describes each.
const (
	FatalNak          Kind = "fatal-nak"
	NoResponse        Kind = "no-response"
	PSNReuse          Kind = "psn-reuse"
	PSNMismatch       Kind = "psn-mismatch"
	CMReject          Kind = "cm-reject"
	TimeoutRetransmit Kind = "timeout-retransmit"
	RNRNak            Kind = "rnr-nak"
	SequenceNak       Kind = "sequence-nak"
	ReadRetry         Kind = "read-retry"
	CMRetry           Kind = "cm-retry"
	BadICRC           Kind = "bad-icrc"
	Malformed         Kind = "malformed"
	ICMPError         Kind = "icmp-error"
	Refused           Kind = "refused"
	Congestion        Kind = "congestion"
	Stall             Kind = "stall"
	SlowConnection    Kind = "slow-connection"
	MixedPriority     Kind = "mixed-priority"
	WrongPort         Kind = "wrong-port"
	NVMeError         Kind = "nvme-error"
	NoDF              Kind = "no-df"
	Delay             Kind = "delay"
	TimeOrder         Kind = "time-order"
	InjectedFault     Kind = "injected-fault"
	RewrittenHeaders  Kind = "rewritten-headers"
	CaptureLoss       Kind = "capture-loss"
	OneWay            Kind = "one-way"
	Unacknowledged    Kind = "unacknowledged"
	UCGap             Kind = "uc-gap"
	Limit             Kind = "limit"
)

// A Severity ranks a finding.
type Severity string

// The severities. An error or a warning is a fault.
const (
	Error   Severity = "error"   // a connection failed, or never came about
	Warning Severity = "warning" // something went wrong, and the transport recovered
	Note    Severity = "note"    // about the capture, or not provably a fault
)

func (s Severity) rank() int { return slices.Index([]Severity{Error, Warning, Note}, s) }

func (k Kind) severity() Severity {
	switch k {
	case FatalNak, NoResponse, PSNReuse, PSNMismatch, CMReject:
		return Error
	case InjectedFault, RewrittenHeaders, CaptureLoss, OneWay, Unacknowledged, UCGap, Limit, NoDF, Delay, TimeOrder:
		return Note
	}
	return Warning
}

const (
	maxFrames   = 32 // that a finding lists
	maxVariants = 32 // that one stream or path tells apart
)

// A finding gathers the events of one kind and one likely cause. Its words describe the first.
type finding struct {
	Finding
	variant string
	cost    time.Duration
	longest time.Duration // of the stalls that it ended in
}

func newFinding(kind Kind, variant string, at time.Duration) *finding {
	return &finding{Finding: Finding{Kind: kind, Severity: kind.severity(), Time: Seconds(at), Frames: []int64{}}, variant: variant}
}

type findings []*finding

func (list findings) find(kind Kind, variant string) (found *finding) {
	for _, f := range list {
		if f.Kind == kind && (f.variant == variant || found == nil && len(list) >= maxVariants) {
			found = f
		}
	}
	return found
}

// add counts an event. It returns the finding only if it is new, and so needs its words.
func (list *findings) add(kind Kind, variant string, p *sighting) (fresh *finding) {
	f := list.find(kind, variant)
	if f == nil {
		f = newFinding(kind, variant, p.at)
		*list, fresh = append(*list, f), f
		p.cited = true
	}
	f.Count++
	f.cite(p.frame)
	return fresh
}

func (f *finding) say(format string, args ...any) *finding {
	f.Message = fmt.Sprintf(format, args...)
	return f
}

func (f *finding) because(format string, args ...any) *finding {
	f.Cause = fmt.Sprintf(format, args...)
	return f
}

// cite lists a frame, unless it is 0.
func (f *finding) cite(frame int64) {
	if len(f.Frames) == maxFrames || frame == 0 {
		return
	}
	if at, listed := slices.BinarySearch(f.Frames, frame); !listed {
		f.Frames = slices.Insert(f.Frames, at, frame)
	}
}
