package conformance

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/wire"
)

// A Case proves one rule.
type Case struct {
	Name string // such as "responder/gap/nak"
	Rule string // in a sentence or two
	// Otherwise is empty if the rule is required. If the rule is only one permitted choice,
	// Otherwise says what else a device may do, and Run checks the choice within [T.Optional].
	Otherwise string
	Run       func(*T)
}

// Level says whether the rule is required.
func (c Case) Level() Level {
	if c.Otherwise != "" {
		return Choice
	}
	return Required
}

// Options adjust a run. The zero value suits most.
type Options struct {
	// Known are deviations beyond those of [KnownDeviations].
	Known []Deviation
	// CaptureDir, if set, gets a capture of each case that fails. It is made when needed.
	CaptureDir string
	// CaptureKnown saves the captures of known deviations there too.
	CaptureKnown bool
	// Progress, if set, is called after each case.
	Progress func(Result)

	// Without lists abilities that the run treats as missing, whatever the agent declares.
	Without []protocol.Ability
	// TimeScale is how many times slower than real time the device runs, from 1 to [MaxTimeScale].
	// It stretches every wait, unless the agent supplies the clock. The device of [Self] slows down to match.
	TimeScale float64
	// ReactionTime, if set, replaces the agent's [protocol.Info.ReactionTime].
	ReactionTime time.Duration
	// Warnings, if set, returns all the warnings that the device's kernel has printed so far.
	// A new one fails the case that was running.
	Warnings func() []string
}

// Run runs cases in order. The options may be nil.
//
// A case that fails is no error. After an error, such as a lost agent, a silent device or
// the end of the context, the report holds the cases so far and the target can only be closed.
func (t *Target) Run(ctx context.Context, cases []Case, options *Options) (*Report, error) {
	report := &Report{Format: FormatVersion, Target: t.Info(), Cases: []Result{}}
	err := t.configure(options)
	if err != nil {
		report.Error = err.Error()
		return report, err
	}
	defer context.AfterFunc(ctx, t.link.Wake)()
	r := &runner{target: t, report: report, known: append(KnownDeviations(), t.options.Known...)}
	report.Warnings = r.newWarnings()
	for _, c := range cases {
		if err = r.run(ctx, c); err != nil {
			err = fmt.Errorf("%s: %w", c.Name, err)
			report.Error = err.Error()
			break
		}
	}
	report.Warnings = append(report.Warnings, r.newWarnings()...)
	return report, err
}

// A runner is the state that a run keeps from one case to the next.
type runner struct {
	target *Target
	report *Report
	known  []Deviation
	silent int // cases in a row that have had no packet
	warned int // the kernel's warnings that are in the report
}

func (r *runner) run(ctx context.Context, c Case) error {
	target, options := r.target, &r.target.options
	t := target.newT(ctx, c)
	result, err := t.run(c)
	if t.heard {
		r.silent = 0
	} else if t.unanswered && result.Verdict == Fail {
		if r.silent++; r.silent == target.maxSilent && err == nil {
			err = fmt.Errorf("no packet came from the device in %d cases: it has stopped, or UDP port %d does not pass between it and the peer", r.silent, wire.Port)
		}
	}
	if result.Warnings = r.newWarnings(); len(result.Warnings) > 0 && result.Verdict != Fail {
		headline, _, _ := strings.Cut(result.Warnings[0], "\n")
		result.Verdict, result.Message, result.Ladder = Fail, "the kernel warned: "+headline, t.lastRungs()
	}
	// A verdict stands though what follows it fails: the case that kills a device is the one to see.
	if result.Verdict == "" {
		return err
	}
	result.judge(r.known, r.report.Target)
	if options.CaptureDir != "" && (result.Verdict == Fail || result.Verdict == Known && options.CaptureKnown) {
		var unsaved error
		result.Capture, unsaved = t.save(options.CaptureDir, c.Name)
		err = cmp.Or(err, unsaved)
	}
	r.report.Cases = append(r.report.Cases, result)
	if options.Progress != nil {
		options.Progress(result)
	}
	return err
}

func (r *runner) newWarnings() []string {
	if r.target.options.Warnings == nil {
		return nil
	}
	all := r.target.options.Warnings()
	fresh := slices.Clone(all[min(r.warned, len(all)):])
	r.warned = len(all)
	return fresh
}
