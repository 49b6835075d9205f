package emu_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
	"github.com/softrdma/softrdma/verbs/stream"
)

// A failure befalls one of two hosts, and lasts. A fatal one ends that host's device.
type failure struct {
	name  string
	fatal bool
	cause func(*emu.Network, *host)
}

var failures = []failure{
	{"kill", true, func(_ *emu.Network, h *host) { h.link.Kill() }},
	{"unplug", true, func(_ *emu.Network, h *host) { h.link.Unplug() }},
	{"close the link", true, func(_ *emu.Network, h *host) { h.link.Close() }},
	{"close the device", true, func(_ *emu.Network, h *host) { h.Close() }},
	{"device-failure", true, func(_ *emu.Network, h *host) { check(h.AddFault("device-failure")) }},
	{"down", false, func(_ *emu.Network, h *host) { h.link.Down() }},
	{"partition", false, func(n *emu.Network, h *host) { n.Partition(h.link) }},
	{"drop one way", false, func(_ *emu.Network, h *host) { check(h.AddFault("drop,dir=in")) }},
	{"corrupt", false, func(n *emu.Network, _ *host) { check(n.AddFault("corrupt")) }},
	{"qp-failure", false, func(_ *emu.Network, h *host) { check(h.AddFault("qp-failure")) }},
}

// A call is one that has not returned.
type call struct {
	name string
	host *host
	// due says whether the call has to return although its device lives.
	due func() bool
}

func always() bool { return true }
func never() bool  { return false }

// A crowd makes every kind of blocking call, with no deadline, and keeps track of those that have not returned.
type crowd struct {
	ctx     context.Context
	mu      sync.Mutex
	waiting map[*call]struct{}
	closers []io.Closer
	wg      sync.WaitGroup
}

func (c *crowd) start(h *host, name string, due func() bool, f func()) {
	k := &call{name, h, due}
	c.locked(func() { c.waiting[k] = struct{}{} })
	c.wg.Go(func() {
		f()
		c.locked(func() { delete(c.waiting, k) })
	})
}

func (c *crowd) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// repeat calls f until it fails.
func (c *crowd) repeat(h *host, name string, due func() bool, f func() error) {
	c.start(h, name, due, func() {
		for f() == nil { //nolint:revive // the call is the work
		}
	})
}

func (c *crowd) own(object io.Closer) { c.locked(func() { c.closers = append(c.closers, object) }) }

func second[T any](_ T, err error) error { return err }

func (c *crowd) useVerbs(a, b *host) {
	ends := [2]end{a.end(), b.end()}
	for i, h := range []*host{a, b} {
		e, peer := ends[i], ends[1-i]
		check(e.qp.Connect(peer.qp.Endpoint(), nil))
		idle := must(h.CreateCQ(1))
		check(idle.Arm(false))
		c.repeat(h, "CQ.Next for a WRITE", always, func() error {
			if _, err := e.qp.PostSend(verbs.Write(e.mr.Slice(0, 8), peer.mr.Remote(8))); err != nil {
				return err
			}
			return second(e.cq.Next(c.ctx))
		})
		for range 2 {
			c.repeat(h, "CQ.Next", never, func() error { return second(idle.Next(c.ctx)) })
			c.repeat(h, "CQ.WaitEvent", never, func() error { return idle.WaitEvent(c.ctx) })
			c.repeat(h, "Device.NextEvent", never, func() error { return second(h.NextEvent(c.ctx)) })
		}
	}
}

// useConn has Wait and Recv return once a Send has failed. A connection that sends nothing may never learn of a failure.
func (c *crowd) useConn(h *host, conn *cm.Conn, senders int) {
	c.own(conn)
	due := func() bool { return senders > 0 || must(conn.QP().Query()).State == verbs.StateError }
	for range senders {
		c.repeat(h, "Conn.Send", always, func() error { return conn.Send(c.ctx, []byte("x")) })
	}
	for range 2 {
		c.repeat(h, "Conn.Recv", due, func() error { return second(conn.Recv(c.ctx)) })
		c.start(h, "Conn.Wait", due, func() { _ = conn.Wait(c.ctx) })
	}
}

