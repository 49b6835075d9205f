package emu

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/wire"
)

// A Network is one switch and the links to it. It is safe for concurrent use,
// and holds nothing that needs closing.
type Network struct {
	config Config
	clock  atomic.Int64 // written under mu

	// A device calls in with its own lock held, so mu is never held across a call to an engine.
	mu     sync.Mutex
	events eventQueue
	pool   pool
	driver

	hosts    map[netip.Addr]*Link
	groups   map[netip.Addr][]*Link // members, in the order that they joined
	made     int                    // links, ever
	lastHost uint32                 // the number in the latest address handed out
	sides    int                    // partitions, ever
	healed   int                    // sides up to this one are joined again

	faults     *fault.Injector
	faultsDue  event
	offered    [1][]byte
	passed     [][]byte
	recordDrop func(packet []byte, note string)
	unflushed  bool
	marking    *rand.Rand
}

// New returns a network with no links, at time 0.
func New(config Config) (*Network, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	rules, err := parseFaults(config.Faults)
	if err != nil {
		return nil, err
	}
	n := &Network{
		config:    config,
		hosts:     make(map[netip.Addr]*Link),
		groups:    make(map[netip.Addr][]*Link),
		faults:    fault.New(rules, config.Seed),
		faultsDue: event{kind: releaseHeld},
		marking:   rand.New(rand.NewPCG(config.Seed, 0)),
	}
	n.turn.L = &n.mu
	n.recordDrop = n.record
	return n, nil
}

// Link plugs in a new link with the given addresses. Without any, it gets the
// next free ones in 198.18.0.0/15 and fd00:18::/64: the first link has
// 198.18.0.1 and fd00:18::1.
func (n *Network) Link(addrs ...netip.Addr) (*Link, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	addrs, err := n.claim(addrs)
	if err != nil {
		return nil, err
	}
	l := &Link{network: n, rate: n.config.Rate, signal: wake.NewSignal()}
	l.info = wire.LinkInfo{
		Name:      fmt.Sprint("emu", n.made),
		Addrs:     addrs,
		MTU:       n.config.MTU,
		Rate:      n.config.Rate,
		Scheduler: scheduler{l},
	}
	n.made++
	l.info.MAC = net.HardwareAddr{2, 0x18, byte(n.made >> 24), byte(n.made >> 16), byte(n.made >> 8), byte(n.made)}
	l.random.Seed(n.config.Seed, uint64(n.made)*0x9e3779b97f4a7c15)
	l.step = event{kind: stepEngine, link: l}
	for _, addr := range addrs {
		n.hosts[addr] = l
	}
	return l, nil
}

// claim returns a new link's own list of addresses.
func (n *Network) claim(wanted []netip.Addr) ([]netip.Addr, error) {
	if len(wanted) == 0 {
		return n.nextFree()
	}
	var addrs []netip.Addr
	for _, addr := range wanted {
		switch addr = addr.Unmap(); {
		case !addr.IsValid() || addr.IsUnspecified() || addr.IsMulticast() || addr.Zone() != "":
			return nil, fmt.Errorf("emu: a link cannot have the address %q: give a unicast address with no zone, or none", addr)
		case n.hosts[addr] != nil || slices.Contains(addrs, addr):
			return nil, fmt.Errorf("emu: the address %v is in use: give another, or none", addr)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

func (n *Network) nextFree() ([]netip.Addr, error) {
	const hosts = 1<<17 - 2
	for range hosts {
		n.lastHost = n.lastHost%hosts + 1
		hi, mid, lo := byte(n.lastHost>>16), byte(n.lastHost>>8), byte(n.lastHost)
		v4 := netip.AddrFrom4([4]byte{198, 18 + hi, mid, lo})
		v6 := netip.AddrFrom16([16]byte{0xfd, 0, 0, 0x18, 13: hi, mid, lo})
		if n.hosts[v4] == nil && n.hosts[v6] == nil {
			return []netip.Addr{v4, v6}, nil
		}
	}
	return nil, errors.New("emu: every address in 198.18.0.0/15 is in use: close a link, or give addresses")
}

// Now returns the virtual time since the network was made.
func (n *Network) Now() time.Duration { return time.Duration(n.clock.Load()) }

// SetFaults replaces the switch's fault rules; with none, the faults stop. The
// new rules count time, PSNs and matches from now. Packets that the old rules
// delayed still arrive. After an error the old rules stay.
//
// The switch has no inside and no QPs, so rules with a direction, "down" and the
// forced outcomes are refused here: give those to a device.
func (n *Network) SetFaults(rules ...string) error {
	parsed, err := parseFaults(rules)
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults.Replace(n.Now(), parsed)
	return nil
}

func parseFaults(rules []string) ([]fault.Rule, error) {
	parsed, err := fault.Parse(rules)
	if err != nil {
		return nil, fmt.Errorf("emu: %w", err)
	}
	for i := range parsed {
		if parsed[i].NeedsDevice() {
			return nil, fmt.Errorf("emu: fault rule %q acts at a device, not in the switch: "+
				"give it to the device when you open it, or select a direction with src= or dst=", rules[i])
		}
	}
	return parsed, nil
}

// A FaultCount says how many packets a rule has acted on.
type FaultCount struct {
	Rule  string
	Fired uint64
}

// FaultCounts returns a count for each of the present rules, in their order.
func (n *Network) FaultCounts() []FaultCount {
	n.mu.Lock()
	defer n.mu.Unlock()
	var counts []FaultCount
	for _, c := range n.faults.Counts() {
		counts = append(counts, FaultCount(c))
	}
	return counts
}

// Partition cuts the links off from all others until [Network.Heal]. They still
// reach each other. Each call makes a new side, and a link is on the latest that named it.
// Partition panics if a link belongs to another network.
func (n *Network) Partition(links ...*Link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sides++
	for _, l := range links {
		if l.network != n {
			panic("emu: Partition was given a link of another network")
		}
		l.side = n.sides
	}
}

// Heal ends all partitions.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.healed = n.sides
}

// sideOf returns 0 for a link on the main side, and for a source that is no link.
func (n *Network) sideOf(l *Link) int {
	if l == nil || l.side <= n.healed {
		return 0
	}
	return l.side
}
