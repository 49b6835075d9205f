package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/host/supervisor"
)

func init() { commands = append(commands, execCommand) }

func registerIn(cmd *cobra.Command, in *string) {
	cmd.Flags().StringVar(in, "in", "", "use the cluster or run with this `NAME` or process ID (default: the one around you, or your only one)")
}

func execCommand() *cobra.Command {
	var in string
	cmd := &cobra.Command{
		Use:   "exec [--in NAME] NODE|RUN -- COMMAND...",
		Short: "Start a command on a cluster's node, or in a named run (Linux only)",
		Long: `Runs COMMAND on the node NODE, or with the devices of the run that has the name RUN. It works from
inside the cluster or run, and from outside.

COMMAND gets this terminal, input, output, folder and environment, and the signals that exec gets.
The exit status is COMMAND's, or 137 if its node is killed or its cluster or run ends first.`,
		Example: `  softrdma exec node2 -- rping -s -V
  softrdma exec --in big node7 -- bash
  softrdma exec bench -- ibv_devinfo         # beside 'softrdma run --name bench'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			// Flags end at the place, but for those between the place and a "--".
			if dashes := slices.Index(args, "--"); dashes > 0 && cmd.ArgsLenAtDash() < 0 && (dashes == 1 || isFlag(args[1])) {
				if err := cmd.Flags().Parse(args[1:dashes]); err != nil {
					return seeHelp(cmd, err)
				}
				args = slices.Concat(args[:1], cmd.Flags().Args(), args[dashes+1:])
			}
			if len(args) < 2 || args[0] == "" {
				return errors.New("exec needs a node or a run, and a command, as in 'softrdma exec node2 -- ibv_devinfo'")
			}
			return endAsCommand(supervisor.Exec(in, args[0], args[1:], cmd.ErrOrStderr()))
		},
	}
	registerIn(cmd, &in)
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func isFlag(word string) bool { return len(word) > 1 && word[0] == '-' }
