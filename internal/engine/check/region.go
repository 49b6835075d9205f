package check

import (
	"fmt"
	"slices"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/roce"
)

// maxLosses bounds the separate parts of a region that are remembered as stale.
const maxLosses = 64

// A Region stands between the transport and a region's memory, and so sees every transfer.
type Region struct {
	roce.Region
	Made Origin
	// Pinned is false for an on-demand region, which follows its addresses and cannot go stale.
	Pinned bool
	// Receiver, if set, returns the stack that posted a receive into an address, or nil.
	Receiver func(addr uint64) *diag.Stack

	program *Program
	checker *Checker
	key     uint32
	losses  []loss
	lastHit uint64 // where the latest transfer of stale memory ended, so that its next packet is not counted again
	users   map[*QP]int
}

// A loss is a part of a region that no longer has the pages that were registered.
type loss struct {
	extent
	how   string
	stack *diag.Stack
}

// Watched returns the description to register in place of the region's own.
func (r *Region) Watched() roce.Region {
	watched := r.Region
	watched.Memory = r
	return watched
}

// AddRegion starts to watch a region that has been registered.
func (p *Program) AddRegion(r *Region, key uint32) {
	c := p.checker
	if r.Access&roce.ZeroBased != 0 {
		r.IOVA = 0
	}
	r.program, r.checker, r.key, r.users, c.regions[key] = p, c, key, map[*QP]int{}, r
}

// Inherit takes over what is stale in the region that r replaces, when the pages stay the same.
func (r *Region) Inherit(old *Region) { r.losses = old.losses }

// Closing comes before a call that closes or changes the region. It reports the requests that still
// need the region, and returns true if it has released some.
func (r *Region) Closing(call *diag.Stack) (released bool) {
	for qp := range r.users {
		released = qp.checkClosing(r, call) || released
	}
	for _, h := range r.program.holds {
		for _, qp := range h.qps {
			released = qp.checkRevoking(r, call) || released
		}
	}
	return released
}

// Remove ends the watch.
func (r *Region) Remove() {
	if r.checker.regions[r.key] == r {
		delete(r.checker.regions, r.key)
	}
}

// Lose records that some addresses were "freed", "unmapped" or the like.
func (r *Region) Lose(addr, length uint64, how string, call *diag.Stack) {
	lost := newExtent(addr, length)
	known := func(l loss) bool { return l.start <= lost.start && lost.end <= l.end }
	switch {
	case !r.Pinned || !lost.overlaps(newExtent(r.Addr, r.Length)) || slices.ContainsFunc(r.losses, known):
	case len(r.losses) < maxLosses:
		r.losses = append(r.losses, loss{lost, how, call})
	default: // only a neighbour can be joined without blaming memory that is sound
		for i := range r.losses {
			if l := &r.losses[i]; l.start <= lost.end && lost.start <= l.end {
				l.extent = extent{min(l.start, lost.start), max(l.end, lost.end)}
			}
		}
	}
}

func (r *Region) lossIn(e extent) *loss {
	for i := range r.losses {
		if r.losses[i].overlaps(e) {
			return &r.losses[i]
		}
	}
	return nil
}

// Read implements [roce.Memory].
func (r *Region) Read(segments []roce.Segment) int {
	return r.inspect(segments, r.Memory.Read(segments), "read")
}

// Write implements [roce.Memory].
func (r *Region) Write(segments []roce.Segment) int {
	done := r.Memory.Write(segments)
	r.program.wrote(r.Memory, segments)
	return r.inspect(segments, done, "wrote")
}

// inspect follows a transfer that moved the first done segments.
func (r *Region) inspect(segments []roce.Segment, done int, verb string) int {
	if len(r.losses) == 0 && done == len(segments) {
		return done
	}
	for i, s := range segments[:min(done+1, len(segments))] {
		used := newExtent(s.Addr, uint64(len(s.Data)))
		l := r.lossIn(used)
		// An empty segment fails only if the whole process has gone.
		if l == nil && i == done && r.Pinned && r.Memory.Read([]roce.Segment{{}}) == 1 {
			l = &loss{how: "unmapped or protected"}
		}
		if l == nil {
			continue
		}
		if used.start != r.lastHit {
			r.reportStale(used, verb, l)
		}
		r.lastHit = used.end
	}
	return done
}

func (r *Region) reportStale(used extent, verb string, l *loss) {
	user, posted := "a peer's request", diag.Event{What: "The request was posted"}
	if qp, request := r.checker.findUser(r, used); request != nil {
		user, posted.Stack = fmt.Sprintf("a %v on %s", request.op, qp.name()), request.stack
	} else if r.Receiver != nil && verb == "wrote" && r.Receiver(used.start) != nil {
		user, posted = "a receive", diag.Event{What: "The receive was posted", Stack: r.Receiver(used.start)}
	}
	r.checker.report(diag.Diagnostic{
		Kind: diag.StaleRegion, Process: r.Made.Process, Object: r.name(),
		Message: fmt.Sprintf("%s %s memory at %#x that was %s after %s was registered", user, verb, used.start, l.how, r.name()),
		Events:  []diag.Event{posted, {What: "The memory was " + l.how, Stack: l.stack}, {What: "The region was registered", Stack: r.Made.Stack}},
	})
}

// findUser returns the oldest request of this device that names part of a region, from either end.
func (c *Checker) findUser(r *Region, used extent) (*QP, *request) {
	for _, qp := range c.qps {
		for request := range qp.pending() {
			local := slices.ContainsFunc(request.local, func(p piece) bool { return p.region == r && p.overlaps(used) })
			if local || request.remoteKey == r.key && r.locate(request.remote).overlaps(used) {
				return qp, request
			}
		}
	}
	return nil, nil
}

// locate turns a range as requests name it into addresses of the region's memory.
func (r *Region) locate(named extent) extent {
	return newExtent(named.start-r.IOVA+r.Addr, named.end-named.start)
}

func (r *Region) name() string { return fmt.Sprintf("region %#x", r.key) }
