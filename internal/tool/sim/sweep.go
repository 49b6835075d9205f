package sim

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// A Failure is a seed whose run broke a rule.
type Failure struct {
	Seed uint64
	Err  error
}

func (f *Failure) Error() string { return fmt.Sprintf("seed %d: %v", f.Seed, f.Err) }

// A Sweep runs the scenarios of many seeds.
type Sweep struct {
	First, Count uint64
	Workers      int
	// Progress, if set, is told how many seeds have passed after each, by one goroutine at a time.
	Progress func(passed uint64)
}

// Run returns the sum of the seeds that passed. The error is the context's, or the [*Failure] of the lowest seed that has one.
func (s Sweep) Run(ctx context.Context) (total Result, err error) {
	var (
		mu              sync.Mutex
		started, passed uint64
		failure         *Failure
		wg              sync.WaitGroup
	)
	for range s.Workers {
		wg.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for started < s.Count && failure == nil && ctx.Err() == nil {
				seed := s.First + started
				started++
				mu.Unlock()
				result, err := Run(ctx, Generate(seed), Options{})
				mu.Lock()
				if err == nil {
					total.Add(result)
					if passed++; s.Progress != nil {
						s.Progress(passed)
					}
				} else if ctx.Err() == nil && (failure == nil || seed < failure.Seed) {
					failure = &Failure{seed, err}
				}
			}
		})
	}
	if wg.Wait(); failure != nil {
		return total, failure
	}
	return total, ctx.Err()
}

// Shrink returns a scenario that still fails, with as many steps and rules left
// out as it can manage before the context ends.
func Shrink(ctx context.Context, s *Scenario) *Scenario {
	best := *s
	try := func(steps []Step) {
		trial := best
		trial.Steps = steps
		if ctx.Err() != nil {
			return
		}
		if _, err := Run(ctx, &trial, Options{}); err != nil && ctx.Err() == nil {
			best = trial
		}
	}
	for before := -1; len(best.Steps) != before; {
		before = len(best.Steps)
		for n := before; n > 0; n /= 2 {
			for i := len(best.Steps) - n; i >= 0; i -= n {
				try(slices.Concat(best.Steps[:i], best.Steps[i+n:]))
			}
		}
		for i := range best.Steps {
			for j := len(best.Steps[i].Rules) - 1; j >= 0; j-- {
				steps := slices.Clone(best.Steps)
				steps[i].Rules = slices.Concat(steps[i].Rules[:j], steps[i].Rules[j+1:])
				try(steps)
			}
		}
	}
	return &best
}
