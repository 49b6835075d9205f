package conformance

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// Work is a request for the device's send queue. The zero value is an empty SEND.
type Work struct {
	Op     verbs.Op
	Local  Buffer
	More   []Buffer // further spans to gather from or scatter to
	Inline []byte   // in place of Local
	Remote verbs.Remote

	Imm        uint32 // a SEND or WRITE carries it if it is not 0, or with HasImm
	HasImm     bool
	Invalidate uint32 // if not 0, the key that a SEND or OpInvalidate invalidates
	Operand    uint64 // what an atomic adds, swaps or writes, or the length of a FLUSH
	Compare    uint64

	Window *Window      // to bind to Local
	Access verbs.Access // of that window, or the kind of FLUSH

	QKey  uint32     // of a datagram; the default is the QP's
	Group netip.Addr // a datagram goes to this multicast group, and not to the peer

	Fenced, Solicited, Unsignaled bool

	localKey *uint32 // in place of the key of Local's region
}

// Posted is a request that the device has taken.
type Posted struct {
	t      *T
	id     uint64
	op     verbs.Op
	qp     *QP // nil for a receive of an SRQ
	spans  []Buffer
	remote verbs.Remote

	finished bool // its completion has come
}

// Post gives work to the send queue.
func (qp *QP) Post(w Work) *Posted {
	qp.needsToPost(&w)
	p, work := qp.t.newPosted(qp, w.Op, append([]Buffer{w.Local}, w.More...))
	work.Inline, work.Access = w.Inline, protocol.Access(w.Access)
	work.Operand, work.Compare = protocol.Uint64(w.Operand), protocol.Uint64(w.Compare)
	work.Fenced, work.Solicited, work.Unsignaled = w.Fenced, w.Solicited, w.Unsignaled
	if !slices.Contains([]verbs.Op{verbs.OpSend, verbs.OpBind, verbs.OpInvalidate}, w.Op) {
		work.Remote = &protocol.Remote{Addr: protocol.Uint64(w.Remote.Addr), Key: w.Remote.Key}
	}
	if w.HasImm || w.Imm != 0 {
		work.Imm = &w.Imm
	}
	if w.Invalidate != 0 || w.Op == verbs.OpInvalidate {
		work.Invalidate = &w.Invalidate
	}
	if w.Window != nil {
		work.Window = w.Window.handle
	}
	if w.localKey != nil {
		work.Spans[0].Key = w.localKey
	}
	if qp.transport == wire.UD {
		work.To = qp.destination(&w)
	}
	qp.note(atAgent, "post %v", p)
	p.remote = remoteOf(qp.t.call(protocol.Call{Verb: protocol.VerbPostSend, Object: qp.handle, Work: work}).Remote)
	return p
}

func (qp *QP) destination(w *Work) *protocol.Destination {
	to := &protocol.Destination{Path: protocol.Path(qp.setup.Path), QPN: qp.setup.DestQPN, QKey: cmp.Or(w.QKey, qp.setup.QKey)}
	if w.Group.IsValid() {
		qp.t.Needs(protocol.HasMulticast)
		to.Path.Dst, to.QPN = w.Group, wire.MulticastQPN
		if err := qp.t.target.link.Join(w.Group); err != nil {
			qp.t.Skipf("the peer cannot hear multicast: %v", err)
		}
		qp.t.groups = append(qp.t.groups, w.Group)
	}
	return to
}

// PostRecv gives the QP a receive that fills the buffers in turn.
func (qp *QP) PostRecv(buffers ...Buffer) *Posted { return qp.t.postRecv(qp, qp.handle, buffers) }

func (t *T) postRecv(qp *QP, queue protocol.Handle, buffers []Buffer) *Posted {
	if !t.takesReceives() {
		t.Needs(protocol.CanServeSend)
	}
	p, work := t.newPosted(qp, verbs.OpRecv, buffers)
	t.note(atAgent, "post %v", p)
	t.call(protocol.Call{Verb: protocol.VerbPostRecv, Object: queue, Work: work})
	return p
}

func (t *T) newPosted(qp *QP, op verbs.Op, buffers []Buffer) (*Posted, *protocol.Work) {
	p := &Posted{t: t, id: uint64(len(t.posted) + 1), op: op, qp: qp}
	t.posted = append(t.posted, p)
	work := &protocol.Work{ID: int(p.id), Op: protocol.Op(op)}
	for _, b := range buffers {
		if b.region != nil {
			p.spans = append(p.spans, b)
			work.Spans = append(work.Spans, protocol.Span{Region: b.region.handle, Offset: b.from, Length: b.Len()})
		}
	}
	t.needsRoomFor(p)
	return p, work
}

