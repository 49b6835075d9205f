// Package fabric is a switch and the cables to it, as a pure state machine: it does no I/O,
// reads no clock and takes no lock. Package emu drives it in virtual time, and package live in wall time.
//
// A driver gives packets to [Port.Offer], calls [Switch.Advance] when [Switch.Deadline] comes,
// and collects packets with [Port.Receive] when a port's [Notice] says so. The times that it
// gives must never go back. A packet passes these stages:
//
//	Offer → the sender's cable → fault rules → partitions → the queue and cable of its destination → Receive
//
// A packet that finds that queue full is dropped or, in a lossless switch, waits and pauses its sender.
package fabric

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/base/timers"
	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/wire"
)

// A Switch joins ports. It is not safe for concurrent use.
type Switch struct {
	config Config
	now    time.Duration
	events timers.Heap[*event]
	stamp  Stamp // of the latest event to be scheduled
	pool   pool

	hosts  map[netip.Addr]*Port
	groups map[netip.Addr][]*Port // members, in the order that they joined
	ports  []*Port                // those that are open, oldest first
	made   int                    // ports, ever
	stray  Port                   // holds the packets whose source is no port
	sides  int                    // partitions, ever
	healed int                    // sides up to this one are joined again

	faults     *fault.Injector
	faultsDue  event
	offered    [1][]byte
	passed     [][]byte
	recordDrop func(packet []byte, note string)
	unflushed  bool
	marking    *rand.Rand
}

// New returns a switch with no ports, at time 0.
func New(config Config) (*Switch, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	s := &Switch{
		config:    config,
		hosts:     make(map[netip.Addr]*Port),
		groups:    make(map[netip.Addr][]*Port),
		faults:    fault.New(nil, config.Seed),
		faultsDue: event{kind: releaseDelayed},
		marking:   rand.New(rand.NewPCG(config.Seed, 0)),
	}
	s.stray = Port{s: s}
	s.recordDrop = s.record
	if config.Stable {
		s.faults.SeparateFlows()
	}
	return s, s.SetFaults(0, config.Faults)
}

// Plug adds a port. The switch calls notify, which must not call back, when the port's owner has something to do.
func (s *Switch) Plug(addrs []netip.Addr, notify func(Notice)) (*Port, error) {
	p := &Port{s: s, notify: notify, rate: s.config.Rate}
	for _, addr := range addrs {
		switch addr = addr.Unmap(); {
		case !addr.IsValid() || addr.IsUnspecified() || addr.IsMulticast() || addr.Zone() != "":
			return nil, fmt.Errorf("a link cannot have the address %q: give a unicast address with no zone, or none", addr)
		case slices.Contains(p.addrs, addr):
			return nil, errInUse(addr)
		}
		p.addrs = append(p.addrs, addr)
	}
	if err := s.claim(p); err != nil {
		return nil, err
	}
	if s.made++; s.config.Stable {
		p.rank = s.made
	}
	p.admission, p.resumption = event{kind: admitWaiting, to: p}, event{kind: resumeSender, from: p}
	return p, nil
}

// claim gives a port its addresses.
func (s *Switch) claim(p *Port) error {
	for _, addr := range p.addrs {
		if s.hosts[addr] != nil {
			return errInUse(addr)
		}
	}
	for _, addr := range p.addrs {
		s.hosts[addr] = p
	}
	s.ports = append(s.ports, p)
	return nil
}

func errInUse(addr netip.Addr) error {
	return fmt.Errorf("the address %v is in use: give another, or none", addr)
}

// Owner returns the port that has an address, or nil.
func (s *Switch) Owner(addr netip.Addr) *Port { return s.hosts[addr.Unmap()] }

// Partition cuts the ports off from all others until [Switch.Heal]. They still reach
// each other. Each call makes a new side, and a port is on the latest that named it.
func (s *Switch) Partition(ports ...*Port) {
	s.sides++
	for _, p := range ports {
		p.side = s.sides
	}
}

// Heal ends all partitions.
func (s *Switch) Heal() { s.healed = s.sides }

func (s *Switch) parted(a, b *Port) bool { return max(a.side, s.healed) != max(b.side, s.healed) }

func (s *Switch) record(packet []byte, note string) {
	if r := s.config.Recorder; r != nil {
		r.Record(s.config.Epoch.Add(s.now), wire.Outbound, packet, note)
		s.unflushed = true
	}
}

// Flush ends the recorder's batch, if it has been shown a packet since the last.
func (s *Switch) Flush() {
	if s.unflushed {
		s.unflushed = false
		s.config.Recorder.Flush()
	}
}
