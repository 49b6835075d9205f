// Package peer is the other end for bringing up a device: one QP and one region,
// with fixed numbers and no handshake. It prints each message that arrives, and explains each packet that it drops.
package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/softrdma/softrdma/internal/backend/soft"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/engine/nic"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// Limits.
const (
	MaxLength  = 1 << 30 // of the region
	MaxReceive = 16 << 20
	receives   = 4096
)

// Config holds the numbers that the other end has built in.
type Config struct {
	Transport      wire.Transport
	QPN, RemoteQPN uint32
	PSN, SendPSN   wire.PSN // the first to expect, and the first to send
	Remote         netip.Addr
	MTU            int
	Timeout        time.Duration // for an ACK; 0 is for ever

	Region []byte
	VA     uint64
	RKey   uint32

	AnyICRC bool
}

// A Peer is a connected QP with its region.
type Peer struct {
	config         Config
	qp             *verbs.QP
	sends, arrived *verbs.CQ
	region         *verbs.MR
	inbox, outbox  *verbs.MR // every receive has the same buffer, since messages are printed from their packets
	log            *log
	stop           context.CancelFunc
	stopped        chan struct{}
}

// Start connects the QP. Messages go to out, and explanations to diagnostics.
func Start(device *verbs.Device, config Config, out, diagnostics io.Writer) (*Peer, error) {
	engine, ok := inside.Of(device).Backend().(*soft.Engine)
	if !ok {
		return nil, errors.New("the peer needs a device made of software")
	}
	p := &Peer{config: config, log: newLog(out, diagnostics), stopped: make(chan struct{})}
	err := engine.Inspect(nic.Inspector{Used: p.log.used, Dropped: p.log.dropped, AnyICRC: config.AnyICRC})
	if err == nil {
		err = p.build(device)
	}
	if err == nil {
		err = p.connect()
	}
	if err != nil {
		p.log.close()
		return nil, err
	}
	p.introduce(device.Info().Addrs, engine.MAC())
	var ctx context.Context
	ctx, p.stop = context.WithCancel(context.Background())
	go p.replenish(ctx)
	return p, nil
}

// introduce prints the numbers, which also tells a script that the peer is ready.
func (p *Peer) introduce(addrs []netip.Addr, mac net.HardwareAddr) {
	c, place := &p.config, strings.Trim(fmt.Sprint(addrs), "[]")
	if len(mac) > 0 {
		place += ", MAC " + mac.String()
	}
	p.log.print(line{text: fmt.Sprintf("ready: %v QP %#06x at %s; remote QP %#06x at %v; expects PSN %d, sends PSN %d; MTU %d; %d bytes at %#x, rkey %#x",
		c.Transport, c.QPN, place, c.RemoteQPN, c.Remote, c.PSN, c.SendPSN, c.MTU, len(c.Region), c.VA, c.RKey)}, nil)
}

func (p *Peer) build(device *verbs.Device) error {
	const everything = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic | verbs.FlushGlobal | verbs.FlushPersistent
	c := &p.config
	pd, err := device.AllocPD()
	if err != nil {
		return err
	}
	if p.region, err = pd.RegisterWithKey(c.Region, c.VA, c.RKey, everything); err != nil {
		return err
	}
	var errs [4]error
	p.inbox, errs[0] = pd.Register(make([]byte, MaxReceive), verbs.LocalWrite)
	p.outbox, errs[1] = pd.Register(make([]byte, maxLine), 0)
	p.sends, errs[2] = device.CreateCQ(16)
	p.arrived, errs[3] = device.CreateCQ(4 * receives)
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	p.qp, err = pd.CreateQP(verbs.QPConfig{Number: c.QPN, Transport: c.Transport, SendCQ: p.sends, RecvCQ: p.arrived, RecvDepth: receives})
	return err
}

// connect takes the QP from RESET to RTS, with all its receives.
func (p *Peer) connect() error {
	const readDepth = 128 // the most, so that any device's own depth fits
	c := &p.config
	err := p.qp.Init()
	for i := 0; i < receives && err == nil; i++ {
		_, err = p.qp.PostRecv(verbs.Recv(p.inbox.All()))
	}
	if err != nil {
		return err
	}
	return p.qp.Connect(verbs.Endpoint{Addr: c.Remote, QPN: c.RemoteQPN, PSN: c.PSN},
		&verbs.ConnectOptions{MTU: c.MTU, PSN: &c.SendPSN, Timeout: cmp.Or(c.Timeout, verbs.Forever), ReadDepth: readDepth})
}

// replenish posts a receive for each one that a message has used.
func (p *Peer) replenish(ctx context.Context) {
	defer close(p.stopped)
	done := make([]verbs.Completion, 64)
	for {
		n, err := p.arrived.Wait(ctx, done)
		if err != nil {
			return
		}
		for _, c := range done[:n] {
			if c.Status == verbs.Success {
				_, _ = p.qp.PostRecv(verbs.Recv(p.inbox.All())) // after a reset the queue is full already
			}
		}
	}
}

// reset makes the QP as it was at the start. The region keeps its bytes.
func (p *Peer) reset() error {
	if err := p.qp.SetState(verbs.StateReset); err != nil {
		return err
	}
	return p.connect()
}

// Dump writes the region.
func (p *Peer) Dump(w io.Writer) error {
	_, err := io.Copy(w, io.NewSectionReader(p.region, 0, int64(len(p.config.Region))))
	return err
}

// Close prints what is left to print, and a summary. The device is the caller's to close.
func (p *Peer) Close() {
	p.stop()
	<-p.stopped
	messages, drops := p.log.close()
	fmt.Fprintf(p.log.diagnostics, "softrdma: messages received: %d; packets dropped: %d\n", messages, drops)
}