// String names the request, as the ladder does.
func (p *Posted) String() string { return fmt.Sprintf("%v #%d", p.op, p.id) }

// Remote returns how the peer reaches the window that this request binds.
func (p *Posted) Remote() verbs.Remote { return p.remote }

// Completes requires the next completion of the request's queue to be its own,
// with one of the statuses. After a failure, what it could write to is undefined.
func (p *Posted) Completes(statuses ...verbs.Status) verbs.Completion {
	var names []string
	for _, s := range statuses {
		names = append(names, s.Error())
	}
	return p.await("complete with "+strings.Join(names, " or "), func(s verbs.Status) bool { return slices.Contains(statuses, s) })
}

// Fails is [Posted.Completes] with any status but success.
func (p *Posted) Fails() verbs.Completion {
	return p.await("fail", func(s verbs.Status) bool { return s != verbs.Success })
}

func (p *Posted) await(outcome string, suits func(verbs.Status) bool) verbs.Completion {
	t, expected := p.t, fmt.Sprintf("expected %v to %s", p, outcome)
	find := func() int { return slices.IndexFunc(t.completions, p.sharesQueue) }
	t.Require(t.await(func() bool { return find() >= 0 || t.poll() && find() >= 0 }), "%s, saw nothing", expected)
	i := find()
	c := t.completions[i]
	t.completions = slices.Delete(t.completions, i, i+1)
	t.Require(c.ID == p.id && suits(c.Status), "%s, saw %s", expected, t.describeCompletion(c))
	t.Require(p.qp == nil || c.QPN == p.qp.number, "%v completed with the number of another QP", p)
	if c.Status != verbs.Success {
		p.undefine()
	} else if c.Op != p.op && (p.op != verbs.OpRecv || c.Op != verbs.OpRecvWrite) {
		t.Failf("%v completed as a %v", p, c.Op)
	}
	return c
}

// sharesQueue reports whether a completion is ordered with this request's. Those of an SRQ are not.
func (p *Posted) sharesQueue(c verbs.Completion) bool { return p.inQueueWith(p.t.postedAs(c.ID)) }

func (p *Posted) inQueueWith(other *Posted) bool {
	return other == p || other != nil && p.qp != nil && other.qp == p.qp && (other.op == verbs.OpRecv) == (p.op == verbs.OpRecv)
}

func (p *Posted) undefine() {
	if slices.Contains([]verbs.Op{verbs.OpRecv, verbs.OpRead, verbs.OpFetchAdd, verbs.OpCompareSwap}, p.op) {
		for _, b := range p.spans {
			b.Undefine()
		}
	}
}

// Succeeds is [Posted.Completes] with success.
func (p *Posted) Succeeds() verbs.Completion { return p.Completes(verbs.Success) }

// Receives requires a receive, a READ or an atomic to succeed, with data in its
// buffers by then. A datagram's data follows [verbs.GRHLen] bytes that may be anything.
func (p *Posted) Receives(data []byte) verbs.Completion {
	c := p.Succeeds()
	skip := 0
	if slices.ContainsFunc(p.t.qps, func(qp *QP) bool { return qp.number == c.QPN && qp.transport == wire.UD }) {
		skip = verbs.GRHLen
	}
	if p.op == verbs.OpRecv {
		p.t.Require(c.Op == verbs.OpRecv, "%v completed as a %v", p, c.Op)
		p.t.Require(c.Len == skip+len(data), "expected %v to report %d bytes, saw %d", p, skip+len(data), c.Len)
	}
	for _, b := range p.spans {
		header := min(skip, b.Len())
		n := min(len(data), b.Len()-header)
		b.Slice(0, header).Undefine()
		b.Slice(header, b.Len()).define(data[:n])
		skip, data = skip-header, data[n:]
		b.check()
	}
	p.t.Require(len(data) == 0, "the case expects %d bytes more than the buffers of %v hold", len(data), p)
	return c
}

// Pending requires that the request has not completed, once the device has had its time.
func (p *Posted) Pending() {
	p.t.quiet()
	p.t.poll()
	for _, c := range p.t.completions {
		p.t.Require(c.ID != p.id, "expected %v to be pending, saw %s", p, p.t.describeCompletion(c))
	}
}

func (t *T) postedAs(id uint64) *Posted {
	if id == 0 || id > uint64(len(t.posted)) {
		return nil
	}
	return t.posted[id-1]
}

func (t *T) describeCompletion(c verbs.Completion) string {
	if p := t.postedAs(c.ID); p != nil {
		return fmt.Sprintf("%v complete with %v", p, c.Status)
	}
	return fmt.Sprintf("the unknown request %d complete with %v", c.ID, c.Status)
}