func (c *crowd) useCM(client, server *host, port uint16, config cm.Config, random *rand.Rand) {
	var senders [2]int
	if config.Transport == verbs.RC {
		senders = [2]int{random.IntN(3) * 10, random.IntN(2)} // 20 overfill the send queue
	}
	listen := config
	if random.IntN(2) == 0 {
		shared := must(cm.NewShared(server.Device, &cm.Config{MessageSize: config.MessageSize}))
		listen.Shared = shared
		c.repeat(server, "Shared.Recv", never, func() error {
			if from, _, err := shared.Recv(c.ctx); from == nil {
				return err
			}
			return nil
		})
	}
	addr := netip.AddrPortFrom(addr(server.link), port)
	l, byRequest := must(cm.Listen(server.Device, addr, &listen)), random.IntN(2) == 0
	c.repeat(server, "Listener.Accept or Next", never, func() error {
		if !byRequest {
			conn, err := l.Accept(c.ctx)
			if err == nil {
				c.useConn(server, conn, senders[1])
			}
			return err
		}
		request, err := l.Next(c.ctx)
		if err == nil {
			c.start(server, "Request.Accept", always, func() {
				if conn, err := request.Accept(c.ctx, nil); err == nil {
					c.useConn(server, conn, senders[1])
				}
			})
		}
		return err
	})
	c.start(client, "cm.Dial", always, func() {
		if conn, err := cm.Dial(c.ctx, client.Device, addr, &config); err == nil {
			c.useConn(client, conn, senders[0])
		}
	})
}

// useStream has two writers at the client. Without a reader they fill the window and wait.
func (c *crowd) useStream(client, server *host, port uint16, read bool) {
	addr, config := netip.AddrPortFrom(addr(server.link), port), &stream.Config{Window: 64}
	l := must(stream.Listen(server.Device, addr, config))
	c.own(l)
	c.repeat(server, "stream Accept", never, func() error {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		if c.own(conn); read {
			c.repeat(server, "stream Read", never, func() error { return second(conn.Read(make([]byte, 64))) })
		}
		return nil
	})
	c.start(client, "stream.Dial", always, func() {
		conn, err := stream.Dial(c.ctx, client.Device, addr, config)
		if err != nil {
			return
		}
		c.own(conn)
		c.repeat(client, "stream Read at the writer", always, func() error { return second(conn.Read(make([]byte, 1))) })
		for range 2 {
			c.repeat(client, "stream Write", always, func() error { return second(conn.Write(make([]byte, 50))) })
		}
	})
}

// A failure strikes at a random moment of the handshakes or the traffic. On a device that is dead
// every call must return, and elsewhere every call that has something in flight. Then every Close must.
func TestEveryBlockedCallReturns(t *testing.T) {
	for seed := range uint64(seeds(30) * len(failures)) {
		f := failures[int(seed)%len(failures)]
		t.Run(fmt.Sprintf("%s/%d", f.name, seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { strike(t, seed, f) })
		})
	}
}

func strike(t *testing.T, seed uint64, f failure) {
	random := rand.New(rand.NewPCG(seed, 0))
	network := must(emu.New(emu.Config{
		Seed: seed, RealTime: random.IntN(3) > 0, Lossless: random.IntN(2) == 0, Latency: time.Millisecond,
		Faults: []string{"drop=5%", "dup=5%", "reorder=5%"}[:random.IntN(4)],
	}))
	hosts := []*host{newHost(t, network), newHost(t, network)}
	victim := hosts[random.IntN(2)]
	c := &crowd{ctx: context.Background(), waiting: map[*call]struct{}{}}
	ready := make(chan struct{}) // in virtual time the network would otherwise run ahead of the set-up
	network.After(0, func() { <-ready })
	network.After(time.Duration(random.Int64N(int64(12*time.Millisecond))), func() { f.cause(network, victim) })
	c.useVerbs(hosts[0], hosts[1])
	for port, transport := range []verbs.Transport{verbs.RC, verbs.RC, verbs.RC, verbs.UC, verbs.UD} {
		c.useCM(hosts[0], hosts[1], uint16(1+port), cm.Config{Transport: transport, MessageSize: 16, Depth: 4}, random)
	}
	c.useStream(hosts[0], hosts[1], 10, true)
	c.useStream(hosts[0], hosts[1], 11, false)
	close(ready)

	time.Sleep(time.Hour)
	synctest.Wait()
	var waiting []*call
	var closers []io.Closer
	c.locked(func() { waiting, closers = slices.Collect(maps.Keys(c.waiting)), c.closers })
	for _, k := range waiting {
		if f.fatal && k.host == victim || k.due() {
			t.Errorf("%s has not returned, at %v (the failure was at %v)", k.name, addr(k.host.link), addr(victim.link))
		}
	}
	var closing sync.WaitGroup
	for _, object := range slices.Concat(closers, closers) {
		closing.Go(func() { object.Close() })
	}
	closing.Wait()
	for _, h := range hosts {
		h.Close()
	}
	c.wg.Wait()
}
