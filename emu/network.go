package emu

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/softrdma/softrdma/internal/base/timers"
	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/internal/engine/fabric"
	"github.com/softrdma/softrdma/wire"
)

// A Network is one switch and the links to it. It is safe for concurrent use,
// and holds nothing that needs closing.
type Network struct {
	config Config
	clock  atomic.Int64 // virtual time, written under mu
	pump   *pump        // nil unless the network follows package time

	// A device calls in with its own lock held, so mu is never held across a call to an engine.
	mu     sync.Mutex
	fabric *fabric.Switch
	events timers.Heap[*event]
	driver

	links    map[*fabric.Port]*Link // the latest of each open port
	made     int                    // links, ever, but for those of Start
	lastHost uint32                 // the number in the latest address handed out
}

// New returns a network with no links, at time 0.
func New(config Config) (*Network, error) {
	config.complete()
	n := &Network{config: config, links: make(map[*fabric.Port]*Link)}
	n.turn.L = &n.mu
	epoch := time.Unix(0, 0)
	if config.RealTime {
		n.pump = newPump(n)
		epoch = n.pump.start
	}
	var err error
	if n.fabric, err = fabric.New(config.forSwitch(epoch)); err != nil {
		return nil, named(err)
	}
	return n, nil
}

// Link plugs in a new link with the given addresses. Without any, it gets the
// next free ones in 198.18.0.0/15 and fd00:18::/64: the first link has
// 198.18.0.1 and fd00:18::1. The addresses of a link that has been killed may be given again.
func (n *Network) Link(addrs ...netip.Addr) (*Link, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, addr := range addrs {
		if old := n.links[n.fabric.Owner(addr)]; old != nil && old.dead {
			n.remove(old.port)
		}
	}
	if len(addrs) == 0 {
		if addrs = n.nextFree(); addrs == nil {
			return nil, errors.New("emu: every address in 198.18.0.0/15 is in use: close a link, or give addresses")
		}
	}
	var port *fabric.Port
	port, err := n.fabric.Plug(addrs, func(notice fabric.Notice) { n.links[port].notice(notice) })
	if err != nil {
		return nil, named(err)
	}
	n.made++
	return n.newLink(port, n.made, 0), nil
}

// newLink makes the link that has a port after so many restarts.
func (n *Network) newLink(port *fabric.Port, number, starts int) *Link {
	l := &Link{network: n, port: port, number: number, starts: starts, signal: wake.NewSignal()}
	l.info = wire.LinkInfo{
		Name:      fmt.Sprint("emu", number-1),
		Addrs:     port.Addrs(),
		MAC:       net.HardwareAddr{2, 0x18, byte(number >> 24), byte(number >> 16), byte(number >> 8), byte(number)},
		MTU:       n.config.MTU,
		Rate:      n.config.Rate,
		Scheduler: virtualScheduler{scheduler{l}},
	}
	l.random.Seed(n.config.Seed, (uint64(starts)<<32|uint64(number))*0x9e3779b97f4a7c15)
	l.step.link = l
	if n.pump != nil {
		l.info.Scheduler = realScheduler{scheduler{l}}
		l.step.timer.SetRank(number)
	}
	n.links[port] = l
	return l
}

func (n *Network) remove(port *fabric.Port) {
	port.Close(n.Now())
	delete(n.links, port)
	n.rouse()
}

func (n *Network) nextFree() []netip.Addr {
	const hosts = 1<<17 - 2
	for range hosts {
		n.lastHost = n.lastHost%hosts + 1
		hi, mid, lo := byte(n.lastHost>>16), byte(n.lastHost>>8), byte(n.lastHost)
		v4 := netip.AddrFrom4([4]byte{198, 18 + hi, mid, lo})
		v6 := netip.AddrFrom16([16]byte{0xfd, 0, 0, 0x18, 13: hi, mid, lo})
		if n.fabric.Owner(v4) == nil && n.fabric.Owner(v6) == nil {
			return []netip.Addr{v4, v6}
		}
	}
	return nil
}

// Now returns the network's time since it was made.
func (n *Network) Now() time.Duration {
	if n.pump != nil {
		return n.pump.now()
	}
	return time.Duration(n.clock.Load())
}

// Advance runs the network for d of its time, whether or not an application is ready.
// With [wire.Never] it runs until no event is left, which is never if a sender
// retries without end. With [Config.RealTime] it sleeps meanwhile.
func (n *Network) Advance(d time.Duration) {
	if n.pump != nil {
		n.pump.advance(d)
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.advance(d, nil)
}
