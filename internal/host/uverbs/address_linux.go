package uverbs

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
)

const devicePort = 1

// gidTable lists the addresses by GID index. Programs pick index 0 or 1 without looking, and expect
// IPv4 there, so both are the first such address.
func gidTable(addrs []netip.Addr) []netip.Addr {
	first := max(slices.IndexFunc(addrs, netip.Addr.Is4), 0)
	return slices.Concat([]netip.Addr{addrs[first], addrs[first]}, addrs[:first], addrs[first+1:])
}

// gidSlots returns the length of the GID table. Tools look for its end at the first empty entry.
func (d *Device) gidSlots() int { return max(8, len(d.gids)+1) }

func (d *Device) gid(index uint64) (netip.Addr, error) {
	switch {
	case index < uint64(len(d.gids)) && d.nic.Has(d.gids[index]):
		return d.gids[index], nil
	case index < uint64(d.gidSlots()):
		return netip.Addr{}, syscall.ENODATA
	}
	return netip.Addr{}, syscall.EINVAL
}

func (d *Device) gidEntry(index int) []byte {
	const roceV2 = 2
	return devfile.Encode(gidEntry{d.gids[index].As16(), uint32(index), devicePort, roceV2, d.ifIndex})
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
	gids, size, table := x.device.gids, int(uint16(a.number(entrySize))), a.output(entries)
	if size == 0 || a.number(flags) != 0 || len(gids)*size > table.size {
		return refusal.Invalid("query the GID table: it needs no flags, and room for %d entries", len(gids))
	}
	var data []byte
	for i, gid := range gids {
		if x.device.nic.Has(gid) {
			data = append(data, make([]byte, size)...)
			copy(data[len(data)-size:], x.device.gidEntry(i))
		}
	}
	if err := table.fill(caller, data); err != nil {
		return err
	}
	return a.output(count).fill(caller, devfile.Encode(uint64(len(data)/size)))
}

// route turns an address vector into a path.
func (d *Device) route(p *qpPath) (roce.Path, error) {
	src, err := d.gid(uint64(p.GIDIndex))
	switch {
	case !p.Global:
		return roce.Path{}, refusal.Invalid("RoCE needs a global route (is_global and a GID): most programs take a GID index, as in -g 1 or -x 1")
	case p.Port != devicePort:
		return roce.Path{}, refusal.Invalid("the address has port_num %d, and the device has only port 1", p.Port)
	case err != nil && int(p.GIDIndex) < len(d.gids):
		return roce.Path{}, refusal.New(refusal.Errno(err), "GID index %d is empty: %v has been removed from its interface", p.GIDIndex, d.gids[p.GIDIndex])
	case err != nil:
		return roce.Path{}, refusal.New(refusal.Errno(err), "GID index %d is empty: use 0 to %d", p.GIDIndex, len(d.gids)-1)
	}
	return roce.Path{Dst: netip.AddrFrom16(p.DGID), Src: src, TrafficClass: p.TrafficClass, HopLimit: p.HopLimit, FlowLabel: p.FlowLabel}, nil
}

// seekTime is how long a neighbour may take to answer. Linux allows 1 s, which one lost ARP request uses up.
const seekTime = 2 * time.Second

// seek waits, as Linux does, until the link knows where packets along a path go. A path that is wrong
// in other ways is left for the caller to refuse. It releases the lock, so it comes before any lookup.
func (c *call) seek(p *qpPath) error {
	n := c.device.nic
	path, err := c.device.route(p)
	if dst := path.Dst.Unmap(); err != nil || dst.Is4() != path.Src.Is4() || !n.Seeks(dst) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), seekTime)
	defer cancel()
	return c.unlocked(func() error { return n.Seek(ctx, path.Dst) })
}

func (c *call) createAH(in *createAH, out *handleOnly) error {
	vector := qpPath{
		DGID: in.DGID, FlowLabel: in.FlowLabel, GIDIndex: in.GIDIndex, HopLimit: in.HopLimit,
		TrafficClass: in.TrafficClass, Global: in.Global, Port: in.Port,
	}
	if err := c.seek(&vector); err != nil {
		return devfile.Doing("create address handle", err)
	}
	pd, err := find(&c.pds, "PD", in.PD)
	if err != nil {
		return err
	}
	if c.ahs.Len() >= maxObjects {
		return full("address handles", maxObjects)
	}
	path, err := c.device.route(&vector)
	if err == nil && path.Dst.Unmap().IsMulticast() && path.Dst.Unmap().Is4() != path.Src.Is4() {
		// Linux resolves no group's address, so it does not notice. rxe then sends to its own host.
		c.explain(fmt.Sprintf("the group %v and the source %v (GID index %d) differ in family, so no member will get the datagrams",
			path.Dst.Unmap(), path.Src, in.GIDIndex))
		path.Dst = path.Src
	}
	var ah *roce.AH
	if err == nil {
		ah, err = pd.CreateAH(path)
	}
	if err != nil {
		return devfile.Doing("create address handle", err)
	}
	out.Handle = c.ahs.Add(ah)
	c.driverOut = devfile.Encode(uint64(out.Handle)) // by which requests name it
	return nil
}

func (c *call) destroyAH(in *handleOnly, _ *none) error {
	return remove(&c.ahs, "address handle", in.Handle, func(ah *roce.AH) error { ah.Close(); return nil })
}

func (c *call) attach(in *multicast, _ *none) error {
	qp, err := c.findQP(in.Handle)
	if err != nil {
		return err
	}
	group := netip.AddrFrom16(in.GID).Unmap()
	if err := c.device.nic.Attach(qp.QP, group); err != nil {
		return err
	}
	if !slices.Contains(qp.groups, group) {
		qp.groups = append(qp.groups, group)
	}
	return nil
}

func (c *call) detach(in *multicast, _ *none) error {
	qp, err := c.findQP(in.Handle)
	if err != nil {
		return err
	}
	group := netip.AddrFrom16(in.GID).Unmap()
	qp.groups = slices.DeleteFunc(qp.groups, func(other netip.Addr) bool { return other == group })
	return c.device.nic.Detach(qp.QP, group)
}

func (qp *qp) detachAll() {
	for _, group := range qp.groups {
		_ = qp.context.device.nic.Detach(qp.QP, group) // the QP is detached even if the link fails to leave
	}
	qp.groups = nil
}
