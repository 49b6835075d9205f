package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/host/supervisor"
	"github.com/softrdma/softrdma/wire"
)

func init() { commands = append(commands, runCommand) }

type runOptions struct {
	device          deviceFlags
	quiet, busyPoll bool
}

func runCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Give an unmodified program an RDMA device, with no root (Linux only)",
		Long: `Runs COMMAND, and every process that it starts, with the RDMA device rxe0. They use their own
libibverbs and librdmacm, and need rdma-core's rxe provider (Debian's ibverbs-providers).

GID indexes 0 and 1 both hold the device's address. Runs with no flags reach each other, through
rdma_cm at 127.0.0.1 too. When a call is refused or a QP fails, a line on standard error says why.
The exit status is COMMAND's.`,
		Example: `  softrdma run -- ibv_devinfo
  softrdma run -- ib_write_bw                # and, in a second terminal:
  softrdma run -- ib_write_bw 127.0.0.1
  softrdma run --fault drop=2% --pcap test.pcapng -- pytest
  softrdma run --addr 198.18.0.1 -- rping -c -a 198.18.0.2 -V -C 10`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("run needs a command, as in 'softrdma run -- ibv_devinfo'")
			}
			result, err := o.run(args, cmd.ErrOrStderr())
			if start, ok := errors.AsType[*supervisor.StartError](err); ok {
				return &exitError{status: start.Status(), err: err}
			} else if err != nil {
				return err
			}
			result.Mimic()
			return &exitError{status: result.Status}
		},
	}
	o.device.register(cmd)
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.BoolVarP(&o.quiet, "quiet", "q", false, "do not explain refused calls and failed QPs")
	flags.BoolVar(&o.busyPoll, "busy-poll", false, "let a program that polls an empty CQ keep its processor")
	return cmd
}

func (o *runOptions) run(command []string, stderr io.Writer) (supervisor.Result, error) {
	// A forgotten file name makes --pcap take the next word, so nothing is written until the rest makes sense.
	if err := cmp.Or(checkOutputName("pcap", o.device.pcap), supervisor.CheckCommand(command[0])); err != nil {
		return supervisor.Result{}, err
	}
	link, err := o.device.openLink()
	if err != nil {
		return supervisor.Result{}, err
	}
	recorder, finishRecorder, err := o.device.openRecorder(stderr)
	if err != nil {
		return supervisor.Result{}, errors.Join(err, link.Close())
	}
	defer finishRecorder()
	config := supervisor.Config{
		Devices: []supervisor.Device{{Name: "rxe0", Open: func() (wire.Link, error) { return link, nil }}},
		Command: command, Faults: o.device.faults, Seed: o.device.seed, Recorder: recorder, BusyPoll: o.busyPoll, Log: stderr,
	}
	if o.quiet {
		config.Log = io.Discard
	}
	if config.Seed == 0 {
		config.Seed = 1 + rand.Uint64N(math.MaxUint32)
	}
	result, err := supervisor.Run(config)
	fired := false
	for _, count := range result.Faults {
		reportFault(stderr, count.Rule, count.Fired)
		fired = fired || count.Fired > 0
	}
	if fired && result.Status != 0 && o.device.seed == 0 {
		fmt.Fprintf(stderr, "softrdma: to have the faults choose alike again, add --seed %d\n", config.Seed)
	}
	return result, err
}
