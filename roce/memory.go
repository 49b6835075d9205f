package roce

import "github.com/softrdma/softrdma/internal/base/ring"

// A Segment pairs bytes of a packet with their place in a [Memory].
type Segment struct {
	Addr uint64
	Data []byte
}

// A Memory is an address space that regions lie in. Both methods work through
// the segments in order, stop at the first that they cannot do whole, and return
// how many they did. Its values must be comparable, as pointers are: that is how
// segments are found that can share a call.
type Memory interface {
	// Read fills each segment's Data.
	Read(segments []Segment) int
	// Write stores each segment's Data.
	Write(segments []Segment) int
}

// An extent is a checked range of a Memory.
type extent struct {
	memory Memory
	addr   uint64
	length int
}

// An origin says on whose behalf memory is touched.
type origin struct {
	qp      *QP
	fault   *memoryFault // the requester's or the responder's
	seq     seqNum
	request ring.Place // in the send queue, for the requester
	message uint64     // the number of the incoming message, for the responder
	packet  int        // the place in the outgoing batch
	remote  bool       // the peer named the memory
}

// A memoryFault remembers a role's first failed segment until the QP is next reviewed.
type memoryFault struct {
	hit bool
	at  origin
}

// A transfer gathers segments, so that one call to a Memory serves many packets.
type transfer struct {
	segments []Segment
	memories []Memory
	origins  []origin
}

// add stages data for the extents, whose lengths add up to its own.
func (t *transfer) add(extents []extent, data []byte, o origin) {
	for _, e := range extents {
		t.segments = append(t.segments, Segment{e.addr, data[:e.length]})
		t.memories = append(t.memories, e.memory)
		t.origins = append(t.origins, o)
		data = data[e.length:]
	}
}

// run moves the bytes. After a fault it skips the segments of that role of that QP.
func (t *transfer) run(move func(Memory, []Segment) int) {
	for i := 0; i < len(t.segments); {
		end := i
		for end < len(t.segments) && t.memories[end] == t.memories[i] && !t.origins[end].fault.hit {
			end++
		}
		if end == i {
			i++
		} else if i += move(t.memories[i], t.segments[i:end]); i < end {
			o := &t.origins[i]
			*o.fault = memoryFault{hit: true, at: *o}
			o.qp.touch()
		}
	}
	clear(t.memories)
	t.segments, t.memories, t.origins = t.segments[:0], t.memories[:0], t.origins[:0]
}

// moveWord reads or writes d.word at once.
func (d *Device) moveWord(move func(Memory, []Segment) int, e extent) bool {
	d.segment[0] = Segment{e.addr, d.word[:]}
	return move(e.memory, d.segment[:]) == 1
}
