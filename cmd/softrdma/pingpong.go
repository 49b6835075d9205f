package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/tool/pingpong"
	"github.com/softrdma/softrdma/wire"
)

func init() { commands = append(commands, pingpongCommand) }

func pingpongCommand() *cobra.Command {
	var (
		config    pingpong.Config
		device    deviceFlags
		transport string
	)
	cmd := &cobra.Command{
		Use:   "pingpong [HOST]",
		Short: "Be either end of ibv_rc_pingpong, ibv_uc_pingpong or ibv_ud_pingpong",
		Long: `Sends messages back and forth with another softrdma pingpong or with one of rdma-core's.
Without HOST it is the server and waits for one client. The two ends first exchange their
addresses over TCP, as the stock programs do. Give a stock peer -g with the index of its RoCEv2 GID.`,
		Example: `  softrdma pingpong &
  softrdma pingpong localhost -c --fault drop=0.1% --pcap pingpong.pcapng
  softrdma pingpong 198.18.0.2 --addr 198.18.0.1 --type ud
  softrdma pingpong 198.18.0.2 --tap tap0 --addr 198.18.0.3/24`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var ok bool
			config.Transport, ok = map[string]wire.Transport{"rc": wire.RC, "uc": wire.UC, "ud": wire.UD}[strings.ToLower(transport)]
			if !ok {
				return fmt.Errorf("--type is rc, uc or ud, not %q", transport)
			}
			if len(args) > 0 {
				config.Host = args[0]
			}
			if config.Transport == wire.UD && !cmd.Flags().Changed("size") {
				config.Size = pingpong.DefaultDatagramSize
			}
			dev, finish, err := device.openDevice(cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			defer finish()
			if err := config.Check(dev); err != nil {
				return err
			}
			if err = pingpong.Run(cmd.Context(), dev, config, cmd.OutOrStdout()); errors.Is(err, pingpong.ErrNoPeer) {
				return err
			}
			return failed(err)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&transport, "type", "rc", "use the `TRANSPORT` rc, uc or ud")
	flags.IntVarP(&config.Port, "port", "p", pingpong.DefaultPort, "exchange addresses on this TCP `PORT`")
	flags.IntVarP(&config.Size, "size", "s", pingpong.DefaultSize, "send messages of `SIZE` bytes; on ud, 1024 unless given")
	flags.IntVarP(&config.MTU, "mtu", "m", pingpong.DefaultMTU, "use this path `MTU`, as the peer must")
	flags.IntVarP(&config.Iterations, "iters", "n", pingpong.DefaultIterations, "exchange `N` messages each way")
	flags.BoolVarP(&config.Verify, "chk", "c", false, "check every byte received")
	device.register(cmd)
	return cmd
}
