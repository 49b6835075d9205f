package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/conformance"
	"github.com/softrdma/softrdma/internal/agent"
	"github.com/softrdma/softrdma/verbs"
)

func init() { commands = append(commands, agentCommand) }

const (
	agentPort = "18791"
	// tokenVariable keeps the token off the command line, which other users can read.
	tokenVariable = "SOFTRDMA_AGENT_TOKEN"
)

type agentOptions struct {
	listen, name string
	soft         bool
	device       deviceFlags
}

func agentCommand() *cobra.Command {
	var o agentOptions
	cmd := &cobra.Command{
		Use:   "agent [flags]",
		Short: "Let 'softrdma conform' test this machine's RDMA device",
		Long: `Drives a device for "softrdma conform --target HOST", one caller at a time, until it is stopped.
A device of the system needs a build with -tags ibverbs.

A caller can have the device send to any address, and can read and write the buffers that it had
the agent make. So the agent listens on loopback unless told otherwise, and then wants a token of
at least 16 characters in $` + tokenVariable + `. Give the caller the same.`,
		Example: `  softrdma agent --device rxe0
  ` + tokenVariable + `=$(cat token) softrdma agent --device mlx5_0 --listen 198.18.0.2
  softrdma agent --soft`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.listen, "listen", "127.0.0.1:"+agentPort, "take calls on `ADDRESS[:PORT]`")
	flags.StringVar(&o.name, "device", "", "offer the system's device `NAME` (default: the first)")
	flags.BoolVar(&o.soft, "soft", false, "offer a softrdma device, made as the device flags say")
	o.device.register(cmd)
	return cmd
}

func (o *agentOptions) run(cmd *cobra.Command) error {
	device, finish, err := o.open(cmd)
	if err != nil {
		return err
	}
	defer finish()
	listener, err := net.Listen("tcp", withAgentPort(o.listen))
	if err != nil {
		return err
	}
	token := os.Getenv(tokenVariable)
	if err := agent.CheckToken(listener.Addr(), token); err != nil {
		return errors.Join(fmt.Errorf("%w: set $%s at both ends", err, tokenVariable), listener.Close())
	}
	fmt.Fprintf(cmd.OutOrStdout(), "the agent of %s listens on %v\n", device.Info().Name, listener.Addr())
	return conformance.Serve(cmd.Context(), listener, device, token)
}

func (o *agentOptions) open(cmd *cobra.Command) (device *verbs.Device, finish func(), err error) {
	if o.soft {
		if err := refuseFlags(cmd, "names a device of the system: leave it out, or leave out --soft", "device"); err != nil {
			return nil, nil, err
		}
		return o.device.openDevice(cmd.ErrOrStderr())
	}
	if err := refuseFlags(cmd, "describes a softrdma device: add --soft", slices.Concat(linkFlags, trafficFlags)...); err != nil {
		return nil, nil, err
	}
	device, err = verbs.OpenSystem(o.name)
	return device, func() { _ = device.Close() }, err // nothing depends on it any more
}

func withAgentPort(address string) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), agentPort)
}
