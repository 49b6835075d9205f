package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/host/supervisor"
	"github.com/softrdma/softrdma/wire"
)

func init() { commands = append(commands, runCommand) }

type runOptions struct{ hostFlags }

func runCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Give an unmodified program an RDMA device, with no root (Linux only)",
		Long: `Runs COMMAND, and every process that it starts, with the RDMA device rxe0. They use their own
libibverbs and librdmacm, and need rdma-core's rxe provider (Debian's ibverbs-providers).

GID indexes 0 and 1 both hold the device's address. Runs with no flags reach each other, through
rdma_cm at 127.0.0.1 too. When a call is refused or a QP fails, a line on standard error says why.
The exit status is COMMAND's.

With --devices or --device there are several devices, each with an address of its own. While the
run lasts, 'softrdma exec' starts more commands in it, and 'softrdma ctl' makes its devices fail.`,
		Example: `  softrdma run -- ibv_devinfo
  softrdma run -- ib_write_bw                # and, in a second terminal:
  softrdma run -- ib_write_bw 127.0.0.1
  softrdma run --fault drop=2% --pcap test.pcapng -- pytest
  softrdma run --device mlx5_0 --device mlx5_1 --name bench -- bash
  softrdma run --addr 198.18.0.1 -- rping -c -a 198.18.0.2 -V -C 10`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("run needs a command, as in 'softrdma run -- ibv_devinfo'")
			}
			return endAsCommand(o.run(cmd, args))
		},
	}
	o.device.register(cmd)
	o.register(cmd, ", and give it options as in NAME,addr=IP,tap=NAME or NAME,addr=IP,socket=PATH")
	return cmd
}

func (o *runOptions) run(cmd *cobra.Command, command []string) (supervisor.Result, error) {
	if err := o.check(cmd, command); err != nil {
		return supervisor.Result{}, err
	}
	devices, err := o.openDevices(cmd)
	if err != nil {
		return supervisor.Result{}, err
	}
	return o.supervise(supervisor.Config{Command: command, Devices: devices}, cmd.ErrOrStderr(), supervisor.Run)
}

// openDevices opens a link for each device.
func (o *runOptions) openDevices(cmd *cobra.Command) ([]supervisor.Device, error) {
	specs, err := o.devices(cmd)
	if err == nil && len(specs) > 1 {
		err = refuseFlags(cmd, "cannot say which of several devices it is for: write --device NAME,addr=IP,tap=NAME for each",
			"addr", "tap", "socket")
	}
	if err != nil {
		return nil, err
	}
	links := make([]deviceFlags, len(specs))
	for i, spec := range specs {
		if links[i], err = spec.link(o.device); err != nil {
			return nil, err
		}
	}
	devices := make([]supervisor.Device, len(specs))
	for _, chosen := range []bool{true, false} { // a device that takes any free address comes after the others
		for i, link := range links {
			if len(link.addrs) > 0 != chosen {
				continue
			}
			devices[i].Name = specs[i].name
			if devices[i].Open, err = link.opener(); err != nil && len(specs) > 1 {
				return nil, fmt.Errorf("%s: %w", specs[i].name, err)
			} else if err != nil {
				return nil, err
			}
		}
	}
	return devices, nil
}

// link adds the device's own options to the flags for all devices.
func (s deviceSpec) link(flags deviceFlags) (deviceFlags, error) {
	for _, option := range s.options {
		switch key, value, _ := strings.Cut(option, "="); {
		case key == "addr" && value != "":
			flags.addrs = append(flags.addrs, value)
		case key == "tap" && value != "" && flags.tap == "":
			flags.tap = value
		case key == "tap" && value != "":
			return flags, fmt.Errorf("the device %s is given two TAPs, %q and %q: it can have one", s.name, flags.tap, value)
		case key == "socket" && value != "":
			flags.socket = value
		default:
			return flags, fmt.Errorf("--device %s has no option %q: write addr=IP, tap=NAME or socket=PATH, and repeat --device for another device",
				s.name, option)
		}
	}
	return flags, nil
}

// opener opens the link now, so that a mistake shows at once. The function returns that link the first
// time, and afterwards opens another with the same addresses.
func (f deviceFlags) opener() (func() (wire.Link, error), error) {
	first, err := f.openLink()
	if err != nil {
		return nil, err
	}
	if len(f.addrs) == 0 {
		f.addrs = []string{first.Info().Addrs[0].String()}
	}
	return func() (link wire.Link, err error) {
		if link, first = first, nil; link != nil {
			return link, nil
		}
		return f.openLink()
	}, nil
}
