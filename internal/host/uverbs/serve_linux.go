package uverbs

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/roce"
)

const (
	// serveTime is how long the doorbells are watched after the last work. Within it a request
	// needs no system call, and beyond it an idle device uses no CPU.
	serveTime = 200 * time.Microsecond

	// A program that spins on its memory keeps a processor that is yielded to it for a whole time
	// slice, whereas a thread that wakes gets it back at once. So after a slow yield the device
	// sleeps whenever it is idle, for a time that grows if the yields soon after it are slow again.
	slowYield                       = 500 * time.Microsecond
	shortestCrowded, longestCrowded = 250 * time.Microsecond, 64 * time.Millisecond
)

// A server is the state of whichever goroutine is watching the doorbells.
type server struct {
	active                   atomic.Bool
	crowdedFor, crowdedUntil time.Duration
	packets                  atomic.Uint64 // sent and received, as of the last step
	onTraffic                func()
}

// serve steps the engine until it has been idle for a while, unless another goroutine is doing so.
func (d *Device) serve() {
	s := &d.server
	for s.active.CompareAndSwap(false, true) {
		d.nic.Relieve()
		for seen, since := s.packets.Load(), d.nic.Now(); ; {
			d.nic.Poll()
			if packets, now := s.packets.Load(), d.nic.Now(); packets != seen {
				seen, since = packets, now
			} else if now-since > serveTime || now < s.crowdedUntil {
				break
			} else {
				d.yield(now)
			}
		}
		s.active.Store(false)
		if d.fallAsleep() {
			d.nic.Resume()
			return
		}
	}
}

func (d *Device) yield(start time.Duration) {
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail
	if end := d.nic.Now(); end-start > slowYield {
		s := &d.server
		if start > s.crowdedUntil+slowYield {
			s.crowdedFor = 0
		}
		s.crowdedFor = min(max(4*s.crowdedFor, shortestCrowded), longestCrowded)
		s.crowdedUntil = end + s.crowdedFor
	}
}

// fallAsleep asks the programs for an alarm, and reports false if a doorbell came too early for one.
func (d *Device) fallAsleep() bool {
	d.nic.Lock()
	defer d.nic.Unlock()
	quiet := true
	for p := range d.pages.All() {
		p.shared.Asleep.Store(1)
		quiet = quiet && !p.shared.Rung()
	}
	return quiet
}

func (d *Device) noteWork() {
	if d.pages.Len() == 0 { // as during the first steps, before Open has set d.nic
		return
	}
	counters := d.nic.Engine().Counters()
	s, packets := &d.server, counters.Get(roce.PacketsSent)+counters.Get(roce.PacketsReceived)
	if s.packets.Swap(packets) != packets && s.onTraffic != nil {
		s.onTraffic()
	}
}

// OnTraffic has the device call notice, with its lock held, after each step that has moved a program's packets.
func (d *Device) OnTraffic(notice func()) {
	d.nic.Lock()
	defer d.nic.Unlock()
	d.server.onTraffic = notice
}
