package verbs

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/backend/ibverbs"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// Errors that are not an errno.
var (
	// ErrClosed comes from an object that is closed, or whose device is.
	ErrClosed = backend.ErrClosed
	// ErrOverrun comes from a CQ that had no room for a completion, after those that it still holds.
	ErrOverrun = backend.ErrOverrun
)

// Options are the extras of a device made of software. The zero value has none.
type Options struct {
	// Faults are rules, such as "drop=2%", for the packets that the device sends and receives.
	Faults []string
	// Seed makes the faults repeatable. The default is a random one.
	Seed uint64
	// Recorder is shown every packet. Package wire/capture has one that writes a capture file.
	Recorder wire.Recorder
	// Profile gives the device the limits and habits of an adapter. It is one of [Profiles], such
	// as "connectx" or, with figures changed, "connectx,max_sge=4"; or the text that "ibv_devinfo -v" printed.
	Profile string
	// Check looks for the mistakes that a device lets pass until a bad day, such as a send buffer
	// that changes before its delivery. [Device.Findings] returns them, with their call stacks.
	Check bool
}

// A Device is one port of an RDMA device.
type Device struct {
	deviceDoor
	backend backend.Device
	pacer   backend.Pacer // nil for a system device
	info    backend.Info

	// The open objects that an event can name.
	mu   sync.Mutex
	qps  map[backend.QP]*QP
	cqs  map[backend.CQ]*CQ
	srqs map[backend.SRQ]*SRQ
}

// Open starts a device made of software. It takes the link over, and closes it
// when it fails or is closed itself. The options may be nil.
func Open(link wire.Link, options *Options) (*Device, error) {
	if link == nil {
		return nil, refusal.Invalid("open device: there is no link: open one with package wire/udp, tap or emu")
	}
	if options == nil {
		options = new(Options)
	}
	engine, err := options.start(link)
	if err != nil {
		_ = link.Close() // err says more
		return nil, err
	}
	return newDevice(engine), nil
}

// OpenSystem opens a RoCE device that libibverbs sees, such as "mlx5_0" or
// "rxe0", or the first if the name is empty. It needs a build with -tags ibverbs,
// and otherwise returns an error that matches [errors.ErrUnsupported].
func OpenSystem(name string) (*Device, error) {
	device, err := ibverbs.Open(name)
	if err != nil {
		return nil, err
	}
	return newDevice(device), nil
}

func newDevice(b backend.Device) *Device {
	d := &Device{
		backend: b, info: b.Info(),
		qps: make(map[backend.QP]*QP), cqs: make(map[backend.CQ]*CQ), srqs: make(map[backend.SRQ]*SRQ),
	}
	d.pacer, _ = b.(backend.Pacer)
	d.deviceDoor = inside.New(deviceInside{d})
	return d
}

// DeviceInfo describes a device and its limits.
type DeviceInfo struct {
	Name  string
	Addrs []netip.Addr // the GIDs
	MTU   int          // the largest path MTU, in bytes

	MaxQPs        int
	MaxQueueDepth int // requests in a send or receive queue
	MaxCQSize     int
	MaxSpans      int // in one request
	MaxReadDepth  int // READs and atomics in progress on one QP

	HasFlush       bool
	HasAtomicWrite bool
	HasAtomics     bool // compare and swap, and fetch and add
}

// Info describes the device.
func (d *Device) Info() DeviceInfo {
	info := DeviceInfo(d.info)
	info.Addrs = slices.Clone(info.Addrs)
	return info
}

// PortUp reports whether the port is active.
func (d *Device) PortUp() (bool, error) { return d.backend.PortUp() }

// Close closes the device and all its objects. Requests in progress end without
// completions. Call it before the program exits: it sends the ACKs that are still owed.
func (d *Device) Close() error { return d.backend.Close() }

func remember[K comparable, V any](d *Device, objects map[K]V, key K, object V) V {
	d.mu.Lock()
	defer d.mu.Unlock()
	objects[key] = object
	return object
}

// forget closes a remembered object.
func forget[K interface {
	comparable
	Close() error
}, V any](d *Device, objects map[K]V, key K) error {
	err := key.Close()
	if err == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(objects, key)
	}
	return err
}
