// Package demo gives the examples their flags and their devices.
//
// With no flags, an example's server and clients all run in one process, on an
// emulated network. With -listen or -connect, the process plays one part on a real one.
package demo

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"os"
	"os/signal"
	"sync"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire/udp"
)

// A Node is what one part of an example has to work with.
type Node struct {
	*log.Logger
	Device  *verbs.Device
	Server  netip.AddrPort // where the server listens
	Clients int            // how many it serves
	ready   chan struct{}
}

// Ready is the server's word that it listens.
func (n *Node) Ready() {
	n.Printf("listening on %v", n.Server)
	close(n.ready)
}

// A Part is an example's server or client.
type Part func(context.Context, *Node) error

type options struct {
	listen        bool
	connect, addr netip.Addr
	system        string
	port, clients int
}

// Main runs an example and exits. If its usual number of clients is more than one, a flag can change that.
func Main(server, client Part, clients int) {
	o := options{clients: clients}
	flag.BoolVar(&o.listen, "listen", false, "be the server only")
	flag.TextVar(&o.connect, "connect", netip.Addr{}, "be a client only, of the server at this `IP` address")
	flag.TextVar(&o.addr, "addr", netip.Addr{}, "the `IP` address of this host to use (default: a loopback address)")
	flag.StringVar(&o.system, "system", "", "use this `device` of libibverbs, such as mlx5_0 (build with -tags ibverbs)")
	flag.IntVar(&o.port, "port", 7471, "the server's port")
	if clients > 1 {
		flag.IntVar(&o.clients, "clients", clients, "how many clients the server waits for")
	}
	flag.Parse()
	log.SetFlags(0)
	if err := o.check(); err != nil {
		log.Print(err)
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	switch {
	case o.listen:
		err = o.playOne(ctx, "server", server)
	case o.connect.IsValid():
		err = o.playOne(ctx, "client", client)
	default:
		err = o.playAll(ctx, server, client)
	}
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func (o *options) check() error {
	switch alone := !o.listen && !o.connect.IsValid(); {
	case flag.NArg() > 0:
		return fmt.Errorf("%q is no flag: see -help", flag.Arg(0))
	case o.listen && o.connect.IsValid():
		return errors.New("give -listen or -connect, or neither to play both parts")
	case alone && (o.addr.IsValid() || o.system != ""):
		return errors.New("-addr and -system need -listen or -connect")
	case o.port < 1 || o.port > 65535 || o.clients < 1 || o.clients > 1000:
		return errors.New("-port must be from 1 to 65535, and -clients from 1 to 1000")
	}
	return nil
}

func (o *options) node(name string, device *verbs.Device, server netip.Addr) *Node {
	return &Node{log.New(os.Stdout, name+": ", 0), device, netip.AddrPortFrom(server, uint16(o.port)), o.clients, make(chan struct{})}
}

func (o *options) playOne(ctx context.Context, name string, part Part) error {
	device, err := o.openDevice()
	if err != nil {
		return err
	}
	defer device.Close()
	return part(ctx, o.node(name, device, cmp.Or(o.connect, o.addr, device.Info().Addrs[0])))
}

func (o *options) openDevice() (*verbs.Device, error) {
	if o.system != "" {
		return verbs.OpenSystem(o.system)
	}
	var config udp.Config
	if o.addr.IsValid() {
		config.Addrs = []netip.Addr{o.addr}
	}
	link, err := udp.Open(config)
	if err != nil {
		return nil, err
	}
	return verbs.Open(link, nil)
}

func (o *options) playAll(ctx context.Context, server, client Part) error {
	network, err := emu.New(emu.Config{Seed: 1, Patience: time.Minute})
	if err != nil {
		return err
	}
	devices := make([]*verbs.Device, 1+o.clients)
	for i := range devices {
		link, err := network.Link()
		if err != nil {
			return err
		}
		if devices[i], err = verbs.Open(link, nil); err != nil {
			return err
		}
		defer devices[i].Close()
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var parts sync.WaitGroup
	play := func(part Part, n *Node) {
		if err := part(ctx, n); err != nil {
			fail(fmt.Errorf("%s%w", n.Prefix(), err))
		}
	}
	host := o.node("server", devices[0], devices[0].Info().Addrs[0])
	parts.Go(func() { play(server, host) })
	select {
	case <-host.ready:
		for i, device := range devices[1:] {
			parts.Go(func() { play(client, o.node(fmt.Sprint("client ", i+1), device, host.Server.Addr())) })
		}
	case <-ctx.Done():
	}
	parts.Wait()
	return context.Cause(ctx)
}
