package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/lab"
	"github.com/softrdma/softrdma/internal/tool/bench"
)

func init() { commands = append(commands, completionCommand) }

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish|powershell",
		Short: "Print a script that makes the Tab key complete commands and flags",
		Long: `Prints a completion script for a shell. The examples load it into the running shell: put the same
line in the shell's start-up file to keep it. Bash needs its bash-completion package, and zsh must
have run compinit.`,
		Example: `  source <(softrdma completion bash)
  source <(softrdma completion zsh)
  softrdma completion fish | source
  softrdma completion powershell | Out-String | Invoke-Expression`,
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); strings.Join(args, " ") {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(out)
			}
			return errors.New("name one shell: bash, zsh, fish or powershell")
		},
	}
}

// flagValues completes the flags whose values come from a known set, by command and flag.
var flagValues = map[string]cobra.CompletionFunc{
	"pingpong --type":   oneOf("rc", "uc", "ud"),
	"pingpong --mtu":    oneOf("256", "512", "1024", "2048", "4096"),
	"run --profile":     completeProfile,
	"cluster --profile": completeProfile,
	"bench --run":       oneOf(bench.Names()...),
	"lab --kernel":      completeKernel,
	"conform --kernel":  completeKernel,
	"conform --target":  oneOf("self", "rxe"),
}

func oneOf(values ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveKeepOrder)
}

// completeProfile offers the built-in profiles, and files for what starts like none of them.
var completeProfile = cobra.FixedCompletions(profile.Names(), cobra.ShellCompDirectiveDefault)

// completeKernel offers the series, and files for what starts like none of them.
var completeKernel = cobra.FixedCompletions([]string{"6.1", lab.DefaultKernel}, cobra.ShellCompDirectiveDefault)

// addCompletions offers file names only where one can stand. Of a flag, its help says so: FILE or DIR.
func addCompletions(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	files := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	byPlaceholder := map[string]cobra.CompletionFunc{
		"FILE": files,
		"DIR":  cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	var names []string
	for _, cmd := range root.Commands() {
		names = append(names, cobra.CompletionWithDesc(cmd.Name(), cmd.Short))
		if strings.Contains(cmd.Use, "FILE") || strings.Contains(cmd.Use, "COMMAND...") {
			cmd.ValidArgsFunction = files
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			complete, ok := flagValues[cmd.Name()+" --"+flag.Name]
			if placeholder, _ := pflag.UnquoteUsage(flag); !ok {
				complete, ok = byPlaceholder[placeholder]
			}
			if ok {
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // a command's own choice stands
			}
		})
	}
	subcommand(root, "help").ValidArgs = names
}
