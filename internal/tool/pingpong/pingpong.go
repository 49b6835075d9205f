// Package pingpong is either end of rdma-core's ibv_rc_pingpong, ibv_uc_pingpong and ibv_ud_pingpong.
package pingpong

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"time"

	"github.com/softrdma/softrdma/internal/tool/stat"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// The defaults of the stock programs.
const (
	DefaultPort         = 18515
	DefaultSize         = 4096
	DefaultDatagramSize = 1024
	DefaultMTU          = 1024
	DefaultIterations   = 1000
	qkey                = 0x11111111
)

const (
	maxSize = 1 << 30
	// patience is how long the peer may be silent before the run counts as failed.
	patience = 15 * time.Second
	// lingerTime is more than two of a peer's usual ACK timeouts.
	lingerTime = 600 * time.Millisecond
)

// Config describes one end.
type Config struct {
	Host       string // the server's, or "" to be the server
	Port       int
	Transport  wire.Transport
	Size       int
	MTU        int
	Iterations int
	Verify     bool
}

// Check says what is wrong with the configuration, in terms of the command's flags.
func (c *Config) Check(device *verbs.Device) error {
	switch linkMTU := device.Info().MTU; {
	case c.Port < 1 || c.Port > 65535:
		return fmt.Errorf("--port is from 1 to 65535, not %d", c.Port)
	case c.Size < 1 || c.Size > maxSize:
		return fmt.Errorf("--size is from 1 to %d, not %d", maxSize, c.Size)
	case c.Iterations < 1:
		return fmt.Errorf("--iters is at least 1, not %d", c.Iterations)
	case c.Transport == wire.UD && c.Size > linkMTU:
		return fmt.Errorf("a datagram on this link has at most %d bytes: lower --size from %d", linkMTU, c.Size)
	case c.MTU < wire.MinMTU || c.MTU > wire.MaxMTU || bits.OnesCount(uint(c.MTU)) != 1:
		return fmt.Errorf("--mtu is 256, 512, 1024, 2048 or 4096, not %d", c.MTU)
	case c.Transport != wire.UD && c.MTU > linkMTU:
		return fmt.Errorf("this link carries a path MTU of at most %d: lower --mtu from %d", linkMTU, c.MTU)
	}
	return nil
}

// An end is one side of the exchange.
type end struct {
	Config
	device *verbs.Device
	cq     *verbs.CQ
	qp     *verbs.QP
	mr     *verbs.MR
	send   verbs.SendRequest
	recv   verbs.RecvRequest
	// in and out are the payloads. They are the same bytes, as in the stock programs, unless they are verified.
	in, out []byte

	sent, received int // completions so far
}

// Run carries out the whole exchange and reports it to out.
func Run(ctx context.Context, device *verbs.Device, config Config, out io.Writer) error {
	e := &end{Config: config, device: device}
	if err := e.setUp(); err != nil {
		return err
	}
	if err := e.handshake(ctx, out); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	start := time.Now()
	if err := e.exchange(ctx); err != nil {
		return err
	}
	seconds, bytes := time.Since(start).Seconds(), 2*int64(e.Size)*int64(e.Iterations)
	fmt.Fprintf(out, "%d bytes in %.2f seconds = %.2f Mbit/sec\n", bytes, seconds, float64(bytes)*8/seconds/1e6)
	fmt.Fprintf(out, "%d iters in %.2f seconds = %.2f usec/iter\n", e.Iterations, seconds, seconds*1e6/float64(e.Iterations))
	if e.Verify {
		fmt.Fprintln(out, "every byte received was right")
	}
	if c, _ := e.qp.Counters(); c.Retransmitted+c.Duplicates > 0 {
		fmt.Fprintf(out, "%d packets sent again, after %d NAKs and %d timeouts; %d received again\n",
			c.Retransmitted, c.SequenceNaksReceived+c.RNRNaksReceived, c.Timeouts, c.Duplicates)
	}
	e.linger(ctx)
	return nil
}

