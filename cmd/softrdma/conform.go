package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/conformance"
	"github.com/softrdma/softrdma/verbs"
)

func init() { commands = append(commands, conformCommand) }

type conformOptions struct {
	target, pattern   string
	junit, out, known string
	baseline, profile string
	skip, without     []string
	json, list        bool
	device            deviceFlags
	lab               kernelFlags
	static            staticFlags

	options conformance.Options
}

func conformCommand() *cobra.Command {
	var o conformOptions
	cmd := &cobra.Command{
		Use:   "conform --target self|rxe|HOST[:PORT]|static:IP [flags]",
		Short: "Check a RoCE device against the transport's rules, packet by packet",
		Long: `A scripted peer sends and expects single packets, while an agent drives the device through verbs.

  self          softrdma itself, in virtual time. --profile, --fault, --seed and --pcap apply to it
  rxe           Linux's rxe, in the lab. Needs Linux and a build with -tags ibverbs
  HOST[:PORT]   the device of "softrdma agent" there, whose token is in $` + tokenVariable + `.
                --addr, --tap and their like describe the peer's link; the default is a UDP socket.
                Some packets are malformed, so choose a machine that a driver's bug may crash.
                Any program that speaks the agent protocol can be the agent
  static:IP     a QP that is already connected to the peer's address, with no agent.
                --qpn, --psn, --rkey, --va, --length and --remote-qpn describe it

A failure prints the last packets as a ladder, and saves a capture. The exit status is 1 if a case
failed or the guest's kernel warned. A known deviation of the target is no failure, and a case that
needs what the device lacks is skipped.`,
		Example: `  softrdma conform --target self
  softrdma conform --target self --run '^responder/gap/' --fault drop,op=nak
  softrdma conform --target rxe --kernel 6.1 --junit report.xml
  softrdma conform --target 198.18.0.2 --tap tap0 --addr 198.18.0.3/24 --json
  softrdma conform --target rxe --kernel 7.3 --baseline report-6.12.json
  softrdma conform --target static:198.18.0.2 --qpn 17 --rkey 0x100 --length 65536 --remote-qpn 18
  softrdma conform --list --run '^uc/'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.target, "target", "", "test this `TARGET`: self, rxe, an agent's HOST[:PORT] or static:IP")
	flags.StringVar(&o.pattern, "run", "", "run only the cases whose names match `REGEXP`")
	flags.StringArrayVar(&o.skip, "skip", nil, "leave out the cases whose names match `REGEXP`; may repeat")
	flags.StringSliceVar(&o.without, "without", nil, "treat the device as lacking these `ABILITIES`, such as read,serve-read")
	flags.Float64Var(&o.options.TimeScale, "time-scale", 1, "stretch every wait, for a device that runs `N` times slower than real time")
	flags.DurationVar(&o.options.ReactionTime, "reaction-time", 0, "the device reacts within this `TIME` of its own clock (default: as its agent says, or 50ms)")
	flags.StringVar(&o.baseline, "baseline", "", "fail only on what is worse than in `REPORT`, the output of an earlier --json")
	flags.StringVar(&o.profile, "profile", "", "for self, behave as the adapter `NAME`: "+strings.Join(verbs.Profiles(), ", "))
	flags.BoolVar(&o.list, "list", false, "print the cases with their rules, and run none")
	flags.BoolVar(&o.json, "json", false, "print the report, or the list, as JSON")
	flags.StringVar(&o.junit, "junit", "", "also write the report to `FILE`, as JUnit XML")
	flags.StringVar(&o.out, "out", "", "save captures of failures and known deviations in `DIR` (default: of failures, in "+defaultCaptureDir+")")
	flags.StringVar(&o.known, "known", "", "read further known deviations from `FILE`")
	o.lab.register(cmd)
	flags.Lookup("kernel").Usage += "; a static target boots none, and the name selects its known deviations"
	o.static.register(cmd)
	o.device.register(cmd)
	return cmd
}

const defaultCaptureDir = "conform-failures"

func (o *conformOptions) run(cmd *cobra.Command) error {
	if err := cmp.Or(checkOutputName("junit", o.junit), checkOutputName("out", o.out)); err != nil {
		return err
	}
	cases, err := o.selectCases()
	if err != nil {
		return err
	}
	if o.list {
		if err := refuseFlags(cmd, "is for a run, and --list runs nothing", "junit", "out", "pcap", "baseline"); err != nil {
			return err
		}
		return listCases(cmd.OutOrStdout(), cases, o.json)
	}
	if err := o.setOptions(cmd.ErrOrStderr()); err != nil {
		return err
	}
	baseline, err := o.readBaseline()
	if err != nil {
		return err
	}
	if err := o.checkJUnit(); err != nil {
		return err
	}
	target, finish, err := o.openTarget(cmd)
	if err != nil {
		return err
	}
	progress := newConformProgress(cmd.ErrOrStderr(), len(cases))
	o.options.Progress = progress.add
	report, err := target.Run(cmd.Context(), cases, &o.options)
	if progress.clear(); baseline != nil {
		report.Compare(baseline)
	}
	if err = errors.Join(err, finish(err), o.write(cmd.OutOrStdout(), report)); err == nil && report.Failed() {
		return &exitError{status: exitFailed}
	}
	return err
}

func (o *conformOptions) setOptions(warnings io.Writer) (err error) {
	options := &o.options
	switch {
	case !(options.TimeScale >= 1 && options.TimeScale <= conformance.MaxTimeScale):
		return fmt.Errorf("--time-scale is how many times slower the device runs, from 1 to %.0f, and not %v", conformance.MaxTimeScale, options.TimeScale)
	case options.ReactionTime < 0 || options.ReactionTime > time.Hour:
		return fmt.Errorf("--reaction-time is from 0 to an hour, and not %v", options.ReactionTime)
	}
	options.CaptureDir, options.CaptureKnown = cmp.Or(o.out, defaultCaptureDir), o.out != ""
	if options.Without, err = o.missingAbilities(); err == nil {
		options.Known, err = o.readKnown(warnings)
	}
	return err
}

func (o *conformOptions) readBaseline() (*conformance.Report, error) {
	if o.baseline == "" {
		return nil, nil
	}
	f, err := os.Open(o.baseline)
	if err != nil {
		return nil, fmt.Errorf("--baseline: %w", err)
	}
	defer f.Close()
	report, err := conformance.ReadReport(f)
	if err != nil {
		return nil, fmt.Errorf("--baseline %s: %w", o.baseline, err)
	}
	return report, nil
}

// readKnown only warns of a name that is no case's, because the file may serve the user's own cases too.
func (o *conformOptions) readKnown(warnings io.Writer) ([]conformance.Deviation, error) {
	if o.known == "" {
		return nil, nil
	}
	f, err := os.Open(o.known)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	known, err := conformance.ReadDeviations(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.known, err)
	}
	cases := conformance.Cases()
	for _, d := range known {
		if !slices.ContainsFunc(cases, func(c conformance.Case) bool { return c.Name == d.Case }) {
			fmt.Fprintf(warnings, "softrdma: --known: no case is named %q: see 'softrdma conform --list'\n", d.Case)
		}
	}
	return known, nil
}

// checkJUnit finds a bad path before the run, and leaves an earlier report, or the lack of one, as it is.
func (o *conformOptions) checkJUnit() error {
	if o.junit == "" {
		return nil
	}
	_, absent := os.Lstat(o.junit)
	f, err := os.OpenFile(o.junit, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	if err = f.Close(); err == nil && errors.Is(absent, os.ErrNotExist) {
		err = os.Remove(o.junit)
	}
	return err
}

func (o *conformOptions) write(stdout io.Writer, report *conformance.Report) error {
	write := report.WriteText
	if o.json {
		write = report.WriteJSON
	}
	if err := write(stdout); err != nil || o.junit == "" {
		return err
	}
	f, err := os.Create(o.junit)
	if err != nil {
		return err
	}
	return errors.Join(report.WriteJUnit(f), f.Close())
}
