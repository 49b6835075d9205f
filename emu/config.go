package emu

import (
	"cmp"
	"time"

	"github.com/softrdma/softrdma/internal/engine/fabric"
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
	// Further packets are dropped, unless the network is Lossless. The default is 1 MiB.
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

	// RealTime has the network follow package time, in place of a clock of its own. Use it for
	// anything with goroutines or timeouts. Make the network inside [testing/synctest.Test], where
	// that clock is virtual and a seed gives one outcome; elsewhere it runs in wall time.
	// Patience does not apply, and the Recorder is given package time's times.
	RealTime bool
	// Lossless has a full queue pause the links that send to it, as priority flow control does,
	// where it would drop their packets. Packets that a link has yet to receive count as queued.
	// The default Queue is then what empties in 2 ms, from 64 KiB to 1 MiB.
	//
	// Without a Rate no queue fills, so the default network loses nothing either. A cluster of the
	// softrdma command is Lossless by default; its --lossy means no Lossless, and an ECN that marks.
	Lossless bool
}

// ECN describes random early marking. An ECN-capable packet that finds Min bytes
// or fewer in its queue is never marked, and one that finds more than Max always
// is. In between, the chance rises evenly from 0 to Probability.
type ECN struct {
	Min, Max    int
	Probability float64
}

// complete fills in the defaults.
func (c *Config) complete() {
	c.Latency = cmp.Or(c.Latency, 5*time.Microsecond)
	c.MTU = cmp.Or(c.MTU, fabric.DefaultMTU)
	if c.Lossless {
		c.Queue = cmp.Or(c.Queue, fabric.QueueFor(c.Rate))
	}
	c.Queue = cmp.Or(c.Queue, 1<<20)
	c.Patience = cmp.Or(c.Patience, 2*time.Second)
	if c.RealTime {
		c.Patience = NoPatience
	}
}

func (c *Config) forSwitch(epoch time.Time) fabric.Config {
	return fabric.Config{
		Seed: c.Seed, Faults: c.Faults, Latency: c.Latency, MTU: c.MTU, Rate: c.Rate, Queue: c.Queue, ECN: fabric.ECN(c.ECN),
		Lossless: c.Lossless, Stable: c.RealTime, Recorder: c.Recorder, Epoch: epoch,
	}
}
