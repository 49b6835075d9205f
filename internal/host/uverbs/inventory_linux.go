package uverbs

import (
	"cmp"
	"maps"
	"slices"
	"weak"

	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// A Description is what netlink says of a device and its port.
type Description struct {
	Name, File, Interface string
	Number                int
	IfIndex               uint32
	GUID, Capabilities    uint64
	Up                    bool
}

// Describe returns the device as it is now.
func (d *Device) Describe() Description {
	d.nic.Lock()
	defer d.nic.Unlock()
	return Description{
		Name: d.config.Name, File: d.File(), Interface: d.nic.Link().Name, Number: d.config.Number, IfIndex: d.ifIndex,
		GUID: d.nic.GUID(), Capabilities: d.capabilities(), Up: d.nic.PortUp(),
	}
}

// An Inventory lists the objects of all of a device's contexts.
type Inventory struct {
	Contexts, PDs, CQs, MRs, SRQs, QPs []Object
}

// An Object is one entry of an [Inventory]. It has the fields that its kind needs.
type Object struct {
	Number      uint32 // among the device's objects of its kind; of a QP, the QP number
	PID         int
	Context, PD uint32 // their numbers
	Users       int    // of a PD or a CQ
	Size        uint64 // the entries of a CQ, or the bytes of a region
	Key         uint32 // of a region
	QPs         []uint32

	Transport        wire.Transport
	State            roce.State
	Port             uint8
	DestQPN          uint32
	SendPSN, RecvPSN wire.PSN
}

// A numbering names objects across contexts, whose handles overlap. An object gets its number when
// it is first listed, so a device that nobody lists pays nothing.
type numbering[T any] struct {
	earlier, current map[weak.Pointer[T]]uint32
	last             uint32
}

// begin starts a listing. Objects that the previous listing did not meet are forgotten.
func (n *numbering[T]) begin() { n.earlier, n.current = n.current, map[weak.Pointer[T]]uint32{} }

func (n *numbering[T]) of(object *T) uint32 {
	key := weak.Make(object)
	number := cmp.Or(n.current[key], n.earlier[key])
	if number == 0 {
		n.last++
		number = n.last
	}
	n.current[key] = number
	return number
}

type numberings struct {
	contexts numbering[Context]
	pds      numbering[roce.PD]
	cqs      numbering[cq]
	mrs      numbering[region]
	srqs     numbering[srq]
}

// Inventory lists the device's objects, each kind in the order of its numbers.
func (d *Device) Inventory() Inventory {
	all := d.takeInventory()
	for _, list := range [][]Object{all.Contexts, all.PDs, all.CQs, all.MRs, all.SRQs, all.QPs} {
		slices.SortFunc(list, func(a, b Object) int { return cmp.Compare(a.Number, b.Number) })
	}
	return all
}

func (d *Device) takeInventory() (all Inventory) {
	d.nic.Lock()
	defer d.nic.Unlock()
	n := &d.numbers
	n.contexts.begin()
	n.pds.begin()
	n.cqs.begin()
	n.mrs.begin()
	n.srqs.begin()

	sharers := map[*srq][]uint32{}
	contexts := slices.SortedFunc(maps.Values(d.contexts), func(a, b *Context) int { return cmp.Compare(a.pid, b.pid) })
	for _, x := range contexts {
		all.Contexts = append(all.Contexts, Object{Number: n.contexts.of(x), PID: x.pid})
		for pd := range x.pds.All() {
			users := inside.Of(d.nic.Engine()).Users(pd)
			all.PDs = append(all.PDs, Object{Number: n.pds.of(pd), PID: x.pid, Context: n.contexts.of(x), Users: users})
		}
		for mr := range x.mrs.All() {
			all.MRs = append(all.MRs, Object{Number: n.mrs.of(mr), PID: x.pid, PD: n.pds.of(mr.pd), Size: mr.spec.Length, Key: mr.Key()})
		}
	}
	for page := range d.pages.All() {
		for cq := range page.cqs.All() {
			x := cq.context
			all.CQs = append(all.CQs, Object{
				Number: n.cqs.of(cq), PID: x.pid, Context: n.contexts.of(x), Users: cq.users, Size: uint64(cq.size),
			})
		}
		for qp := range page.qps.All() {
			a := qp.Query()
			all.QPs = append(all.QPs, Object{
				Number: qp.Number(), PID: qp.context.pid, PD: n.pds.of(qp.pd), Transport: qp.Transport(),
				State: a.State, Port: a.Port, DestQPN: a.DestQPN, SendPSN: a.SendPSN, RecvPSN: a.RecvPSN,
			})
			if qp.srq != nil {
				sharers[qp.srq] = append(sharers[qp.srq], qp.Number())
			}
		}
	}
	for _, x := range contexts {
		for s := range x.srqs.All() {
			all.SRQs = append(all.SRQs, Object{Number: n.srqs.of(s), PID: x.pid, PD: n.pds.of(s.pd), QPs: sharers[s]})
		}
	}
	return all
}
