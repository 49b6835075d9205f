package shim

import "sync/atomic"

// Checks is the part of a [Page] that only --check uses. A site is the number that the supervisor has
// given to a call stack, or 0.
type Checks struct {
	Holding      atomic.Uint32          // not 0 if requests are held back
	Synchronous  atomic.Uint32          // not 0 if the supervisor must see each post before it returns
	AsyncReadAt  atomic.Uint32          // the site that last read an asynchronous event
	Writes       atomic.Uint32          // how often the device has written to the program's memory
	callers      [callers]atomic.Uint32 // threads that have posted and are in a call, each at its ID's remainder
	waiter       atomic.Uint64
	NewestRegion atomic.Uint64 // the serial number of the latest registration, among those of all devices

	SendRings [Handles]atomic.Uint64 // for each QP, its ring's address in the program; 0 if not looked for, 1 if not found
	ArmedAt   [Handles]atomic.Uint32 // for each CQ, the site that last armed it
	ReadAt    [Handles]atomic.Uint32 // and the site that last read one of its events
	receives  [1 << 16]struct{ addr, site atomic.Uint64 }

	// The shim tells of memory only where these have a mark.
	Regions Marks // every unit of 1<<RegionShift bytes that a region touches
	Middles Marks // the unit of 1<<MiddleShift bytes at the middle of each region
}

const callers = 64

// Calling reports whether a thread that has posted is in a call to the supervisor.
func (c *Checks) Calling(thread uint32) bool { return c.callers[thread%callers].Load() == thread }

// TakeWaiter returns the latest thread that has posted and then found a CQ empty or gone to sleep, or 0,
// and the page's Progress before that.
func (c *Checks) TakeWaiter() (thread uint32, asleep bool, progress uint32) {
	word := c.waiter.Swap(0)
	return uint32(word << 1 >> 33), word>>63 != 0, uint32(word)
}

// ReceiveSite returns the site that last posted a receive into an address, if that is remembered.
func (c *Checks) ReceiveSite(addr uint64) uint32 {
	if r := &c.receives[addr*0x9e3779b97f4a7c15>>48]; r.addr.Load() == addr {
		return uint32(r.site.Load())
	}
	return 0
}

// A LossKind says how memory has lost its pages.
type LossKind uint32

// The kinds of loss.
const (
	Freed LossKind = iota // by free, realloc or brk, which may leave the pages in the process
	Unmapped
	Replaced
	Trimmed
	Detached
)

func (k LossKind) String() string {
	return [...]string{"freed", "unmapped", "replaced", "trimmed", "detached"}[min(k, Detached)]
}

// A Loss tells of addresses that no longer have their pages.
type Loss struct {
	Kind         LossKind
	Site         uint32
	Block        uint64 // the start of the block or mapping, which lies before Start if it has only shrunk
	Start, End   uint64
	NewestRegion uint64 // later regions were registered after the loss
}

// The sizes of the maps of marks.
const (
	MarkCount   = 1 << 20
	RegionShift = 20
	MiddleShift = 4
)

// Marks is a map of addresses, one bit a unit, that wraps around.
type Marks [MarkCount / 64]atomic.Uint64

// Set changes one mark.
func (m *Marks) Set(mark uint32, on bool) {
	if on {
		m[mark/64].Or(1 << (mark % 64))
	} else {
		m[mark/64].And(^uint64(1 << (mark % 64)))
	}
}
