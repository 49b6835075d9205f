package check

import (
	"fmt"
	"slices"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/ring"
)

// checkClosing reports the requests that certainly still need a region. A message that has left may
// have been answered, though its ACK has not come.
func (qp *QP) checkClosing(region *Region, call *diag.Stack) (released bool) {
	for r := range qp.pending() {
		unfinished := r.fetches() || !r.departed || qp.qp.AwaitsReceive()
		if unfinished && slices.ContainsFunc(r.local, func(p piece) bool { return p.region == region }) {
			qp.reportClosing(region, call, r, r.describeBuffer())
			released = qp.held > 0
		}
	}
	if released {
		qp.keepNewest(0)
	}
	return released
}

// checkRevoking reports the held requests that are aimed at a region of their own program. Any other
// program may close a region to take its key away from a peer.
func (qp *QP) checkRevoking(region *Region, call *diag.Stack) (released bool) {
	qp.trim(qp.qp.Unfinished())
	for at := qp.requests.Tail() - ring.Place(qp.held); at < qp.requests.Tail(); at++ {
		if r := qp.requests.At(at); r.remoteKey == region.key && r.remote.start < r.remote.end && qp.peer() != nil {
			qp.reportClosing(region, call, r, "it is the request's remote memory")
			released = true
		}
	}
	return released && qp.Release()
}

func (qp *QP) reportClosing(region *Region, call *diag.Stack, r *request, use string) {
	qp.checker.report(diag.Diagnostic{
		Kind: diag.RegionInUse, Process: qp.Made.Process, Object: region.name(),
		Message: fmt.Sprintf("%s was closed while a %v on %s was unfinished (%s)", region.name(), r.op, qp.name(), use),
		Events:  []diag.Event{{What: "The region was closed", Stack: call}, {What: "The request was posted", Stack: r.stack}},
	})
}
