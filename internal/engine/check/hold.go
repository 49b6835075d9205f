package check

import (
	"sync/atomic"
	"time"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/wire"
)

const (
	// A program's patience is spent by the time that it waits for held requests, and grows back by
	// a quarter of the time that passes. So holding slows no program by more than a third.
	fullPatience = 40 * time.Millisecond
	regrowth     = 4
	shortestHold = 500 * time.Microsecond

	// The first few requests from each place in the program are held even when patience has run out.
	freshPosts = 2
	freshHold  = 2 * time.Millisecond
)

// A Program holds back the requests of one process, so that a mistake after a post always comes
// before the delivery.
//
// Requests go when the program finds a CQ empty, which costs it nothing, or else after a while. While
// patience is ample, each empty poll releases a QP's requests only up to the next signaled one.
type Program struct {
	// WriteCount, if set, is given the number of the device's writes to the program's memory after each.
	WriteCount *atomic.Uint32

	checker *Checker
	holds   bool
	waiting []*QP // those that may have held requests
	posts   map[*diag.Stack]int

	writes     ring.Ring[write]
	writeCount uint32

	rationing  bool // the program is waiting, and some requests are still held
	patience   time.Duration
	since, due time.Duration // when patience was last brought up to date, and when the requests go anyway
}

// NewProgram returns the state of one process. In virtual time nothing leaves before the program
// waits, so there is no need to hold.
func (c *Checker) NewProgram(holds bool) *Program {
	return &Program{checker: c, holds: holds, posts: map[*diag.Stack]int{}, patience: fullPatience, due: wire.Never}
}

// Due returns when [Program.Expire] must be called, or [wire.Never] if nothing is held.
func (p *Program) Due() time.Duration { return p.due }

// Patient reports whether the program can afford to wait beyond the time that is due.
func (p *Program) Patient() bool { return p.patience > fullPatience/8 }

// hold follows the post of a QP's newest request.
func (p *Program) hold(qp *QP, place *diag.Stack, now time.Duration) {
	if !p.holds {
		return
	}
	if p.due == wire.Never {
		p.account(now, false)
		allowance := p.patience / 2
		if p.posts[place] < freshPosts {
			p.posts[place]++
			allowance = max(allowance, freshHold)
		}
		if allowance < shortestHold {
			return
		}
		p.due = now + allowance
	}
	if qp.held == 0 {
		p.waiting = append(p.waiting, qp)
	}
	qp.release(qp.held + 1)
}

// release lets all but the newest n requests begin.
func (qp *QP) release(n int) {
	qp.held = n
	qp.qp.Hold(n)
}

func (p *Program) account(now time.Duration, waited bool) {
	passed := now - p.since
	if waited {
		p.patience -= passed
	}
	p.patience, p.since = min(p.patience+passed/regrowth, fullPatience), now
}

// Idle says that the program has found a CQ empty. Current is false if a completion has come since.
func (p *Program) Idle(now time.Duration, current bool) {
	if p.due == wire.Never {
		return
	}
	if p.account(now, p.rationing); p.patience <= fullPatience/2 {
		p.Release()
		return
	}
	still := p.waiting[:0]
	for _, qp := range p.waiting {
		if qp.trim(qp.qp.Unfinished()); current && qp.held > 0 && qp.held == qp.requests.Len() {
			n := qp.held
			for r := range qp.pending() {
				if n--; r.signaled {
					break
				}
			}
			qp.release(n)
		}
		if qp.held > 0 {
			still = append(still, qp)
		}
	}
	p.waiting, p.rationing, p.due = still, true, now+p.patience/2
	if len(still) == 0 {
		p.Release()
	}
}

// Expire releases the requests if they are due.
func (p *Program) Expire(now time.Duration) {
	if now >= p.due {
		p.account(now, true)
		p.patience = max(p.patience, -fullPatience) // a process that was stopped owes nothing for that
		p.Release()
	}
}

// Release lets every request go.
func (p *Program) Release() {
	for _, qp := range p.waiting {
		if qp.held > 0 {
			qp.release(0)
		}
	}
	p.waiting, p.rationing, p.due = p.waiting[:0], false, wire.Never
}
