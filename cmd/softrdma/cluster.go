package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/internal/host/supervisor"
)

func init() { commands = append(commands, clusterCommand) }

// maxLatency is longer than any cable on Earth.
const maxLatency = 10 * time.Second

type clusterOptions struct {
	hostFlags
	shape supervisor.Cluster
	rate  string
}

func clusterCommand() *cobra.Command {
	var o clusterOptions
	cmd := &cobra.Command{
		Use:   "cluster --nodes N [flags] [-- COMMAND...]",
		Short: "Start a whole RDMA cluster on this machine, with no root (Linux only)",
		Long: `Starts the nodes node1 to nodeN on a lossless fabric, and runs COMMAND on node1. When COMMAND ends,
the cluster ends with its exit status. Without COMMAND, the cluster stays until it is interrupted.
'softrdma exec' starts a command on any node, and 'softrdma ctl' makes things fail.

Each node has its own devices, addresses and rdma_cm ports. Where user namespaces are allowed, it
also has a host name, an interface for each device and a real /sys/class/infiniband. mpirun then
needs no ssh, and nothing outside the cluster can be reached.`,
		Example: `  softrdma cluster --nodes 4 -- mpirun --host node1,node2,node3,node4 ./job
  softrdma cluster --nodes 3 --devices 2 -- pytest
  softrdma cluster --nodes 16 --name big --rate 1gbit --latency 50us --lossy`,
		RunE: func(cmd *cobra.Command, args []string) error { return endAsCommand(o.run(cmd, args)) },
	}
	o.device.registerTraffic(cmd)
	o.register(cmd, " on each node")
	flags := cmd.Flags()
	flags.IntVar(&o.shape.Nodes, "nodes", 0, fmt.Sprintf("start `N` nodes, at most %d", supervisor.MaxNodes))
	flags.BoolVar(&o.shape.NoNamespaces, "no-namespaces", false, "let the nodes share this machine's network, with loopback addresses")
	flags.StringVar(&o.rate, "rate", "", "limit each port to the rate `R` each way, such as 100mbit or 1gbit (default: no limit)")
	flags.DurationVar(&o.shape.Latency, "latency", 0, "let a packet take the time `T` from one port to another, such as 50us")
	flags.BoolVar(&o.shape.Lossy, "lossy", false, "have a full queue mark packets with ECN and drop them, and not pause its senders")
	return cmd
}

func (o *clusterOptions) run(cmd *cobra.Command, command []string) (supervisor.Result, error) {
	devices, err := o.nodeDevices(cmd)
	if err = cmp.Or(o.checkShape(cmd, len(devices)), err); err != nil {
		return supervisor.Result{}, err
	}
	// This comes before any file is read or written, since the program may start again from the top.
	if !o.shape.NoNamespaces {
		if result, done := supervisor.Reenter(len(command) > 0); done {
			return result, nil
		}
	}
	if err := o.check(cmd, command); err != nil {
		return supervisor.Result{}, err
	}
	devices, _ = o.nodeDevices(cmd) // as before, but named by the profile that check has read
	return o.supervise(supervisor.Config{Command: command, Devices: devices}, cmd.ErrOrStderr(),
		func(config supervisor.Config) (supervisor.Result, error) {
			return supervisor.RunCluster(config, o.shape)
		})
}

// nodeDevices returns the devices that each node has.
func (o *clusterOptions) nodeDevices(cmd *cobra.Command) (devices []supervisor.Device, err error) {
	specs, err := o.devices(cmd)
	for _, spec := range specs {
		if len(spec.options) > 0 {
			return nil, fmt.Errorf("--device %s takes no options here: the cluster gives out the addresses. For another device, repeat --device", spec.name)
		}
		devices = append(devices, supervisor.Device{Name: spec.name})
	}
	return devices, err
}

func (o *clusterOptions) checkShape(cmd *cobra.Command, devices int) error {
	switch shape := o.shape; {
	case !cmd.Flags().Changed("nodes"):
		return errors.New("cluster needs --nodes, as in 'softrdma cluster --nodes 3 -- bash'")
	case shape.Nodes < 1 || shape.Nodes > supervisor.MaxNodes:
		return fmt.Errorf("cannot start %d nodes: ask for 1 to %d", shape.Nodes, supervisor.MaxNodes)
	case shape.Nodes*devices > supervisor.MaxPorts:
		return fmt.Errorf("%d nodes with %d devices each are too many: a cluster has at most %d devices", shape.Nodes, devices, supervisor.MaxPorts)
	case shape.Latency < 0 || shape.Latency > maxLatency:
		return fmt.Errorf("--latency is %v: give a time from 0 to %v", shape.Latency, maxLatency)
	case !cmd.Flags().Changed("rate"):
		return nil
	}
	var ok bool
	if o.shape.Rate, ok = fault.ParseRate(o.rate); !ok {
		return fmt.Errorf("--rate %q is not a rate: give bits a second from 1kbit to 1000gbit, such as 100mbit or 25gbit", o.rate)
	}
	return nil
}
