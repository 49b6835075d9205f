package verbs

import (
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// A translator turns requests into the back end's form, in memory that is used again.
type translator struct {
	sends []backend.SendRequest
	recvs []roce.RecvRequest
	spans []roce.Span
	data  []byte
}

// translators are shared by all QPs, so that an idle one holds no such memory.
var translators = sync.Pool{New: func() any { return new(translator) }}

func newTranslator() *translator {
	t := translators.Get().(*translator)
	t.sends, t.recvs, t.spans, t.data = t.sends[:0], t.recvs[:0], t.spans[:0], t.data[:0]
	return t
}

// PostSend queues requests in order, and returns how many it took. If that is
// not all, the error is about the next: ENOMEM when the queue is full.
func (qp *QP) PostSend(requests ...SendRequest) (int, error) {
	t := newTranslator()
	defer translators.Put(t)
	var refused error
	for i := 0; i < len(requests) && refused == nil; i++ {
		t.sends = append(t.sends, backend.SendRequest{})
		if err := t.send(&t.sends[i], &requests[i]); err != nil {
			t.sends, refused = t.sends[:i], fmt.Errorf("post %v to QP %#06x: %w", requests[i].op, qp.number, err)
		}
	}
	n, err := qp.backend.PostSend(t.sends)
	if err == nil {
		err = refused
	}
	return n, err
}

// PostRecv queues receives as [QP.PostSend] does requests. The QP must have left RESET.
func (qp *QP) PostRecv(requests ...RecvRequest) (int, error) { return postRecv(qp.backend, requests) }

type recvPoster interface {
	PostRecv([]roce.RecvRequest) (int, error)
}

func postRecv(queue recvPoster, requests []RecvRequest) (int, error) {
	t := newTranslator()
	defer translators.Put(t)
	var refused error
	for i := range requests {
		r := &requests[i]
		spans, data, err := t.gather(&r.span, r.more)
		if err == nil && len(data) > 0 {
			err = refusal.Invalid("a receive needs registered memory, so it cannot be inline")
		}
		if err != nil {
			refused = fmt.Errorf("post receive: %w", err)
			break
		}
		t.recvs = append(t.recvs, roce.RecvRequest{ID: r.id, Spans: spans})
	}
	n, err := queue.PostRecv(t.recvs)
	if err == nil {
		err = refused
	}
	return n, err
}

func (t *translator) send(to *backend.SendRequest, r *SendRequest) (err error) {
	if r.misuse != 0 {
		return refusal.Invalid("%s", misuses[r.misuse])
	}
	to.ID, to.Op, to.Flags = r.id, r.op, r.flags^roce.Signaled
	to.Imm, to.Invalidate = r.imm, r.imm
	to.RemoteAddr, to.RemoteKey, to.Compare, to.SwapAdd = r.remote.Addr, r.remote.Key, r.compare, r.operand
	if r.ah != nil {
		if qpn := r.remote.Addr; qpn > wire.MulticastQPN {
			return refusal.Invalid("its destination is QP %#06x, but a QP number has 24 bits", qpn)
		}
		to.Dest, to.DestQPN, to.QKey = r.ah.backend, uint32(r.remote.Addr), r.remote.Key
	}
	switch r.op {
	case roce.RequestBind:
		return bind(to, r)
	case roce.RequestFlush:
		how := Access(r.imm)
		if how == 0 || how&^(FlushGlobal|FlushPersistent) != 0 {
			return refusal.Invalid("a flush is FlushGlobal, FlushPersistent or both")
		}
		to.FlushLength, to.FlushSelectivity, to.FlushPlacement = uint32(r.operand), uint8(r.compare), uint8(how/FlushGlobal)
	case roce.RequestAtomicWrite:
		start := len(t.data)
		t.data = binary.NativeEndian.AppendUint64(t.data, r.operand)
		to.Data = t.data[start:]
	default:
		if to.Spans, to.Data, err = t.gather(&r.span, r.more); len(to.Data) > 0 {
			to.Flags |= roce.Inline
		}
	}
	return err
}

func bind(to *backend.SendRequest, r *SendRequest) error {
	s := &r.span
	to.Window = r.window.backend
	to.Bind = roce.Bind{Window: r.window.key, Tag: uint8(r.remote.Key), Access: roce.Access(r.operand)}
	switch {
	case s.from < 0 || s.Len() < 0 || s.mr == nil && s.Len() > 0:
		return refusal.Invalid("a window needs a span of a region")
	case s.mr != nil:
		to.Region = s.mr.backend
		to.Bind.Region, to.Bind.Addr, to.Bind.Length = s.mr.lkey, s.mr.Remote(s.from).Addr, uint64(s.Len())
	}
	return nil
}

// gather returns a request's spans or, if they are inline, its data.
func (t *translator) gather(first *Span, more []Span) (spans []roce.Span, data []byte, err error) {
	firstSpan, firstByte := len(t.spans), len(t.data)
	err = t.add(first)
	for i := 0; i < len(more) && err == nil; i++ {
		err = t.add(&more[i])
	}
	spans, data = t.spans[firstSpan:], t.data[firstByte:]
	if len(spans) > 0 && len(data) > 0 {
		err = refusal.Invalid("its spans must be all inline or all registered")
	}
	return spans, data, err
}

func (t *translator) add(s *Span) error {
	switch n := int64(s.Len()); {
	case s.from < 0 || n < 0 || n > roce.MaxMessage:
		return refusal.Invalid("a span from %d to %d is negative or longer than 2 GiB", s.from, s.to)
	case n == 0: // to an adapter, a length of 0 would mean 2 GiB
	case s.mr != nil:
		t.spans = append(t.spans, roce.Span{Addr: s.mr.iova + uint64(s.from), Length: uint32(n), Key: s.mr.lkey})
	case s.inline == nil:
		return refusal.Invalid("the span's region is nil: check the error of Register")
	case n > roce.MaxInline:
		return refusal.Invalid("%d bytes are too many to be inline: register them", n)
	default:
		t.data = append(t.data, s.inline...)
	}
	return nil
}
