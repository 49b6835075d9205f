package stream

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
)

const (
	network = "rdma"

	minWindow     = 64
	defaultWindow = 256 << 10
	maxWindow     = 1 << 29

	// While the send queue is full, small writes gather in the ring and then go as one.
	sendDepth = 16
	// The peer's device acknowledges a WRITE before this end has replaced its receive.
	recvDepth = 256
)

// Config describes one end of a stream. A nil or zero Config gives the defaults.
type Config struct {
	// Window is how many bytes the peer may send ahead of Read, from 64 bytes to
	// 512 MiB. A connection registers twice that. The default is 256 KiB.
	Window int
	// Options tune the QP, as in [cm.Config].
	Options verbs.ConnectOptions
}

func (c *Config) complete(device *verbs.Device) (Config, error) {
	if device == nil {
		return Config{}, refusal.Invalid("there is no device: open one with verbs.Open")
	}
	out := *cmp.Or(c, &Config{})
	out.Window = cmp.Or(out.Window, defaultWindow)
	return out, refusal.InRange("Window", out.Window, minWindow, maxWindow)
}

// An Addr is the address of one end of a stream. Its port is one of the
// connection manager's, and has nothing to do with TCP.
type Addr struct{ netip.AddrPort }

// Network returns "rdma".
func (Addr) Network() string { return network }

// Dial connects to a [Listener]. The context bounds only this call. As in package net, the error is a [*net.OpError].
func Dial(ctx context.Context, device *verbs.Device, addr netip.AddrPort, config *Config) (c *Conn, err error) {
	complete, err := config.complete(device)
	if err == nil {
		c, err = establish(device, complete, func(c *cm.Config) (*cm.Conn, error) {
			link, err := cm.Dial(ctx, device, addr, c)
			return link, bare(err)
		})
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: Addr{addr}, Err: err}
	}
	return c, nil
}

// bare takes the call and the address off an error of package cm, since a [net.OpError] gives
// those again, and looks for a timeout only in the error that it holds directly.
func bare(err error) error { return cmp.Or(errors.Unwrap(err), err) }

// establish makes a connection around one side of the handshake.
func establish(device *verbs.Device, config Config, handshake func(*cm.Config) (*cm.Conn, error)) (*Conn, error) {
	c := &Conn{writing: wake.NewLock(), stopped: make(chan struct{})}
	err := c.allocate(device, config.Window)
	if err != nil {
		inside.Of(device).Idle() // as in cm.StartDial
	} else {
		own := hello{Magic: magic, Window: uint32(config.Window), Ring: c.in.Remote(0)}
		c.link, err = handshake(&cm.Config{QP: c.qp, Private: own.encode(), Options: config.Options})
	}
	if err == nil {
		c.peer, err = decodeHello(c.link.Private())
	}
	if err != nil {
		_ = c.release() // err says more
		return nil, err
	}
	c.room = int(c.peer.Window)
	go c.pump()
	return c, nil
}

func (c *Conn) allocate(device *verbs.Device, window int) (err error) {
	if c.pd, err = device.AllocPD(); err != nil {
		return err
	}
	if c.cq, err = device.CreateCQ(sendDepth + recvDepth); err != nil {
		return err
	}
	if c.in.MR, err = c.pd.Register(make([]byte, window), verbs.LocalWrite|verbs.RemoteWrite); err != nil {
		return err
	}
	if c.out.MR, err = c.pd.Register(make([]byte, window), 0); err != nil {
		return err
	}
	c.qp, err = c.pd.CreateQP(verbs.QPConfig{SendCQ: c.cq, SendDepth: sendDepth, RecvDepth: recvDepth, SendSpans: 1, RecvSpans: 1})
	if err != nil {
		return err
	}
	if err := c.qp.Init(); err != nil {
		return err
	}
	_, err = c.qp.PostRecv(emptyReceives[:]...)
	return err
}

// emptyReceives are enough for WRITEs with immediate data, whose bytes go to the ring.
var emptyReceives [recvDepth]verbs.RecvRequest

// release closes as much as has been made.
func (c *Conn) release() error {
	return cmp.Or(closeIfMade(c.link), closeIfMade(c.qp), closeIfMade(c.in.MR), closeIfMade(c.out.MR), closeIfMade(c.cq), closeIfMade(c.pd))
}

func closeIfMade[T interface {
	comparable
	Close() error
}](object T) error {
	var none T
	if object == none {
		return nil
	}
	return object.Close()
}
