package agent

import (
	"errors"
	"fmt"
	"io"

	"github.com/softrdma/softrdma/verbs"
)

// spans returns at least one span.
func (a *Agent) spans(w *Work) ([]verbs.Span, error) {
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
		spans = append(spans, mr.Slice(s.From, s.To))
	}
	return spans, nil
}

func (a *Agent) postRecv(object io.Closer, c *Call, _ *Reply) error {
	queue, ok := object.(interface {
		PostRecv(...verbs.RecvRequest) (int, error)
	})
	if !ok {
		return errors.New("only a QP or an SRQ takes receives")
	}
	spans, err := a.spans(&c.Work)
	if err == nil {
		_, err = queue.PostRecv(verbs.Recv(spans[0]).WithSpans(spans[1:]...).WithID(c.Work.ID))
	}
	return err
}

func (a *Agent) postSend(qp *verbs.QP, c *Call, r *Reply) error {
	w := &c.Work
	request, err := a.request(w, r)
	if err != nil {
		return err
	}
	if w.HasImm {
		request = request.WithImm(w.Imm)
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
	if w.Path.Dst.IsValid() {
		ah, err := a.pd.CreateAH(w.Path)
		if err != nil {
			return err
		}
		a.keep(ah)
		request = request.To(ah, w.QPN, w.QKey)
	}
	_, err = qp.PostSend(request.WithID(w.ID))
	return err
}

func (a *Agent) request(w *Work, r *Reply) (request verbs.SendRequest, err error) {
	spans, err := a.spans(w)
	if err != nil {
		return request, err
	}
	switch first := spans[0]; w.Op {
	case verbs.OpSend:
		if request = verbs.Send(first); w.Invalidate != 0 {
			request = request.WithInvalidate(w.Invalidate)
		}
	case verbs.OpWrite:
		request = verbs.Write(first, w.Remote)
	case verbs.OpRead:
		request = verbs.Read(first, w.Remote)
	case verbs.OpCompareSwap:
		request = verbs.CompareSwap(first, w.Remote, w.Compare, w.Operand)
	case verbs.OpFetchAdd:
		request = verbs.FetchAdd(first, w.Remote, w.Operand)
	case verbs.OpAtomicWrite:
		request = verbs.AtomicWrite(w.Operand, w.Remote)
	case verbs.OpFlush:
		request = verbs.Flush(w.Remote, uint32(w.Operand), w.Access)
	case verbs.OpInvalidate:
		request = verbs.Invalidate(w.Invalidate)
	case verbs.OpBind:
		mw, err := find[*verbs.MW](a, w.Window)
		if err != nil {
			return request, err
		}
		request, r.Remote = mw.Bind(first, w.Access)
	default:
		return request, fmt.Errorf("%v is no work for a send queue", w.Op)
	}
	return request.WithSpans(spans[1:]...), nil
}
