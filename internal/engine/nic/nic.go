// Package nic drives the transport and the connection manager over a link. It
// owns the device's one lock and its time.
//
// A front end brackets each use of the engine or the manager with [NIC.Lock] and
// [NIC.Unlock]. Steps are taken by whoever polls, by one background goroutine
// while nobody does, or by the link's scheduler in virtual time.
package nic

import (
	crand "crypto/rand"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/softrdma/softrdma/internal/base/adapter"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// Config describes a device. Callbacks may be nil, and run with the lock held.
type Config struct {
	Faults   []string
	Seed     uint64 // of the faults; 0 draws one
	Recorder wire.Recorder
	Model    *adapter.Model // nil for the default

	// OnEvent takes the events of the port and of the whole device.
	OnEvent func(roce.EventKind)
	// Explain takes a sentence about trouble that belongs to no QP.
	Explain func(string)
	// BeforeStep and AfterStep bracket every step.
	BeforeStep, AfterStep func()
	// AfterCommit follows every step and every use of the lock, when all completions are published.
	AfterCommit func()
}

// A NIC is one device on one link.
type NIC struct {
	config    Config
	link      wire.Link
	info      wire.LinkInfo
	scheduler wire.Scheduler    // nil in wall time
	realTime  realTimeScheduler // nil unless the scheduler follows package time
	gate      gate              // nil if the link never holds the device back
	courier   courier           // nil unless the link leads to devices of this process
	start     time.Time

	mu         sync.Mutex
	engine     *roce.Device
	manager    *cm.Manager
	random     func() uint64
	injector   *fault.Injector // nil until there have been faults
	faults     *fault.Injector // the injector, or nil while it is idle
	groups     map[netip.Addr]int
	problems   map[netip.Addr]problem
	portDown   bool
	held       bool // by the gate, at the latest attempt to send
	linkBroken bool
	failure    error // why the device is dead
	killed     bool
	closed     bool
	unready    bool          // as the scheduler was last told
	wakesAt    time.Duration // when somebody takes the next step without being told to
	buffers    buffers
	replies    replyHabit
	traffic    traffic
	errand     errand
	journal    journal
	drops      drops

	following following
	found     found

	polls    atomic.Int32 // since the background goroutine last looked
	relieved atomic.Bool
	resume   wake.Signal // ends its standby
	stopped  chan struct{}

	adopted adopted
}

// Open starts a device, which then owns the link. If it fails, the link stays open.
func Open(link wire.Link, config Config) (*NIC, error) {
	info := link.Info()
	n := &NIC{
		config: config, link: link, info: info, scheduler: info.Scheduler, start: time.Now(),
		groups: make(map[netip.Addr]int), problems: make(map[netip.Addr]problem),
		resume: wake.NewSignal(), stopped: make(chan struct{}), following: following{removed: make(chan struct{})},
	}
	if n.scheduler != nil {
		n.start, n.random = time.Unix(0, 0), n.scheduler.Uint64
		if n.realTime, _ = n.scheduler.(realTimeScheduler); n.realTime != nil {
			n.start = n.realTime.Epoch()
		}
	} else {
		var seed [32]byte
		_, _ = crand.Read(seed[:]) // never fails
		n.random = rand.NewChaCha8(seed).Uint64
	}
	if n.gate, _ = link.(gate); n.gate == nil {
		n.gate, _ = n.scheduler.(gate)
	}
	n.journal.init(config.Recorder, n.start)
	n.watchDrops()
	transport := roce.Config{Link: info, Random: n.random, Management: n.manage, Diagnose: n.diagnose}
	extras := inside.Of(&transport)
	extras.Model, extras.Expect = config.Model, expecter(link)
	var err error
	if n.engine, err = roce.NewDevice(transport); err != nil {
		return nil, err
	}
	model := inside.Of(n.engine).Model()
	n.manager = cm.New(cm.Config{Addrs: n.Addrs(), GUID: n.GUID(), MTU: n.engine.MTU(), MaxReads: uint8(min(model.ReadDepth, model.PeerReadDepth)), Rand: n.random})
	if err := n.SetFaults(config.Faults); err != nil {
		return nil, err
	}
	if n.courier, _ = link.(courier); n.courier != nil {
		n.courier.OnVisit(n.visit)
	}
	if link, ok := link.(wire.Follower); ok {
		go n.follow(link)
	}
	if n.scheduler != nil {
		close(n.stopped)
		n.scheduler.Attach(scheduled{n})
	} else {
		go n.run()
	}
	return n, nil
}

// expecter returns the link's Expect method, or nil.
func expecter(link wire.Link) func(local, peer netip.Addr) {
	if l, ok := link.(wire.Expecter); ok {
		return l.Expect
	}
	return nil
}

// Close sends what is ready to go, stops the device and closes its link. It must not be called with the lock.
func (n *NIC) Close() error {
	n.linger()
	n.mu.Lock()
	if !n.closed {
		n.drain()
		n.closed = true
	}
	n.mu.Unlock()
	err := n.link.Close()
	n.Resume()
	<-n.stopped
	return err
}

// Lock takes the device's lock, which must not be held across a wait or user code.
func (n *NIC) Lock() { n.mu.Lock() }

// Unlock publishes completions, sees to it that any new work gets done, and releases the lock.
func (n *NIC) Unlock() {
	n.engine.Commit()
	if n.config.AfterCommit != nil {
		n.config.AfterCommit()
	}
	next := n.deadline()
	// A scheduler holds its timers back until a step shows that the application has acted.
	early := (next < n.wakesAt || n.unready && !n.turnsPeerAway()) && !n.closed
	if early {
		n.wakesAt, n.unready = 0, false
	}
	n.mu.Unlock()
	if early {
		n.link.Wake()
	}
}

// Link describes the link. Like Addrs and GUID, it needs no lock.
func (n *NIC) Link() wire.LinkInfo { return n.info }

// Addrs returns the device's addresses as packets have them.
func (n *NIC) Addrs() []netip.Addr {
	addrs := make([]netip.Addr, len(n.info.Addrs))
	for i, addr := range n.info.Addrs {
		addrs[i] = addr.Unmap().WithZone("")
	}
	return addrs
}

// GUID returns the node GUID: a locally administered EUI-64 that ends in the device's first address.
func (n *NIC) GUID() uint64 {
	addr, guid := n.info.Addrs[0].As16(), uint64(0x0253)
	for _, b := range addr[10:] {
		guid = guid<<8 | uint64(b)
	}
	return guid
}

// The methods from here on need the lock.

// Engine returns the transport.
func (n *NIC) Engine() *roce.Device { return n.engine }

// CM returns the connection manager.
func (n *NIC) CM() *cm.Manager { return n.manager }

// Random returns a random number, which in virtual time follows from the seed.
func (n *NIC) Random() uint64 { return n.random() }

// Closed reports whether Close has been called.
func (n *NIC) Closed() bool { return n.closed }

// PortUp reports whether packets can pass.
func (n *NIC) PortUp() bool { return !n.portDown && n.failure == nil }

// Failure returns why the device has failed for good, or nil.
func (n *NIC) Failure() error { return n.failure }
