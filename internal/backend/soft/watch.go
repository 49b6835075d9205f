package soft

import (
	"cmp"

	"github.com/softrdma/softrdma/roce"
)

// A watch is the part of a QP that makes it a [backend.Watchable].
type watch struct {
	watchers  map[*watcher]struct{}
	status    roce.Status // of the first request that failed by its own fault
	suspected bool        // the QP is among the engine's suspects
}

type watcher struct{ failed func(roce.Status, string) }

func (q *engineQP) Watch(failed func(status roce.Status, why string)) (stop func()) {
	w := &watcher{failed}
	_ = q.do(func() error { // a closed QP fails no more
		if q.watchers == nil {
			q.watchers = make(map[*watcher]struct{})
		}
		q.watchers[w] = struct{}{}
		q.suspect(roce.Flushed)
		return nil
	})
	return func() { _ = q.do(func() error { delete(q.watchers, w); return nil }) }
}

// suspect takes a sign that the QP may be going out of use, which is certain only after the next commit.
func (q *engineQP) suspect(status roce.Status) {
	if status != roce.Flushed {
		q.status = cmp.Or(q.status, status)
	}
	if len(q.watchers) > 0 && !q.suspected {
		q.suspected, q.engine.suspects = true, append(q.engine.suspects, q)
	}
}

func (e *Engine) reviewSuspects() {
	for _, q := range e.suspects {
		q.suspected = false
		why := q.qp.Why()
		switch state := q.qp.State(); {
		case q.closed:
			why = "the application closed the QP"
		case state == roce.StateReset:
			why = "the application moved the QP to RESET"
		case state != roce.StateError:
			continue
		}
		for w := range q.watchers {
			w.failed(cmp.Or(q.status, roce.Flushed), why)
		}
		q.watchers = nil
	}
	e.suspects = nil
}
