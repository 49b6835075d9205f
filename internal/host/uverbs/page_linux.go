package uverbs

import (
	"math"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/internal/host/threads"
)

const maxPages = 1024 // each has two threads

// A Page is the memory through which one process and its forks ring doorbells and arm CQs. Those
// name QPs and CQs by handle, so the tables of handles are here.
type Page struct {
	device *Device
	id     uint32
	shared *shim.Page
	qps    handles[qp]
	cqs    handles[cq]
	users  int // contexts, and the processes that map it
	closed atomic.Bool

	inspector *inspector // nil without --check

	beyondRxe bool // see resetPurges
}

// handles is a table whose handles say which device they belong to, so that the shim can find the page.
type handles[T any] struct {
	devfile.Table[T]
	base uint32
}

func (h *handles[T]) Add(object *T) uint32 { return h.base + h.Table.Add(object) }
func (h *handles[T]) Get(handle uint32) *T { return h.Table.Get(handle - h.base) }
func (h *handles[T]) Remove(handle uint32) { h.Table.Remove(handle - h.base) }

// OpenPage returns the descriptor of a new page, which lives while it is mapped or has a context.
func (d *Device) OpenPage() (*os.File, error) {
	memory, theirs, err := devfile.NewShared("softrdma-doorbells", int(unsafe.Sizeof(shim.Page{})), 0o600)
	if err != nil {
		return nil, err
	}
	whole, err := memory.Map(0, memory.Size)
	if err != nil {
		memory.Close()
		theirs.Close()
		return nil, err
	}
	p := &Page{device: d, shared: (*shim.Page)(unsafe.Pointer(&whole[0])), users: 1}
	p.qps.base = uint32(d.config.Number) * shim.Handles
	p.cqs.base = p.qps.base
	d.nic.Lock()
	defer d.nic.Unlock()
	if d.pages.Len() >= maxPages {
		memory.Close()
		theirs.Close()
		return nil, refusal.New(syscall.ENFILE, "%d processes use the device, which is its limit", maxPages)
	}
	p.id, p.inspector = d.pages.Add(p), newInspector(p)
	p.describe()
	go func() {
		memory.Wait()
		d.nic.Lock()
		defer d.nic.Unlock()
		p.release()
	}()
	go func() {
		p.listen()
		d.nic.Lock() // release may still be ringing the alarm
		defer d.nic.Unlock()
		memory.Close()
	}()
	return theirs, nil
}

func (p *Page) describe() {
	d, shared := p.device, p.shared
	shared.ID = p.id
	shared.Asleep.Store(1)
	if d.unplugged {
		shared.Unplugged.Store(1)
	}
	if d.profile.Has(profile.SlotsWaitForPoll) {
		shared.HoldsSlots = 1
	}
	if !d.config.BusyPoll {
		shared.MayYield = 1
	}
	// Libraries such as libfabric look for the device's address on the interfaces, "lo" aside. The
	// kernel takes a name with a colon for an alias of the interface before it.
	addr, link := d.Addr(), d.nic.Link()
	if !addr.IsLoopback() && link.MAC == nil {
		return
	}
	name := link.Name
	if addr.IsLoopback() {
		name += ":" + d.config.Name
	}
	prefix := addr.BitLen() / 2
	if addr.Is4() {
		prefix = 24
	}
	mask, _ := netip.AddrFromSlice(net.CIDRMask(prefix, addr.BitLen()))
	copy(shared.Interface[:len(shared.Interface)-1], name)
	shared.InterfaceFlags = unix.IFF_UP | unix.IFF_RUNNING
	shared.Address, shared.Netmask = devfile.NewSockaddr(netip.AddrPortFrom(addr, 0)), devfile.NewSockaddr(netip.AddrPortFrom(mask, 0))
}

func (p *Page) release() {
	if p.users--; p.users == 0 {
		p.device.pages.Remove(p.id)
		p.closed.Store(true)
		p.shared.Alarm.Add(1)
		futex(&p.shared.Alarm, futexWake, math.MaxInt32)
	}
}

// listen serves the device whenever the program finds it asleep, until the page is closed.
func (p *Page) listen() {
	wait := func(seen uint32) {
		for p.shared.Alarm.Load() == seen {
			time.Sleep(time.Millisecond)
		}
	}
	if threads.Take() {
		defer threads.Give()
		wait = func(seen uint32) { futex(&p.shared.Alarm, futexWait, seen) }
	}
	for seen := uint32(0); ; {
		wait(seen)
		if seen = p.shared.Alarm.Load(); p.closed.Load() {
			return
		}
		p.device.serve()
	}
}

func (d *Device) answerDoorbells() {
	for p := range d.pages.All() {
		p.answerDoorbells()
	}
}

// answerDoorbells reports whether any had rung.
func (p *Page) answerDoorbells() bool {
	if !p.shared.Rung() {
		return false
	}
	d := p.device
	d.rung = p.shared.TakeDoorbells(d.rung[:0])
	for _, place := range d.rung {
		if qp := p.qps.Table.Get(place); qp != nil {
			qp.answerDoorbell()
		}
	}
	p.inspector.answeredDoorbells()
	return true
}

// progress wakes the threads that have tired of polling an empty CQ, if urgent. Otherwise they wake
// by themselves within 200 µs.
func (p *Page) progress(urgent bool) {
	p.shared.Progress.Add(1)
	if urgent && p.shared.Waiting.Load() != 0 {
		p.shared.Waiting.Store(0)
		futex(&p.shared.Progress, futexWake, math.MaxInt32)
	}
}

const futexWait, futexWake = 0, 1

// futex ignores errors, which mean only that the word has changed or a signal has come.
func futex(word *atomic.Uint32, op uintptr, value uint32) {
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), op, uintptr(value), 0, 0, 0)
}
