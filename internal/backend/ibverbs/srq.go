//go:build ibverbs && linux && cgo

package ibverbs

// #include "system.h"
import "C"

import (
	"cmp"
	"syscall"
	"unsafe"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
)

type systemSRQ struct {
	systemObject
	srq          *C.struct_ibv_srq
	depth, spans int
	recvs        postBatch
}

func (p *systemPD) CreateSRQ(depth, spans int) (queue backend.SRQ, err error) {
	err = p.makeChild(func() error {
		most := p.system.maxSRQ
		if most.depth == 0 {
			return refusal.New(syscall.EOPNOTSUPP, "create SRQ: the device has none")
		}
		err := cmp.Or(refusal.InRange("the receive queue's depth", depth, 1, most.depth), refusal.InRange("the number of spans in a receive", spans, 1, most.spans))
		if err != nil {
			return err
		}
		init := C.struct_ibv_srq_init_attr{attr: C.struct_ibv_srq_attr{max_wr: C.uint32_t(depth), max_sge: C.uint32_t(spans)}}
		srq, err := C.ibv_create_srq(p.pd, &init)
		if srq == nil {
			return refused("create SRQ", err, hints{syscall.ENOMEM: lockedMemoryHint})
		}
		s := &systemSRQ{srq: srq, depth: int(init.attr.max_wr), spans: int(init.attr.max_sge)}
		s.subject.SRQ, queue = s, s
		p.system.add(&s.systemObject, unsafe.Pointer(srq), func() error {
			return check("close SRQ", C.ibv_destroy_srq(srq), hints{syscall.EBUSY: "QPs still use it"})
		})
		return nil
	})
	return queue, err
}

func (s *systemSRQ) PostRecv(requests []roce.RecvRequest) (n int, err error) {
	err = s.do(func() error { n, err = s.recvs.postRecvs(nil, s.srq, requests, s.depth, s.spans); return err })
	return n, err
}

func (s *systemSRQ) SetLimit(limit int) error {
	if err := refusal.InRange("the SRQ's limit", limit, 0, s.depth); err != nil {
		return err
	}
	return s.do(func() error {
		return check("set the SRQ's limit", C.ibv_modify_srq(s.srq, &C.struct_ibv_srq_attr{srq_limit: C.uint32_t(limit)}, C.IBV_SRQ_LIMIT), nil)
	})
}

func (s *systemSRQ) Limit() (int, error) {
	var attr C.struct_ibv_srq_attr
	err := s.do(func() error { return check("query SRQ", C.ibv_query_srq(s.srq, &attr), nil) })
	return int(attr.srq_limit), err
}
