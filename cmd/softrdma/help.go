package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/base/spelling"
)

const introduction = `softrdma is an RDMA network card made of software. It speaks RoCEv2 over a UDP socket or a TAP
device, and needs no adapter, no kernel module and no root.`

const firstSteps = `  softrdma demo                        # see it work
  softrdma run -- ibv_devinfo          # give a stock program a device
  softrdma run --check -- ./program    # find the bugs that only an adapter shows
  softrdma analyze stall.pcap          # find out why a connection stalled
  softrdma conform --target self       # see what a conformance run checks`

const epilogue = `'softrdma COMMAND --help' explains a command, and 'softrdma --version' prints the version.
For Go programs and tests, see 'go doc github.com/softrdma/softrdma/verbs'.
The exit status is 0 if all is well, 1 if the thing tested failed, and 2 for bad usage or input.`

// groups orders the commands by what a user has come for.
var groups = []struct {
	title string
	names []string
}{
	{"Develop without hardware", []string{"demo", "run", "cluster", "exec", "ctl", "stat"}},
	{"Diagnose a network", []string{"analyze", "pingpong"}},
	{"Check a device", []string{"peer", "conform", "agent", "lab"}},
	{"Other commands", []string{"sim", "bench", "completion", "help"}},
}

// helpWidth is the most columns that a line of help takes.
const helpWidth = 100

// addHelp gives every command its help, and makes each mistake of usage point there.
func addHelp(root *cobra.Command) {
	root.SetHelpCommand(helpCommand())
	root.InitDefaultHelpCmd()
	root.PersistentFlags().BoolP("help", "h", false, "print this help")
	root.SetHelpFunc(func(cmd *cobra.Command, _ []string) { writeHelp(cmd.OutOrStdout(), cmd) })
	root.SetFlagErrorFunc(seeHelp)
	root.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return unknownCommand(root, args[0])
		}
		return nil
	}
	for _, cmd := range root.Commands() {
		if check := cmd.Args; check != nil {
			cmd.Args = func(cmd *cobra.Command, args []string) error { return explainArgs(cmd, args, check(cmd, args)) }
		}
	}
}

func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND]",
		Short:   "Explain a command",
		Long:    "Prints what 'softrdma COMMAND --help' does.",
		Example: "  softrdma help run",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Root().Help()
			}
			if topic := subcommand(cmd.Root(), args[0]); topic != nil {
				return topic.Help()
			}
			return unknownCommand(cmd.Root(), args[0])
		},
	}
}

// subcommand returns nil if there is none of that name.
func subcommand(root *cobra.Command, name string) *cobra.Command {
	for _, cmd := range root.Commands() {
		if cmd.Name() == name {
			return cmd
		}
	}
	return nil
}

func writeHelp(w io.Writer, cmd *cobra.Command) {
	if !cmd.HasParent() {
		fmt.Fprintf(w, "%s\n\nExamples:\n%s\n", cmd.Long, cmd.Example)
		writeGroups(w, cmd)
		fmt.Fprintf(w, "\n%s\n", epilogue)
		return
	}
	cmd.InitDefaultHelpFlag() // which also takes in the root's
	fmt.Fprintf(w, "%s\n\nUsage:\n  %s\n\nExamples:\n%s\n", cmd.Long, cmd.UseLine(), cmd.Example)
	fmt.Fprintf(w, "\nFlags:\n%s", cmd.Flags().FlagUsagesWrapped(helpWidth))
}

func writeGroups(w io.Writer, root *cobra.Command) {
	for _, group := range groups {
		fmt.Fprintf(w, "\n%s:\n", group.title)
		for _, name := range group.names {
			if cmd := subcommand(root, name); cmd != nil {
				fmt.Fprintf(w, "  %-11s %s\n", name, cmd.Short)
			}
		}
	}
}

// wrap breaks a line whose words are not known in advance.
func wrap(line string) string {
	if len(line) <= helpWidth {
		return line
	}
	at := strings.LastIndexByte(line[:helpWidth], ' ')
	if at < 0 {
		return line
	}
	return line[:at] + "\n" + wrap(line[at+1:])
}

func seeHelp(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w: see '%s --help'", err, cmd.CommandPath())
}

func unknownCommand(root *cobra.Command, name string) error {
	var names, meant []string
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			names = append(names, cmd.Name())
			if name != "" && strings.HasPrefix(cmd.Name(), strings.ToLower(name)) || slices.Contains(cmd.SuggestFor, name) {
				meant = append(meant, cmd.Name())
			}
		}
	}
	if word, ok := spelling.Correct(strings.ToLower(name), names); ok && len(meant) == 0 {
		meant = []string{word}
	}
	if root.Flags().Lookup(name) != nil {
		meant = []string{"--" + name}
	}
	if len(meant) > 0 {
		return fmt.Errorf("there is no command %q: did you mean 'softrdma %s'?", name, strings.Join(meant, "' or 'softrdma "))
	}
	return seeHelp(root, fmt.Errorf("there is no command %q", name))
}

// explainArgs improves on what cobra says of surplus arguments.
func explainArgs(cmd *cobra.Command, args []string, err error) error {
	switch {
	case err == nil || strings.Contains(err.Error(), "--help"):
		return err
	case strings.HasPrefix(err.Error(), "unknown command"):
		err = fmt.Errorf("%s takes no arguments, but got %q", cmd.Name(), args[0])
	case strings.HasPrefix(err.Error(), "accepts"):
		err = fmt.Errorf("%s %w", cmd.Name(), err)
	}
	return seeHelp(cmd, err)
}
