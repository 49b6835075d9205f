package uverbs

import (
	"fmt"
	"net/netip"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
)

// Addr returns the device's first IPv4 address, or its first address if it has none.
func (d *Device) Addr() netip.Addr { return d.gids[d.profile.Get(profile.IPv4GID)].Addr }

// GIDs returns the device's addresses by GID index. Where rdma_cm would not choose the entry, the address is not valid.
func (d *Device) GIDs() []netip.Addr {
	addrs := make([]netip.Addr, len(d.gids))
	for i, gid := range d.gids {
		if !gid.V1 && gid.Addr == gid.Source {
			addrs[i] = gid.Addr
		}
	}
	return addrs
}

// gidSlots returns the length of the GID table. Tools look for its end at the first empty entry.
func (d *Device) gidSlots() int { return max(d.profile.Int(profile.GIDSlots), len(d.gids)+1) }

func (d *Device) gid(index uint64) (profile.GID, error) {
	switch {
	case index < uint64(len(d.gids)) && d.gids[index].Addr.IsValid() && d.nic.Has(d.gids[index].Source):
		return d.gids[index], nil
	case index < uint64(d.gidSlots()):
		return profile.GID{}, syscall.ENODATA
	}
	return profile.GID{}, syscall.EINVAL
}

func (d *Device) gidEntry(index int) []byte {
	const roceV1, roceV2 = 1, 2
	entry := gidEntry{d.gids[index].Addr.As16(), uint32(index), devicePort, roceV2, d.ifIndex}
	if d.gids[index].V1 {
		entry.Type = roceV1
	}
	return devfile.Encode(entry)
}

// usualGID tells the user which index most programs want.
func (d *Device) usualGID() string {
	return fmt.Sprintf("%v has its RoCEv2 address %v at index %d", d.profile, d.Addr(), d.profile.Get(profile.IPv4GID))
}

// doubtGID explains, once for a context, an index that works here and on few real networks.
func (x *Context) doubtGID(index uint8) {
	d := x.device
	gid, kind := d.gids[index], ""
	switch {
	case x.toldOfGID || d.profile.Name() == "":
		return
	case gid.V1:
		kind = "RoCE v1, which no router passes and no RoCEv2 peer hears"
	case gid.Addr.IsLinkLocalUnicast() && gid.Addr != d.Addr():
		kind = "link-local, which no router passes"
	default:
		return
	}
	x.toldOfGID = true
	x.explain(fmt.Sprintf("GID index %d is probably a mistake: it is %s; %s", index, kind, d.usualGID()))
}

func (x *Context) queryGID(caller Caller, a attrs) error {
	const port, index, flags, entry = 0, 1, 2, 3
	if a.number(port) != devicePort || a.number(flags) != 0 {
		return syscall.EINVAL
	}
	if _, err := x.device.gid(a.number(index)); err != nil {
		return err
	}
	return a.output(entry).fill(caller, x.device.gidEntry(int(a.number(index))))
}

func (x *Context) queryGIDTable(caller Caller, a attrs) error {
	const entrySize, flags, entries, count = 0, 1, 2, 3
	size, table := int(uint16(a.number(entrySize))), a.output(entries)
	var present []int
	for i := range x.device.gids {
		if _, err := x.device.gid(uint64(i)); err == nil {
			present = append(present, i)
		}
	}
	if size == 0 || a.number(flags) != 0 || len(present)*size > table.size {
		return refusal.Invalid("query the GID table: it needs no flags, and room for %d entries", len(present))
	}
	data := make([]byte, len(present)*size)
	for n, i := range present {
		copy(data[n*size:][:size], x.device.gidEntry(i))
	}
	if err := table.fill(caller, data); err != nil {
		return err
	}
	return a.output(count).fill(caller, devfile.Encode(uint64(len(present))))
}
