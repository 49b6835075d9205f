package agent

import (
	"fmt"
	"os"
	"slices"
	"unsafe"

	"github.com/softrdma/softrdma/conformance/protocol"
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

func (a *Agent) register(c *protocol.Call, r *protocol.Reply) (err error) {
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
		mr, err = pd.Register(pageAligned(c.Data), verbs.Access(c.Access))
	} else {
		mr, err = pd.RegisterAt(pageAligned(c.Data), uint64(c.IOVA), verbs.Access(c.Access))
	}
	if err == nil {
		r.Object, r.Remote = a.keep(&region{MR: mr}), remote(mr.Remote(0))
	}
	return err
}

func (*Agent) load(mr *region, _ *protocol.Call, r *protocol.Reply) error {
	if mr.closed {
		r.Data = slices.Clone(mr.Bytes())
		return nil
	}
	r.Data = make([]byte, len(mr.Bytes()))
	_, err := mr.ReadAt(r.Data, 0)
	return err
}

func (*Agent) store(mr *region, c *protocol.Call, _ *protocol.Reply) error {
	_, err := mr.WriteAt(c.Data, int64(c.Offset))
	return err
}

func (a *Agent) allocMW(c *protocol.Call, r *protocol.Reply) error {
	mw, err := a.pd.AllocMW(verbs.WindowType(c.WindowType))
	if err == nil {
		r.Object = a.keep(mw)
	}
	return err
}

func (a *Agent) createCQ(c *protocol.Call, r *protocol.Reply) error {
	if c.Size > 4*QueueDepth {
		return fmt.Errorf("a CQ may hold at most %d completions, not %d", 4*QueueDepth, c.Size)
	}
	cq, err := a.device.CreateCQ(c.Size)
	if err == nil {
		r.Object, r.Size = a.keep(cq), cq.Size()
	}
	return err
}

func (a *Agent) createSRQ(_ *protocol.Call, r *protocol.Reply) error {
	srq, err := a.pd.CreateSRQ(verbs.SRQConfig{Depth: QueueDepth, Spans: min(a.info.MaxSpans, maxSpans)})
	if err == nil {
		r.Object = a.keep(srq)
	}
	return err
}

func (*Agent) setLimit(srq *verbs.SRQ, c *protocol.Call, _ *protocol.Reply) error {
	return srq.SetLimit(c.Limit)
}

func (a *Agent) qpConfig(transport verbs.Transport) verbs.QPConfig {
	return verbs.QPConfig{
		Transport: transport, SendCQ: a.sendCQ, RecvCQ: a.recvCQ, SendDepth: QueueDepth, RecvDepth: QueueDepth,
		SendSpans: min(a.info.MaxSpans, maxSpans), RecvSpans: min(a.info.MaxSpans, maxSpans), MaxInline: maxInline,
	}
}

func (a *Agent) createQP(c *protocol.Call, r *protocol.Reply) (err error) {
	if c.QP == nil {
		return missing("qp")
	}
	config := a.qpConfig(verbs.Transport(c.QP.Transport))
	if c.QP.SRQ != 0 {
		if config.SRQ, err = find[*verbs.SRQ](a, c.QP.SRQ); err != nil {
			return err
		}
	}
	if c.QP.CQ != 0 {
		if config.SendCQ, err = find[*verbs.CQ](a, c.QP.CQ); err != nil {
			return err
		}
		config.RecvCQ = config.SendCQ
	}
	qp, err := a.pd.CreateQP(config)
	if err == nil {
		r.Object, r.QPN = a.keep(qp), qp.Number()
	}
	return err
}

func (*Agent) modify(qp *verbs.QP, c *protocol.Call, _ *protocol.Reply) error {
	for _, step := range c.Steps {
		if err := qp.Modify(step.Values, step.Mask); err != nil {
			return err
		}
	}
	return nil
}

func (*Agent) query(qp *verbs.QP, _ *protocol.Call, r *protocol.Reply) (err error) {
	r.Attr.Values, err = qp.Query()
	r.Attr.Mask = ^verbs.AttrMask(0)
	return err
}

func (*Agent) attach(qp *verbs.QP, c *protocol.Call, _ *protocol.Reply) error {
	return qp.AttachMulticast(c.Group)
}

func (*Agent) detach(qp *verbs.QP, c *protocol.Call, _ *protocol.Reply) error {
	return qp.DetachMulticast(c.Group)
}

func remote(r verbs.Remote) protocol.Remote {
	return protocol.Remote{Addr: protocol.Uint64(r.Addr), Key: r.Key}
}
