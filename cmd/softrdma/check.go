package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/spelling"
	"github.com/softrdma/softrdma/internal/host/supervisor"
)

// checkFlags are the flags of run and cluster that concern diagnostics.
type checkFlags struct {
	check   bool
	ignored []string
	report  string
}

func kindNames() (names []string) {
	for _, kind := range diag.Kinds() {
		names = append(names, string(kind))
	}
	return names
}

func (f *checkFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.check, "check", false, "report mistakes that only hardware would show, with call stacks, and exit with 1 after one")
	flags.StringSliceVar(&f.ignored, "ignore", nil, "drop findings of this `KIND`, such as leak or unfenced; may repeat")
	flags.StringVar(&f.report, "report", "", "write all findings and explanations to `FILE`, as JSON")
	_ = cmd.RegisterFlagCompletionFunc("ignore", cobra.FixedCompletions(kindNames(), cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

func (f *checkFlags) validate() error {
	for _, name := range f.ignored {
		if name = strings.TrimSpace(name); slices.Contains(kindNames(), name) {
			continue
		}
		if meant, found := spelling.Correct(name, kindNames()); found {
			return fmt.Errorf("--ignore %q: there is no such kind: did you mean %s?", name, meant)
		}
		return fmt.Errorf("--ignore %q: the kinds are %s", name, strings.Join(kindNames(), ", "))
	}
	return checkOutputName("report", f.report)
}

// supervise completes a configuration from the flags, has start run it, and writes the report.
func (f *checkFlags) supervise(
	config supervisor.Config, stderr io.Writer, start func(supervisor.Config) (supervisor.Result, error),
) (supervisor.Result, error) {
	config.Check, config.Findings = f.check, stderr
	for _, name := range f.ignored {
		config.Ignored = append(config.Ignored, diag.Kind(strings.TrimSpace(name)))
	}
	if f.report == "" {
		return start(config)
	}
	file, err := os.Create(f.report) // now, so that a bad name does not cost a whole run
	if err != nil {
		return supervisor.Result{}, fmt.Errorf("--report: %w", err)
	}
	result, err := start(config)
	out := json.NewEncoder(file)
	out.SetIndent("", "  ")
	if failed := errors.Join(out.Encode(diag.NewReport(result.Findings)), file.Close()); failed != nil && err == nil {
		err = fmt.Errorf("--report: %w", failed)
	}
	return result, err
}
