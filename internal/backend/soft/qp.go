package soft

import (
	"net/netip"
	"syscall"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/check"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/roce"
)

type engineQP struct {
	engineObject
	config     backend.QPConfig
	qp         *roce.QP
	receives   recvQueue
	send, recv cqFeed
	// slots counts the places in use in the send queue. As on an adapter, one is free
	// only when a completion that covers it has been polled. A reset starts a new count.
	slots *int
	// onFirstPacket, if set, takes the place of the event that a request has reached the QP in RTR.
	onFirstPacket func()
	watch
	checked *check.QP
}

func (p *enginePD) CreateQP(config backend.QPConfig) (backend.QP, error) {
	if err := p.lock(); err != nil {
		return nil, err
	}
	defer p.unlock()
	q := &engineQP{engineObject: p.child(), config: config, slots: new(int)}
	q.receives = recvQueue{depth: config.RecvDepth, spans: config.RecvSpans}
	c := roce.QPConfig{
		Number: config.Number, Transport: config.Transport, SendDepth: config.SendDepth, SendSpans: config.SendSpans, MaxInline: config.MaxInline,
		SendSink: &q.send, RecvSink: &q.recv, Receives: &q.receives,
		OnEvent: q.raise,
	}
	inside.Of(&c).OnDeparture = p.engine.inspector.departures(q)
	if !q.feed(&q.send, config.SendCQ) || !q.feed(&q.recv, config.RecvCQ) {
		return nil, backend.Foreign("CQ")
	}
	err := q.receives.check(p.engine.profile, profile.QueueDepth, profile.Spans)
	if config.SRQ != nil {
		srq, ok := config.SRQ.(*engineSRQ)
		if !ok || srq.engine != q.engine {
			return nil, backend.Foreign("SRQ")
		}
		c.SRQ = srq.srq
	}
	if err == nil {
		q.qp, err = p.pd.CreateQP(c)
	}
	if err != nil {
		return nil, err
	}
	q.send.cq.senders[q] = struct{}{}
	q.send.cq.users++
	q.recv.cq.users++
	p.engine.inspector.createdQP(q)
	return q, nil
}

func (q *engineQP) raise(kind roce.EventKind) {
	if kind == roce.EventCommEstablished && q.onFirstPacket != nil {
		q.onFirstPacket()
		return
	}
	q.suspect(roce.Flushed)
	q.engine.raise(backend.Event{Kind: kind, QP: q, Why: q.qp.Why()})
}

func (q *engineQP) feed(f *cqFeed, into backend.CQ) bool {
	cq, ok := into.(*engineCQ)
	*f = cqFeed{cq, q}
	return ok && cq.engine == q.engine && !cq.closed
}

func (q *engineQP) Number() uint32           { return q.qp.Number() }
func (q *engineQP) Config() backend.QPConfig { return q.config }

func (q *engineQP) Modify(attr roce.QPAttr, mask roce.AttrMask) error {
	return q.do(func() error { return q.modify(attr, mask) })
}

// modify needs the lock.
func (q *engineQP) modify(attr roce.QPAttr, mask roce.AttrMask) error {
	q.engine.inspector.changingQP(q)
	err := q.qp.Modify(attr, mask)
	if err == nil {
		q.engine.inspector.modifiedQP(q, &attr, mask)
	}
	if err == nil && q.qp.State() == roce.StateReset {
		q.purgeIf(profile.ResetPurges)
	}
	if q.qp.State() == roce.StateReset {
		q.slots = new(int)
	}
	if q.qp.State() != roce.StateError {
		q.status = roce.Success
	}
	q.suspect(roce.Flushed)
	return err
}

// purgeIf removes the QP's completions from its CQs, if the device has the habit.
func (q *engineQP) purgeIf(habit profile.Figure) {
	if q.engine.profile.Has(habit) {
		q.send.cq.purge(q.Number())
		q.recv.cq.purge(q.Number())
	}
}

func (q *engineQP) Query() (attr roce.QPAttr, err error) {
	err = q.do(func() error { attr = q.qp.Query(); return nil })
	return attr, err
}

func (q *engineQP) PostSend(requests []backend.SendRequest) (n int, err error) {
	if err := q.lock(); err != nil {
		return 0, err
	}
	defer q.unlock()
	// A busy QP has a step coming anyway, and that will send more with one system call.
	idle := q.qp.Unfinished() == 0
	for n < len(requests) && err == nil {
		if err = q.post(&requests[n]); err == nil {
			n++
		}
	}
	if idle && n > 0 {
		q.engine.nic.SendNow()
	}
	return n, err
}

func (q *engineQP) post(r *backend.SendRequest) error {
	if *q.slots >= q.config.SendDepth {
		return refusal.New(syscall.ENOMEM, "post %v to QP %#06x: its send queue of %d is full: a place is free only once a completion has been polled for it or for a later request",
			r.Op, q.Number(), q.config.SendDepth)
	}
	if r.Dest != nil {
		ah, ok := r.Dest.(*engineAH)
		if !ok || ah.engine != q.engine {
			return backend.Foreign("address handle")
		}
		r.AH = ah.ah
	}
	err := q.qp.PostSend(&r.SendRequest)
	if err == nil {
		*q.slots++
		q.engine.inspector.posted(q, &r.SendRequest)
	}
	return err
}

func (q *engineQP) PostRecv(requests []roce.RecvRequest) (int, error) {
	if err := q.lock(); err != nil {
		return 0, err
	}
	defer q.unlock()
	switch {
	case q.config.SRQ != nil:
		return 0, refusal.Invalid("post receive to QP %#06x: it takes its receives from an SRQ: post there", q.Number())
	case q.qp.State() == roce.StateReset:
		return 0, refusal.Invalid("post receive to QP %#06x: it is in RESET: call Init or Connect first", q.Number())
	}
	defer q.qp.FlushReceives()
	return q.receives.post(requests)
}

func (q *engineQP) Attach(group netip.Addr) error {
	return q.do(func() error { return q.engine.nic.Attach(q.qp, group) })
}

func (q *engineQP) Detach(group netip.Addr) error {
	return q.do(func() error { return q.engine.nic.Detach(q.qp, group) })
}

func (q *engineQP) Counters() (roce.Counters, error) {
	q.engine.nic.Lock()
	defer q.engine.nic.Unlock()
	return q.qp.Counters(), nil
}

func (q *engineQP) Close() error {
	return q.close(func() error {
		q.engine.inspector.changingQP(q)
		err := q.qp.Close()
		if err == nil {
			q.engine.inspector.closedQP(q)
			q.suspect(roce.Flushed)
			q.purgeIf(profile.DestroyPurges)
			delete(q.send.cq.senders, q)
			q.send.cq.users--
			q.recv.cq.users--
		}
		return err
	})
}
