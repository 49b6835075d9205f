package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/base/printable"
	"github.com/softrdma/softrdma/internal/base/spelling"
	"github.com/softrdma/softrdma/internal/host/control"
	"github.com/softrdma/softrdma/internal/host/supervisor"
)

func init() { commands = append(commands, ctlCommand) }

// An action is one thing that ctl does. Its words are those of its operation.
type action struct {
	op             control.Op
	operand, about string
}

var actions = []action{
	{control.FaultAdd, "RULE", "add a fault rule, everywhere or --on one target"},
	{control.FaultRemove, "RULE", "remove that rule; the others keep their counts"},
	{control.FaultClear, "", "remove all rules"},
	{control.FaultList, "", "show the rules, and how often each has fired"},
	{control.Partition, "NODE...", "cut these nodes off from the rest; they still reach each other"},
	{control.Heal, "", "end all partitions"},
	{control.Down, "TARGET", "take the port down"},
	{control.Up, "TARGET", "bring the port up"},
	{control.Unplug, "TARGET", "pull the device out of its host"},
	{control.Plug, "TARGET", "plug the device in again"},
	{control.Kill, "NODE", "cut the node's power: its processes die, and no peer is told"},
	{control.Start, "NODE", "start the node again, with no processes"},
	{control.Address, "TARGET", "print the IP address of the target's first device"},
}

func (a action) words() string { return strings.ReplaceAll(string(a.op), "-", " ") }
func (a action) usage() string { return strings.TrimSpace(a.words() + " " + a.operand) }

func ctlCommand() *cobra.Command {
	var in, on string
	var list strings.Builder
	for _, a := range actions {
		fmt.Fprintf(&list, "  %-20s%s\n", a.usage(), a.about)
	}
	cmd := &cobra.Command{
		Use:   "ctl [--in NAME] ACTION",
		Short: "Make parts of a running cluster or run fail, and mend them (Linux only)",
		Long: "Changes a running cluster or run, and returns once the change is in force. The actions are:\n\n" + list.String() +
			"\nA TARGET is NODE for all its devices, NODE/DEVICE, or in a run DEVICE.",
		Example: `  softrdma ctl fault add drop=2% --on node2
  softrdma ctl partition node3 node4 && sleep 1 && softrdma ctl heal
  softrdma ctl --in bench down rxe1
  rping -c -a "$(softrdma ctl address node2)"`,
		RunE: func(cmd *cobra.Command, args []string) error {
			request, err := ctlRequest(args, on, cmd.Flags().Changed("on"))
			if err != nil {
				return err
			}
			response, err := supervisor.Control(in, request)
			if err == nil {
				writeResponse(cmd.OutOrStdout(), response)
			}
			return err
		},
	}
	registerIn(cmd, &in)
	cmd.Flags().StringVar(&on, "on", "", "with fault, act on the rules of this `TARGET` only")
	return cmd
}

// ctlRequest turns ctl's words into a request.
func ctlRequest(args []string, on string, hasOn bool) (request control.Request, err error) {
	a, operands, err := findAction(args)
	if err != nil {
		return request, err
	}
	request = control.Request{Op: a.op, Target: on}
	switch {
	case hasOn && !strings.HasPrefix(a.words(), "fault"):
		return request, fmt.Errorf("--on goes only with fault: write 'softrdma ctl %s'", a.usage())
	case hasOn && on == "" || slices.ContainsFunc(operands, func(word string) bool { return strings.Trim(word, ", ") == "" }):
		return request, fmt.Errorf("%s was given an empty word: is a variable not set?", a.words())
	case a.operand == "NODE..." && len(operands) > 0:
		request.Nodes = strings.FieldsFunc(strings.Join(operands, ","), func(r rune) bool { return r == ',' || r == ' ' }) // as mpirun lists them
	case len(operands) != min(len(a.operand), 1):
		return request, fmt.Errorf("%s was given %d arguments: write 'softrdma ctl %s'", a.words(), len(operands), a.usage())
	case a.operand == "RULE":
		request.Rule = operands[0]
	case a.operand != "":
		request.Target = operands[0]
	}
	return request, nil
}

func findAction(args []string) (found action, operands []string, err error) {
	if len(args) == 0 {
		return found, nil, errors.New("ctl needs an action, as in 'softrdma ctl partition node2': see 'softrdma ctl --help'")
	}
	length := 1
	if _, isFault := spelling.Correct(args[0], []string{"fault"}); isFault && len(args) > 1 {
		length = 2
	}
	typed := strings.Join(args[:length], " ")
	var known []string
	for _, a := range actions {
		if a.words() == typed {
			return a, args[length:], nil
		}
		known = append(known, a.words())
	}
	if meant, ok := spelling.Correct(typed, known); ok {
		return found, nil, fmt.Errorf("ctl has no action %q: did you mean 'softrdma ctl %s'?", typed, actions[slices.Index(known, meant)].usage())
	}
	return found, nil, fmt.Errorf("ctl has no action %q: the actions are %s", typed, strings.Join(known, ", "))
}

func writeResponse(out io.Writer, response control.Response) {
	if response.Address.IsValid() {
		fmt.Fprintln(out, response.Address)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, f := range response.Faults {
		fmt.Fprintf(table, "%s\t%s\tfired %d\n", printable.Text(f.Rule), cmp.Or(printable.Text(f.Target), "everywhere"), f.Fired)
	}
	table.Flush()
}
