package main

import (
	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/internal/tool/demo"
)

func init() { commands = append(commands, demoCommand) }

func demoCommand() *cobra.Command {
	var flags deviceFlags
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Move data between two devices under loss, and show the recovery",
		Long: `Starts two devices on loopback, with no privilege. They move and verify data with SEND, WRITE,
READ and an atomic while packets are lost, and the client's packets show how each loss is made good.
--fault replaces the demo's own losses.`,
		Example: `  softrdma demo
  softrdma demo --pcap demo.pcapng && softrdma analyze demo.pcapng
  softrdma demo --fault reorder=20% --seed 3`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := fault.Parse(flags.faults); err != nil {
				return err
			}
			recorder, finish, err := flags.openRecorder(cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			defer finish()
			counts, err := demo.Run(cmd.Context(), demo.Config{Faults: flags.faults, Seed: flags.seed, Recorder: recorder}, cmd.OutOrStdout())
			for _, count := range counts {
				reportFault(cmd.ErrOrStderr(), count.Rule, count.Fired)
			}
			return failed(err)
		},
	}
	flags.registerTraffic(cmd)
	return cmd
}
