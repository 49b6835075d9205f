package shim

import "sync/atomic"

// Checks is the part of a [Page] that only --check uses. A site is the number that the supervisor has
// given to a call stack, or 0.
type Checks struct {
	Holding     atomic.Uint32 // not 0 if requests are held back
	Synchronous atomic.Uint32 // not 0 if the supervisor must see each post before it returns
	Poster      atomic.Uint32 // the thread that posted last
	AsyncReadAt atomic.Uint32 // the site that last read an asynchronous event
	Writes      atomic.Uint32 // how often the device has written to the program's memory
	_           uint32
	// Idle is not 0 after a thread that posts has found a CQ empty. Its low half is the page's Progress before that.
	Idle atomic.Uint64

	SendRings [Handles]atomic.Uint64 // for each QP, its ring's address in the program; 0 if not looked for, 1 if not found
	ArmedAt   [Handles]atomic.Uint32 // for each CQ, the site that last armed it
	ReadAt    [Handles]atomic.Uint32 // and the site that last read one of its events
	receives  [1 << 16]struct{ addr, site atomic.Uint64 }

	// The shim tells of memory only where these have a mark.
	Regions Marks // every unit of 1<<RegionShift bytes that a region touches
	Middles Marks // the unit of 1<<MiddleShift bytes at the middle of each region
}

// ReceiveSite returns the site that last posted a receive into an address, if that is remembered.
func (c *Checks) ReceiveSite(addr uint64) uint32 {
	if r := &c.receives[addr*0x9e3779b97f4a7c15>>48]; r.addr.Load() == addr {
		return uint32(r.site.Load())
	}
	return 0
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
