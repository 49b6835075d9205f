package fabric

import (
	"fmt"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// Config describes a switch. Drivers supply the defaults.
type Config struct {
	Seed    uint64   // of the faults and the ECN marks
	Faults  []string // see [Switch.SetFaults]
	Latency time.Duration
	MTU     int   // the length of the largest IP packet
	Rate    int64 // of each cable in each direction, in bits a second; with 0, packets take no time
	Queue   int   // the bytes that may wait for each port
	ECN     ECN

	// Lossless has a full queue pause its senders, as priority flow control does, where it would drop.
	Lossless bool
	// SlowReaders counts the packets that a port has yet to receive as part of its queue. Lossless implies it.
	SlowReaders bool
	// Stable makes the outcome independent of the order in which ports offer packets at one time:
	// those packets go by the age of their ports, and each flow has random numbers of its own.
	Stable bool

	// Recorder, if set, is shown each packet once, as the switch queues or drops it. Time 0 is Epoch.
	Recorder wire.Recorder
	Epoch    time.Time
}

// ECN describes random early marking. An ECN-capable packet that finds Min bytes
// or fewer in its queue is never marked, and one that finds more than Max always
// is. In between, the chance rises evenly from 0 to Probability. The zero value marks nothing.
type ECN struct {
	Min, Max    int
	Probability float64
}

const (
	// DefaultMTU allows every path MTU.
	DefaultMTU = 4200

	minMTU     = wire.MinMTU + wire.MaxOverhead
	maxMTU     = 9216
	maxQueue   = 32 << 20
	maxLatency = time.Hour
)

// QueueFor returns a queue that empties within 2 ms at a rate, if that is from 64 KiB to 1 MiB.
// A packet that waits in a longer queue can outlast its sender's retries.
func QueueFor(rate int64) int {
	const least, most = 64 << 10, 1 << 20
	if rate == 0 {
		return most
	}
	return int(min(max(rate/8/500, least), most))
}

func (c *Config) check() error {
	switch e := c.ECN; {
	case c.Latency < 0 || c.Latency > maxLatency:
		return fmt.Errorf("the Latency is %v: it must be from 0 to %v", c.Latency, maxLatency)
	case c.MTU < minMTU || c.MTU > maxMTU:
		return fmt.Errorf("the MTU is %d: it must be from %d to %d", c.MTU, minMTU, maxMTU)
	case c.Queue < c.MTU || c.Queue > maxQueue:
		return fmt.Errorf("the Queue is %d: it must be from the MTU, %d, to %d", c.Queue, c.MTU, maxQueue)
	case e != ECN{} && (e.Min < 0 || e.Max < max(e.Min, 1) || !(e.Probability >= 0 && e.Probability <= 1)):
		return fmt.Errorf("ECN is %+v: it needs 0 <= Min <= Max, Max > 0 and a Probability from 0 to 1", e)
	}
	return checkRate(c.Rate)
}

func checkRate(rate int64) error {
	if rate != 0 && (rate < 1e3 || rate > 1e12) {
		return fmt.Errorf("the rate is %d: it must be from 1e3 to 1e12 bits a second, or 0 for no limit", rate)
	}
	return nil
}
