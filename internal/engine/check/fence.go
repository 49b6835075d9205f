package check

import (
	"fmt"
	"slices"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/roce"
)

// maxFetches is how many of the latest unfinished READs and atomics a request is compared with.
const maxFetches = 256

// checkFence compares the newest request with the unfinished READs and atomics before it. It returns
// true if one of them, fenced or not, will fill the request's buffer.
func (qp *QP) checkFence(r *request, from *roce.SendRequest) (depends bool) {
	newest := qp.requests.Tail() - 1
	if from.Flags&roce.Fence != 0 {
		qp.fence = newest
	}
	reported := false
	for i := qp.fetches.Tail(); i > qp.fetches.Head() && r.op != roce.RequestRead && !depends; i-- {
		at := *qp.fetches.At(i - 1)
		earlier := qp.requests.At(at)
		depends = !r.fetches() && r.sharesMemory(earlier)
		what := ""
		switch {
		case at < qp.fence || reported:
			continue
		case depends:
			what = "sends what an unfinished %v is fetching"
		case r.overwrites(earlier):
			what = "overwrites the peer's memory that an unfinished %v reads"
		case r.op == roce.RequestSendInvalidate && from.Invalidate == earlier.remoteKey:
			what = "invalidates the key that an unfinished %v uses"
		default:
			continue
		}
		reported = true
		qp.checker.report(diag.Diagnostic{
			Kind: diag.Unfenced, Process: qp.Made.Process, Object: qp.name(),
			Message: fmt.Sprintf("a %v on %s has no fence, and "+what, r.op, qp.name(), earlier.op),
			Events:  []diag.Event{{What: "The request was posted", Stack: r.stack}, {What: "The earlier request was posted", Stack: earlier.stack}},
		})
	}
	if r.fetches() {
		if *qp.fetches.Push() = newest; qp.fetches.Len() > maxFetches {
			qp.fetches.Pop()
		}
	}
	return depends
}

func (r *request) sharesMemory(other *request) bool {
	return slices.ContainsFunc(r.local, func(a piece) bool {
		return slices.ContainsFunc(other.local, func(b piece) bool { return a.region.Memory == b.region.Memory && a.overlaps(b.extent) })
	})
}

// overwrites reports whether r changes remote memory that an earlier request reads. A responder
// carries out atomics in order, so a row of them on one word is sound.
func (r *request) overwrites(earlier *request) bool {
	// Two keys name the same memory by the same pointer, but small addresses are offsets into each region.
	const smallestPointer = 1 << 32
	sameMemory := r.remoteKey == earlier.remoteKey || r.remote.start >= smallestPointer
	return sameMemory && r.remote.overlaps(earlier.remote) && (!r.fetches() || earlier.op == roce.RequestRead)
}
