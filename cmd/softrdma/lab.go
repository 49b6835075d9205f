package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/lab"
)

func init() { commands = append(commands, labCommand) }

type labOptions struct {
	config        lab.Config
	host          string
	loss          float64
	kernel        kernelFlags
	allowWarnings bool
}

func labCommand() *cobra.Command {
	var o labOptions
	cmd := &cobra.Command{
		Use:   "lab [flags] -- COMMAND...",
		Short: "Run a command on Linux's own soft-RoCE, in a virtual machine (Linux only)",
		Long: `Boots a kernel with the real rdma_rxe driver under QEMU and runs COMMAND there, as root.
The guest sees this machine's files read-only, so every installed program is at hand.

The network is private, and leads nowhere else:

  guest   rxe0 on eth0   198.18.0.2   fd00:18::2
  host    bridge br0     198.18.0.1   fd00:18::1
  free    TAP tap0       198.18.0.3   fd00:18::3

Both commands find rxe0's GID indexes in $LAB_GID and $LAB_GID6. They start together, and if one
fails the other is stopped. The exit status is that of the first to fail.
A warning, BUG or sanitizer report of the guest's kernel is shown, and gives status 1.`,
		Example: `  softrdma lab -- ibv_devinfo
  softrdma lab --kernel 6.1 -- uname -r
  softrdma lab --host 'softrdma pingpong --tap tap0 --addr 198.18.0.3/24' -- \
      sh -c 'ibv_rc_pingpong -g $LAB_GID 198.18.0.1'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("lab needs a command for the guest, as in 'softrdma lab -- ibv_devinfo'")
			}
			if !(o.loss >= 0 && o.loss <= 100) {
				return fmt.Errorf("--loss is a percentage from 0 to 100, not %v", o.loss)
			}
			return o.run(cmd, args)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	o.kernel.register(cmd)
	flags.BoolVar(&o.allowWarnings, "allow-warnings", false, "show the kernel's warnings, but do not fail because of them")
	flags.IntVar(&o.config.CPUs, "cpus", 1, "give the guest `N` processors")
	flags.StringArrayVar(&o.config.Share, "share", nil, "let the guest write to `DIR`; may repeat")
	flags.StringArrayVar(&o.config.Modules, "module", nil, "also load the kernel module `NAME`; may repeat")
	flags.StringVar(&o.config.Socket, "socket", "", "put whatever connects to the Unix socket `PATH` on the guest's Ethernet, such as a simulator")
	flags.StringVar(&o.host, "host", "", "run the shell command `LINE` on the host's side of the bridge")
	flags.Float64Var(&o.loss, "loss", 0, "drop this `PERCENT` of the RoCE packets on the bridge")
	return cmd
}

func (o *labOptions) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	if err := o.kernel.apply(&o.config); err != nil {
		return err
	}
	o.config.Progress = cmd.ErrOrStderr()
	if err := lab.Prepare(ctx, o.config); err != nil {
		return err
	}
	if inside, status, err := lab.Isolate(ctx); err != nil {
		return err
	} else if !inside {
		return &exitError{status: status}
	}
	l, err := lab.Start(ctx, o.config)
	if err != nil {
		return o.kernel.bootResult(err)
	}
	if o.loss > 0 {
		err = l.StartLoss(lab.Loss{Percent: o.loss})
	}
	if err == nil {
		err = o.runCommands(cmd, l, args)
	}
	reports := l.Warnings()
	err = labResult(errors.Join(err, l.Close()))
	if warned := showWarnings(cmd.ErrOrStderr(), reports); err == nil && !o.allowWarnings {
		return warned
	}
	return err
}

// runCommands runs the guest's command and the host's, and returns the first failure.
func (o *labOptions) runCommands(cmd *cobra.Command, l *lab.Lab, args []string) error {
	running, stop := context.WithCancel(cmd.Context())
	defer stop()
	env := []string{fmt.Sprint("LAB_GID=", l.GIDIndex()), fmt.Sprint("LAB_GID6=", l.GIDIndex6())}

	// The guest's command gets a moment to end in good order, as it would at a terminal.
	alive, kill := context.WithCancel(context.WithoutCancel(running))
	defer kill()
	guest := l.Command(alive, args[0], args[1:]...)
	guest.Env = env
	guest.Stdin, guest.Stdout, guest.Stderr = cmd.InOrStdin(), unwatched(cmd.OutOrStdout()), cmd.ErrOrStderr()
	if err := guest.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(running, func() {
		time.AfterFunc(2*time.Second, kill)
		_ = guest.Signal(syscall.SIGINT) // Wait reports a guest that is gone
	})()

	waits := []func() error{guest.Wait}
	if o.host != "" {
		waits = append(waits, func() error {
			return lab.RunOnHost(running, o.host, env, unwatched(cmd.OutOrStdout()), cmd.ErrOrStderr())
		})
	}
	results := make(chan error)
	for _, wait := range waits {
		go func() { results <- wait() }()
	}
	var first error
	for range waits {
		if err := <-results; err != nil && first == nil {
			first = err
			stop()
		}
	}
	return first
}

// labResult gives the exit statuses that a shell would.
func labResult(err error) error {
	if exit, ok := errors.AsType[*lab.ExitError](err); ok {
		return &exitError{status: exit.Status}
	}
	if _, ok := errors.AsType[*lab.StartError](err); ok {
		return &exitError{status: 127, err: err}
	}
	return err
}
