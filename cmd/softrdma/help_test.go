package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/softrdma/softrdma/internal/dev/project/manual"
)

func freshRoot() *cobra.Command { return rootCommand("linux", func() {}) }

func TestEveryCommandHasHelpWithExamples(t *testing.T) {
	overview := invoke(t, "--help")
	if invoke(t) != overview || invoke(t, "help") != overview {
		t.Error("softrdma, softrdma help and softrdma --help differ")
	}
	checkHelp(t, freshRoot(), overview)
	if lines := strings.Count(overview.stdout, "\n"); lines > 40 {
		t.Errorf("the overview has %d lines, and a screen has 40", lines)
	}
	for _, cmd := range freshRoot().Commands() {
		t.Run(cmd.Name(), func(t *testing.T) {
			overview.want(t, 0, fmt.Sprintf("\n  %-11s %s\n", cmd.Name(), cmd.Short))
			help := invoke(t, cmd.Name(), "--help")
			checkHelp(t, cmd, help)
			if invoke(t, "help", cmd.Name()) != help {
				t.Error("the help command and --help differ")
			}
			if strings.HasSuffix(cmd.Short, "(Linux only)") != slices.Contains(linuxOnly, cmd.Name()) {
				t.Errorf("%q disagrees with the list of commands for Linux only", cmd.Short)
			}
		})
	}
}

func checkHelp(t *testing.T, cmd *cobra.Command, help transcript) {
	t.Helper()
	if help.want(t, 0, cmd.Long, "Examples:\n  ", "--help"); cmd.Short == "" || cmd.Long == "" || help.stderr != "" {
		t.Errorf("it needs a short and a long description, on standard output: %+v", help)
	}
	for line := range strings.Lines(help.stdout) {
		if len(line) > helpWidth+1 {
			t.Errorf("wider than %d columns: %s", helpWidth, line)
		}
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if placeholder, usage := pflag.UnquoteUsage(flag); usage == "" || placeholder != strings.ToUpper(placeholder) {
			t.Errorf("the help of --%s must say what it does, and name its value in backquoted capitals", flag.Name)
		}
	})
	shown := false
	for _, args := range commandLines(cmd.Example) {
		used := parseExample(t, args)
		shown = shown || !cmd.HasParent() || used.Name() == cmd.Name()
	}
	if !shown {
		t.Error("no example shows the command")
	}
}

func parseExample(t *testing.T, args []string) *cobra.Command {
	t.Helper()
	used, rest, err := freshRoot().Find(args)
	if err == nil {
		err = used.ParseFlags(rest)
	}
	if err == nil {
		err = used.ValidateFlagGroups()
	}
	if err == nil {
		err = used.ValidateArgs(used.Flags().Args())
	}
	if err != nil {
		t.Errorf("the example %q is refused: %v", args, err)
	}
	return used
}

// Commands that need root, a peer or a long time are not run, but they must still be understood.
func TestTheManualsCommandsParse(t *testing.T) {
	var variables []string // each name with its dollar, and its value
	for _, block := range manual.Blocks(t, "../..", "sh") {
		for _, set := range shellAssignment.FindAllStringSubmatch(block.Text, -1) {
			variables = append([]string{"$" + set[1], set[2]}, variables...)
		}
		script := strings.NewReplacer(variables...).Replace(block.Text)
		for _, args := range commandLines(regexp.MustCompile(`(?m)^#.*`).ReplaceAllString(script, "")) {
			t.Run(block.Place, func(t *testing.T) { parseExample(t, args) })
		}
	}
}

var (
	shellAssignment = regexp.MustCompile(`(?m)^(\w+)='([^']*)'$`)
	shellCall       = regexp.MustCompile(`softrdma((?: +(?:'[^']*'|"[^"]*"|[^\s'"|&;#>)]+))+)`)
	shellWord       = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)
)

// commandLines returns the arguments of each call of softrdma in a script.
func commandLines(script string) (lines [][]string) {
	for _, call := range shellCall.FindAllStringSubmatch(strings.ReplaceAll(script, "\\\n", ""), -1) {
		words := shellWord.FindAllString(call[1], -1)
		for i := range words {
			words[i] = strings.Trim(words[i], `'"`)
		}
		lines = append(lines, words)
	}
	return lines
}
