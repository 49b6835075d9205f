package uverbs

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
)

const devicePort = 1

// route turns an address vector into a path.
func (d *Device) route(p *qpPath) (roce.Path, error) {
	index, peer := int(p.GIDIndex), netip.AddrFrom16(p.DGID)
	gid, err := d.gid(uint64(index))
	switch dst := gid.Reach(peer); {
	case !p.Global:
		return roce.Path{}, refusal.Invalid("RoCE needs a global route (is_global and a GID): most programs take a GID index, as in -g %d or -x %[1]d",
			d.profile.Get(profile.IPv4GID))
	case p.Port != devicePort:
		return roce.Path{}, refusal.Invalid("the address has port_num %d, and the device has only port 1", p.Port)
	case err != nil && index < len(d.gids) && d.gids[index].Addr.IsValid():
		return roce.Path{}, refusal.New(refusal.Errno(err), "GID index %d is empty: %v has been removed from its interface", index, d.gids[index].Source)
	case err != nil:
		return roce.Path{}, refusal.New(refusal.Errno(err), "GID index %d is empty: %s", index, d.usualGID())
	case gid.Addr.Is4() != peer.Is4In6() && !peer.Unmap().IsMulticast() && !peer.IsUnspecified():
		return roce.Path{}, refusal.Invalid("the path from %v (GID index %d) to %v mixes IPv4 and IPv6: %s", gid.Addr, index, peer.Unmap(), d.usualGID())
	default:
		return roce.Path{Dst: dst, Src: gid.Source, TrafficClass: p.TrafficClass, HopLimit: p.HopLimit, FlowLabel: p.FlowLabel}, nil
	}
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
	if err := c.room(profile.AHs, "address handles", func(x *Context) int { return x.ahs.Len() }); err != nil {
		return devfile.Doing("create address handle", err)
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
	c.doubtGID(in.GIDIndex)
	out.Handle = c.ahs.Add(ah)
	c.page.inspector.created(c, anAH, out.Handle)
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
