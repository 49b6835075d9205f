package roce

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/base/adapter"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/base/timers"
	"github.com/softrdma/softrdma/wire"
)

// Config describes a device. Callbacks may be nil, but for Random.
type Config struct {
	// Link gives the device its addresses, MTU, window and source port.
	Link wire.LinkInfo
	// Random is the source of keys and QP numbers.
	Random func() uint64
	// Management takes each valid packet for QP 1, which is valid only during
	// the call. Unlike other callbacks it may use the device's objects.
	Management func(now time.Duration, p *wire.Packet)
	// Diagnose returns what is known about why a peer does not answer, or "".
	Diagnose func(peer netip.Addr) string

	configDoor
}

// defaultWindow serves a link that names no window.
const defaultWindow = 1 << 20

// A Device is the transport of one port.
type Device struct {
	deviceDoor
	config   Config
	model    adapter.Model
	addrs    []netip.Addr
	mtu      int
	now      time.Duration // as last given
	failure  string        // why the device is dead, if it is
	counters Counters

	qps     map[uint32]*QP
	keys    map[uint32]*grant // by a key's upper 24 bits
	groups  map[netip.Addr][]*QP
	windows int // among the keys

	// What the next Commit has to do.
	writes      transfer
	arrivals    []arrival
	touched     []*QP
	unpublished []CompletionSink

	// What the next Transmit has to do.
	requesters ring.Ring[*peer]
	responders ring.Ring[*QP]
	looseAcks  ring.Ring[wire.Packet] // that no QP keeps track of, such as the last of one that was reset
	timers     timers.Heap[*QP]
	budget     budget
	peers      map[netip.Addr]*peer
	unlimited  peer // holds the line of the QPs that have no window: UC and UD
	probes     timers.Heap[*peer]

	stable    bool      // lines are kept in an order that replays
	newcomers newcomers // among the requesters

	unready []*QP
	batch   batch

	// Scratch space, here so that nothing is allocated for a packet.
	verdict    verdict
	in, out    wire.Packet
	completion Completion
	trimmed    SendRequest
	extents    []extent
	word       [atomicLen]byte
	segment    [1]Segment
}

// NewDevice returns a device with no objects.
func NewDevice(config Config) (*Device, error) {
	model := cmp.Or(inside.Of(&config.configDoor).Model, defaultModel())
	config.Link.MTU = min(config.Link.MTU, model.MTU+wire.MaxOverhead)
	d := &Device{
		config: config,
		model:  *model,
		mtu:    wire.PathMTU(config.Link.MTU),
		qps:    make(map[uint32]*QP),
		keys:   make(map[uint32]*grant),
		groups: make(map[netip.Addr][]*QP),
		peers:  make(map[netip.Addr]*peer),
		budget: budget{limit: config.Link.Window},
	}
	switch {
	case len(config.Link.Addrs) == 0:
		return nil, refusal.Invalid("the link has no address")
	case d.mtu == 0:
		return nil, refusal.Invalid("the link's MTU is %d: RoCE needs at least %d", config.Link.MTU, wire.MinMTU+wire.MaxOverhead)
	case config.Random == nil:
		return nil, refusal.Invalid("the device has no source of random numbers")
	}
	d.deviceDoor, d.unlimited.device = inside.New(deviceInside{d}), d
	_, d.stable = config.Link.Scheduler.(stableScheduler)
	if d.budget.limit <= 0 {
		d.budget.limit = defaultWindow
	}
	for _, addr := range config.Link.Addrs {
		d.addrs = append(d.addrs, plain(addr))
	}
	return d, nil
}

// MTU returns the largest path MTU that the link can carry.
func (d *Device) MTU() int { return d.mtu }

// Owns reports whether addr is one of the device's addresses.
func (d *Device) Owns(addr netip.Addr) bool { return slices.Contains(d.addrs, addr) }

// Counters returns the totals since the device was made.
func (d *Device) Counters() Counters { return d.counters }

// QPs returns the device's QPs in the order of their numbers.
func (d *Device) QPs() []*QP {
	qps := make([]*QP, 0, len(d.qps))
	for _, number := range slices.Sorted(maps.Keys(d.qps)) {
		qps = append(qps, d.qps[number])
	}
	return qps
}

// QP returns the QP with the given number, or nil.
func (d *Device) QP(number uint32) *QP { return d.qps[number] }

// Fail breaks the device for good. Every QP fails, and none can be made or started again.
func (d *Device) Fail(why string) {
	d.catchUp()
	d.failure = why
	for _, qp := range d.QPs() {
		qp.breakDown(why)
	}
}

// Deadline returns when [Device.Transmit] next has work, or [wire.Never].
// A time that has passed means at once.
func (d *Device) Deadline() time.Duration {
	if d.responders.Len() > 0 || d.looseAcks.Len() > 0 {
		return 0
	}
	next := min(d.timers.Next(), d.probes.Next())
	if d.requesters.Len() > 0 {
		next = min(next, d.budget.deadline())
	}
	return next
}

// Unready reports whether a QP has turned its peer away and still would,
// because it has no receive or has not reached RTR.
func (d *Device) Unready() bool {
	for last := len(d.unready) - 1; last >= 0; last-- {
		qp := d.unready[last]
		if qp.turnsPeerAway() {
			return true
		}
		qp.unready, d.unready[last] = false, nil
		d.unready = d.unready[:last]
	}
	return false
}

func (qp *QP) markUnready() {
	if d := qp.device; !qp.unready {
		if len(d.unready) > 2*len(d.qps) {
			d.unready = slices.DeleteFunc(d.unready, func(qp *QP) bool { return qp.closed })
		}
		qp.unready = true
		d.unready = append(d.unready, qp)
	}
}

func (qp *QP) turnsPeerAway() bool {
	switch {
	case qp.closed || qp.attr.State == StateError:
		return false
	case qp.attr.State < StateRTR:
		return true
	}
	return qp.responder.starved && qp.receives().Len() == 0
}
