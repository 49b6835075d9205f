//go:build ibverbs && linux && cgo

package ibverbs

// #include "system.h"
import "C"

import (
	"errors"
	"syscall"
	"unsafe"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/roce"
)

func (m *systemMR) Reregister(domain backend.PD, buf []byte, access roce.Access) error {
	return m.system.do(func() error {
		var held loan
		defer held.end()
		p, ok := borrow[*systemPD](&held, m.system, domain)
		if !ok {
			return backend.Foreign("PD")
		}
		m.closing.Lock()
		defer m.closing.Unlock()
		m.use.Lock()
		defer m.use.Unlock()
		if m.closed {
			return backend.ErrClosed
		}
		iova := addressOf(buf)
		if iova == addressOf(m.buf) {
			iova = m.iova
		}
		// ibv_rereg_mr takes no iova, and the providers of rxe and bnxt_re lack the call.
		err := error(syscall.EOPNOTSUPP)
		if iova == addressOf(buf) && access&roce.ZeroBased == 0 {
			err = m.change(p, buf, access)
		}
		if errors.Is(err, syscall.EOPNOTSUPP) || errors.Is(err, syscall.ENOSYS) {
			err = m.replace(p, buf, iova, access)
		}
		if err == nil {
			m.system.renew(&m.systemObject, unsafe.Pointer(m.mr))
		}
		return err
	})
}

// change has the library change the region in place.
func (m *systemMR) change(p *systemPD, buf []byte, access roce.Access) error {
	next, err := prepare(buf, addressOf(buf), access)
	if err != nil {
		return err
	}
	flags := C.int(C.IBV_REREG_MR_CHANGE_ACCESS)
	if p.pd != m.mr.pd {
		flags |= C.IBV_REREG_MR_CHANGE_PD
	}
	if next.iova != m.iova || addressOf(buf) != addressOf(m.buf) || len(buf) != len(m.buf) {
		flags |= C.IBV_REREG_MR_CHANGE_TRANSLATION
	}
	if result, err := C.ibv_rereg_mr(m.mr, flags, p.pd, unsafe.Pointer(&buf[0]), C.size_t(len(buf)), C.int(access)); result != 0 {
		next.pinner.Unpin()
		return refused("register memory again", err, registerHints)
	}
	m.pinner.Unpin()
	next.adopt(m.mr)
	m.registration = next
	return nil
}

// replace registers the memory anew, and then closes the old region.
func (m *systemMR) replace(p *systemPD, buf []byte, iova uint64, access roce.Access) error {
	next, err := p.register(buf, iova, access)
	if err != nil {
		return err
	}
	if err := m.deregister(); err != nil {
		return errors.Join(err, next.deregister())
	}
	m.registration = next
	return nil
}

// renew enters an object again, so that it is closed before the objects that it has come to use.
func (s *system) renew(o *systemObject, pointer unsafe.Pointer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.objects[o.pointer] == o {
		delete(s.objects, o.pointer)
	}
	s.made++
	o.pointer, o.serial = pointer, s.made
	s.objects[pointer] = o
}
