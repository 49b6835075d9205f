//go:build ibverbs && linux && cgo

package ibverbs

// #include "system.h"
import "C"

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
)

type systemPD struct {
	systemObject
	pd *C.struct_ibv_pd
}

func (s *system) AllocPD() (domain backend.PD, err error) {
	err = s.do(func() error {
		pd, err := C.ibv_alloc_pd(s.context)
		if pd == nil {
			return refused("allocate PD", err, nil)
		}
		p := &systemPD{pd: pd}
		s.add(&p.systemObject, unsafe.Pointer(pd), func() error {
			return check("close PD", C.ibv_dealloc_pd(pd), hints{syscall.EBUSY: "objects of it are still open: close them first"})
		})
		domain = p
		return nil
	})
	return domain, err
}

type systemMR struct {
	systemObject
	registration
	copying sync.Mutex
}

// A registration is what the library holds of a region.
type registration struct {
	mr         *C.struct_ibv_mr
	buf        []byte
	pinner     *runtime.Pinner
	iova       uint64
	lkey, rkey uint32
}

func addressOf(buf []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(buf)))) }

func (p *systemPD) Register(buf []byte, iova *uint64, access roce.Access) (backend.MR, error) {
	m := new(systemMR)
	at := addressOf(buf)
	if iova != nil {
		at = *iova
	}
	err := p.makeChild(func() (err error) {
		if m.registration, err = p.register(buf, at, access); err == nil {
			p.system.add(&m.systemObject, unsafe.Pointer(m.mr), m.deregister)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

var registerHints = hints{
	syscall.ENOMEM: lockedMemoryHint, syscall.EPERM: lockedMemoryHint,
	syscall.EFAULT: "its pages cannot be pinned: they may be read-only, or mapped from a file",
	syscall.EINVAL: "the device does not take those rights, or a region of that size",
}

// prepare checks a region, and pins its buffer against the garbage collector.
func prepare(buf []byte, iova uint64, access roce.Access) (r registration, err error) {
	if access&roce.ZeroBased != 0 {
		iova = 0
	}
	switch page := uint64(os.Getpagesize()); {
	case access&(roce.RemoteWrite|roce.RemoteAtomic) != 0 && access&roce.LocalWrite == 0:
		return r, refusal.Invalid("register memory: remote write and atomic access need local write access too")
	case iova+uint64(len(buf)-1) < iova:
		return r, refusal.Invalid("register memory: %d bytes at iova %#x pass the end of the address space", len(buf), iova)
	case iova%page != addressOf(buf)%page:
		return r, refusal.Invalid("register memory: the buffer starts %d bytes into a page, and Linux needs the iova %#x to do the same", addressOf(buf)%page, iova)
	}
	r = registration{buf: buf, iova: iova, pinner: new(runtime.Pinner)}
	r.pinner.Pin(&buf[0])
	return r, nil
}

func (p *systemPD) register(buf []byte, iova uint64, access roce.Access) (registration, error) {
	r, err := prepare(buf, iova, access)
	if err != nil {
		return r, err
	}
	mr, err := C.sys_register(p.pd, unsafe.Pointer(&buf[0]), C.size_t(len(buf)), C.uint64_t(r.iova), C.uint(access))
	if mr == nil {
		r.pinner.Unpin()
		return r, refused("register memory", err, registerHints)
	}
	r.adopt(mr)
	return r, nil
}

func (r *registration) adopt(mr *C.struct_ibv_mr) {
	r.mr, r.lkey, r.rkey = mr, uint32(mr.lkey), uint32(mr.rkey)
}

func (r *registration) deregister() error {
	switch err := status(C.ibv_dereg_mr(r.mr)); {
	case err == nil:
		r.pinner.Unpin()
		return nil
	case errors.Is(err, syscall.EBUSY), errors.Is(err, syscall.EINVAL): // drivers differ
		return refusal.New(syscall.EBUSY, "close region: windows are bound to it: unbind or close them first")
	default:
		return refused("close region", err, nil)
	}
}

func (m *systemMR) IOVA() uint64 { return m.iova }
func (m *systemMR) LKey() uint32 { return m.lkey }
func (m *systemMR) RKey() uint32 { return m.rkey }

func (m *systemMR) Load(to []byte, offset int) error    { return m.copy(to, m.buf[offset:]) }
func (m *systemMR) Store(from []byte, offset int) error { return m.copy(m.buf[offset:], from) }

// copy is ordered against other copies. Nothing can hold an adapter back, so its writes may be seen in part.
func (m *systemMR) copy(to, from []byte) error {
	return m.do(func() error {
		m.copying.Lock()
		defer m.copying.Unlock()
		copy(to, from)
		return nil
	})
}

type systemMW struct {
	systemObject
	mw  *C.struct_ibv_mw
	key uint32
}

func (p *systemPD) AllocMW(t roce.WindowType) (window backend.MW, err error) {
	if err := refusal.InRange("the window's type", int(t), 1, 2); err != nil {
		return nil, err
	}
	err = p.makeChild(func() error {
		mw, err := C.ibv_alloc_mw(p.pd, C.enum_ibv_mw_type(t))
		if mw == nil {
			return refused("allocate window", err, hints{syscall.EOPNOTSUPP: "the device has no windows of that type"})
		}
		w := &systemMW{mw: mw, key: uint32(mw.rkey)}
		p.system.add(&w.systemObject, unsafe.Pointer(mw), func() error { return check("close window", C.ibv_dealloc_mw(mw), nil) })
		window = w
		return nil
	})
	return window, err
}

func (w *systemMW) Key() uint32 { return w.key }
