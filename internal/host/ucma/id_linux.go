package ucma

import (
	"encoding/binary"
	"errors"
	"syscall"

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
	groups   []*group
	joining  *group // during Join, which reports its event at once
	unheard  bool   // a request whose event is still queued, and which no command may name
	listener bool   // counted in Service.listeners
}

func (ch *Channel) newID() *id {
	id := &id{ch: ch}
	id.handle = ch.s.ids.Add(id)
	ch.ids[id] = struct{}{}
	return id
}

func (ch *Channel) find(handle uint32) (*id, error) {
	if id := ch.s.ids.Get(handle); id != nil && id.ch == ch && !id.unheard {
		return id, nil
	}
	return nil, refusal.New(syscall.ENOENT, "the channel has no ID %d", handle)
}

// with runs an action on one of the channel's IDs.
func (ch *Channel) with(handle uint32, action func(*id) error) error {
	id, err := ch.find(handle)
	if err != nil {
		return err
	}
	return action(id)
}

func (c *call) createID(in *createID) error {
	space, transport := wire.PortSpace(in.Space), cm.AnyTransport
	switch {
	case space == wire.PortSpaceTCP, space == wire.PortSpaceIB && in.QPType == qpTypeRC:
		transport = wire.RC
	case space == wire.PortSpaceUDP, in.QPType == qpTypeUD:
		transport = wire.UD
	case in.QPType == qpTypeUC:
		transport = wire.UC
	}
	inner, err := c.s.Manager.NewID(space, transport, nil)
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
	return c.with(in.ID, func(id *id) error {
		id.destroy()
		return respond(c, in.Response, id.reported)
	})
}

// destroy also destroys the requests that the program has not heard of.
func (id *id) destroy() {
	s := id.ch.s
	for _, e := range id.withdraw(nil) {
		if e.request != nil {
			e.request.destroy()
		}
	}
	for _, g := range id.groups {
		s.groups.Remove(g.handle)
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
	if err != nil || from == nil {
		return refusal.Invalid("descriptor %d is not an event channel", int32(in.Value))
	}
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

func (c *call) bind(in *bindIP) error {
	return c.claimPort(in.ID, func(id *id) error { return id.Bind(in.Addr.AddrPort()) })
}

func (c *call) listen(in *idValue) error {
	return c.claimPort(in.ID, func(id *id) error {
		if err := id.Listen(int(int32(in.Value))); err != nil {
			return err
		}
		id.advertise()
		return nil
	})
}

func (c *call) resolveAddr(in *resolveIP) error {
	return c.claimPort(in.ID, func(id *id) error { return id.ResolveAddr(in.Src.AddrPort(), in.Dst.AddrPort()) })
}

// claimPort is [Channel.with] for an action that needs a port. As on Linux, the port of a program
// that has exited is free at once.
func (c *call) claimPort(handle uint32, action func(*id) error) error {
	err := c.with(handle, action)
	if _, taken := errors.AsType[*cm.PortError](err); taken {
		c.s.reap()
		err = c.with(handle, action)
	}
	return err
}

func (c *call) resolveRoute(in *idValue) error { return c.with(in.ID, (*id).ResolveRoute) }

func (p *connParam) params() cm.Params {
	return cm.Params{
		QPN: p.QPN & 0xffffff, Private: p.Private[:p.PrivateLen], SRQ: p.SRQ, FlowControl: p.FlowControl,
		ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth, Retry: p.Retry, RNRRetry: p.RNRRetry,
	}
}

func (c *call) connect(in *connect) error {
	if !in.Param.Valid {
		return refusal.Invalid("the command has no parameters")
	}
	if err := c.routeLoopback(in.ID); err != nil {
		return err
	}
	return c.with(in.ID, func(id *id) error { return id.Connect(in.Param.params()) })
}

// accept without parameters is how the active side answers a response.
func (c *call) accept(in *accept) error {
	return c.with(in.ID, func(id *id) error {
		if !in.Param.Valid {
			return id.Establish()
		}
		err := id.Accept(in.Param.params())
		if err == nil {
			id.uid = in.UID
		}
		return err
	})
}

func (c *call) reject(in *reject) error {
	return c.with(in.ID, func(id *id) error {
		return id.Reject(wire.RejectReason(in.Reason), in.Private[:in.PrivateLen])
	})
}

func (c *call) disconnect(handle *uint32) error {
	return c.with(*handle, func(id *id) error {
		if id.Disconnect() != nil {
			return syscall.EINVAL // programs disconnect whatever they are about to destroy
		}
		return nil
	})
}

func (c *call) notify(in *idValue) error {
	if in.Value != eventCommEstablished {
		return refusal.Invalid("only IBV_EVENT_COMM_EST concerns the CM, not event %d", in.Value)
	}
	err := c.with(in.ID, (*id).Notify)
	if errors.Is(err, syscall.EISCONN) {
		return syscall.EISCONN // the RTU won a fair race
	}
	return err
}

// An option is a level and a name.
type option [2]uint32

var (
	optionTOS        = option{0, 0}
	optionReuseAddr  = option{0, 1}
	optionAFOnly     = option{0, 2}
	optionAckTimeout = option{0, 3}
	optionPath       = option{1, 1}

	optionSizes = map[option]uint32{optionTOS: 1, optionReuseAddr: 4, optionAFOnly: 4, optionAckTimeout: 1}
)

func (c *call) setOption(in *setOption) error {
	name := option{in.Level, in.Name}
	if name == optionPath { // it holds nothing that RoCE needs
		return c.with(in.ID, (*id).ResolveRoute)
	}
	size, known := optionSizes[name]
	if !known {
		return refusal.New(syscall.ENOSYS, "there is no option %d at level %d", in.Name, in.Level)
	}
	if in.Length != size {
		return refusal.Invalid("option %d has a length of %d, not %d", in.Name, size, in.Length)
	}
	var value [4]byte
	var err error
	if c.unlocked(func() { err = c.caller.CopyIn(in.Value, value[:size]) }); err != nil {
		return err
	}
	on := binary.NativeEndian.Uint32(value[:]) != 0
	return c.with(in.ID, func(id *id) error {
		switch name {
		case optionTOS:
			id.Options.TrafficClass = value[0]
		case optionReuseAddr:
			id.Options.ReuseAddr = on
		case optionAFOnly:
			id.Options.AFOnly = on
		case optionAckTimeout:
			if id.Transport() != wire.RC {
				return refusal.Invalid("only RC has an ACK timeout")
			}
			id.Options.AckTimeout = min(value[0], 31)
		}
		return nil
	})
}
