// Package live drives a [fabric.Switch] in wall time, for devices in one process.
//
// Whoever sends or receives does the switch's work that is due, so without a rate, a latency or
// a delaying rule a packet is at its destination when Send returns: one copy, and no system call
// or allocation. One goroutine keeps the later deadlines, and sleeps while there are none.
package live

import (
	"cmp"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/internal/engine/fabric"
	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/wire"
)

// Config describes a fabric. The zero value is lossless and as fast as the machine.
type Config struct {
	Rate     int64         // of each port in each direction, in bits a second; 0 for no limit
	Latency  time.Duration // from one port to another, without queues
	Lossy    bool          // a queue that fills marks packets with ECN, and then drops them
	Seed     uint64        // 0 draws one
	Recorder wire.Recorder // is shown each packet once, and must not call the fabric
}

// A Fabric is a switch in wall time. It is safe for concurrent use, and a change is in force when its call returns.
type Fabric struct {
	config  Config
	start   time.Time
	stirred wake.Signal // has keepTime look again
	stopped chan struct{}

	mu      sync.Mutex
	s       *fabric.Switch
	wakesAt time.Duration // when keepTime looks without being told to
	ports   []*Port
	closed  bool

	carrying bool  // a link's Carry is at work
	reached  *link // the device that its caller will visit
}

// New returns a fabric with no ports.
func New(config Config) (*Fabric, error) {
	f := &Fabric{config: config, start: time.Now(), stirred: wake.NewSignal(), stopped: make(chan struct{})}
	c := fabric.Config{
		Seed: cmp.Or(config.Seed, rand.Uint64()), Latency: config.Latency, MTU: fabric.DefaultMTU, Rate: config.Rate,
		Queue: fabric.QueueFor(config.Rate), Lossless: !config.Lossy, SlowReaders: true, Recorder: config.Recorder, Epoch: f.start,
	}
	if config.Lossy {
		c.ECN = fabric.ECN{Min: c.Queue / 4, Max: c.Queue * 3 / 4, Probability: 0.1}
	}
	var err error
	if f.s, err = fabric.New(c); err != nil {
		return nil, err
	}
	go f.keepTime()
	return f, nil
}

// Close stops the fabric and closes its ports. Packets that are on their way are lost.
func (f *Fabric) Close() {
	now := f.lock()
	f.closed = true
	for _, p := range f.ports {
		p.close(now)
	}
	f.unlock(now)
	f.stirred.Set()
	<-f.stopped
}

// lock brings the switch up to date, and returns the time.
func (f *Fabric) lock() time.Duration {
	f.mu.Lock()
	now := time.Since(f.start)
	f.s.Advance(now)
	return now
}

// unlock does the work that the caller has made due, and leaves the rest to keepTime.
func (f *Fabric) unlock(now time.Duration) {
	f.s.Advance(now)
	f.entrust()
	f.mu.Unlock()
}

func (f *Fabric) entrust() {
	f.s.Flush()
	if next := f.s.Deadline(); next < f.wakesAt {
		f.wakesAt = next
		f.stirred.Set()
	}
}

func (f *Fabric) keepTime() {
	defer close(f.stopped)
	s := newSleeper()
	for {
		now := f.lock()
		next, closed := f.s.Deadline(), f.closed
		f.wakesAt = next
		f.unlock(now)
		if closed {
			return
		}
		if next != wire.Never {
			next -= now
		}
		s.sleep(next, f.stirred)
	}
}

// AddFault adds one rule. The others keep their counts.
func (f *Fabric) AddFault(rule string) error {
	now := f.lock()
	defer f.unlock(now)
	return f.s.AddFault(now, rule)
}

// RemoveFault removes one rule, or returns [fault.ErrNoRule].
func (f *Fabric) RemoveFault(rule string) error {
	now := f.lock()
	defer f.unlock(now)
	return f.s.RemoveFault(now, rule)
}

// FaultCounts lists the rules, and says how often each has fired, also after Close.
func (f *Fabric) FaultCounts() []fault.Count {
	defer f.unlock(f.lock())
	return f.s.FaultCounts()
}

// Partition cuts the ports off from all others until Heal. See [fabric.Switch.Partition].
func (f *Fabric) Partition(ports ...*Port) {
	defer f.unlock(f.lock())
	side := make([]*fabric.Port, len(ports))
	for i, p := range ports {
		side[i] = p.port
	}
	f.s.Partition(side...)
}

// Heal ends all partitions.
func (f *Fabric) Heal() {
	defer f.unlock(f.lock())
	f.s.Heal()
}
