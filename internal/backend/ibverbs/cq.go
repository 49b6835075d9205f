//go:build ibverbs && linux && cgo

package ibverbs

// #include "system.h"
import "C"

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
)

type systemCQ struct {
	systemObject
	cq      *C.struct_ibv_cq
	channel *C.struct_ibv_comp_channel
	watcher *watcher
	size    atomic.Int64
	overran atomic.Bool

	mu      sync.Mutex
	batch   [32]C.struct_ibv_wc
	fetched []C.struct_ibv_wc // the part of batch that has not been handed out
}

func (s *system) CreateCQ(size int) (backend.CQ, error) {
	if err := refusal.InRange("the CQ's size", size, 1, s.info.MaxCQSize); err != nil {
		return nil, err
	}
	cq := new(systemCQ)
	cq.subject.CQ, cq.afterwards = cq, cq.closeChannel
	err := s.do(func() (err error) {
		if cq.channel, err = C.ibv_create_comp_channel(s.context); cq.channel == nil {
			return refused("create CQ", err, hints{syscall.EMFILE: "each needs two open files: raise 'ulimit -n'"})
		}
		if cq.watcher, err = watch(int(cq.channel.fd)); err != nil {
			C.ibv_destroy_comp_channel(cq.channel)
			return fmt.Errorf("create CQ: %w", err)
		}
		if cq.cq, err = C.ibv_create_cq(s.context, C.int(size), nil, cq.channel, 0); cq.cq == nil {
			cq.closeChannel()
			return refused("create CQ", err, hints{syscall.ENOMEM: lockedMemoryHint})
		}
		cq.size.Store(int64(cq.cq.cqe))
		s.add(&cq.systemObject, unsafe.Pointer(cq.cq), func() error {
			return check("close CQ", C.ibv_destroy_cq(cq.cq), hints{syscall.EBUSY: "open QPs still use it"})
		})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return cq, nil
}

func (cq *systemCQ) closeChannel() {
	cq.watcher.close()
	C.ibv_destroy_comp_channel(cq.channel)
}

func (cq *systemCQ) Size() int { return int(cq.size.Load()) }

// locked runs f with the queue open and to itself.
func (cq *systemCQ) locked(f func() error) error {
	return cq.do(func() error {
		cq.mu.Lock()
		defer cq.mu.Unlock()
		return f()
	})
}

// fetch reports whether there are completions to hand out, and takes up to n from the device if there were none.
func (cq *systemCQ) fetch(n int) (bool, error) {
	if len(cq.fetched) > 0 {
		return true, nil
	}
	overran := cq.overran.Load() // first, so that no completion from before the overrun is missed
	got := C.ibv_poll_cq(cq.cq, C.int(min(n, len(cq.batch))), &cq.batch[0])
	switch {
	case got > 0:
		cq.fetched = cq.batch[:got]
		return true, nil
	case overran:
		return false, backend.ErrOverrun
	case got < 0:
		return false, refusal.New(syscall.EIO, "poll CQ: the device failed with code %d", got)
	}
	return false, nil
}

func (cq *systemCQ) Poll(out []roce.Completion) (n int, err error) {
	err = cq.locked(func() error {
		for ; n < len(out); n++ {
			if found, err := cq.fetch(len(out) - n); !found {
				return err
			}
			out[n] = completionOf(&cq.fetched[0])
			cq.fetched = cq.fetched[1:]
		}
		return nil
	})
	if n > 0 {
		err = nil // the next call meets it again
	}
	return n, err
}

func completionOf(wc *C.struct_ibv_wc) roce.Completion {
	c := roce.Completion{ID: uint64(wc.wr_id), Status: roce.Status(wc.status), QPN: uint32(wc.qp_num)}
	if c.Status != roce.Success {
		c.Why = likelyCauses[c.Status]
		if wc.vendor_err != 0 {
			c.Why = fmt.Sprintf("%s (the vendor's code is %#x)", cmp.Or(c.Why, C.GoString(C.ibv_wc_status_str(wc.status))), wc.vendor_err)
		}
		return c
	}
	c.Op, c.Len = roce.Op(wc.opcode), uint32(wc.byte_len)
	if c.Op < roce.OpRecv {
		return c
	}
	if c.HasGRH = wc.wc_flags&C.IBV_WC_GRH != 0; c.HasGRH {
		c.SrcQPN = uint32(wc.src_qp)
	}
	if c.HasImm = wc.wc_flags&C.IBV_WC_WITH_IMM != 0; c.HasImm {
		c.Imm = binary.BigEndian.Uint32(wc.anon0[:])
	}
	if c.HasInvalidated = wc.wc_flags&C.IBV_WC_WITH_INV != 0; c.HasInvalidated {
		c.Invalidated = binary.NativeEndian.Uint32(wc.anon0[:])
	}
	return c
}

// likelyCauses stand in for the cause of a failure, which no device tells libibverbs.
var likelyCauses = map[roce.Status]string{
	roce.LocalLengthError:     "the message may be longer than its receive",
	roce.LocalProtectionError: "a span's region may be closed, too short, of another PD or without LocalWrite",
	roce.Flushed:              "the QP is in error: see its first failed completion, or the device's events",
	roce.WindowBindError:      "the window may still be bound, or the region too short or without WindowBind",
	roce.RemoteInvalidRequest: "the peer's receive may be too short, its path MTU different, or its QP without that right",
	roce.RemoteAccessError:    "the key may be wrong or without that right, or the range outside its region",
	roce.RetryExceeded:        "the peer may be gone, or its address, QP number or PSN wrong",
	roce.RNRRetryExceeded:     "the peer had no receive posted",
}

// Wait looks into the queue after arming it, since what arrived before that makes no event.
func (cq *systemCQ) Wait(ctx context.Context) error {
	return cq.watcher.until(ctx, func() (found bool, err error) {
		err = cq.locked(func() (err error) {
			if found, err = cq.fetch(1); found || err != nil {
				return err
			}
			for more := true; more; {
				more = cq.takeEvent()
			}
			if err = cq.arm(0); err == nil {
				found, err = cq.fetch(1)
			}
			return err
		})
		return found, err
	})
}

func (cq *systemCQ) takeEvent() bool {
	var source *C.struct_ibv_cq
	var user unsafe.Pointer
	if C.ibv_get_cq_event(cq.channel, &source, &user) != 0 {
		return false
	}
	C.ibv_ack_cq_events(source, 1)
	return true
}

func (cq *systemCQ) arm(solicitedOnly C.int) error {
	return check("arm CQ", C.ibv_req_notify_cq(cq.cq, solicitedOnly), nil)
}

func (cq *systemCQ) Arm(solicitedOnly bool) error {
	return cq.do(func() error { return cq.arm(C.int(bit(solicitedOnly))) })
}

func bit(b bool) C.uint8_t {
	if b {
		return 1
	}
	return 0
}

func (cq *systemCQ) PollEvent() (found bool, err error) {
	err = cq.do(func() error { found = cq.takeEvent(); return nil })
	return found, err
}

func (cq *systemCQ) WaitEvent(ctx context.Context) error { return cq.watcher.until(ctx, cq.PollEvent) }

func (cq *systemCQ) Resize(size int) error {
	return cq.locked(func() error {
		if err := refusal.InRange("the CQ's size", size, 1, cq.system.info.MaxCQSize); err != nil {
			return err
		}
		defer func() { cq.size.Store(int64(cq.cq.cqe)) }()
		return check(fmt.Sprintf("resize CQ to %d", size), C.ibv_resize_cq(cq.cq, C.int(size)),
			hints{syscall.EINVAL: "it holds more completions than that: poll them first", syscall.ENOMEM: lockedMemoryHint})
	})
}
