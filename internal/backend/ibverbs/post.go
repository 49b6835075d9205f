//go:build ibverbs && linux && cgo

package ibverbs

// #include "system.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"unsafe"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// A postBatch gathers one queue's requests for a single call into C, in memory that is used again.
type postBatch struct {
	mu       sync.Mutex
	requests []C.struct_sys_request
	spans    []C.struct_ibv_sge
	data     []byte
	held     loan
}

func (b *postBatch) begin() {
	b.mu.Lock()
	b.requests, b.spans, b.data = b.requests[:0], b.spans[:0], b.data[:0]
}

func (b *postBatch) end() {
	b.held.end()
	b.mu.Unlock()
}

func (b *postBatch) add(r *C.struct_sys_request, spans []roce.Span, data []byte) {
	r.spans, r.inline_bytes = C.uint32_t(len(spans)), C.uint32_t(len(data))
	b.requests, b.data = append(b.requests, *r), append(b.data, data...)
	for _, s := range spans {
		b.spans = append(b.spans, C.struct_ibv_sge{addr: C.uint64_t(s.Addr), length: C.uint32_t(s.Length), lkey: C.uint32_t(s.Key)})
	}
}

// postError explains why the provider stopped. Its two ways to post have different words for a full queue.
func postError(p C.struct_sys_posted, queue string, depth int) error {
	switch err := status(p.error); {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOMEM), errors.Is(err, syscall.ENOSPC):
		return refusal.New(syscall.ENOMEM, "%s of %d is full", queue, depth)
	default:
		return explained(err, nil)
	}
}

func (q *systemQP) PostSend(requests []backend.SendRequest) (n int, err error) {
	err = q.do(func() (err error) {
		b := &q.sends
		b.begin()
		defer b.end()
		for i := 0; i < len(requests) && err == nil; i++ {
			err = q.addSend(&requests[i])
		}
		posted := C.sys_post_sends(q.qp, unsafe.SliceData(b.requests), C.int(len(b.requests)),
			unsafe.SliceData(b.spans), (*C.uint8_t)(unsafe.SliceData(b.data)))
		n = int(posted.taken)
		if err = cmp.Or(postError(posted, "its send queue", q.config.SendDepth), err); err != nil {
			return fmt.Errorf("post %v to QP %#06x: %w", requests[n].Op, q.number, err)
		}
		return nil
	})
	return n, err
}

// addSend refuses what the provider would take on trust, and fail on later or crash.
func (q *systemQP) addSend(r *backend.SendRequest) error {
	s, c, b := q.system, &q.config, &q.sends
	if _, err := r.Check(c.Transport, c.SendSpans, c.MaxInline); err != nil {
		return err
	}
	switch state := roce.State(q.state.Load()); {
	case r.Op == roce.RequestFlush && !s.info.HasFlush, r.Op == roce.RequestAtomicWrite && !s.info.HasAtomicWrite:
		return refusal.New(syscall.EOPNOTSUPP, "%s or this system's libibverbs lacks that operation", s.info.Name)
	case (r.Op == roce.RequestCompareSwap || r.Op == roce.RequestFetchAdd) && r.RemoteAddr%8 != 0:
		return refusal.Invalid("the word at %#x is not aligned to 8 bytes", r.RemoteAddr)
	case state < roce.StateRTS:
		return refusal.Invalid("it is in %v, and can send only from RTS on: connect it first", state)
	}
	raw := C.struct_sys_request{
		id: C.uint64_t(r.ID), op: C.uint32_t(r.Op), flags: C.uint32_t(r.Flags), imm: C.uint32_t(r.Imm), invalidate: C.uint32_t(r.Invalidate),
		remote_addr: C.uint64_t(r.RemoteAddr), remote_key: C.uint32_t(r.RemoteKey), compare: C.uint64_t(r.Compare), swap_add: C.uint64_t(r.SwapAdd),
		length: C.uint64_t(r.FlushLength), placement: C.uint8_t(r.FlushPlacement), selectivity: C.uint8_t(r.FlushSelectivity),
	}
	switch {
	case c.Transport == wire.UD:
		ah, ok := borrow[*systemAH](&b.held, s, r.Dest)
		if !ok || ah.ah.pd != q.pd.pd {
			return refusal.Invalid("a datagram needs an open address handle of the QP's PD")
		}
		raw.ah, raw.dest_qpn, raw.qkey = ah.ah, C.uint32_t(r.DestQPN), C.uint32_t(r.QKey)
	case r.Op == roce.RequestBind:
		if err := q.describeBind(&raw, r); err != nil {
			return err
		}
	}
	b.add(&raw, r.Spans, r.Data)
	return nil
}

func (q *systemQP) describeBind(raw *C.struct_sys_request, r *backend.SendRequest) error {
	w, ok := borrow[*systemMW](&q.sends.held, q.system, r.Window)
	if !ok {
		return backend.Foreign("window")
	}
	raw.mw, raw.tag, raw.access = w.mw, C.uint8_t(r.Bind.Tag), C.uint32_t(r.Bind.Access)
	raw.remote_addr, raw.length = C.uint64_t(r.Bind.Addr), C.uint64_t(r.Bind.Length)
	if r.Region != nil {
		m, ok := borrow[*systemMR](&q.sends.held, q.system, r.Region)
		if !ok {
			return backend.Foreign("region")
		}
		raw.mr = m.mr
	}
	return nil
}

func (q *systemQP) PostRecv(requests []roce.RecvRequest) (n int, err error) {
	err = q.do(func() (err error) {
		switch {
		case q.config.SRQ != nil:
			return refusal.Invalid("post receive to QP %#06x: it takes its receives from an SRQ: post there", q.number)
		case roce.State(q.state.Load()) == roce.StateReset:
			return refusal.Invalid("post receive to QP %#06x: it is in RESET: call Init or Connect first", q.number)
		}
		n, err = q.recvs.postRecvs(q.qp, nil, requests, q.config.RecvDepth, q.config.RecvSpans)
		return err
	})
	return n, err
}

func (b *postBatch) postRecvs(qp *C.struct_ibv_qp, srq *C.struct_ibv_srq, requests []roce.RecvRequest, depth, spans int) (n int, err error) {
	b.begin()
	defer b.end()
	for _, r := range requests {
		if len(r.Spans) > spans {
			err = refusal.Invalid("it has %d spans, but the queue was made for at most %d", len(r.Spans), spans)
			break
		}
		b.add(&C.struct_sys_request{id: C.uint64_t(r.ID)}, r.Spans, nil)
	}
	posted := C.sys_post_recvs(qp, srq, unsafe.SliceData(b.requests), C.int(len(b.requests)), unsafe.SliceData(b.spans))
	if err = cmp.Or(postError(posted, "the queue", depth), err); err != nil {
		err = fmt.Errorf("post receive: %w", err)
	}
	return int(posted.taken), err
}
