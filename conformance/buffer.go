package conformance

import (
	"fmt"
	"slices"

	"github.com/softrdma/softrdma/internal/agent"
	"github.com/softrdma/softrdma/verbs"
)

// A region is memory of the agent, with what it should hold.
type region struct {
	t         *T
	handle    agent.Handle
	remote    verbs.Remote
	want      []byte
	undefined []bool
}

// A Buffer is registered memory of the device's host. It starts with bytes from
// [T.Data]. When the case ends, every byte of every region must be as it was or
// as the case has said, so a stray write fails a case that does not look for one.
type Buffer struct {
	region   *region
	from, to int
}

// RegionConfig describes a memory region.
type RegionConfig struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	Access  verbs.Access
	IOVA    uint64 // the address of its first byte, a multiple of 64 KiB; by default the device chooses
	OtherPD bool   // it belongs to a PD that has none of the case's QPs
}

// FullAccess is the rights that every device knows.
const FullAccess = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic

// Region returns the whole of a new region, of at most 1 MiB.
func (t *T) Region(n int, config RegionConfig) Buffer {
	data := t.Data(n)
	made := t.try(&agent.Call{Verb: agent.Register, Data: data, Access: config.Access, IOVA: config.IOVA, OtherPD: config.OtherPD})
	if made.Error != "" && config.Access&(verbs.FlushGlobal|verbs.FlushPersistent) != 0 && !t.Device().HasFlush {
		t.Skipf("the device has no FLUSH") // one may answer it although its library cannot send it
	}
	t.checkReply(agent.Register, made)
	r := &region{t, made.Object, made.Remote, data, make([]bool, n)}
	t.regions = append(t.regions, r)
	return Buffer{r, 0, n}
}

// Buffer returns n bytes with [FullAccess], aligned for atomics and with unused bytes on both sides.
func (t *T) Buffer(n int) Buffer {
	const guard, arenaSize = 16, 2048
	size := guard + (n+7)&^7
	if t.arena.Len() < size+guard {
		t.arena = t.Region(max(size+guard, arenaSize), RegionConfig{Access: FullAccess})
	}
	b := t.arena.Slice(guard, guard+n)
	t.arena.from += size
	return b
}

// Len returns the number of bytes.
func (b Buffer) Len() int { return b.to - b.from }

// Slice returns a part of the buffer. To make a request fail, it may pass the end of the region.
func (b Buffer) Slice(from, to int) Buffer { return Buffer{b.region, b.from + from, b.from + to} }

// Remote returns how the peer names the first byte.
func (b Buffer) Remote() verbs.Remote { return b.region.remote.Add(b.from) }

// Bytes returns what the buffer should hold now.
func (b Buffer) Bytes() []byte {
	if b.region == nil {
		return nil
	}
	return slices.Clone(b.region.want[b.from:b.to])
}

// Store has the application write at the start of the buffer.
func (b Buffer) Store(data []byte) {
	b.region.t.call(agent.Call{Verb: agent.Store, Object: b.region.handle, Number: b.from, Data: data})
	b.define(data)
}

// Load returns what the buffer holds now.
func (b Buffer) Load() []byte { return b.region.load()[b.from:b.to] }

// Expect waits for the buffer to start with data, and the rest of it to be as before.
func (b Buffer) Expect(data []byte) {
	b.define(data)
	var problem string
	b.region.t.await(func() bool {
		problem = b.compare()
		return problem == ""
	})
	b.region.t.Require(problem == "", "%s", problem)
}

// Undefine lets the buffer hold anything, as after a message that was cut short.
func (b Buffer) Undefine() {
	if b.region != nil {
		for i := b.from; i < min(b.to, len(b.region.want)); i++ {
			b.region.undefined[i] = true
		}
	}
}

// Deregister closes the buffer's whole region.
func (b Buffer) Deregister() {
	b.region.t.note(atAgent, "deregister key %#x", b.region.remote.Key)
	b.region.t.call(agent.Call{Verb: agent.Close, Object: b.region.handle})
}

func (b Buffer) define(data []byte) {
	b.region.t.Require(len(data) <= b.Len(), "the case puts %d bytes into a buffer of %d", len(data), b.Len())
	copy(b.region.want[b.from:], data)
	clear(b.region.undefined[b.from : b.from+len(data)])
}

func (r *region) load() []byte {
	data := r.t.call(agent.Call{Verb: agent.Load, Object: r.handle}).Data
	r.t.Require(len(data) == len(r.want), "the agent returned %d bytes of a region of %d", len(data), len(r.want))
	return data
}

// compare describes the first bytes that are wrong, if any are.
func (b Buffer) compare() string {
	r, got := b.region, b.region.load()
	for i := b.from; i < b.to; i++ {
		if got[i] != r.want[i] && !r.undefined[i] {
			end := min(i+8, b.to)
			return fmt.Sprintf("expected memory to hold %x at offset %d of its region, saw %x", r.want[i:end], i, got[i:end])
		}
	}
	return ""
}

func (b Buffer) check() {
	problem := b.compare()
	b.region.t.Require(problem == "", "%s", problem)
}

// A Window is a memory window of the device.
type Window struct{ handle agent.Handle }

// Window returns a window that is not bound. [Work] with [verbs.OpBind] binds it.
func (t *T) Window(kind verbs.WindowType) *Window {
	return &Window{t.call(agent.Call{Verb: agent.AllocMW, Number: int(kind)}).Object}
}