func (e *end) setUp() error {
	pd, err := e.device.AllocPD()
	if err != nil {
		return err
	}
	if e.cq, err = e.device.CreateCQ(4); err != nil {
		return err
	}
	if e.qp, err = pd.CreateQP(verbs.QPConfig{Transport: e.Transport, SendCQ: e.cq}); err != nil {
		return err
	}
	inAt, outAt, recvAt := verbs.GRHLen, verbs.GRHLen, verbs.GRHLen
	if e.Verify {
		outAt += e.Size
	}
	buf := make([]byte, outAt+e.Size)
	if e.mr, err = pd.Register(buf, verbs.LocalWrite); err != nil {
		return err
	}
	if e.Transport == wire.UD {
		recvAt, err = 0, e.qp.Activate(qkey)
	} else {
		err = e.qp.Init()
	}
	if err != nil {
		return err
	}
	e.in, e.out = buf[inAt:inAt+e.Size], buf[outAt:]
	fillAsStock(e.out)
	e.send, e.recv = verbs.Send(e.mr.Slice(outAt, len(buf))), verbs.Recv(e.mr.Slice(recvAt, inAt+e.Size))
	_, err = e.qp.PostRecv(e.recv)
	return err
}

func (e *end) connect(local, peer verbs.Endpoint) error {
	if e.Transport != wire.UD {
		return e.qp.Connect(peer, &verbs.ConnectOptions{Source: local.Addr, MTU: e.MTU})
	}
	ah, err := e.qp.PD().CreateAH(verbs.Path{Dst: peer.Addr, Src: local.Addr})
	e.send = e.send.To(ah, peer.QPN, qkey)
	return err
}

func (e *end) exchange(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go e.watch(ctx, cancel)
	lead := 1 // how many messages must have come before the first can go
	if e.Host != "" {
		lead = 0
	}
	for i := range e.Iterations {
		if err := e.await(ctx, i, i+lead); err != nil {
			return err
		}
		if e.Verify {
			fill(e.out, e.turn(i))
		}
		if _, err := e.qp.PostSend(e.send); err != nil {
			return err
		}
	}
	return e.await(ctx, e.Iterations, e.Iterations)
}

// await takes completions until there have been so many of each kind.
func (e *end) await(ctx context.Context, sent, received int) error {
	for e.sent < sent || e.received < received {
		c, err := e.cq.Next(ctx)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("after %d of %d messages: %w", e.received, e.Iterations, context.Cause(ctx))
		case err != nil:
			return fmt.Errorf("after %d of %d messages: %w", e.received, e.Iterations, err)
		case c.Op == verbs.OpSend:
			e.sent++
			continue
		}
		if e.Verify {
			if err := e.verify(c.Len); err != nil {
				return err
			}
		}
		e.received++
		if _, err := e.qp.PostRecv(e.recv); err != nil {
			return err
		}
	}
	return nil
}

// watch gives up on a peer that has fallen silent.
func (e *end) watch(ctx context.Context, giveUp context.CancelCauseFunc) {
	e.awaitSilence(ctx, patience)
	text := fmt.Sprintf("nothing has come for %v", patience)
	c, _ := e.device.Counters()
	switch {
	case len(c.Drops) > 0:
		text += fmt.Sprintf(", and the device dropped packets (%s): do both ends have the same --type, --size and --mtu?", stat.List(c.Drops))
	case e.Transport != wire.RC:
		text += fmt.Sprintf(": %v does not repeat a lost packet, or the peer cannot be reached", e.Transport)
	default:
		text += ": has the peer stopped, or does it expect fewer messages?"
	}
	giveUp(errors.New(text))
}

// awaitSilence returns once no packet has come for the given time.
func (e *end) awaitSilence(ctx context.Context, quiet time.Duration) {
	const looks = 4
	tick := time.NewTicker(quiet / looks)
	defer tick.Stop()
	for seen, silent := uint64(0), 0; silent < looks; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		silent++
		if c, _ := e.qp.Counters(); c.PacketsReceived != seen {
			seen, silent = c.PacketsReceived, 0
		}
	}
}

// linger keeps the QP answering, in case its last ACK was lost and the peer sends again.
func (e *end) linger(ctx context.Context) {
	if e.Transport == wire.RC {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		e.awaitSilence(ctx, lingerTime)
	}
}
