// Softrdma is an RDMA network card made of software. Run "softrdma --help" for its commands.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"

	"github.com/spf13/cobra"
)

// commands holds a constructor for each subcommand.
var commands []func() *cobra.Command

func main() {
	enableEscapes()
	ctx, stop := context.WithCancelCause(context.Background())
	catch := func() { catchInterrupts(stop) }
	os.Exit(executeRoot(ctx, rootCommand(runtime.GOOS, catch), os.Args[1:], os.Stdout, os.Stderr))
}

// executeRoot runs one command line and returns its exit status.
func executeRoot(ctx context.Context, root *cobra.Command, args []string, stdout, stderr io.Writer) int {
	root.SetArgs(args)
	out := &watchedOutput{to: stdout}
	root.SetOut(out)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if err == nil && out.err != nil {
		err = fmt.Errorf("the output is not whole: %w", out.err)
	}
	status, err := exitStatus(ctx, err)
	if err != nil {
		fmt.Fprintln(stderr, "softrdma:", err)
	}
	return status
}

// linuxOnly lists the commands that other systems cannot run.
var linuxOnly = []string{"run", "cluster", "exec", "ctl", "stat", "lab", "bench"}

// rootCommand returns all the commands as they are on the system goos. It calls catchSignals
// before one that stops when its context ends.
func rootCommand(goos string, catchSignals func()) *cobra.Command {
	var showVersion bool
	root := &cobra.Command{
		Use:           "softrdma",
		Short:         "An RDMA network card made of software",
		Long:          introduction,
		Example:       firstSteps,
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if goos != "linux" && slices.Contains(linuxOnly, cmd.Name()) {
				return fmt.Errorf("%s works on Linux only: 'softrdma --help' shows what works here", cmd.Name())
			}
			// Around a command, signals are the program's: a shell or a debugger takes any number of Ctrl-Cs.
			if !slices.Contains([]string{"run", "cluster", "exec", "ctl"}, cmd.Name()) {
				catchSignals()
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !showVersion {
				return cmd.Help()
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), version())
			return err
		},
	}
	root.Flags().BoolVar(&showVersion, "version", false, "print the version, and how it was built")
	for _, command := range commands {
		root.AddCommand(command())
	}
	addHelp(root)
	addCompletions(root)
	return root
}
