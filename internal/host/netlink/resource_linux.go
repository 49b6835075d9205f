package netlink

import (
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/ucma"
	"github.com/softrdma/softrdma/internal/host/uverbs"
	"github.com/softrdma/softrdma/wire"
)

// maxTable keeps a message within the page that libmnl reads it into.
const maxTable = 3584

// A resource is a kind of object that "rdma resource" shows.
type resource[T any] struct {
	table, key attr // the key is the attribute that holds an object's number
	list       func(Host, Device) []T
	number     func(T) uint32
	fields     func(attrs, T) attrs // may be nil
	onPort     func(T) bool         // nil for objects that belong to no port
}

func (k resource[T]) withFields(fields func(attrs, T) attrs) resource[T] {
	k.fields = fields
	return k
}

func (k resource[T]) describe(to attrs, object T) attrs {
	if k.onPort != nil && k.onPort(object) {
		to = to.u32(attrPortIndex, onlyPort)
	}
	if to = to.u32(k.key, k.number(object)); k.fields != nil {
		to = k.fields(to, object)
	}
	return to
}

// show describes the object that is named or, in a dump, all of the device's.
func (k resource[T]) show(h Host, r *request) ([]attrs, error) {
	d, err := h.device(r)
	if err != nil {
		return nil, err
	}
	objects := k.list(h, d)
	if k.onPort != nil && r.has(attrPortIndex) {
		objects = slices.DeleteFunc(objects, func(object T) bool { return !k.onPort(object) })
	}
	if r.dump() {
		return k.tables(d.named(), objects), nil
	}
	number, err := r.u32(k.key)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(objects, func(object T) bool { return k.number(object) == number })
	if i < 0 {
		return nil, syscall.ENOENT
	}
	return []attrs{k.describe(d.named(), objects[i])}, nil
}

// tables spreads the objects over as many messages as they need.
func (k resource[T]) tables(head attrs, objects []T) (bodies []attrs) {
	var table attrs
	flush := func() {
		if len(table) > 0 {
			bodies, table = append(bodies, slices.Clone(head).bytes(k.table, table)), table[:0]
		}
	}
	for _, object := range objects {
		entry := k.describe(nil, object)
		if len(table)+len(entry) > maxTable {
			flush()
		}
		table = table.bytes(k.table+1, entry)
	}
	flush()
	return bodies
}

// verbsResource makes the resource for one list of an inventory.
func verbsResource(table, key attr, pick func(uverbs.Inventory) []uverbs.Object, fields func(attrs, uverbs.Object) attrs) resource[uverbs.Object] {
	k := resource[uverbs.Object]{
		table: table, key: key,
		list:   func(_ Host, d Device) []uverbs.Object { return pick(d.Verbs.Inventory()) },
		number: func(o uverbs.Object) uint32 { return o.Number },
		fields: func(a attrs, o uverbs.Object) attrs { return fields(a.u32(attrPID, uint32(o.PID)), o) },
	}
	if table == attrQP {
		k.onPort = func(o uverbs.Object) bool { return o.Port != 0 }
	}
	return k
}

var (
	contexts = verbsResource(attrCtx, attrCtxN, func(all uverbs.Inventory) []uverbs.Object { return all.Contexts }, contextFields)
	pds      = verbsResource(attrPD, attrPDN, func(all uverbs.Inventory) []uverbs.Object { return all.PDs }, pdFields)
	cqs      = verbsResource(attrCQ, attrCQN, func(all uverbs.Inventory) []uverbs.Object { return all.CQs }, cqFields)
	regions  = verbsResource(attrMR, attrMRN, func(all uverbs.Inventory) []uverbs.Object { return all.MRs }, regionFields)
	srqs     = verbsResource(attrSRQ, attrSRQN, func(all uverbs.Inventory) []uverbs.Object { return all.SRQs }, srqFields)
	qps      = verbsResource(attrQP, attrLQPN, func(all uverbs.Inventory) []uverbs.Object { return all.QPs }, qpFields)

	cmIDs = resource[ucma.Entry]{
		table: attrCMID, key: attrCMIDN, fields: cmIDFields,
		list:   func(h Host, d Device) []ucma.Entry { return h.CM.Inventory(d.Verbs.NIC()) },
		number: func(e ucma.Entry) uint32 { return e.Number },
		onPort: func(e ucma.Entry) bool { return !e.Wildcard },
	}
)

