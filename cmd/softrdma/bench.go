package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/lab"
	"github.com/softrdma/softrdma/internal/tool/bench"
)

func init() { commands = append(commands, benchCommand) }

type benchOptions struct {
	config        bench.Config
	rows, profile string
	json          bool
}

func benchCommand() *cobra.Command {
	var o benchOptions
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure softrdma beside its baselines on this machine (Linux only)",
		Long: `Measures each row in turns with its baseline, in a private network namespace, and prints the
medians with their spread. All rows take about seven minutes, and want an idle machine with at least
two CPUs. A row whose programs are not installed is named and skipped. The exit status is 1 if a row
failed or its data arrived wrong; a missed target does not count.

` + wrap("The rows: "+strings.Join(bench.Names(), ", ")+"."),
		Example: `  softrdma bench
  softrdma bench --run '^udp' --json
  softrdma bench --run udp-write-4096 --cpu-profile write.prof`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.rows, "run", "", "measure only the rows whose names match `REGEXP`")
	flags.IntVar(&o.config.Rounds, "rounds", 5, "measure each side of a row `N` times")
	flags.DurationVar(&o.config.Time, "time", time.Second, "let one measurement take about this `DURATION`")
	flags.StringVar(&o.profile, "cpu-profile", "", "write a profile of this process to `FILE`, for go tool pprof")
	flags.BoolVar(&o.json, "json", false, "print JSON")
	return cmd
}

func (o *benchOptions) run(cmd *cobra.Command) (err error) {
	ctx, c := cmd.Context(), &o.config
	if c.Rows, err = regexp.Compile(o.rows); err != nil {
		return fmt.Errorf("--run: %w", err)
	}
	switch {
	case runtime.GOOS != "linux":
		return errors.New("bench needs Linux")
	case c.Rounds < 1 || c.Time <= 0:
		return errors.New("--rounds and --time must be more than 0")
	}
	if c.Program, err = os.Executable(); err != nil {
		return err
	}
	if c.Progress = cmd.ErrOrStderr(); c.Rows.MatchString("guest-write") {
		_ = lab.Prepare(ctx, bench.GuestConfig) // that row says what is missing
	}
	var status int
	if c.Isolated, status, err = lab.Isolate(ctx); err == nil && !c.Isolated {
		return &exitError{status: status}
	}
	if o.profile != "" {
		file, err := os.Create(o.profile)
		if err == nil {
			defer file.Close()
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	report, err := bench.Run(ctx, *c)
	if err != nil {
		return err
	}
	if o.json {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
	} else {
		err = report.WriteText(cmd.OutOrStdout())
	}
	if err == nil && (report.HasFailure() || ctx.Err() != nil) {
		return &exitError{status: exitFailed}
	}
	return err
}
