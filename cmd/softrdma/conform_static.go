package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/conformance"
	"github.com/softrdma/softrdma/internal/base/route"
	"github.com/softrdma/softrdma/wire"
)

const staticPrefix = "static:"

// staticFlags describe the QP of a static target.
type staticFlags struct {
	qp    conformance.StaticQP
	reset string

	qpn, psn, rkey, remoteQPN uint64
}

var staticFlagNames = []string{"qpn", "psn", "rkey", "va", "length", "remote-qpn", "mtu", "read-depth", "atomics", "driver", "reset"}

func (f *staticFlags) register(cmd *cobra.Command) {
	flags, qp := cmd.Flags(), &f.qp
	flags.Var(numberFlag{&f.qpn, wire.MulticastQPN}, "qpn", "for static:IP, the QP's number `N`")
	flags.Var(numberFlag{&f.psn, uint64(wire.MaxPSN)}, "psn", "for static:IP, the PSN `N` that the QP expects")
	flags.Var(numberFlag{&f.rkey, math.MaxUint32}, "rkey", "for static:IP, the key `N` of the region")
	flags.Var(numberFlag{&qp.Region.Addr, math.MaxUint64}, "va", "for static:IP, the address `N` of the region")
	flags.Var(numberFlag{&qp.Length, math.MaxUint64}, "length", "for static:IP, the region has `N` bytes, which the cases overwrite")
	flags.Var(numberFlag{&f.remoteQPN, wire.MulticastQPN}, "remote-qpn", "for static:IP, the number `N` of the QP that it answers to")
	flags.IntVar(&qp.MTU, "mtu", 0, "for static:IP, the QP's path MTU is `N` bytes (default: found with a READ)")
	flags.IntVar(&qp.ReadDepth, "read-depth", 1, "for static:IP, the QP takes `N` READs and atomics at a time")
	flags.BoolVar(&qp.Atomics, "atomics", false, "for static:IP, the QP serves atomics (default: tried only with --reset)")
	flags.StringVar(&qp.Driver, "driver", "", "for static:IP, apply the known deviations of the driver `NAME`, such as rxe, and of --kernel")
	flags.StringVar(&f.reset, "reset", "", "for static:IP, run the shell `COMMAND` to connect the QP anew, which allows the cases that break it")
}

func (o *conformOptions) openStatic(cmd *cobra.Command) (*conformance.Target, finisher, error) {
	qp, text := o.static.qp, strings.TrimPrefix(o.target, staticPrefix)
	qp.QPN, qp.RemoteQPN, qp.PSN, qp.Region.Key = uint32(o.static.qpn), uint32(o.static.remoteQPN), wire.PSN(o.static.psn), uint32(o.static.rkey)
	addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil {
		return nil, nil, fmt.Errorf("--target static:IP needs the device's IP address, such as static:198.18.0.2, and not %q", text)
	}
	for _, name := range []string{"qpn", "rkey", "length", "remote-qpn"} {
		if !cmd.Flags().Changed(name) {
			return nil, nil, fmt.Errorf("a static target needs --%s: give --qpn, --psn, --rkey, --va, --length and --remote-qpn as the device has them", name)
		}
	}
	if qp.Driver == "rxe" && o.lab.kernel == "" {
		return nil, nil, errors.New("rxe's known deviations depend on its kernel: give --driver rxe with --kernel, such as --kernel 6.12")
	}
	if qp.Addr, qp.Kernel = addr.Unmap(), o.lab.kernel; o.static.reset != "" {
		qp.Reset = func(ctx context.Context) error { return runReset(ctx, o.static.reset, cmd.ErrOrStderr()) }
	}
	if len(o.device.addrs) == 0 && !o.device.isEthernet() && !qp.Addr.IsLoopback() {
		source := route.Source(qp.Addr)
		if !source.IsValid() {
			return nil, nil, fmt.Errorf("this host has no route to %v: give --addr, or --tap or --socket", qp.Addr)
		}
		o.device.addrs = []string{source.String()}
	}
	link, err := o.device.openLink()
	if err != nil {
		return nil, nil, err
	}
	if link.Info().Addrs[0] == qp.Addr {
		return nil, nil, errors.Join(fmt.Errorf("the peer got the device's own address %v: start the device first, or give --addr", qp.Addr), link.Close())
	}
	target, err := conformance.Static(qp, link)
	return target, func(error) error { return target.Close() }, err
}

// runReset does not wait for what the command leaves running, such as a device that it has started again.
func runReset(ctx context.Context, command string, output io.Writer) error {
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	if runtime.GOOS == "windows" {
		cmd = exec.CommandContext(ctx, "cmd", "/C", command)
	}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = output, output, 100*time.Millisecond
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("--reset %q: %w", command, err)
	}
	return nil
}
