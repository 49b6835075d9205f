package agent

import (
	"errors"
	"fmt"
	"io"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/verbs"
)

// spans returns at least one span.
func (a *Agent) spans(w *protocol.Work) ([]verbs.Span, error) {
	if len(w.Spans) == 0 {
		if len(w.Inline) > 0 {
			return []verbs.Span{verbs.Inline(w.Inline)}, nil
		}
		return []verbs.Span{{}}, nil
	}
	var spans []verbs.Span
	for _, s := range w.Spans {
		mr, err := find[*region](a, s.Region)
		if err != nil {
			return nil, err
		}
		span := mr.Slice(s.Offset, s.Offset+s.Length)
		if s.Key != nil {
			span = inside.Of(a.device).WithLocalKey(span, *s.Key)
		}
		spans = append(spans, span)
	}
	return spans, nil
}

func (a *Agent) postRecv(object io.Closer, c *protocol.Call, _ *protocol.Reply) error {
	queue, ok := object.(interface {
		PostRecv(...verbs.RecvRequest) (int, error)
	})
	switch {
	case !ok:
		return errors.New("only a QP or an SRQ takes receives")
	case c.Work == nil:
		return missing("work")
	}
	spans, err := a.spans(c.Work)
	if err == nil {
		_, err = queue.PostRecv(verbs.Recv(spans[0]).WithSpans(spans[1:]...).WithID(uint64(c.Work.ID)))
	}
	return err
}

func (a *Agent) postSend(qp *verbs.QP, c *protocol.Call, r *protocol.Reply) error {
	w := c.Work
	if w == nil {
		return missing("work")
	}
	request, err := a.request(w, r)
	if err != nil {
		return err
	}
	if w.Imm != nil {
		request = request.WithImm(*w.Imm)
	}
	if w.Fenced {
		request = request.Fenced()
	}
	if w.Solicited {
		request = request.Solicited()
	}
	if w.Unsignaled {
		request = request.Unsignaled()
	}
	if w.To != nil {
		ah, err := a.pd.CreateAH(verbs.Path(w.To.Path))
		if err != nil {
			return err
		}
		a.keep(ah)
		request = request.To(ah, w.To.QPN, w.To.QKey)
	}
	_, err = qp.PostSend(request.WithID(uint64(w.ID)))
	return err
}

func (a *Agent) request(w *protocol.Work, r *protocol.Reply) (request verbs.SendRequest, err error) {
	spans, err := a.spans(w)
	if err != nil {
		return request, err
	}
	var far verbs.Remote
	if w.Remote != nil {
		far = verbs.Remote{Addr: uint64(w.Remote.Addr), Key: w.Remote.Key}
	}
	switch first, op := spans[0], verbs.Op(w.Op); op {
	case verbs.OpSend:
		if request = verbs.Send(first); w.Invalidate != nil {
			request = request.WithInvalidate(*w.Invalidate)
		}
	case verbs.OpWrite:
		request = verbs.Write(first, far)
	case verbs.OpRead:
		request = verbs.Read(first, far)
	case verbs.OpCompareSwap:
		request = verbs.CompareSwap(first, far, uint64(w.Compare), uint64(w.Operand))
	case verbs.OpFetchAdd:
		request = verbs.FetchAdd(first, far, uint64(w.Operand))
	case verbs.OpAtomicWrite:
		request = verbs.AtomicWrite(uint64(w.Operand), far)
	case verbs.OpFlush:
		request = verbs.Flush(far, uint32(w.Operand), verbs.Access(w.Access))
	case verbs.OpInvalidate:
		if w.Invalidate == nil {
			return request, missing("invalidate")
		}
		request = verbs.Invalidate(*w.Invalidate)
	case verbs.OpBind:
		mw, err := find[*verbs.MW](a, w.Window)
		if err != nil {
			return request, err
		}
		request, far = mw.Bind(first, verbs.Access(w.Access))
		r.Remote = remote(far)
	default:
		return request, fmt.Errorf("%v is no work for a send queue", op)
	}
	return request.WithSpans(spans[1:]...), nil
}
