package check

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/wire"
)

const (
	// A program's patience is spent by the time that it waits for held requests, and grows back by
	// a quarter of the time that passes. So holding slows no program by more than a third.
	fullPatience = 40 * time.Millisecond
	regrowth     = 4
	shortestHold = 500 * time.Microsecond

	// The first few requests from each place in the program are fresh: they are held even when patience
	// has run out, and through a few empty polls, since a program may take an empty poll for a completion.
	freshPosts   = 8
	freshHold    = 2 * time.Millisecond
	doubtedPolls = 2
)

// A Program holds back the requests of one process, so that a mistake after a post always comes
// before the delivery.
//
// Requests go when the thread that posted them waits, which costs it nothing, or else after a while. While
// patience is ample, each [Wait] releases a QP's requests only up to the next signaled one.
type Program struct {
	// WriteCount, if set, is given the number of the device's writes to the program's memory after each.
	WriteCount *atomic.Uint32

	checker *Checker
	holding bool
	holds   []*hold
	posts   map[*diag.Stack]int

	writes     ring.Ring[write]
	writeCount uint32

	patience time.Duration
	since    time.Duration // when patience was last brought up to date
}

// A hold keeps back the requests of one thread.
type hold struct {
	thread     uint32
	qps        []*QP         // those that may have held requests
	since, due time.Duration // when it began or the thread last waited, and when the requests go anyway
	delegated  bool          // another thread takes the completions
	rationing  bool          // the thread is waiting, and some requests are still held
	fresh      int           // how many more releases need no patience
	doubts     int           // how many more empty polls release nothing
}

func (h *hold) keeps(qp *QP) bool { return qp.held > 0 && qp.hold == h }

// NewProgram returns the state of one process. In virtual time nothing leaves before the program
// waits, so there is no need for holding.
func (c *Checker) NewProgram(holding bool) *Program {
	return &Program{checker: c, holding: holding, posts: map[*diag.Stack]int{}, patience: fullPatience}
}

// Due returns when [Program.Expire] must be called, or [wire.Never] if nothing is held.
func (p *Program) Due() time.Duration {
	due := wire.Never
	for _, h := range p.holds {
		due = min(due, h.due)
	}
	return due
}

// Overdue returns the threads whose requests are due, if the program can afford to hold them a little longer.
func (p *Program) Overdue(now time.Duration) (threads []uint32) {
	for _, h := range p.holds {
		if now >= h.due && (h.fresh > 0 || p.patience > fullPatience/8) {
			threads = append(threads, h.thread)
		}
	}
	return threads
}

func (p *Program) holdOf(thread uint32) *hold {
	if i := slices.IndexFunc(p.holds, func(h *hold) bool { return h.thread == thread }); i >= 0 {
		return p.holds[i]
	}
	return nil
}

// keep follows the post of a QP's newest request.
func (p *Program) keep(qp *QP, post Post, now time.Duration) {
	if !p.holding {
		return
	}
	fresh, h := p.posts[post.Stack] < freshPosts, qp.hold
	if qp.held == 0 {
		h = p.holdOf(post.Thread)
	}
	if h == nil {
		if p.spend(0, now); p.patience/2 < shortestHold && !fresh {
			return
		}
		h = &hold{thread: post.Thread, delegated: post.Delegated, since: now, due: now + p.patience/2}
		p.holds = append(p.holds, h)
	}
	if fresh {
		p.posts[post.Stack]++
		h.fresh, h.doubts, h.due = h.fresh+1, doubtedPolls, max(h.due, now+freshHold)
	}
	if qp.held == 0 {
		qp.hold, h.qps = h, append(h.qps, qp)
	}
	qp.keepNewest(qp.held + 1)
}

// keepNewest lets all but the newest n requests begin.
func (qp *QP) keepNewest(n int) {
	qp.held = n
	inside.Of(qp.qp).Hold(n)
}

// spend brings patience up to date. A process that was stopped owes nothing for that.
func (p *Program) spend(waited, now time.Duration) {
	p.patience = min(max(p.patience+(now-p.since)/regrowth-waited, -fullPatience), fullPatience)
	p.since = now
}

// A Wait says that a thread has found a CQ empty, or is going to sleep.
type Wait struct {
	Thread   uint32
	Asleep   bool // so the thread will not ask again
	Outdated bool // a completion has come since
}

// Waiting releases what a thread is waiting for.
func (p *Program) Waiting(w Wait, now time.Duration) {
	h := p.holdOf(w.Thread)
	if h == nil {
		return
	}
	if !w.Asleep && h.doubts > 0 {
		h.doubts--
		return
	}
	if !h.rationing {
		h.since = now
	}
	if p.spend(now-h.since, now); h.fresh == 0 && p.patience <= fullPatience/2 {
		p.end(h)
		return
	}
	h.rationing, h.since = true, now
	h.qps = slices.DeleteFunc(h.qps, func(qp *QP) bool {
		if qp.trim(qp.qp.Unfinished()); !h.keeps(qp) {
			return true
		}
		if qp.held == qp.requests.Len() && !w.Outdated {
			qp.releaseOneCompletion()
			if h.fresh = max(h.fresh-1, 0); h.fresh > 0 {
				h.doubts = doubtedPolls
			}
		}
		if qp.held < qp.requests.Len() { // the thread waits for the network, and not for the hold
			h.due = now + max(p.patience/2, freshHold)
		}
		return qp.held == 0
	})
	if len(h.qps) == 0 {
		p.end(h)
	}
}

// releaseOneCompletion lets requests begin, up to the first that is signaled. All must be held.
func (qp *QP) releaseOneCompletion() {
	n := qp.held
	for r := range qp.pending() {
		if n--; r.signaled {
			break
		}
	}
	qp.keepNewest(n)
}

// Expire releases the requests that were due at a time, which may lie before now.
func (p *Program) Expire(due, now time.Duration) {
	for _, h := range slices.Clone(p.holds) {
		if h.due <= due {
			if slices.ContainsFunc(h.qps, h.keeps) {
				p.spend(now-h.since, now)
			}
			p.end(h)
		}
	}
}

func (p *Program) end(h *hold) {
	for _, qp := range h.qps {
		if h.keeps(qp) {
			qp.keepNewest(0)
		}
	}
	p.holds = slices.DeleteFunc(p.holds, func(other *hold) bool { return other == h })
}

// HandOver follows the closing of a region. A thread that leaves its completions to another is never seen
// to wait, and one that tears down may count on its last requests being long done. So the requests of such
// a thread go. HandOver returns the QPs among them that the program can afford to wait for.
func (p *Program) HandOver(closing func(thread uint32) bool) (awaited []*QP) {
	for _, h := range slices.Clone(p.holds) {
		if h.delegated && closing(h.thread) {
			if h.fresh > 0 {
				awaited = append(awaited, h.qps...)
			}
			p.end(h)
		}
	}
	return awaited
}

// Release lets every request go, and reports whether any may have been held.
func (p *Program) Release() (released bool) {
	for released = len(p.holds) > 0; len(p.holds) > 0; {
		p.end(p.holds[0])
	}
	return released
}

// Release comes before a call that may end the QP's connection. It lets the requests of both ends go, as they
// would have gone without the checker, and reports whether any were held.
func (qp *QP) Release() (released bool) {
	for _, end := range []*QP{qp, qp.peer()} {
		if end != nil && end.held > 0 {
			end.keepNewest(0)
			released = true
		}
	}
	return released
}
