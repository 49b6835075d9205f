package check

import (
	"fmt"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// Asked notes a size or a feature that some adapter would refuse. A feature has the value 1.
func (c *Checker) Asked(object string, f profile.Figure, value uint64, by Origin) {
	if refusers := profile.Refusers(f, value); refusers != "" {
		c.report(diag.Diagnostic{
			Kind: diag.ProfileLimit, Process: by.Process, Object: object, Aspect: f.String(),
			Message: fmt.Sprintf("%s asks for %v %d, which is beyond %s", object, f, value, refusers),
			Events:  []diag.Event{{What: "The call was made", Stack: by.Stack}},
		})
	}
}

func (qp *QP) checkLimits() {
	asked := func(f profile.Figure, value int) { qp.checker.Asked("a QP", f, uint64(value), qp.Made) }
	asked(profile.QueueDepth, max(qp.SendDepth, qp.RecvDepth))
	asked(profile.Spans, max(qp.SendSpans, qp.RecvSpans))
	if qp.qp.Transport() == wire.UD {
		asked(profile.DatagramInline, qp.MaxInline)
	} else {
		asked(profile.Inline, qp.MaxInline)
	}
	if qp.qp.Transport() == wire.UC {
		asked(profile.UC, 1)
	}
}

// Modified follows a call that has changed the QP's attributes.
func (qp *QP) Modified(attr *roce.QPAttr, mask roce.AttrMask, call *diag.Stack) {
	by := Origin{qp.Made.Process, call}
	if mask&roce.AttrReadDepth != 0 {
		qp.checker.Asked("a QP", profile.ReadDepth, uint64(attr.ReadDepth), by)
	}
	if mask&roce.AttrPeerReadDepth != 0 {
		qp.checker.Asked("a QP", profile.PeerReadDepth, uint64(attr.PeerReadDepth), by)
	}
	if mask&roce.AttrState != 0 && attr.State == roce.StateSQD {
		qp.checker.Asked("a QP", profile.SQD, 1, by)
	}
}
