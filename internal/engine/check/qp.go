package check

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// A QP follows the send requests of a queue pair. Its Departing method must be the transport's OnDeparture.
type QP struct {
	Made           Origin
	SendCQ, RecvCQ *CQ
	// The sizes are as the program asked for them.
	SendDepth, RecvDepth, SendSpans, RecvSpans, MaxInline int
	SignalAll                                             bool
	SRQ                                                   *roce.SRQ // or nil
	SRQDepth                                              int

	program  *Program
	checker  *Checker
	qp       *roce.QP
	requests ring.Ring[request]    // the transport's unfinished requests are the newest of these
	fetches  ring.Ring[ring.Place] // the READs and atomics among them
	fence    ring.Place            // the latest request with a fence
	held     int                   // how many of the newest may not begin
	hold     *hold                 // what keeps them
	bounced  int                   // how many have met an RNR NAK and are not known to have arrived

	senderTold bool // the peer has had a note of a SEND that came early
}

// A request is what the checker keeps of a send request.
type request struct {
	op        roce.RequestOp
	stack     *diag.Stack
	local     []piece
	remote    extent
	remoteKey uint32
	signaled  bool

	digest   uint64
	writes   uint32 // the program's count of them before the digest
	digested bool   // the buffer must still match the digest
	departed bool   // the peer may have the whole message
	bounced  bool   // it has met an RNR NAK, and is not known to have arrived
	early    bool   // that has been noted
}

// A piece is one span, in the addresses of its region's memory.
type piece struct {
	extent
	region *Region
}

// A Post is what a front end knows of the call that posted a request.
type Post struct {
	Stack     *diag.Stack
	Thread    uint32 // the same as in its [Wait]
	Delegated bool   // the thread never takes completions, and another does
	// Digest, if Digested, is of the spans' addresses as they were before the call returned.
	// Otherwise the checker reads the buffer now, which is sound but may be too late to see a change.
	Digest   uint64
	Digested bool
	Writes   uint32 // the [Program.WriteCount] before that
}

// AddQP starts to follow a queue pair.
func (p *Program) AddQP(qp *QP, transport *roce.QP) {
	c := p.checker
	qp.program, qp.checker, qp.qp, c.qps[transport.Number()] = p, c, transport, qp
	c.feed(qp.SendCQ, qp.SendDepth, qp)
	c.feed(qp.RecvCQ, qp.receives(+1), qp)
	qp.checkLimits()
}

// receives counts the QP in or out of its receive CQ, and returns how many receives come or go with it.
// An SRQ counts once for each CQ.
func (qp *QP) receives(change int) int {
	if qp.SRQ == nil {
		return qp.RecvDepth
	}
	shared, link := qp.checker.shared, sharing{qp.SRQ, qp.RecvCQ}
	before := shared[link]
	if shared[link] += change; shared[link] == 0 {
		delete(shared, link)
	} else if before > 0 {
		return 0
	}
	return qp.SRQDepth
}

// Remove follows the destruction of the queue pair.
func (qp *QP) Remove() {
	qp.trim(0)
	qp.SendCQ.fed -= qp.SendDepth
	qp.RecvCQ.fed -= qp.receives(-1)
	delete(qp.checker.qps, qp.qp.Number())
	// A sender on this device has had its own note, with the stack of the post.
	counters := qp.qp.Counters()
	if counters.Get(roce.DropNoReceive) > 0 && !qp.senderTold {
		qp.checker.report(diag.Diagnostic{
			Kind: diag.EarlySend, Process: qp.Made.Process, Object: qp.name(),
			Message: fmt.Sprintf("a message reached %s before a receive was posted", qp.name()),
			Events:  []diag.Event{{What: "The QP was made", Stack: qp.Made.Stack}},
		})
	}
}

func (qp *QP) name() string { return fmt.Sprintf("QP %#06x", qp.qp.Number()) }

// Finished reports whether all the QP's requests have ended.
func (qp *QP) Finished() bool { return qp.qp.Unfinished() == 0 }

// trim forgets all but the newest n requests.
func (qp *QP) trim(n int) {
	for qp.requests.Len() > n {
		r := qp.requests.Front()
		for _, p := range r.local {
			if p.region.users[qp]--; p.region.users[qp] == 0 {
				delete(p.region.users, qp)
			}
		}
		if r.bounced {
			qp.bounced--
		}
		qp.requests.Pop()
	}
	for qp.fetches.Len() > 0 && *qp.fetches.Front() < qp.requests.Head() {
		qp.fetches.Pop()
	}
	qp.held = min(qp.held, n)
}

// pending yields the unfinished requests, oldest first.
func (qp *QP) pending() iter.Seq[*request] {
	return func(yield func(*request) bool) {
		qp.trim(qp.qp.Unfinished())
		for at := qp.requests.Head(); at < qp.requests.Tail() && yield(qp.requests.At(at)); at++ {
			continue
		}
	}
}

