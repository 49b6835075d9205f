package ucma

import (
	"syscall"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/wire"
)

// An id is an rdma_cm_id.
type id struct {
	*cm.ID
	handle   uint32
	uid      uint64 // the program's name for it, which a request has only once it is accepted
	ch       *Channel
	reported uint32 // the events that the program has taken, each of which it must acknowledge
	queued   int    // those that it has yet to take
	groups   map[*group]struct{}
	joining  *group // during Join, which reports its event at once
	unheard  bool   // a request whose event is still queued, and which no command may name
	listener bool   // counted in Service.listeners
	native   bool   // bound to an AF_IB address

	readAt      *diag.Stack // under --check, the call that took its latest event
	stopSeeking func()      // ends the search for its destination; may be nil
}

func (ch *Channel) newID() *id {
	id := &id{ch: ch}
	id.handle = ch.s.ids.Add(id)
	ch.ids[id] = struct{}{}
	return id
}

// find returns one of the channel's IDs, even if its device has been removed.
func (ch *Channel) find(handle uint32) (*id, error) {
	switch id := ch.s.ids.Get(handle); {
	case id == nil || id.unheard:
		return nil, refusal.New(syscall.ENOENT, "there is no ID %d", handle)
	case id.ch != ch:
		return nil, refusal.Invalid("ID %d belongs to another event channel", handle)
	default:
		return id, nil
	}
}

// with runs an action on one of the channel's IDs.
func (ch *Channel) with(handle uint32, action func(*id) error) error {
	id, err := ch.find(handle)
	if err != nil {
		return err
	}
	if id.Closed() {
		return syscall.ENXIO // DEVICE_REMOVAL has said why
	}
	return action(id)
}

func (c *call) createID(in *createID) error {
	space, transport := wire.PortSpace(in.Space), cm.AnyTransport
	switch {
	case space == wire.PortSpaceTCP, space == wire.PortSpaceIB && in.QPType == qpTypeRC:
		transport = wire.RC
	case space == wire.PortSpaceUDP, space == cm.PortSpaceIPoIB, in.QPType == qpTypeUD:
		transport = wire.UD
	case in.QPType == qpTypeUC:
		transport = wire.UC
	}
	inner, err := c.s.host.NewID(space, transport, nil)
	if err != nil {
		return err
	}
	id := c.newID()
	id.ID, id.uid = inner, in.UID
	inner.SetHandler(id.onEvent)
	return respond(c, in.Response, id.handle)
}

func (c *call) destroyID(in *idQuery) error {
	c.letReaderFinish(c.Channel, func(e *event) bool { return e.id.handle == in.ID })
	id, err := c.find(in.ID)
	if err != nil {
		return err
	}
	id.destroy()
	if id.reported > 0 {
		c.caller.AwaitAcks(id.uid, "an rdma_cm ID", "rdma_ack_cm_event", id.readAt)
	}
	return respond(c, in.Response, id.reported)
}

// destroy also destroys the requests that the program has not heard of.
func (id *id) destroy() {
	s := id.ch.s
	for _, e := range id.withdraw(nil) {
		if e.request != nil {
			e.request.destroy()
		}
	}
	for g := range id.groups {
		s.groups.Remove(g.handle)
	}
	if id.stopSeeking != nil {
		id.stopSeeking()
	}
	id.stopAdvertising()
	id.Close()
	delete(id.ch.ids, id)
	s.ids.Remove(id.handle)
}

// migrate moves an ID here, with its queued events, from the channel whose descriptor is in.Value.
func (c *call) migrate(in *idQuery) error {
	var file devfile.ID
	var err error
	c.unlocked(func() { file, err = c.caller.Lookup(int32(in.Value)) })
	from := c.s.channels[file]
	if err != nil {
		return refusal.New(syscall.ENOENT, "descriptor %d is not open", int32(in.Value))
	}
	if from == nil {
		return refusal.Invalid("descriptor %d is not an event channel", int32(in.Value))
	}
	defer from.signal()
	c.letReaderFinish(from, func(e *event) bool { return e.id.handle == in.ID })
	return from.with(in.ID, func(id *id) error {
		for _, e := range id.withdraw(nil) {
			if e.request != nil {
				e.request.moveTo(c.Channel)
			}
			c.queue(e)
		}
		id.moveTo(c.Channel)
		return respond(c, in.Response, id.reported)
	})
}

func (id *id) moveTo(ch *Channel) {
	delete(id.ch.ids, id)
	id.ch, ch.ids[id] = ch, struct{}{}
}
