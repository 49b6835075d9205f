package agent

import (
	"fmt"
	"os"
	"slices"
	"unsafe"

	"github.com/softrdma/softrdma/verbs"
)

// A region is an MR whose bytes can still be looked at once it is closed.
type region struct {
	*verbs.MR
	closed bool
}

func (r *region) Close() error {
	err := r.MR.Close()
	r.closed = r.closed || err == nil
	return err
}

// pageAligned copies data to the start of a page, where an adapter accepts any iova that starts one too.
func pageAligned(data []byte) []byte {
	page := os.Getpagesize()
	b := make([]byte, len(data)+page)
	b = b[-int(uintptr(unsafe.Pointer(&b[0])))&(page-1):]
	return b[:copy(b, data)]
}

func (a *Agent) register(c *Call, r *Reply) (err error) {
	if len(c.Data) > MaxRegion {
		return fmt.Errorf("a region may have at most %d bytes, not %d", MaxRegion, len(c.Data))
	}
	pd := a.pd
	if c.OtherPD {
		if pd, err = a.device.AllocPD(); err != nil {
			return err
		}
		a.keep(pd)
	}
	var mr *verbs.MR
	if c.IOVA == 0 {
		mr, err = pd.Register(pageAligned(c.Data), c.Access)
	} else {
		mr, err = pd.RegisterAt(pageAligned(c.Data), c.IOVA, c.Access)
	}
	if err == nil {
		r.Object, r.Remote = a.keep(&region{MR: mr}), mr.Remote(0)
	}
	return err
}

func (*Agent) load(mr *region, _ *Call, r *Reply) error {
	if mr.closed {
		r.Data = slices.Clone(mr.Bytes())
		return nil
	}
	r.Data = make([]byte, len(mr.Bytes()))
	_, err := mr.ReadAt(r.Data, 0)
	return err
}

func (*Agent) store(mr *region, c *Call, _ *Reply) error {
	_, err := mr.WriteAt(c.Data, int64(c.Number))
	return err
}

func (a *Agent) allocMW(c *Call, r *Reply) error {
	mw, err := a.pd.AllocMW(verbs.WindowType(c.Number))
	if err == nil {
		r.Object = a.keep(mw)
	}
	return err
}

func (a *Agent) createSRQ(_ *Call, r *Reply) error {
	srq, err := a.pd.CreateSRQ(verbs.SRQConfig{Depth: QueueDepth})
	if err == nil {
		r.Object = a.keep(srq)
	}
	return err
}

func (*Agent) setLimit(srq *verbs.SRQ, c *Call, _ *Reply) error { return srq.SetLimit(c.Number) }

func (a *Agent) createQP(c *Call, r *Reply) (err error) {
	config := verbs.QPConfig{Transport: c.Transport, SendCQ: a.sendCQ, RecvCQ: a.recvCQ, SendDepth: QueueDepth, RecvDepth: QueueDepth}
	if c.Object != 0 {
		if config.SRQ, err = find[*verbs.SRQ](a, c.Object); err != nil {
			return err
		}
	}
	qp, err := a.pd.CreateQP(config)
	if err == nil {
		r.Object, r.QPN = a.keep(qp), qp.Number()
	}
	return err
}

func (*Agent) modify(qp *verbs.QP, c *Call, _ *Reply) error {
	attr := c.Attr
	for _, step := range c.Steps {
		attr.State = step.State
		if err := qp.Modify(attr, step.Mask|verbs.AttrState); err != nil {
			return err
		}
	}
	return nil
}

func (*Agent) query(qp *verbs.QP, _ *Call, r *Reply) (err error) {
	r.Attr, err = qp.Query()
	return err
}

func (*Agent) attach(qp *verbs.QP, c *Call, _ *Reply) error { return qp.AttachMulticast(c.Addr) }
