package uverbs

import (
	"iter"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/engine/check"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/internal/host/stacks"
	"github.com/softrdma/softrdma/roce"
)

// This file keeps track, for --check, of the memory behind each region.

// cacheLibraries keep a region when its memory is freed, and drop it only when the pages leave the
// process. That is sound, so free does not make their regions stale.
var cacheLibraries = []string{"libucs.", "libuct", "libfabric.", "libopen-pal.", "mca_rcache_"}

// A space holds the pinned regions of one process, by each unit of addresses that they touch.
type space map[uint64]map[*check.Region]registration

type registration struct {
	serial uint64
	cached bool // by one of the cacheLibraries
}

// registrations counts those of all devices, since one loss of memory concerns them all.
var registrations atomic.Uint64

// markCounts says how many regions have set each mark of a page.
type markCounts map[mark]int

type mark struct {
	in    *shim.Marks
	index uint32
}

func (m markCounts) add(in *shim.Marks, unit uint64, change int) {
	at := mark{in, uint32(unit % shim.MarkCount)}
	m[at] += change
	if in.Set(at.index, m[at] > 0); m[at] == 0 {
		delete(m, at)
	}
}

func units(addr, length uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for unit := addr >> shim.RegionShift; length > 0 && unit <= (addr+length-1)>>shim.RegionShift && yield(unit); unit++ {
			continue
		}
	}
}

// register has the transport take a region's description, through the checker if there is one.
func (in *inspector) register(c *call, r *region, spec roce.Region, take func(roce.Region) error) error {
	if in == nil {
		return take(spec)
	}
	checked := &check.Region{Region: spec, Made: c.origin(), Pinned: spec.Access&accessOnDemand == 0}
	checked.Receiver = func(addr uint64) *diag.Stack { return in.stack(in.shared.ReceiveSite(addr)) }
	if err := take(checked.Watched()); err != nil {
		return err
	}
	if old := r.checked; old != nil {
		if old.Memory == spec.Memory && old.Addr == spec.Addr && old.Length == spec.Length && !c.pinned {
			checked.Inherit(old)
		}
		in.removeRegion(r)
	}
	r.checked = checked
	in.AddRegion(checked, r.Key())
	in.index(checked, +1)
	if checked.IOVA != checked.Addr {
		in.shared.Synchronous.Store(1) // the shim cannot find a request's bytes
	}
	if !checked.Pinned {
		in.asked(c, "a region", profile.OnDemand, 1)
	}
	return nil
}

// closingRegion comes before a call that closes or changes a region.
func (in *inspector) closingRegion(c *call, r *region) {
	if in != nil && r.checked.Closing(c.caller.Stack()) {
		in.device.nic.SendNow()
	}
}

func (in *inspector) removeRegion(r *region) {
	if in != nil {
		r.checked.Remove()
		in.index(r.checked, -1)
	}
}

// index adds a region to the marks and to its process's space, or takes it out.
func (in *inspector) index(r *check.Region, change int) {
	if !r.Pinned {
		return
	}
	spaces := in.device.spaces
	if spaces[r.Memory] == nil {
		spaces[r.Memory] = space{}
	}
	s := spaces[r.Memory]
	cached := r.Made.Stack != nil && slices.ContainsFunc(r.Made.Stack.Frames, func(f diag.Frame) bool { return stacks.InModule(f, cacheLibraries...) })
	made := registration{registrations.Add(1), cached}
	if in.shared.NewestRegion.Store(made.serial); !cached {
		in.marks.add(&in.shared.Middles, (r.Addr+r.Length/2)>>shim.MiddleShift, change)
	}
	for unit := range units(r.Addr, r.Length) {
		in.marks.add(&in.shared.Regions, unit, change)
		if s[unit] == nil {
			s[unit] = map[*check.Region]registration{}
		}
		if s[unit][r] = made; change < 0 {
			delete(s[unit], r)
		}
		if len(s[unit]) == 0 {
			delete(s, unit)
		}
	}
	if len(s) == 0 {
		delete(spaces, r.Memory)
	}
}

// Lose tells the checker that some of a process's addresses no longer have their pages.
func (d *Device) Lose(memory roce.Memory, loss shim.Loss) {
	if loss.Start >= loss.End {
		return
	}
	d.nic.Lock()
	defer d.nic.Unlock()
	s, length := d.spaces[memory], loss.End-loss.Start
	candidates := units(loss.Start, length)
	if length>>shim.RegionShift > uint64(len(s)) {
		candidates = maps.Keys(s)
	}
	for unit := range candidates {
		for r, made := range s[unit] {
			// A region may cover whole pages, and so its block's neighbours. Those come and go harmlessly.
			ownBlock := max(loss.Block, r.Addr)+r.Length/2 < min(loss.End, r.Addr+r.Length)
			if made.serial <= loss.NewestRegion && (loss.Kind != shim.Freed || ownBlock && !made.cached) {
				r.Lose(loss.Start, length, loss.Kind.String(), d.config.Stacks.Get(loss.Site))
			}
		}
	}
}
