package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/tool/sim/model"
	"github.com/softrdma/softrdma/wire"
)

// Options say what else a run is to produce.
type Options struct {
	// Recorder is shown each packet once.
	Recorder wire.Recorder
	// Trace gets a line for each step, packet, completion and event.
	Trace io.Writer
}

// A Result sums up runs.
type Result struct {
	Digest    uint64 // of every packet with its time
	Packets   int
	Harmed    int // packets that a fault touched
	Succeeded int // completions
	Failed    int // completions with an error, for which the model found a cause
	Survivors int // pairs that worked at the end
	Pairs     int
}

// Add includes another result. The order makes no difference.
func (r *Result) Add(other Result) {
	r.Digest += other.Digest
	r.Packets += other.Packets
	r.Harmed += other.Harmed
	r.Succeeded += other.Succeeded
	r.Failed += other.Failed
	r.Survivors += other.Survivors
	r.Pairs += other.Pairs
}

// String gives a few lines for a report.
func (r Result) String() string {
	return fmt.Sprintf(`  packets      %d, of which faults touched %d
  completions  %d successes, %d errors with a valid cause
  connections  %d, of which %d still worked at the end
  digest       %016x
`, r.Packets, r.Harmed, r.Succeeded, r.Failed, r.Pairs, r.Survivors, r.Digest)
}

// A run is a scenario being played.
type run struct {
	Options
	Result
	scenario *Scenario
	model    model.Model
	random   *rand.Rand
	network  *emu.Network
	hosts    []*host
	ends     []*end // the present ones, by number
	notices  []notice
	lastID   uint64
	steps    atomic.Int64 // of all engines
	calm     bool         // the faults have stopped, and so has all that they set off
}

// A violation unwinds a run from wherever it is noticed.
type violation struct{ error }

func violatef(format string, args ...any) { panic(violation{fmt.Errorf(format, args...)}) }

// check takes the error of a call that has to work.
func check(err error) {
	if err != nil {
		violatef("a valid call failed: %w", err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// hangTime is the wall time after which a run whose engines take no step is given up.
const hangTime = time.Minute

// Run plays a scenario. The error is the context's or the first violation, which
// may be that the engine panics or hangs. A hang leaves a goroutine behind.
func Run(ctx context.Context, s *Scenario, options Options) (Result, error) {
	r := &run{Options: options, scenario: s, random: rand.New(rand.NewPCG(s.Seed, 0x72756e))}
	done := make(chan error, 1)
	go func() { done <- r.play() }()
	watchdog := time.NewTicker(hangTime)
	defer watchdog.Stop()
	for cancelled, steps := ctx.Done(), int64(-1); ; {
		select {
		case err := <-done:
			return r.Result, cmp.Or(ctx.Err(), err)
		case <-cancelled:
			cancelled = nil
			r.steps.Store(maxEngineSteps)
			watchdog.Reset(time.Second)
		case <-watchdog.C:
			if before := steps; before == r.steps.Load() {
				return Result{}, cmp.Or(ctx.Err(), errors.New("a call into the engine does not return"))
			}
			steps = r.steps.Load()
		}
	}
}

func (r *run) play() (err error) {
	defer func() {
		switch v := recover().(type) {
		case nil:
		case violation:
			err = v.error
		default:
			err = fmt.Errorf("panic: %v\n%s", v, debug.Stack())
		}
	}()
	r.build()
	for _, step := range r.scenario.Steps {
		if r.Trace != nil {
			r.tracef("%v", step)
		}
		actions[step.Do](r, r.ends[step.End], &step)
		r.judge()
	}
	r.finish()
	return nil
}

func (r *run) judge() {
	if err := r.model.Err(); err != nil {
		panic(violation{err})
	}
}

func (r *run) tracef(format string, args ...any) {
	if r.Trace != nil {
		fmt.Fprintf(r.Trace, "%12.6f ms  %s\n", float64(r.network.Now())/float64(time.Millisecond), fmt.Sprintf(format, args...))
	}
}

func (r *run) build() {
	s := r.scenario
	config := emu.Config{Seed: s.Seed, Latency: s.Latency, Rate: s.Rate, Queue: s.Queue, Patience: emu.NoPatience, Recorder: watcher{run: r}}
	if s.ECN {
		config.ECN = emu.ECN{Min: 2 << 10, Max: 8 << 10, Probability: 0.5}
	}
	if s.ECN || s.Rate != 0 && s.Largest > 16<<10 {
		r.model.Allow(model.Slowness)
	}
	r.network = must(emu.New(config))
	for range s.Devices {
		r.hosts = append(r.hosts, r.newHost())
	}
	r.ends = make([]*end, 2*len(s.Pairs))
	for i := range s.Pairs {
		r.connect(i)
	}
}

func (r *run) newID() uint64 {
	r.lastID++
	return r.lastID
}
