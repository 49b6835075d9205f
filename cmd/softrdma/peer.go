package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/tool/peer"
	"github.com/softrdma/softrdma/wire"
)

func init() { commands = append(commands, peerCommand) }

type peerOptions struct {
	device deviceFlags
	config peer.Config

	qpn, remoteQPN, psn, sendPSN, rkey, va, length uint64
	remote, transport, load, dump, script          string
	requests                                       []string
}

func peerCommand() *cobra.Command {
	o := peerOptions{qpn: 17, remoteQPN: 17, rkey: 0x1234, length: 1 << 20}
	cmd := &cobra.Command{
		Use:   "peer --remote IP [flags]",
		Short: "Be the other end for a device that is being brought up",
		Long: `Holds one QP and one region with fixed numbers, and needs no handshake. It prints each message
that arrives, and explains each packet that it drops. It runs until it is stopped or told to quit.

Requests, for --do and --script. OFFSET and LENGTH are in the peer's own region:

  send TEXT                                       SEND the rest of the line
  send-from OFFSET LENGTH [IMMEDIATE]             SEND bytes of the region
  write OFFSET LENGTH ADDRESS RKEY [IMMEDIATE]    WRITE them to the device
  read OFFSET LENGTH ADDRESS RKEY                 READ from the device into the region
  wait MESSAGES                                   wait until so many have arrived in all
  sleep TIME, reset, quit                         reset makes the QP as it was at the start`,
		Example: `  softrdma peer --addr 198.18.0.1 --remote 198.18.0.2 --qpn 17 --remote-qpn 2 --dump region.bin
  softrdma peer --socket /tmp/cable --addr 198.18.0.3/24 --remote 198.18.0.2 --no-icrc
  softrdma peer --remote 127.0.0.2 --do 'send hello' --do 'read 0 64 0 0x1234' --do quit`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.remote, "remote", "", "talk to the device at `IP`")
	flags.Var(numberFlag{&o.qpn, wire.MulticastQPN}, "qpn", "give the QP the number `N`")
	flags.Var(numberFlag{&o.remoteQPN, wire.MulticastQPN}, "remote-qpn", "send to the device's QP `N`")
	flags.Var(numberFlag{&o.psn, uint64(wire.MaxPSN)}, "psn", "expect the PSN `N` first")
	flags.Var(numberFlag{&o.sendPSN, uint64(wire.MaxPSN)}, "send-psn", "send the PSN `N` first (default: as --psn)")
	flags.Var(numberFlag{&o.rkey, math.MaxUint32}, "rkey", "give the region the key `N`")
	flags.Var(numberFlag{&o.va, math.MaxUint64}, "va", "start the region at the address `N`")
	flags.Var(numberFlag{&o.length, peer.MaxLength}, "length", "make the region `N` bytes long, or as long as the --load file")
	flags.StringVar(&o.transport, "type", "rc", "use the `TRANSPORT` rc or uc")
	flags.IntVar(&o.config.MTU, "mtu", 1024, "use this path `MTU`, as the device must")
	flags.DurationVar(&o.config.Timeout, "timeout", 250*time.Millisecond, "wait this `TIME` for an ACK before a retry, or with 0 for ever")
	flags.BoolVar(&o.config.AnyICRC, "no-icrc", false, "accept packets whatever their ICRC")
	flags.StringVar(&o.load, "load", "", "fill the start of the region from `FILE`")
	flags.StringVar(&o.dump, "dump", "", "write the region to `FILE` at the end")
	flags.StringArrayVar(&o.requests, "do", nil, "carry out a `REQUEST`; may repeat")
	flags.StringVar(&o.script, "script", "", "then carry out the requests in `FILE`, or with - those of standard input")
	o.device.register(cmd)
	return cmd
}

// configure checks the flags, and completes the configuration.
func (o *peerOptions) configure(changed func(flag string) bool) (err error) {
	c := &o.config
	if !changed("send-psn") {
		o.sendPSN = o.psn
	}
	c.QPN, c.RemoteQPN, c.PSN, c.SendPSN = uint32(o.qpn), uint32(o.remoteQPN), wire.PSN(o.psn), wire.PSN(o.sendPSN)
	c.VA, c.RKey = o.va, uint32(o.rkey)
	var known bool
	c.Transport, known = map[string]wire.Transport{"rc": wire.RC, "uc": wire.UC}[strings.ToLower(o.transport)]
	switch c.Remote, err = netip.ParseAddr(o.remote); {
	case err != nil:
		return fmt.Errorf("--remote needs the device's IP address, such as 198.18.0.2, and got %q", o.remote)
	case !known:
		return fmt.Errorf("--type is rc or uc, not %q", o.transport)
	case o.qpn < 2 || o.qpn == wire.MulticastQPN || o.remoteQPN == 0:
		return errors.New("--qpn must be from 2 to 0xfffffe, and --remote-qpn must not be 0: those numbers are reserved")
	case c.MTU != wire.PathMTU(c.MTU+wire.MaxOverhead) || c.MTU == 0:
		return fmt.Errorf("--mtu is a path MTU of 256, 512, 1024, 2048 or 4096, not %d", c.MTU)
	case c.Timeout < 0:
		return errors.New("--timeout must not be negative")
	}
	if err := o.loadRegion(changed("length")); err != nil {
		return err
	}
	if len(c.Region) == 0 {
		return errors.New("the region is empty: give --length a size of at least 1")
	}
	return checkOutputName("dump", o.dump)
}

