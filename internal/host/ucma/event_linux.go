package ucma

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/wire"
)

// An event waits in a channel for the program to take it.
type event struct {
	eventResponse
	id      *id
	request *id    // of a CONNECT_REQUEST, whose id is the listener
	group   *group // of a MULTICAST_JOIN
}

// maxUserEvents bounds the events that a program can queue at will. An ID has only a few others.
const maxUserEvents = 4096

func (ch *Channel) queue(e *event) {
	e.id.queued++
	if ch.events = append(ch.events, e); len(ch.events) == 1 {
		ch.signal()
	}
}

// withdraw removes and returns the ID's queued events, or only those of one group.
func (id *id) withdraw(only *group) (withdrawn []*event) {
	if id.queued == 0 {
		return nil
	}
	id.ch.events = slices.DeleteFunc(id.ch.events, func(e *event) bool {
		match := e.id == id && (only == nil || e.group == only)
		if match {
			withdrawn = append(withdrawn, e)
		}
		return match
	})
	id.queued -= len(withdrawn)
	id.ch.signal()
	return withdrawn
}

func (c *call) getEvent(response *uint64) error {
	c.returned()
	if len(c.events) == 0 {
		return syscall.EAGAIN
	}
	e := c.events[0]
	c.events[0], c.events = nil, c.events[1:]
	e.id.queued--
	e.id.reported++
	e.id.readAt = c.caller.Stack()
	if e.group != nil {
		e.group.reported++
	}
	if e.request != nil {
		e.request.unheard = false
		e.request.Claim()
	}
	return respond(c, *response, e.eventResponse)
}

func (id *id) onEvent(from cm.Event) {
	id.ch.s.delivering.Lock()
	defer id.ch.s.delivering.Unlock()
	if from.Kind == cm.Unreachable && errors.Is(from.Err, syscall.EHOSTUNREACH) && id.ch.s.Neighbours != nil &&
		id.RemoteAddr().Addr().IsLoopback() && id.Transport() != wire.UD {
		// This host is reachable. It has no device at that address, and so no listener.
		from = cm.Event{Kind: cm.Rejected, Reason: wire.RejectInvalidService}
	}
	if why := failure(from); why != "" {
		id.ch.s.Explain(fmt.Sprintf("%s: rdma_cm%s: %v: %s", id.ch.owner.Name, peerOf(id), from.Kind, why))
	}
	if id.uid == 0 {
		return // the program could not tell whose event it is; its Accept will fail
	}
	e := &event{id: id, eventResponse: eventResponse{UID: id.uid, ID: id.handle, Kind: uint32(from.Kind), Status: status(from)}}
	transport := id.Transport()
	switch from.Kind {
	case cm.ConnectRequest:
		e.request = id.ch.newID()
		e.request.unheard = true
		e.request.ID, e.ID, transport = from.ID, e.request.handle, from.ID.Transport()
		from.ID.SetHandler(e.request.onEvent)
	case cm.DeviceRemoval:
		id.stopAdvertising()
	case cm.MulticastJoin:
		e.group = id.joining
		e.UID, e.ID = e.group.uid, e.group.handle
	}
	p := from.Params
	if transport == wire.UD {
		ud := udParam{QPN: p.QPN, QKey: p.QKey, AH: id.ahAttr(from.Path.Route())}
		ud.PrivateLen = uint8(copy(ud.Private[:], p.Private))
		copy(e.Param[:], devfile.Encode(ud))
	} else {
		conn := connParam{
			QPN: p.QPN, SRQ: p.SRQ, FlowControl: p.FlowControl, Retry: p.Retry, RNRRetry: p.RNRRetry,
			ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		}
		conn.PrivateLen = uint8(copy(conn.Private[:], p.Private))
		copy(e.Param[:], devfile.Encode(conn))
	}
	id.ch.queue(e)
}

func status(e cm.Event) int32 {
	switch {
	case e.Err != nil:
		return -int32(refusal.Errno(e.Err))
	case e.Kind == cm.Rejected:
		return int32(e.Reason)
	}
	return int32(e.Status)
}

// failure says what went wrong, unless nothing did or the peer's program chose it.
func failure(e cm.Event) string {
	switch {
	case e.Err != nil:
		return e.Err.Error()
	case e.Kind == cm.Rejected && e.Reason != wire.RejectConsumer:
		return e.Reason.String()
	case e.Kind == cm.Unreachable && e.Status != wire.SIDRRejected:
		return e.Status.String()
	}
	return ""
}

func peerOf(id *id) string {
	if peer := id.RemoteAddr(); peer.IsValid() {
		return " to " + peer.String()
	}
	return ""
}

// writeEvent queues an event of the program's own.
func (c *call) writeEvent(in *writeEvent) error {
	const eventUser, eventInternal = 18, 19
	if in.Kind != eventUser && in.Kind != eventInternal {
		return refusal.Invalid("a program may write only RDMA_CM_EVENT_USER, not event %d", in.Kind)
	}
	if len(c.events) >= maxUserEvents {
		return refusal.New(syscall.ENOMEM, "%d events are waiting to be read", len(c.events))
	}
	return c.with(in.ID, func(id *id) error {
		e := &event{id: id, eventResponse: eventResponse{UID: id.uid, ID: id.handle, Kind: in.Kind, Status: in.Status}}
		copy(e.Param[:], in.Argument[:])
		c.queue(e)
		return nil
	})
}
