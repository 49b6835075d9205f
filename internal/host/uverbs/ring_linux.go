package uverbs

import (
	"encoding/binary"
	"math/bits"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/host/devfile"
)

// The layout of struct rxe_queue_buf.
const (
	ringShiftAt    = 0
	ringMaskAt     = 4
	ringProducerAt = 128
	ringConsumerAt = 256
	ringSlotsAt    = 384
)

// A ring is a queue shared with the provider. The program can write all of it, so the geometry and
// this side's index are kept here, and the other side's index is masked at every read.
type ring struct {
	place              place
	slots              []byte
	shift              uint8
	mask               uint32
	producer, consumer *atomic.Uint32
	next               uint32 // the slot that this side uses next
}

// capacity returns the number of entries that fit. One slot always stays empty.
func (r *ring) capacity() uint32 { return r.mask }

// advance returns the next slot and moves past it.
func (r *ring) advance() []byte {
	start := int(r.next) << r.shift
	r.next = (r.next + 1) & r.mask
	return r.slots[start : start+1<<r.shift]
}

// posted returns the number of entries that the program has produced and this side has not read.
func (r *ring) posted() uint32 { return (r.producer.Load() - r.next) & r.mask }

// unread returns the number of entries that this side has produced and the program has not read.
func (r *ring) unread() uint32 { return (r.next - r.consumer.Load()) & r.mask }

// copyFrom fills a new ring with n entries of old, starting at slot first.
func (r *ring) copyFrom(old *ring, first, n uint32) {
	old.next = first & old.mask
	for range n {
		copy(r.advance(), old.advance())
	}
	r.producer.Store(r.next)
}

// An arena deals out rings from a context's device file. Their sizes are powers of two and a
// header, so there are few of them, and a list of free places for each size wastes little.
type arena struct {
	*devfile.Shared
	used uint64
	free map[uint32][]uint64
}

// roundUp returns the capacity of the smallest ring that holds n entries.
func roundUp(n uint32) uint32 { return 1<<bits.Len32(max(n, 1)) - 1 }

// newRing returns an empty ring with at least the given capacity and slot size.
func (a *arena) newRing(capacity, slotSize uint32) (ring, error) {
	r := ring{shift: uint8(bits.Len32(slotSize - 1)), mask: roundUp(capacity)}
	page := uint64(os.Getpagesize())
	size := (ringSlotsAt + uint64(r.mask+1)<<r.shift + page - 1) / page * page
	r.place = place{Offset: a.used, Size: uint32(size)}
	switch free := a.free[r.place.Size]; {
	case len(free) > 0:
		r.place.Offset, a.free[r.place.Size] = free[len(free)-1], free[:len(free)-1]
	case a.used+size <= uint64(len(a.Bytes)):
		a.used += size
	default:
		return ring{}, refusal.New(syscall.ENOMEM, "the queues of this context fill its %d MiB", len(a.Bytes)>>20)
	}
	memory := a.Bytes[r.place.Offset:][:size]
	binary.NativeEndian.PutUint32(memory[ringShiftAt:], uint32(r.shift))
	binary.NativeEndian.PutUint32(memory[ringMaskAt:], r.mask)
	r.producer = (*atomic.Uint32)(unsafe.Pointer(&memory[ringProducerAt]))
	r.consumer = (*atomic.Uint32)(unsafe.Pointer(&memory[ringConsumerAt]))
	r.slots = memory[ringSlotsAt:]
	return r, nil
}

// release takes back a ring, which may be the zero value.
func (a *arena) release(r *ring) {
	if p := r.place; p.Size != 0 {
		a.Discard(a.Bytes[p.Offset:][:p.Size])
		a.free[p.Size] = append(a.free[p.Size], p.Offset)
	}
	*r = ring{}
}
