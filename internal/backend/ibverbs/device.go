//go:build ibverbs && linux && cgo

package ibverbs

// #cgo LDFLAGS: -libverbs
// #include "system.h"
import "C"

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// A system is a [backend.Device] that libibverbs drives.
type system struct {
	context *C.struct_ibv_context
	port    C.uint8_t
	info    backend.Info
	maxSRQ  struct{ depth, spans int }
	lateOps C.uint64_t // the flags that give an RC QP FLUSH and ATOMIC WRITE

	// life is shared by calls that use the context, which includes making an object.
	life   sync.RWMutex
	closed bool

	cm systemCM

	async   *watcher
	evented wake.Signal
	done    chan struct{} // closed with the device

	mu      sync.Mutex
	objects map[unsafe.Pointer]*systemObject // by the library's pointer
	made    uint64
	events  ring.Ring[backend.Event]
}

// Open opens a device through libibverbs. The name may end in a colon and
// a port's number. What it leaves open is the first that is ready for RoCEv2.
func Open(name string) (backend.Device, error) {
	wanted, suffix, hasPort := strings.Cut(name, ":")
	port, err := strconv.ParseUint(suffix, 10, 8)
	if hasPort && (err != nil || port == 0) {
		return nil, refusal.Invalid("open device %q: a port is a number from 1, as in \"mlx4_0:2\"", name)
	}
	var n C.int
	list, _ := C.ibv_get_device_list(&n) // it fails when the kernel has no RDMA at all
	if list != nil {
		defer C.ibv_free_device_list(list)
	}
	if list == nil || n == 0 {
		return nil, refusal.New(syscall.ENODEV, "open device: the system has no RDMA device: load the adapter's driver and install "+
			"ibverbs-providers, or make one with 'rdma link add rxe0 type rxe netdev eth0'")
	}
	var names []string
	var failures []error
	for _, device := range unsafe.Slice(list, n) {
		found := C.GoString(C.ibv_get_device_name(device))
		if names = append(names, found); wanted != "" && wanted != found {
			continue
		}
		s, err := openSystem(device, found, int(port))
		if err == nil {
			return s, nil
		}
		failures = append(failures, fmt.Errorf("open device %s: %w", found, err))
	}
	if len(failures) > 0 {
		return nil, errors.Join(failures...)
	}
	return nil, refusal.New(syscall.ENODEV, "open device %q: there is no such device: the system has %s", wanted, strings.Join(names, ", "))
}

func openSystem(device *C.struct_ibv_device, name string, port int) (*system, error) {
	context, err := C.ibv_open_device(device)
	if context == nil {
		return nil, explained(err, hints{syscall.EACCES: "this user may not open its file in /dev/infiniband"})
	}
	s := &system{
		context: context, info: backend.Info{Name: name}, objects: make(map[unsafe.Pointer]*systemObject),
		evented: wake.NewSignal(), done: make(chan struct{}),
	}
	if err = s.describe(port); err == nil {
		s.async, err = watch(int(context.async_fd))
	}
	if err != nil {
		C.ibv_close_device(context)
		return nil, err
	}
	go s.watchEvents()
	return s, nil
}

// describe chooses the port and learns what the device can do.
func (s *system) describe(port int) error {
	var attr C.struct_ibv_device_attr_ex
	if err := status(C.ibv_query_device_ex(s.context, nil, &attr)); err != nil {
		return err
	}
	a := &attr.orig_attr
	if err := s.choosePort(port, int(a.phys_port_cnt)); err != nil {
		return err
	}
	s.info.MaxQPs, s.info.MaxQueueDepth, s.info.MaxCQSize = int(a.max_qp), int(a.max_qp_wr), int(a.max_cqe)
	s.info.MaxSpans, s.info.MaxReadDepth = int(a.max_sge), int(min(a.max_qp_rd_atom, a.max_qp_init_rd_atom, 255))
	s.maxSRQ.depth, s.maxSRQ.spans = int(a.max_srq_wr), int(a.max_srq_sge)
	s.info.HasAtomics = a.atomic_cap != C.IBV_ATOMIC_NONE
	// The kernel's driver and the library's provider must both have these.
	s.info.HasFlush = attr.device_cap_flags_ex&C.SYS_DEVICE_FLUSH != 0 && s.adopt(C.SYS_WITH_FLUSH)
	s.info.HasAtomicWrite = attr.device_cap_flags_ex&C.SYS_DEVICE_ATOMIC_WRITE != 0 && s.adopt(C.SYS_WITH_ATOMIC_WRITE)
	return nil
}

// adopt adds an operation to lateOps if the provider will make a QP that has it.
func (s *system) adopt(op C.uint64_t) bool {
	pd, err := s.AllocPD()
	if err != nil {
		return false
	}
	defer pd.Close()
	cq, err := s.CreateCQ(1)
	if err != nil {
		return false
	}
	defer cq.Close()
	s.lateOps |= op
	qp, err := pd.CreateQP(backend.QPConfig{Transport: wire.RC, SendCQ: cq, RecvCQ: cq, SendDepth: 1, RecvDepth: 1, SendSpans: 1, RecvSpans: 1})
	if err != nil {
		s.lateOps &^= op
		return false
	}
	return qp.Close() == nil
}

// do runs f unless the device is closed, and keeps it open meanwhile.
func (s *system) do(f func() error) error {
	s.life.RLock()
	defer s.life.RUnlock()
	if s.closed {
		return backend.ErrClosed
	}
	return f()
}

func (s *system) Info() backend.Info { return s.info }

func (s *system) PortUp() (up bool, err error) {
	err = s.do(func() error {
		var attr C.struct_ibv_port_attr
		err := status(C.sys_query_port(s.context, s.port, &attr))
		up = attr.state == C.IBV_PORT_ACTIVE
		return err
	})
	return up, err
}

var errNoCounters = refusal.New(syscall.EOPNOTSUPP, "libibverbs has no transport counters: see the device's own with 'rdma statistic show'")

func (s *system) Counters() (roce.Counters, error) { return roce.Counters{}, errNoCounters }

func (s *system) Random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it never fails
	return binary.NativeEndian.Uint64(b[:])
}

func (s *system) Close() error {
	s.life.Lock()
	if s.closed {
		s.life.Unlock()
		return nil
	}
	s.closed = true
	s.life.Unlock()
	s.cm.close()
	close(s.done)
	s.async.close()

	s.mu.Lock()
	objects := slices.Collect(maps.Values(s.objects))
	s.mu.Unlock()
	// An object is younger than those that it needs, except that a window may hold any region or QP.
	// Those get a second turn, when the windows are gone.
	slices.SortFunc(objects, func(a, b *systemObject) int { return cmp.Compare(b.serial, a.serial) })
	objects = slices.DeleteFunc(objects, closes)
	var failures []error
	for _, o := range objects {
		failures = append(failures, o.Close())
	}
	if err := errors.Join(failures...); err != nil {
		// What is left may still be using Go's memory, so it must stay pinned and its context open.
		keepForEver(s)
		return fmt.Errorf("close device %s: %w", s.info.Name, err)
	}
	C.ibv_close_device(s.context)
	return nil
}

func closes(o *systemObject) bool { return o.Close() == nil }

var wrecks struct {
	sync.Mutex
	devices []*system
}

func keepForEver(s *system) {
	wrecks.Lock()
	defer wrecks.Unlock()
	wrecks.devices = append(wrecks.devices, s)
}
