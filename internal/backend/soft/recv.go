package soft

import (
	"cmp"
	"syscall"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/roce"
)

// A recvQueue holds the receives of a QP or an SRQ.
type recvQueue struct {
	requests     ring.Ring[roce.RecvRequest]
	depth, spans int
}

func (q *recvQueue) check(p *profile.Profile, depth, spans profile.Figure) error {
	return cmp.Or(
		refusal.InRange("the receive queue's depth", q.depth, 1, p.Int(depth)),
		refusal.InRange("the number of spans in a receive", q.spans, 1, p.Int(spans)),
	)
}

func (q *recvQueue) post(requests []roce.RecvRequest) (int, error) {
	for i := range requests {
		switch r := &requests[i]; {
		case len(r.Spans) > q.spans:
			return i, refusal.Invalid("post receive: it has %d spans, but the queue was made for at most %d", len(r.Spans), q.spans)
		case q.Len() == q.depth:
			return i, refusal.New(syscall.ENOMEM, "post receive: the queue of %d is full", q.depth)
		default:
			copyRecv(q.requests.Push(), r)
		}
	}
	return len(requests), nil
}

func copyRecv(to, from *roce.RecvRequest) {
	*to = roce.RecvRequest{ID: from.ID, Spans: append(to.Spans[:0], from.Spans...)}
}

func (q *recvQueue) Len() int { return q.requests.Len() }

func (q *recvQueue) Take(r *roce.RecvRequest) bool {
	if q.Len() == 0 {
		return false
	}
	copyRecv(r, q.requests.Front())
	q.requests.Pop()
	return true
}

type engineSRQ struct {
	engineObject
	queue recvQueue
	srq   *roce.SRQ
}

func (p *enginePD) CreateSRQ(depth, spans int) (backend.SRQ, error) {
	s := &engineSRQ{engineObject: p.child(), queue: recvQueue{depth: depth, spans: spans}}
	if err := p.lock(); err != nil {
		return nil, err
	}
	defer p.unlock()
	e := p.engine
	if err := cmp.Or(e.room(profile.SRQs, "SRQs", e.srqs), s.queue.check(e.profile, profile.SRQDepth, profile.SRQSpans)); err != nil {
		return nil, err
	}
	e.srqs++
	s.srq = p.pd.CreateSRQ(&s.queue, func() { s.engine.raise(backend.Event{Kind: roce.EventSRQLimit, SRQ: s}) })
	return s, nil
}

func (s *engineSRQ) PostRecv(requests []roce.RecvRequest) (int, error) {
	if err := s.lock(); err != nil {
		return 0, err
	}
	defer s.unlock()
	return s.queue.post(requests)
}

func (s *engineSRQ) SetLimit(limit int) error {
	if err := refusal.InRange("the SRQ's limit", limit, 0, s.queue.depth); err != nil {
		return err
	}
	return s.do(func() error { s.srq.SetLimit(limit); return nil })
}

func (s *engineSRQ) Limit() (limit int, err error) {
	err = s.do(func() error { limit = s.srq.Limit(); return nil })
	return limit, err
}

func (s *engineSRQ) Close() error { return s.close(uncounting(&s.engine.srqs, s.srq.Close)) }
