package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/conformance"
	"github.com/softrdma/softrdma/internal/lab"
	"github.com/softrdma/softrdma/verbs"
)

// A finisher closes a target and all that it stands on. It is told how the run ended.
type finisher func(runErr error) error

func (o *conformOptions) openTarget(cmd *cobra.Command) (*conformance.Target, finisher, error) {
	var open func(*cobra.Command) (*conformance.Target, finisher, error)
	var unused []string
	switch {
	case o.target == "":
		return nil, nil, errors.New("conform needs --target self, --target rxe, --target HOST or --target static:IP")
	case o.target == "self":
		open, unused = o.openSelf, slices.Concat(linkFlags, kernelFlagNames, staticFlagNames)
	case o.target == "rxe":
		open, unused = o.openRxe, slices.Concat(linkFlags, trafficFlags, staticFlagNames)
	case o.target == "static" || strings.HasPrefix(o.target, staticPrefix):
		open, unused = o.openStatic, slices.Concat(trafficFlags, []string{"kernel-arg", "console", "bisect"})
	default:
		open, unused = o.openHost, slices.Concat(trafficFlags, kernelFlagNames, staticFlagNames)
	}
	if o.target != "self" {
		unused = append(unused, "profile")
	}
	if err := refuseFlags(cmd, "does not apply to this target: see 'softrdma conform --help'", unused...); err != nil {
		return nil, nil, err
	}
	return open(cmd)
}

func (o *conformOptions) openSelf(cmd *cobra.Command) (*conformance.Target, finisher, error) {
	recorder, finishRecorder, err := o.device.openRecorder(cmd.ErrOrStderr())
	if err != nil {
		return nil, nil, err
	}
	target, err := conformance.Self(&verbs.Options{Profile: o.profile, Faults: o.device.faults, Seed: o.device.seed, Recorder: recorder})
	if err != nil {
		finishRecorder()
		return nil, nil, err
	}
	return target, func(error) error {
		defer finishRecorder()
		return target.Close()
	}, nil
}

func (o *conformOptions) openHost(cmd *cobra.Command) (*conformance.Target, finisher, error) {
	target, err := o.dial(cmd.Context(), withAgentPort(o.target), os.Getenv(tokenVariable))
	return target, func(error) error { return target.Close() }, err
}

// dial reaches an agent, and hangs up when the context ends. Unless the flags say otherwise, the peer takes the address that leads there.
func (o *conformOptions) dial(ctx context.Context, address, token string) (*conformance.Target, error) {
	conn, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: is 'softrdma agent' running there?", err)
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	if local := conn.LocalAddr().(*net.TCPAddr).IP; len(o.device.addrs) == 0 && !o.device.isEthernet() && !local.IsLoopback() {
		o.device.addrs = []string{local.String()}
	}
	link, err := o.device.openLink()
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conformance.Remote(ctx, conn, token, link)
}

// spareIP is the peer's second address in the lab.
const spareIP = "198.18.0.4"

// openRxe boots the lab, with this program as the agent in the guest and the peer on the TAP.
func (o *conformOptions) openRxe(cmd *cobra.Command) (*conformance.Target, finisher, error) {
	ctx, config := cmd.Context(), lab.Config{Progress: cmd.ErrOrStderr()}
	if err := o.lab.apply(&config); err != nil {
		return nil, nil, err
	}
	if _, err := verbs.OpenSystem("\n"); errors.Is(err, errors.ErrUnsupported) { // no device has that name
		return nil, nil, err
	}
	if err := lab.Prepare(ctx, config); err != nil {
		return nil, nil, o.lab.bootResult(err)
	}
	if inside, status, err := lab.Isolate(ctx); err != nil {
		return nil, nil, err
	} else if !inside {
		return nil, nil, &exitError{status: status}
	}
	l, err := lab.Start(ctx, config)
	if err != nil {
		return nil, nil, o.lab.bootResult(err)
	}
	o.options.Warnings = l.Warnings
	token := rand.Text()
	var target *conformance.Target
	running, err := startGuestAgent(ctx, l, token)
	if err == nil {
		o.device = deviceFlags{tap: lab.TAP, addrs: []string{lab.DeviceIP, spareIP, lab.DeviceIP6}}
		target, err = o.dial(running, withAgentPort(lab.GuestIP), token)
	}
	if err != nil {
		return nil, nil, errors.Join(err, l.Close())
	}
	return target, func(runErr error) error {
		if console := l.Console(); runErr != nil && ctx.Err() == nil && console != "" {
			fmt.Fprintf(cmd.ErrOrStderr(), "the guest's console:\n%s\n", console)
		}
		return errors.Join(target.Close(), l.Close())
	}, nil
}

// startGuestAgent returns a context that ends with the agent. A guest that crashes closes no connection.
func startGuestAgent(ctx context.Context, l *lab.Lab, token string) (context.Context, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var complaint strings.Builder
	agent := l.Command(ctx, program, "agent", "--device", lab.GuestDevice, "--listen", lab.GuestIP)
	agent.Env, agent.Stderr = []string{tokenVariable + "=" + token}, &complaint
	if err := agent.Start(); err != nil {
		return nil, err
	}
	running, ended := context.WithCancelCause(ctx)
	go func() {
		err := agent.Wait()
		ended(errors.Join(fmt.Errorf("the guest's agent ended: %s", strings.TrimSpace(complaint.String())), err))
	}()
	port, _ := strconv.Atoi(agentPort)
	if err := l.AwaitListener(running, port); err != nil {
		return nil, cmp.Or(context.Cause(running), err)
	}
	return running, nil
}
