package shim

import (
	"math/bits"
	"sync/atomic"
	"unsafe"
)

// The handle of a QP or a CQ is its device's number times Handles, plus its place in the [Page].
const (
	Devices = 32 // of one host
	Handles = 1 << 18
)

// A Page is memory that a process and its forks share with one device, for calls too frequent
// for a connection. The program can write all of it, so nothing in it is believed: it says only
// where to look, and garbage costs that program its own wake-ups.
type Page struct {
	ID       uint32
	MayYield uint32 // not 0 if an empty poll may give up the processor
	// An interface that getifaddrs adds to its list, unless the name is empty.
	Interface        [16]byte
	InterfaceFlags   uint32
	Address, Netmask [28]byte      // each a struct sockaddr
	Unplugged        atomic.Uint32 // not 0 if whatever has the device's number now needs a new page
	HoldsSlots       uint32        // not 0 if a send slot is free only once its completion has been polled
	_                [36]byte

	Asleep atomic.Uint32 // not 0 if the engine will not look at the doorbells by itself
	Alarm  atomic.Uint32 // a futex that the program then bumps
	_      [120]byte

	Progress atomic.Uint32 // a futex that the engine bumps after completions
	Waiting  atomic.Uint32 // not 0 if someone may be waiting on it
	_        [120]byte

	rungTop    atomic.Uint64
	rungMiddle [Handles / 64 / 64]atomic.Uint64
	_          [4096 - 904]byte
	rung       Bits

	Sending  Bits                   // QPs whose doorbell is a bit rather than a call
	Flushing Bits                   // QPs whose receives ring the doorbell too
	Holding  Bits                   // QPs whose send slots wait for a poll, or for a [Reclaim] after it
	Armed    [Handles]atomic.Uint32 // for each CQ, ArmedSolicited and ArmedAll

	Checks Checks
	_      [4096 - unsafe.Sizeof(Checks{})%4096]byte
}

// Purged is the status of a completion that the shim must skip, because its QP is gone.
const Purged = 0x7fffffff

// How a CQ is armed.
const (
	ArmedSolicited = 1 << iota
	ArmedAll
)

// Bits holds a bit for each handle.
type Bits [Handles / 64]atomic.Uint64

// Set changes the bit of one handle.
func (b *Bits) Set(handle uint32, on bool) {
	if handle %= Handles; on {
		b[handle/64].Or(1 << (handle % 64))
	} else {
		b[handle/64].And(^uint64(1 << (handle % 64)))
	}
}

// Ring rings a doorbell, as the shim does.
func (p *Page) Ring(handle uint32) {
	handle %= Handles
	p.rung.Set(handle, true)
	p.rungMiddle[handle/64/64].Or(1 << (handle / 64 % 64))
	p.rungTop.Or(1 << (handle / 64 / 64))
}

// Rung reports whether any doorbell has rung.
func (p *Page) Rung() bool { return p.rungTop.Load() != 0 }

// TakeDoorbells clears the doorbells and appends the places of those that had rung.
func (p *Page) TakeDoorbells(handles []uint32) []uint32 {
	for top := p.rungTop.Swap(0); top != 0; top &= top - 1 {
		i := bits.TrailingZeros64(top)
		for middle := p.rungMiddle[i].Swap(0); middle != 0; middle &= middle - 1 {
			j := i*64 + bits.TrailingZeros64(middle)
			for leaf := p.rung[j].Swap(0); leaf != 0; leaf &= leaf - 1 {
				handles = append(handles, uint32(j*64+bits.TrailingZeros64(leaf)))
			}
		}
	}
	return handles
}