func (o *peerOptions) loadRegion(hasLength bool) error {
	if o.load == "" {
		o.config.Region = make([]byte, o.length)
		return nil
	}
	if !hasLength {
		o.length = peer.MaxLength
	}
	file, err := os.Open(o.load)
	if err != nil {
		return fmt.Errorf("--load: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(o.length)+1))
	switch {
	case err != nil:
		return fmt.Errorf("--load: %w", err)
	case uint64(len(data)) > o.length:
		return fmt.Errorf("--load %q is longer than the region of %d bytes: raise --length, up to 1 GiB", o.load, o.length)
	case hasLength:
		data = append(data, make([]byte, int(o.length)-len(data))...)
	}
	o.config.Region = data
	return nil
}

func (o *peerOptions) parseRequests() (requests []*peer.Request, err error) {
	for _, text := range o.requests {
		if r, err := o.config.Parse(text); err != nil {
			return nil, err
		} else if r != nil {
			requests = append(requests, r)
		}
	}
	if o.script == "" || o.script == "-" {
		return requests, nil
	}
	file, err := os.Open(o.script)
	if err != nil {
		return nil, fmt.Errorf("--script: %w", err)
	}
	defer file.Close()
	more, err := o.config.ParseScript(file)
	if err != nil {
		return nil, fmt.Errorf("--script %q: %w", o.script, err)
	}
	return append(requests, more...), nil
}

func (o *peerOptions) run(cmd *cobra.Command) error {
	if err := o.configure(cmd.Flags().Changed); err != nil {
		return err
	}
	requests, err := o.parseRequests()
	if err != nil {
		return err
	}
	device, finish, err := o.device.openDevice(cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	defer finish()
	c, info := &o.config, device.Info()
	if slices.Contains(info.Addrs, c.Remote.Unmap()) {
		return fmt.Errorf("--remote %v is the peer's own address: give the peer another with --addr", c.Remote)
	}
	if c.MTU > info.MTU {
		return fmt.Errorf("--mtu is %d, and the link carries at most %d: lower it, or raise --link-mtu to %d", c.MTU, info.MTU, c.MTU+wire.MaxOverhead)
	}
	var dump *os.File
	if o.dump != "" { // opened now, so that a wrong name costs no run, and emptied only when there is something to put in it
		if dump, err = os.OpenFile(o.dump, os.O_WRONLY|os.O_CREATE, 0o666); err != nil {
			return fmt.Errorf("--dump: %w", err)
		}
		defer dump.Close()
	}
	p, err := peer.Start(device, *c, cmd.OutOrStdout(), cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	err = o.serve(cmd, p, requests)
	p.Close()
	if dump != nil {
		_ = dump.Truncate(0) // a pipe has no length
		if dumpErr := cmp.Or(p.Dump(dump), dump.Close()); dumpErr != nil {
			return fmt.Errorf("--dump: %w", dumpErr)
		}
	}
	return err
}

// serve carries out the requests, and then stays until the peer is stopped.
func (o *peerOptions) serve(cmd *cobra.Command, p *peer.Peer, requests []*peer.Request) (err error) {
	ctx, failures := cmd.Context(), 0
	for i := 0; i < len(requests) && err == nil; i++ {
		err = p.Do(ctx, requests[i])
	}
	if err == nil && o.script == "-" {
		failures, err = p.Converse(ctx, cmd.InOrStdin())
	}
	if err == nil {
		<-ctx.Done()
	}
	switch {
	case errors.Is(err, context.Canceled) && o.script != "-":
		return err
	case err != nil && !errors.Is(err, peer.ErrQuit) && !errors.Is(err, context.Canceled):
		return failed(err)
	case failures > 0:
		return failed(fmt.Errorf("requests that failed: %d", failures))
	}
	return nil
}
