// Package bench measures softrdma beside a baseline, row by row, in one run.
//
// The two sides of a row take turns for several rounds, so that both meet the
// same noise, and the row's verdict is the ratio of their medians.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/lab"
)

// Config says what to measure, and for how long.
type Config struct {
	Rows     *regexp.Regexp // of names
	Rounds   int
	Time     time.Duration // of one timed measurement
	Program  string        // the path of softrdma
	Isolated bool          // the process has a network namespace of its own
	Progress io.Writer
}

// A measure takes one sample.
type measure func(ctx context.Context, s *session) (float64, error)

type row struct {
	name, work, unit string
	ours             measure
	against          string // names the baseline; a row without one has a target in its own unit
	baseline         measure
	atLeast, atMost  float64
}

// A missing says what a row needs and this machine lacks.
type missing string

func (m missing) Error() string { return "needs " + string(m) }

// A session holds what the rows of one run share.
type session struct {
	Config
	cleanUps []func() // for the end of the row
	guest    *lab.Lab // booted once for its row
	bridged  bool
}

// Run measures the chosen rows. A row that fails or lacks something says so in its result.
func Run(ctx context.Context, config Config) (*Report, error) {
	report := &Report{Version: reportVersion, Machine: describeMachine()}
	chosen := slices.DeleteFunc(rows(), func(r row) bool { return !config.Rows.MatchString(r.name) })
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no row matches %q: the rows are %v", config.Rows, Names())
	}
	for i, r := range chosen {
		fmt.Fprintf(config.Progress, "[%d/%d] %s\n", i+1, len(chosen), r.name)
		result := r.run(ctx, &session{Config: config})
		if ctx.Err() != nil {
			break
		}
		report.Rows = append(report.Rows, result)
	}
	return report, nil
}

// Names lists the rows.
func Names() (names []string) {
	for _, r := range rows() {
		names = append(names, r.name)
	}
	return names
}

func (r *row) run(ctx context.Context, s *session) Result {
	defer func() {
		for _, cleanUp := range slices.Backward(s.cleanUps) {
			cleanUp()
		}
	}()
	result := Result{Name: r.name, Work: r.work, Unit: r.unit, Against: r.against, AtLeast: r.atLeast, AtMost: r.atMost}
	ours, baseline, err := r.sample(ctx, s)
	if err != nil {
		result.Verdict, result.Reason = Failed, err.Error()
		if _, ok := errors.AsType[missing](err); ok {
			result.Verdict = Skipped
		}
		return result
	}
	result.Ours = summarize(ours)
	value := result.Ours.Median
	if r.baseline != nil {
		result.Baseline = summarize(baseline)
		value /= result.Baseline.Median
		result.Ratio = value
	}
	result.Verdict = Missed
	if value >= r.atLeast && (r.atMost == 0 || value <= r.atMost) {
		result.Verdict = Met
	}
	return result
}

func (r *row) sample(ctx context.Context, s *session) (ours, baseline []float64, err error) {
	take := func(m measure, into *[]float64) {
		if m != nil && err == nil {
			ctx, cancel := context.WithTimeout(ctx, 3*time.Minute+2*s.Time)
			defer cancel()
			var value float64
			value, err = m(ctx, s)
			*into = append(*into, value)
		}
	}
	for range s.Rounds {
		take(r.baseline, &baseline)
		take(r.ours, &ours)
	}
	return ours, baseline, err
}

// errPaused marks the failure of a measurement in which the receiver is known to have lost its CPU.
var errPaused = errors.New("the receiver lost its CPU")

// retryShorter repeats a measurement that a pause of the machine has spoilt, each time for half as long, and says so.
func (s *session) retryShorter(attempt func(time.Duration) (float64, error)) (value float64, err error) {
	const tries = 6
	for i := range tries {
		if value, err = attempt(s.Time >> i); !errors.Is(err, errPaused) || i == tries-1 {
			break
		}
		fmt.Fprintf(s.Progress, "retry for half as long: %v\n", err)
	}
	return value, err
}

func summarize(samples []float64) *Figure {
	slices.Sort(samples)
	n := len(samples)
	return &Figure{Median: (samples[(n-1)/2] + samples[n/2]) / 2, Min: samples[0], Max: samples[n-1]}
}

func gbits(bytes int64, d time.Duration) float64 { return float64(bytes) * 8 / float64(d) }

// together runs two halves of a measurement. If one fails, the other's context ends.
func together(ctx context.Context, first, second func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := second(ctx); err != nil {
			cancel(err)
		}
	}()
	if err := first(ctx); err != nil {
		cancel(err)
	}
	<-done
	return context.Cause(ctx)
}
