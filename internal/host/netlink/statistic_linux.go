package netlink

import (
	"maps"
	"slices"
	"syscall"
)

// statistics gives a port's counters. As with rxe, no counter can be bound to a QP or a region.
func (h Host) statistics(r *request) ([]attrs, error) {
	d, err := h.device(r)
	if err != nil {
		return nil, err
	}
	switch kind, _ := r.u32(attrStatRes); {
	case !r.has(attrStatRes) && !r.dump():
		return counters(d, func(entry attrs, _ int, value uint64) attrs { return entry.u64(attrCounterValue, value) }), nil
	case kind == uint32(attrMR):
		return regions.withFields(nil).show(h, r)
	case kind != uint32(attrQP):
		return nil, syscall.EINVAL
	case r.dump():
		return nil, nil
	case r.has(attrCounterID):
		return nil, syscall.ENOENT
	}
	const modeNone = 0
	return []attrs{d.named().u32(attrPortIndex, onlyPort).u32(attrStatMode, modeNone)}, nil
}

// listCounters names a port's counters, none of which is optional.
func (h Host) listCounters(r *request) ([]attrs, error) {
	d, err := h.device(r)
	if err != nil {
		return nil, err
	}
	return counters(d, func(entry attrs, index int, _ uint64) attrs { return entry.u32(attrCounterIndex, uint32(index)) }), nil
}

// counters returns a message with an entry for each counter, which complete adds to.
func counters(d Device, complete func(entry attrs, index int, value uint64) attrs) []attrs {
	var table attrs
	values := d.Verbs.HardwareCounters()
	for i, name := range slices.Sorted(maps.Keys(values)) {
		table = table.bytes(attrCounter, complete(attrs{}.text(attrCounterName, name), i, values[name]))
	}
	return []attrs{d.named().u32(attrPortIndex, onlyPort).bytes(attrCounters, table)}
}
