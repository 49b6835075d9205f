package conformance

import (
	"fmt"
	"slices"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
)

// A region is memory of the agent, with what it should hold.
type region struct {
	t         *T
	handle    protocol.Handle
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
	t.Needs(protocol.HasRegions)
	if config.Access&(verbs.FlushGlobal|verbs.FlushPersistent) != 0 {
		t.Needs(protocol.CanServeFlush)
	}
	if config.Access&verbs.WindowBind != 0 {
		t.Needs(protocol.HasWindows)
	}
	return t.register(n, config)
}

func (t *T) register(n int, config RegionConfig) Buffer {
	data := t.Data(n)
	made := t.call(protocol.Call{
		Verb: protocol.VerbRegister, Data: data, Access: protocol.Access(t.possible(config.Access)), IOVA: protocol.Uint64(config.IOVA), OtherPD: config.OtherPD,
	})
	r := &region{t, made.Object, remoteOf(made.Remote), data, make([]bool, n)}
	t.regions = append(t.regions, r)
	return Buffer{r, 0, n}
}

func remoteOf(r protocol.Remote) verbs.Remote { return verbs.Remote{Addr: uint64(r.Addr), Key: r.Key} }

// guardLen is how many unused bytes lie on each side of a buffer.
const guardLen = 16

// Buffer returns n bytes with [FullAccess], aligned for atomics and with unused bytes on both sides.
func (t *T) Buffer(n int) Buffer {
	const arenaSize = 2048
	size := guardLen + (n+7)&^7
	if t.arena.Len() < size+guardLen {
		t.arena = t.register(max(size+guardLen, arenaSize), open)
	}
	b := t.arena.Slice(guardLen, guardLen+n)
	t.arena.from += size
	return b
}

// regionStart returns n bytes with [FullAccess], before which their key covers nothing.
func (t *T) regionStart(n int) Buffer {
	if s := t.target.static; s != nil {
		return s.start(t, n)
	}
	return t.Region(n, open)
}

// regionEnd returns n bytes with [FullAccess], after which their key covers nothing.
func (t *T) regionEnd(n int) Buffer {
	if s := t.target.static; s != nil {
		return s.end(t, n)
	}
	return t.Region(n, open)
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
	if t := b.region.t; t.target.static != nil {
		t.target.static.store(t, b, data)
	} else {
		t.call(protocol.Call{Verb: protocol.VerbStore, Object: b.region.handle, Offset: b.from, Data: data})
	}
	b.define(data)
}

// Load returns what the buffer holds now.
func (b Buffer) Load() []byte { return b.region.load()[b.from:b.to] }

// Expect waits for the buffer to start with data, and the rest of it to be as before.
func (b Buffer) Expect(data []byte) {
	b.define(data)
	if b.region.t.target.static != nil {
		return // a READ would take one of the case's PSNs, so the check waits for its end
	}
	var problem string
	b.region.t.await(func() bool {
		problem = b.compare(b.Load())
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
	b.region.t.Needs(protocol.HasRegions)
	b.region.t.note(atAgent, "deregister key %#x", b.region.remote.Key)
	b.region.t.call(protocol.Call{Verb: protocol.VerbClose, Object: b.region.handle})
}

func (b Buffer) define(data []byte) {
	b.region.t.Require(len(data) <= b.Len(), "the case puts %d bytes into a buffer of %d", len(data), b.Len())
	copy(b.region.want[b.from:], data)
	clear(b.region.undefined[b.from : b.from+len(data)])
}

func (r *region) load() []byte {
	data := r.t.call(protocol.Call{Verb: protocol.VerbLoad, Object: r.handle}).Data
	r.t.Require(len(data) == len(r.want), "the agent returned %d bytes of a region of %d", len(data), len(r.want))
	return data
}

// compare describes the first bytes that are wrong in what the buffer holds, if any are.
func (b Buffer) compare(got []byte) string {
	want, undefined := b.region.want[b.from:b.to], b.region.undefined[b.from:b.to]
	for i := range want {
		if got[i] != want[i] && !undefined[i] {
			end := min(i+8, len(want))
			return fmt.Sprintf("expected memory to hold %x at offset %d of its region, saw %x", want[i:end], b.from+i, got[i:end])
		}
	}
	return ""
}

func (b Buffer) check() {
	problem := b.compare(b.Load())
	b.region.t.Require(problem == "", "%s", problem)
}

// A Window is a memory window of the device.
type Window struct{ handle protocol.Handle }

// Window returns a window that is not bound. [Work] with [verbs.OpBind] binds it.
func (t *T) Window(kind verbs.WindowType) *Window {
	t.Needs(protocol.HasWindows)
	return &Window{t.call(protocol.Call{Verb: protocol.VerbAllocMW, WindowType: int(kind)}).Object}
}
