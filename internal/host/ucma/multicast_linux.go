package ucma

import (
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// maxGroups is the most memberships that a host's IDs may have between them.
const maxGroups = 1 << 20

// A group is an ID's membership of a multicast group.
type group struct {
	handle   uint32
	uid      uint64
	id       *id
	reported uint32
}

// join treats both kinds of member alike. Librdmacm attaches no QP for a member that only sends,
// and only an attached QP makes the link receive a group.
func (c *call) join(in *join) error {
	const sendOnly = 1
	if err := in.Addr.check(in.Size); err != nil {
		return err
	}
	if in.Flags > sendOnly {
		return refusal.Invalid("the join flag is %d, and must be FULLMEMBER or SENDONLY_FULLMEMBER", in.Flags)
	}
	return c.joinIP(&joinIP{Response: in.Response, UID: in.UID, Addr: *in.Addr.ip(), ID: in.ID})
}

func (c *call) joinIP(in *joinIP) error {
	addr, err := decodeIP(&in.Addr)
	if err != nil {
		return err
	}
	if c.s.groups.Len() >= maxGroups {
		return refusal.New(syscall.ENOMEM, "the host's IDs have joined %d groups, which is the limit", maxGroups)
	}
	return c.with(in.ID, func(id *id) error {
		g, hadDevice := &group{uid: in.UID, id: id}, id.Device() != nil
		g.handle = c.s.groups.Add(g)
		id.joining = g
		err := id.Join(addr.Addr())
		id.joining = nil
		if err != nil {
			c.s.groups.Remove(g.handle)
			return err
		}
		if !hadDevice {
			c.tolerate("the ID has no device, because it is bound to an unspecified address")
		}
		if !addr.Addr().Unmap().IsMulticast() {
			c.remark("%v is not a multicast address, so no QP can be attached to it", addr.Addr())
		}
		if id.groups == nil {
			id.groups = map[*group]struct{}{}
		}
		id.groups[g] = struct{}{}
		return respond(c, in.Response, g.handle)
	})
}

func (c *call) leave(in *idQuery) error {
	c.letReaderFinish(c.Channel, func(e *event) bool { return e.group != nil && e.group.handle == in.ID })
	g := c.s.groups.Get(in.ID)
	if g == nil {
		return refusal.New(syscall.ENOENT, "there is no group %d", in.ID)
	}
	return c.with(g.id.handle, func(id *id) error {
		id.withdraw(g)
		delete(id.groups, g)
		c.s.groups.Remove(g.handle)
		if g.reported > 0 {
			c.caller.AwaitAcks(g.uid, "a multicast membership", "rdma_ack_cm_event", id.readAt)
		}
		return respond(c, in.Response, g.reported)
	})
}