// Posted follows each request that the transport has taken. It is given nil for a broken one.
func (qp *QP) Posted(from *roce.SendRequest, post Post, now time.Duration) {
	unfinished := qp.qp.Unfinished()
	if qp.trim(max(unfinished-1, 0)); unfinished == 0 {
		return // it was flushed
	}
	r := qp.requests.Push()
	*r = request{stack: post.Stack, local: r.local[:0], signaled: true}
	if from != nil {
		qp.describe(r, from)
		depends := qp.checkFence(r, from)
		if !r.fetches() && !depends && len(r.local) > 0 {
			r.digest, r.digested, r.writes = post.Digest, true, post.Writes
			if !post.Digested || slices.ContainsFunc(r.local, func(p piece) bool { return p.region.IOVA != p.region.Addr }) {
				r.digest, r.digested = qp.checker.digestOf(r.local)
				r.writes = qp.program.writeCount
			}
		}
	}
	qp.program.keep(qp, post, now)
}

func (qp *QP) describe(r *request, from *roce.SendRequest) {
	r.op, r.signaled = from.Op, qp.SignalAll || from.Flags&roce.Signaled != 0
	length := uint64(len(from.Data))
	for _, s := range from.Spans {
		if length += uint64(s.Length); s.Length == 0 {
			continue
		}
		region := qp.checker.regions[s.Key]
		if region == nil || s.Addr < region.IOVA || s.Addr-region.IOVA+uint64(s.Length) > region.Length {
			r.local = r.local[:0] // the transport will fail the request
			break
		}
		r.local = append(r.local, piece{region.locate(newExtent(s.Addr, uint64(s.Length))), region})
	}
	for _, p := range r.local {
		p.region.users[qp]++
	}
	switch from.Op {
	case roce.RequestCompareSwap, roce.RequestFetchAdd:
		r.remote, r.remoteKey = newExtent(from.RemoteAddr, 8), from.RemoteKey
	case roce.RequestRead, roce.RequestWrite, roce.RequestWriteImm, roce.RequestAtomicWrite:
		r.remote, r.remoteKey = newExtent(from.RemoteAddr, length), from.RemoteKey
	}
}

func (r *request) fetches() bool {
	return r.op == roce.RequestRead || r.op == roce.RequestCompareSwap || r.op == roce.RequestFetchAdd
}

// Departing comes just before the last packet of a message that the peer cannot have yet.
func (qp *QP) Departing(behind int, again bool) {
	if behind >= qp.requests.Len() {
		return
	}
	r := qp.requests.At(qp.requests.Tail() - 1 - ring.Place(behind))
	r.departed = true
	qp.checkBuffer(r)
	if !again || r.op == roce.RequestWrite {
		return
	}
	if !r.bounced {
		r.bounced = true
		qp.bounced++
	}
	// Only the oldest was turned away. The others are sent again because they follow it.
	if !r.early && behind == qp.qp.Unfinished()-1 {
		r.early = true
		if peer := qp.peer(); peer != nil {
			peer.senderTold = true
		}
		qp.checker.report(diag.Diagnostic{
			Kind: diag.EarlySend, Process: qp.Made.Process, Object: qp.name(),
			Message: fmt.Sprintf("a %v on %s arrived before the peer had posted a receive", r.op, qp.name()),
			Events:  []diag.Event{{What: "The request was posted", Stack: r.stack}},
		})
	}
}

// peer returns the other end of a connection, if that is on this device.
func (qp *QP) peer() *QP {
	peer := qp.checker.qps[qp.qp.Query().DestQPN]
	if peer == nil || qp.qp.Transport() == wire.UD || peer.qp.Query().DestQPN != qp.qp.Number() {
		return nil
	}
	return peer
}

// Arriving comes before a receive's completion is shown. A message that had to wait for that receive
// gets a last look, since its sender may have changed the buffer just before the receive was posted.
func (c *Checker) Arriving(number uint32) {
	receiver := c.qps[number]
	if receiver == nil || !receiver.senderTold {
		return
	}
	if sender := receiver.peer(); sender != nil && sender.bounced > 0 {
		for r := range sender.pending() {
			if r.bounced {
				sender.checkBuffer(r)
				r.bounced, r.digested = false, false
				sender.bounced--
				return
			}
		}
	}
}

func (qp *QP) checkBuffer(r *request) {
	// Memory that is stale or closed has a finding of its own.
	gone := func(p piece) bool {
		return p.region.lossIn(p.extent) != nil || qp.checker.regions[p.region.key] != p.region
	}
	if !r.digested || slices.ContainsFunc(r.local, gone) {
		return
	}
	if now, ok := qp.checker.digestOf(r.local); ok && now != r.digest {
		if r.digested = false; qp.program.mayHaveWritten(r.local, r.writes) {
			return
		}
		first := r.local[0]
		qp.checker.report(diag.Diagnostic{
			Kind: diag.BufferReused, Process: qp.Made.Process, Object: qp.name(),
			Message: fmt.Sprintf("the buffer of a %v on %s (%s) changed between the post and the delivery", r.op, qp.name(), r.describeBuffer()),
			Events:  []diag.Event{{What: "The request was posted", Stack: r.stack}, {What: "Its region was registered", Stack: first.region.Made.Stack}},
		})
	}
}

func (r *request) describeBuffer() string {
	first := r.local[0]
	text := fmt.Sprintf("%d bytes at %#x", first.end-first.start, first.start-first.region.Addr+first.region.IOVA)
	if more := len(r.local) - 1; more > 0 {
		text += fmt.Sprintf(", and %d more SGEs", more)
	}
	return text
}
