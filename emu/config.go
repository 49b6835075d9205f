package emu

import (
	"cmp"
	"fmt"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// NoPatience is the [Config.Patience] of a network that never waits for a goroutine.
const NoPatience time.Duration = -1

// Config describes a network. The zero value is one that is fast and loses nothing.
type Config struct {
	// Seed decides the faults, the ECN marks, and each device's keys, QP numbers and PSNs.
	Seed uint64
	// Faults are rules, such as "drop=2%", that the switch applies once to each
	// packet. See [Network.SetFaults].
	Faults []string
	// Latency is the time from one link to another, without queues. The default is 5 µs.
	Latency time.Duration
	// MTU is the length of the largest IP packet, up to 9216. The default is
	// 4200, which allows every path MTU.
	MTU int

	// Rate is the speed of each link in each direction, in bits a second, from
	// 1e3 to 1e12. By default packets take no time to send, and so never queue.
	Rate int64
	// Queue is how many bytes may wait in the switch for each link, up to 32 MiB.
	// Further packets are dropped. The default is 1 MiB.
	Queue int
	// ECN says when the switch marks packets. By default it never does.
	ECN ECN

	// Patience is how long, in wall time, the network holds timers back while a
	// device turns a peer away until its application acts, for instance by posting
	// a receive. The default is 2 s each time that happens. A test that wants the
	// peer to give up saves that wait with [NoPatience].
	Patience time.Duration
	// Recorder, if set, is shown each packet once, as it enters the switch, with
	// virtual time counted from the Unix epoch. It must not call the network.
	Recorder wire.Recorder
}

// ECN describes random early marking. An ECN-capable packet that finds Min bytes
// or fewer in its queue is never marked, and one that finds more than Max always
// is. In between, the chance rises evenly from 0 to Probability.
type ECN struct {
	Min, Max    int
	Probability float64
}

const (
	minLinkMTU = wire.MinMTU + wire.MaxOverhead
	maxLinkMTU = 9216
	maxQueue   = 32 << 20
	maxLatency = time.Hour
)

// complete fills in the defaults and checks the rest.
func (c *Config) complete() error {
	c.Latency = cmp.Or(c.Latency, 5*time.Microsecond)
	c.MTU = cmp.Or(c.MTU, 4200)
	c.Queue = cmp.Or(c.Queue, 1<<20)
	c.Patience = cmp.Or(c.Patience, 2*time.Second)
	switch e := c.ECN; {
	case c.Latency < 0 || c.Latency > maxLatency:
		return fmt.Errorf("emu: Latency is %v: it must be from 0 to %v", c.Latency, maxLatency)
	case c.MTU < minLinkMTU || c.MTU > maxLinkMTU:
		return fmt.Errorf("emu: MTU is %d: it must be from %d to %d", c.MTU, minLinkMTU, maxLinkMTU)
	case c.Queue < c.MTU || c.Queue > maxQueue:
		return fmt.Errorf("emu: Queue is %d: it must be from the MTU, %d, to %d", c.Queue, c.MTU, maxQueue)
	case e != ECN{} && (e.Min < 0 || e.Max < max(e.Min, 1) || !(e.Probability >= 0 && e.Probability <= 1)):
		return fmt.Errorf("emu: ECN is %+v: it needs 0 <= Min <= Max, Max > 0 and a Probability from 0 to 1", e)
	}
	return checkRate(c.Rate)
}

func checkRate(rate int64) error {
	if rate != 0 && (rate < 1e3 || rate > 1e12) {
		return fmt.Errorf("emu: the rate is %d: it must be from 1e3 to 1e12 bits a second, or 0 for no limit", rate)
	}
	return nil
}
