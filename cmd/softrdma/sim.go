package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/tool/sim"
)

func init() { commands = append(commands, simCommand) }

type simFlags struct {
	seeds, from, seed    uint64
	jobs                 int
	scenario, save, pcap string
	trace, shrink        bool
}

func simCommand() *cobra.Command {
	var f simFlags
	cmd := &cobra.Command{
		Use:   "sim [--seeds N | --seed S]",
		Short: "Test the engine with random workloads under random faults",
		Long: `Runs random workloads on RC, UC, UD and the connection manager under random faults, in virtual
time, and checks every completion and every byte against a model. A seed always gives the same
packets at the same times, and a failure prints the command that replays it.`,
		Example: `  softrdma sim --seeds 100000
  softrdma sim --seed 42 --trace --pcap 42.pcapng
  softrdma sim --seed 42 --shrink --save case.json && softrdma sim --scenario case.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("seed") || cmd.Flags().Changed("scenario") {
				return f.replay(cmd)
			}
			return f.sweep(cmd)
		},
	}
	flags := cmd.Flags()
	flags.Uint64Var(&f.seeds, "seeds", 5000, "run `N` seeds")
	flags.Uint64Var(&f.from, "from", 1, "start those at seed `S`")
	flags.IntVar(&f.jobs, "jobs", 0, "run `N` of them at a time (default: one for each CPU)")
	flags.Uint64Var(&f.seed, "seed", 0, "replay the one seed `S`")
	flags.StringVar(&f.scenario, "scenario", "", "replay the scenario in `FILE`")
	flags.BoolVar(&f.trace, "trace", false, "print each step, packet and completion of a replay")
	flags.StringVar(&f.pcap, "pcap", "", "record the packets of a replay in `FILE`")
	flags.BoolVar(&f.shrink, "shrink", false, "leave out the steps that a replay's failure does not need")
	flags.StringVar(&f.save, "save", "", "write a replay's scenario to `FILE`")
	return cmd
}

func (f *simFlags) sweep(cmd *cobra.Command) error {
	const maxJobs = 1024
	switch {
	case f.trace || f.shrink || f.pcap != "" || f.save != "":
		return errors.New("--trace, --pcap, --shrink and --save are about one run: add --seed S or --scenario FILE")
	case f.seeds == 0 || f.seeds-1 > math.MaxUint64-f.from:
		return errors.New("--seeds must be at least 1, and the last seed must fit 64 bits")
	case f.jobs < 0 || f.jobs > maxJobs:
		return fmt.Errorf("--jobs is %d: it must be from 1 to %d", f.jobs, maxJobs)
	case f.jobs == 0:
		f.jobs = runtime.GOMAXPROCS(0)
	}
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // runs make much garbage and keep none

	stderr, live := cmd.ErrOrStderr(), isTerminal(cmd.ErrOrStderr())
	start, passed := time.Now(), uint64(0)
	total, err := sim.Sweep{First: f.from, Count: f.seeds, Workers: f.jobs, Progress: func(n uint64) {
		if passed = n; live && n%500 == 0 {
			fmt.Fprintf(stderr, "\r%d of %d seeds", n, f.seeds)
		}
	}}.Run(cmd.Context())
	if live {
		fmt.Fprint(stderr, "\r\x1b[K")
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%d of %d seeds passed in %.1f s\n%v", passed, f.seeds, time.Since(start).Seconds(), total)
	if failure, ok := errors.AsType[*sim.Failure](err); ok {
		return failed(fmt.Errorf("%w\nreplay it with: softrdma sim --seed %d --shrink --trace", err, failure.Seed))
	}
	if errors.Is(err, context.Canceled) {
		return err
	}
	return failed(err)
}

func (f *simFlags) replay(cmd *cobra.Command) error {
	err := cmp.Or(refuseFlags(cmd, "is about many seeds: leave it out, or leave out --seed and --scenario", "seeds", "from", "jobs"),
		checkOutputName("save", f.save))
	if err != nil {
		return err
	}
	scenario, err := f.load(cmd)
	if err != nil {
		return err
	}
	if f.shrink {
		scenario = sim.Shrink(cmd.Context(), scenario)
	}
	if f.save != "" {
		if err := os.WriteFile(f.save, scenario.JSON(), 0o666); err != nil {
			return fmt.Errorf("save the scenario: %w", err)
		}
	}
	recorder, finish, err := (&deviceFlags{pcap: f.pcap}).openRecorder(cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	defer finish()
	out := bufio.NewWriter(cmd.OutOrStdout())
	defer out.Flush()
	options := sim.Options{Recorder: recorder}
	if f.trace {
		options.Trace = out
	}
	result, err := sim.Run(cmd.Context(), scenario, options)
	if err == nil {
		fmt.Fprintf(out, "passed\n%v", result)
	}
	return failed(err)
}

func (f *simFlags) load(cmd *cobra.Command) (*sim.Scenario, error) {
	if cmd.Flags().Changed("seed") {
		if err := refuseFlags(cmd, "and --seed each say what to replay: give one of them", "scenario"); err != nil {
			return nil, err
		}
		return sim.Generate(f.seed), nil
	}
	file, err := os.Open(f.scenario)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return sim.Load(file)
}
