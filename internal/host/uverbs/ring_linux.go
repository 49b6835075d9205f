package uverbs

import (
	"container/heap"
	"encoding/binary"
	"math"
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
	memory, slots      []byte
	shift              uint8
	mask               uint32
	producer, consumer *atomic.Uint32
	next               uint32 // the slot that this side uses next
}

func wordAt(memory []byte, offset int) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&memory[offset]))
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
//
// Linux places a new mapping in the highest gap that fits, and joins neighbours whose offsets
// follow on. So the arena deals from its end downwards too, and the program's rings become one
// mapping. Otherwise they would use up vm.max_map_count, and slow every reading of /proc/PID/maps.
type arena struct {
	*devfile.Shared
	unused extent // the rest of the part that was mapped last
	free   map[uint32]*extents
}

func newArena(memory *devfile.Shared) arena {
	page := uint64(os.Getpagesize())
	return arena{memory, extent{offset: memory.Size / page * page}, map[uint32]*extents{}}
}

// An extent is a mapped part of an arena.
type extent struct {
	offset uint64
	memory []byte
}

// extents is a heap with the highest offset on top.
type extents []extent

func (e *extents) Len() int           { return len(*e) }
func (e *extents) Less(i, j int) bool { return (*e)[i].offset > (*e)[j].offset }
func (e *extents) Swap(i, j int)      { (*e)[i], (*e)[j] = (*e)[j], (*e)[i] }
func (e *extents) Push(x any)         { *e = append(*e, x.(extent)) }

func (e *extents) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// take returns size bytes. The arena is mapped as it fills, in parts that grow with it, so that
// a small program costs the supervisor few addresses and a large one few mappings.
func (a *arena) take(size uint64) (extent, error) {
	if size > math.MaxUint32 {
		return extent{}, refusal.New(syscall.ENOMEM, "the queue would take more than 4 GiB: ask for fewer entries, SGEs or inline bytes")
	}
	if free := a.free[uint32(size)]; free != nil && free.Len() > 0 {
		return heap.Pop(free).(extent), nil
	}
	const smallestPart = 1 << 20
	if end := a.unused.offset + uint64(len(a.unused.memory)); uint64(len(a.unused.memory)) < size {
		if size > end {
			return extent{}, refusal.New(syscall.ENOMEM, "the queues of this context fill its %d MiB", a.Size>>20)
		}
		length := min(max(size, smallestPart, (a.Size-end)/4/smallestPart*smallestPart), end)
		part, err := a.Map(end-length, length)
		if err != nil {
			return extent{}, err
		}
		a.unused = extent{end - length, part}
	}
	left := uint64(len(a.unused.memory)) - size
	taken := extent{a.unused.offset + left, a.unused.memory[left:]}
	a.unused.memory = a.unused.memory[:left]
	return taken, nil
}

// roundUp returns the capacity of the smallest ring that holds n entries.
func roundUp(n uint32) uint32 { return 1<<bits.Len32(max(n, 1)) - 1 }

// newRing returns an empty ring with at least the given capacity and slot size.
func (a *arena) newRing(capacity, slotSize uint32) (ring, error) {
	r := ring{shift: uint8(bits.Len32(slotSize - 1)), mask: roundUp(capacity)}
	page := uint64(os.Getpagesize())
	size := (ringSlotsAt + uint64(r.mask+1)<<r.shift + page - 1) / page * page
	taken, err := a.take(size)
	if err != nil {
		return ring{}, err
	}
	memory := taken.memory
	r.place, r.memory = place{Offset: taken.offset, Size: uint32(size)}, memory
	binary.NativeEndian.PutUint32(memory[ringShiftAt:], uint32(r.shift))
	binary.NativeEndian.PutUint32(memory[ringMaskAt:], r.mask)
	r.producer = wordAt(memory, ringProducerAt)
	r.consumer = wordAt(memory, ringConsumerAt)
	r.slots = memory[ringSlotsAt:]
	return r, nil
}

// abandon makes release cost nothing, for an arena that is about to be freed whole.
func (a *arena) abandon() { a.free = nil }

// release takes back a ring, which may be the zero value.
func (a *arena) release(r *ring) {
	if p := r.place; p.Size != 0 && a.free != nil {
		a.Discard(r.memory)
		if a.free[p.Size] == nil {
			a.free[p.Size] = new(extents)
		}
		heap.Push(a.free[p.Size], extent{p.Offset, r.memory})
	}
	*r = ring{}
}