func summarise(h Host, d Device) attrs {
	var table attrs
	add := func(name string, count int) {
		table = table.bytes(attrSummaryEntry, attrs{}.text(attrSummaryName, name).u64(attrSummaryCount, uint64(count)))
	}
	all := d.Verbs.Inventory()
	add("pd", len(all.PDs))
	add("cq", len(all.CQs))
	add("qp", len(all.QPs))
	add("cm_id", len(cmIDs.list(h, d)))
	add("mr", len(all.MRs))
	add("ctx", len(all.Contexts))
	add("srq", len(all.SRQs))
	return d.named().bytes(attrSummary, table)
}

func contextFields(a attrs, _ uverbs.Object) attrs { return a }

func pdFields(a attrs, o uverbs.Object) attrs {
	return a.u64(attrUseCount, uint64(o.Users)).u32(attrCtxN, o.Context)
}

func cqFields(a attrs, o uverbs.Object) attrs {
	return pdFields(a, o).u32(attrCQE, uint32(o.Size)).u8(attrDIM, 0)
}

// regionFields include the keys, which Linux shows only to an administrator. Every process of a
// host is one user's, and that user is the device's administrator.
func regionFields(a attrs, o uverbs.Object) attrs {
	return a.u32(attrRKey, o.Key).u32(attrLKey, o.Key).u64(attrMRLen, o.Size).u32(attrPDN, o.PD)
}

// srqFields name the queue's QPs as ranges, as many as fit a message.
func srqFields(a attrs, o uverbs.Object) attrs {
	const basic, otherFields = 0, 128
	var ranges attrs
	for numbers := slices.Sorted(slices.Values(o.QPs)); len(numbers) > 0 && len(ranges) < maxTable-otherFields; {
		n := 1
		for n < len(numbers) && numbers[n] == numbers[n-1]+1 {
			n++
		}
		entry := attrs{}.u32(attrLQPN, numbers[0])
		if n > 1 {
			entry = attrs{}.u32(attrMinRange, numbers[0]).u32(attrMaxRange, numbers[n-1])
		}
		ranges, numbers = ranges.bytes(attrQP+1, entry), numbers[n:]
	}
	return a.u8(attrType, basic).u32(attrPDN, o.PD).bytes(attrQP, ranges)
}

var qpTypes = map[wire.Transport]uint8{wire.RC: 2, wire.UC: 3, wire.UD: 4}

func qpFields(a attrs, o uverbs.Object) attrs {
	const migrated = 0
	if o.Transport != wire.UD {
		a = a.u32(attrRQPN, o.DestQPN).u32(attrRQPSN, uint32(o.RecvPSN)).u8(attrPathMigState, migrated)
	}
	return a.u32(attrPDN, o.PD).u32(attrSQPSN, uint32(o.SendPSN)).u8(attrType, qpTypes[o.Transport]).u8(attrState, uint8(o.State))
}

func cmIDFields(a attrs, e ucma.Entry) attrs {
	if e.QPN != 0 {
		a = a.u32(attrLQPN, e.QPN).u8(attrType, qpTypes[e.Transport])
	}
	a = a.u32(attrPID, uint32(e.PID)).u32(attrPortSpace, uint32(e.Space)).u8(attrState, uint8(e.Stage))
	if !e.Wildcard {
		a = a.bytes(attrDstAddr, storage(e.Dst))
	}
	return a.bytes(attrSrcAddr, storage(e.Src))
}

// storage returns an address as a struct sockaddr_storage.
func storage(addr devfile.Sockaddr) []byte {
	const size = 128
	return append(addr[:], make([]byte, size-unix.SizeofSockaddrInet6)...)
}
