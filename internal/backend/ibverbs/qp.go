//go:build ibverbs && linux && cgo

package ibverbs

// #include "system.h"
import "C"

import (
	"cmp"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

type systemQP struct {
	systemObject
	qp     *C.struct_ibv_qp
	pd     *systemPD
	config backend.QPConfig
	number uint32
	// state is the roce.State that was last set. The device moves a QP by itself only further on, to SQE or ERR.
	state atomic.Uint32

	// guard is the ID that is connecting the QP, if there is one.
	guard atomic.Pointer[systemID]

	sends, recvs postBatch

	mu     sync.Mutex         // for transitions and groups
	groups map[netip.Addr]int // the socket that keeps the host in each
}

var qpTypes = map[wire.Transport]C.enum_ibv_qp_type{wire.RC: C.IBV_QPT_RC, wire.UC: C.IBV_QPT_UC, wire.UD: C.IBV_QPT_UD}

func (p *systemPD) CreateQP(config backend.QPConfig) (backend.QP, error) {
	q := &systemQP{pd: p, config: config, groups: make(map[netip.Addr]int)}
	q.subject.QP = q
	if err := p.makeChild(q.create); err != nil {
		return nil, err
	}
	return q, nil
}

func (q *systemQP) create() error {
	s, c := q.pd.system, &q.config
	qpType, ok := qpTypes[c.Transport]
	if !ok {
		return refusal.New(syscall.EOPNOTSUPP, "create QP: %v is not supported: use RC, UC or UD", c.Transport)
	}
	err := cmp.Or(
		refusal.InRange("the send queue's depth", c.SendDepth, 0, s.info.MaxQueueDepth),
		refusal.InRange("the receive queue's depth", c.RecvDepth, 1, s.info.MaxQueueDepth),
		refusal.InRange("the number of spans in a send", c.SendSpans, 0, s.info.MaxSpans),
		refusal.InRange("the number of spans in a receive", c.RecvSpans, 1, s.info.MaxSpans),
		refusal.InRange("the inline size", c.MaxInline, 0, roce.MaxInline),
	)
	if err != nil {
		return fmt.Errorf("create QP: %w", err)
	}
	var held loan
	defer held.end()
	send, sendOK := borrow[*systemCQ](&held, s, c.SendCQ)
	recv, recvOK := borrow[*systemCQ](&held, s, c.RecvCQ)
	if !sendOK || !recvOK {
		return backend.Foreign("CQ")
	}
	attr := C.struct_ibv_qp_init_attr_ex{
		qp_type: qpType, send_cq: send.cq, recv_cq: recv.cq, comp_mask: C.IBV_QP_INIT_ATTR_PD, pd: q.pd.pd,
		cap: C.struct_ibv_qp_cap{
			max_send_wr: C.uint32_t(c.SendDepth), max_send_sge: C.uint32_t(c.SendSpans), max_inline_data: C.uint32_t(c.MaxInline),
			max_recv_wr: C.uint32_t(c.RecvDepth), max_recv_sge: C.uint32_t(c.RecvSpans),
		},
	}
	if c.SRQ != nil {
		srq, ok := borrow[*systemSRQ](&held, s, c.SRQ)
		if !ok {
			return backend.Foreign("SRQ")
		}
		attr.srq = srq.srq
	}
	if c.Transport == wire.RC && s.lateOps != 0 {
		attr.comp_mask |= C.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
		// A provider may size the queue's entries by this list.
		attr.send_ops_flags = s.lateOps | (C.IBV_QP_EX_WITH_SEND_WITH_INV<<1 - 1)
	}
	if q.qp, err = C.ibv_create_qp_ex(s.context, &attr); q.qp == nil {
		return refused("create QP", err, hints{
			syscall.ENOMEM: lockedMemoryHint, syscall.EOPNOTSUPP: fmt.Sprintf("the device has no %v", c.Transport),
			syscall.EINVAL: fmt.Sprintf("the device cannot make queues of that shape: try fewer than %d inline bytes, or fewer spans", c.MaxInline),
		})
	}
	q.number = uint32(q.qp.qp_num)
	c.SendDepth, c.SendSpans = int(attr.cap.max_send_wr), int(attr.cap.max_send_sge)
	c.MaxInline = min(int(attr.cap.max_inline_data), roce.MaxInline)
	if c.SRQ == nil {
		c.RecvDepth, c.RecvSpans = int(attr.cap.max_recv_wr), int(attr.cap.max_recv_sge)
	}
	s.add(&q.systemObject, unsafe.Pointer(q.qp), q.release)
	return nil
}

func (q *systemQP) release() error {
	for group := range q.groups {
		_ = q.detach(group) // if that matters, the next call fails too
	}
	return check(fmt.Sprintf("close QP %#06x", q.number), C.ibv_destroy_qp(q.qp),
		hints{syscall.EBUSY: "windows of type 2 are bound through it: invalidate or close them first"})
}

func (q *systemQP) Number() uint32                   { return q.number }
func (q *systemQP) Config() backend.QPConfig         { return q.config }
func (q *systemQP) Counters() (roce.Counters, error) { return roce.Counters{}, errNoCounters }

// locked runs f with the QP open, and with no other change to it under way.
func (q *systemQP) locked(f func() error) error {
	return q.do(func() error {
		q.mu.Lock()
		defer q.mu.Unlock()
		return f()
	})
}

func (q *systemQP) Modify(a roce.QPAttr, mask roce.AttrMask) error {
	return q.locked(func() error {
		now, err := q.query(roce.AttrState)
		if err != nil {
			return err
		}
		if mask&roce.AttrState == 0 {
			a.State = now.State
		}
		if err := q.modify(&a, now.State, mask); err != nil {
			return fmt.Errorf("modify QP %#06x to %v: %w", q.number, a.State, err)
		}
		q.state.Store(uint32(a.State))
		return nil
	})
}

// modify checks all that it can itself: the kernel would say no more than EINVAL, and drivers let some mistakes pass.
func (q *systemQP) modify(a *roce.QPAttr, from roce.State, mask roce.AttrMask) error {
	s := q.system
	err := a.Check(q.config.Transport, from, mask)
	if err == nil && mask&roce.AttrReadDepth != 0 {
		err = refusal.InRange("MAX_QP_RD_ATOMIC", int(a.ReadDepth), 0, s.info.MaxReadDepth)
	}
	if err == nil && mask&roce.AttrPeerReadDepth != 0 {
		err = refusal.InRange("MAX_DEST_RD_ATOMIC", int(a.PeerReadDepth), 0, s.info.MaxReadDepth)
	}
	if err == nil && mask&roce.AttrMTU != 0 && a.MTU > s.info.MTU {
		err = refusal.Invalid("PATH_MTU is %d, but the port carries at most %d: lower the one or raise its interface's MTU", a.MTU, s.info.MTU)
	}
	raw := C.struct_ibv_qp_attr{
		qp_state: C.enum_ibv_qp_state(a.State), cur_qp_state: C.enum_ibv_qp_state(a.CurrentState), en_sqd_async_notify: bit(a.NotifyDrained),
		qp_access_flags: C.uint(a.Access), port_num: s.port, qkey: C.uint32_t(a.QKey), dest_qp_num: C.uint32_t(a.DestQPN),
		path_mtu: C.enum_ibv_mtu(size.MTUCode(a.MTU)),
		sq_psn:   C.uint32_t(a.SendPSN & wire.MaxPSN), rq_psn: C.uint32_t(a.RecvPSN & wire.MaxPSN),
		timeout: C.uint8_t(a.Timeout), retry_cnt: C.uint8_t(a.RetryCount), rnr_retry: C.uint8_t(a.RNRRetry),
		min_rnr_timer: C.uint8_t(a.MinRNRTimer), max_rd_atomic: C.uint8_t(a.ReadDepth), max_dest_rd_atomic: C.uint8_t(a.PeerReadDepth),
	}
	if err == nil && mask&roce.AttrPath != 0 {
		raw.ah_attr, err = s.vector(a.Path)
	}
	if err != nil {
		return err
	}
	if err := status(C.ibv_modify_qp(q.qp, &raw, C.int(mask))); err != nil {
		h := hints{}
		if mask&roce.AttrPath != 0 {
			h = pathHints(a.Path)
		}
		h[syscall.EINVAL] = fmt.Sprintf("the device refused %v from %v, although the specification allows it", mask, from)
		return explained(err, h)
	}
	return nil
}

func (q *systemQP) Query() (a roce.QPAttr, err error) {
	err = q.locked(func() error { a, err = q.query(roce.AttrDestQPN<<1 - 1); return err })
	return a, err
}

func (q *systemQP) query(mask roce.AttrMask) (roce.QPAttr, error) {
	var raw C.struct_ibv_qp_attr
	var made C.struct_ibv_qp_init_attr
	if err := check("query QP", C.ibv_query_qp(q.qp, &raw, C.int(mask), &made), nil); err != nil {
		return roce.QPAttr{}, err
	}
	a := roce.QPAttr{
		State: roce.State(raw.qp_state), CurrentState: roce.State(raw.qp_state),
		NotifyDrained: raw.en_sqd_async_notify != 0, Draining: raw.sq_draining != 0,
		Access: roce.Access(raw.qp_access_flags), Port: 1, QKey: uint32(raw.qkey), DestQPN: uint32(raw.dest_qp_num),
		MTU: size.MTUBytes(uint8(raw.path_mtu)), SendPSN: wire.PSN(raw.sq_psn), RecvPSN: wire.PSN(raw.rq_psn),
		Timeout: uint8(raw.timeout), RetryCount: uint8(raw.retry_cnt), RNRRetry: uint8(raw.rnr_retry),
		MinRNRTimer: uint8(raw.min_rnr_timer), ReadDepth: uint8(raw.max_rd_atomic), PeerReadDepth: uint8(raw.max_dest_rd_atomic),
	}
	if mask&roce.AttrPath != 0 {
		a.Path = q.system.path(&raw.ah_attr)
	}
	return a, nil
}
