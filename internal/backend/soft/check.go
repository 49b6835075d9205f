package soft

import (
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/engine/check"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// An inspector feeds the checker with what a Go program does. Without the checker it is nil, and its
// methods do nothing. They need the lock, except where they say otherwise.
type inspector struct {
	*check.Program
	checker *check.Checker
	engine  *Engine
	stream  diag.Stream
	stacks  map[callers]*diag.Stack
	timer   *time.Timer
}

type callers [32]uintptr

// Check turns the checker on. It must come before any other call.
func (e *Engine) Check() {
	in := &inspector{engine: e, stacks: map[callers]*diag.Stack{}}
	in.checker = check.New(func(d diag.Diagnostic) { in.stream.Add(d) })
	in.Program = in.checker.NewProgram(e.nic.Link().Scheduler == nil)
	in.timer = time.AfterFunc(wire.Never, func() { in.idle(func(now time.Duration) { in.Expire(now, now) }) })
	e.inspector = in
}

// Findings returns what the checker has found, also once the device is closed.
func (e *Engine) Findings() []diag.Finding {
	if e.inspector == nil {
		return nil
	}
	return e.inspector.stream.Findings()
}

// stack returns the caller's stack, from its call into the Go API.
func (in *inspector) stack() *diag.Stack {
	var pcs callers
	n := runtime.Callers(2, pcs[:])
	if in.stacks[pcs] == nil {
		s := new(diag.Stack)
		for frames, more := runtime.CallersFrames(append([]uintptr{}, pcs[:n]...)), true; more; {
			var f runtime.Frame
			if f, more = frames.Next(); !strings.Contains(f.Function, "/internal/backend/") && !strings.HasPrefix(f.Function, "runtime.") {
				s.Frames = append(s.Frames, diag.Frame{Function: f.Function, File: f.File, Line: f.Line})
			}
		}
		in.stacks[pcs] = s
	}
	return in.stacks[pcs]
}

func (in *inspector) origin() check.Origin { return check.Origin{Stack: in.stack()} }

// register has the transport take a region's description, through the checker if there is one.
func (in *inspector) register(m *engineMR, spec roce.Region, take func(roce.Region) error) error {
	if in == nil {
		return take(spec)
	}
	in.closingRegion(m)
	checked := &check.Region{Region: spec, Made: in.origin()}
	if err := take(checked.Watched()); err != nil {
		return err
	}
	m.checked = checked
	in.AddRegion(checked, m.mr.Key())
	return nil
}

func (in *inspector) closingRegion(m *engineMR) {
	if in != nil && m.checked != nil && m.checked.Closing(in.stack()) {
		in.engine.nic.SendNow()
	}
}

func (in *inspector) closedRegion(m *engineMR) {
	if in != nil {
		m.checked.Remove()
	}
}

func (in *inspector) sizedCQ(cq *engineCQ) {
	if in != nil {
		if cq.checked.Size = cq.size; cq.checked.Made.Stack == nil {
			cq.checked.Made = in.origin()
		}
		in.checker.Asked("a CQ", profile.CQSize, uint64(cq.size), in.origin())
	}
}

// departures returns the transport's OnDeparture for a QP.
func (in *inspector) departures(q *engineQP) func(int, bool) {
	if in == nil {
		return nil
	}
	q.checked = new(check.QP)
	return q.checked.Departing
}

func (in *inspector) createdQP(q *engineQP) {
	if in == nil {
		return
	}
	c := &q.config
	*q.checked = check.QP{
		Made: in.origin(), SendCQ: &q.send.cq.checked, RecvCQ: &q.recv.cq.checked,
		SendDepth: c.SendDepth, SendSpans: c.SendSpans, MaxInline: c.MaxInline,
	}
	if srq, shared := c.SRQ.(*engineSRQ); shared {
		q.checked.SRQ, q.checked.SRQDepth = srq.srq, srq.queue.depth
	} else {
		q.checked.RecvDepth, q.checked.RecvSpans = c.RecvDepth, c.RecvSpans
	}
	in.AddQP(q.checked, q.qp)
}

// changingQP comes before a call that may end a QP's requests. Without the checker they would have left by now.
func (in *inspector) changingQP(q *engineQP) {
	if in != nil && q.checked.Release() {
		in.engine.nic.SendNow()
	}
}

// closing does the same for the whole device.
func (in *inspector) closing() {
	if in != nil && in.Release() {
		in.engine.nic.SendNow()
	}
}

func (in *inspector) modifiedQP(q *engineQP, attr *roce.QPAttr, mask roce.AttrMask) {
	if in != nil {
		q.checked.Modified(attr, mask, in.stack())
	}
}

func (in *inspector) closedQP(q *engineQP) {
	if in != nil {
		q.checked.Remove()
	}
}

func (in *inspector) posted(q *engineQP, r *roce.SendRequest) {
	if in != nil {
		now, before := in.engine.nic.Now(), in.Due()
		if q.checked.Posted(r, check.Post{Stack: in.stack()}, now); in.Due() != before {
			in.timer.Reset(in.Due() - now)
		}
	}
}

func (in *inspector) pushed(c *roce.Completion) {
	if in != nil && c.Op >= roce.OpRecv {
		in.checker.Arriving(c.QPN)
	}
}

// waiting says that the program has found nothing to do. It takes the lock itself.
func (in *inspector) waiting() { in.wait(check.Wait{}) }

// blocking says that the program is going to sleep. It takes the lock itself.
func (in *inspector) blocking() { in.wait(check.Wait{Asleep: true}) }

func (in *inspector) wait(w check.Wait) {
	if in != nil {
		in.idle(func(now time.Duration) { in.Waiting(w, now) })
	}
}

func (in *inspector) idle(release func(now time.Duration)) {
	n := in.engine.nic
	n.Lock()
	defer n.Unlock()
	if now := n.Now(); in.Due() != wire.Never {
		if release(now); in.Due() != wire.Never {
			in.timer.Reset(in.Due() - now)
		}
	}
}

func (in *inspector) armed(cq *engineCQ) {
	if in != nil {
		cq.armedAt = in.stack()
	}
}

// sleeping comes before a wait for a CQ's event. It takes the lock itself.
func (in *inspector) sleeping(cq *engineCQ) {
	if in == nil {
		return
	}
	in.blocking()
	in.engine.nic.Lock()
	defer in.engine.nic.Unlock()
	if cq.armed == armedForAll && cq.events == 0 && cq.entries.Len() > 0 {
		in.stream.Add(diag.Diagnostic{
			Kind:    diag.MissedWakeup,
			Message: fmt.Sprintf("the program sleeps on an armed CQ that already holds completions (%d): poll after arming", cq.entries.Len()),
			Events:  []diag.Event{{What: "The wait began", Stack: in.stack()}, {What: "The CQ was armed", Stack: cq.armedAt}},
		})
	}
}
