package soft

import (
	"container/list"
	"context"
	"errors"
	"net/netip"
	"syscall"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// engineIDs are an engine's open IDs, in an order that a replay repeats.
type engineIDs struct {
	open   list.List
	closed bool
}

type engineID struct {
	engineObject
	id      *cm.ID
	entry   *list.Element
	qp      *engineQP
	report  func(backend.CMEvent)
	request func(backend.CMID, cm.Params) func(backend.CMEvent)

	// A listener holds the requests beyond the manager's longest backlog itself.
	room     int       // for how many more
	listener *engineID // that holds this request
}

// NewID makes an ID of the engine's connection manager.
func (e *Engine) NewID(transport wire.Transport, options cm.Options, report func(backend.CMEvent)) (backend.CMID, error) {
	space := wire.PortSpaceTCP
	switch transport {
	case wire.UC:
		space = wire.PortSpaceIB
	case wire.UD:
		space = wire.PortSpaceUDP
	}
	var made backend.CMID
	err := e.do(func() error {
		if e.ids.closed {
			return backend.ErrClosed
		}
		if err := e.failure(); err != nil {
			return err
		}
		id, err := e.nic.CM().NewID(space, transport, nil)
		if err != nil {
			return err
		}
		id.Options = options
		i := e.adopt(id)
		i.report, made = report, i
		return nil
	})
	return made, err
}

// Wait keeps the device going until it can receive from done or the context ends.
func (e *Engine) Wait(ctx context.Context, done <-chan struct{}) error { return e.nic.Wait(ctx, done) }

// A Census counts the objects that are alive in an engine.
type Census struct{ IDs, Exchanges, QPs, CQs int }

// Census serves to find leaks.
func (e *Engine) Census() Census {
	e.nic.Lock()
	defer e.nic.Unlock()
	c := e.nic.CM().Counters()
	return Census{IDs: c.IDs, Exchanges: c.Exchanges, QPs: len(e.nic.Engine().QPs()), CQs: len(e.cqs)}
}

func (e *Engine) adopt(id *cm.ID) *engineID {
	i := &engineID{engineObject: engineObject{engine: e}, id: id}
	i.entry = e.ids.open.PushBack(i)
	id.SetHandler(i.handle)
	return i
}

// closeIDs says goodbye to the peers of a device that is about to close, and wakes those who wait for them.
func (e *Engine) closeIDs() {
	e.nic.AwaitAdopted() // streams that are still ending need their connections
	e.nic.Lock()
	defer e.nic.Unlock()
	e.ids.closed = true
	for e.ids.open.Len() > 0 {
		i := e.ids.open.Front().Value.(*engineID)
		i.release()
		i.report(backend.CMEvent{Kind: cm.Unreachable, Err: backend.ErrClosed})
	}
}

// failIDs wakes those who wait for the peers of a device that has failed, since nothing more will come.
func (e *Engine) failIDs() {
	for entry := e.ids.open.Front(); entry != nil; entry = entry.Next() {
		e.nic.Engine().Commit() // as in end
		entry.Value.(*engineID).report(backend.CMEvent{Kind: cm.Unreachable, Err: e.failure()})
	}
}

func (e *Engine) failure() error {
	if e.nic.Killed() {
		return backend.ErrKilled
	}
	if err := e.nic.Failure(); err != nil {
		return refusal.New(syscall.EIO, "%v", err)
	}
	return nil
}

func (i *engineID) handle(e cm.Event) {
	out := backend.CMEvent{Kind: e.Kind, Params: e.Params, Path: e.Path.Route(), Reason: e.Reason}
	switch e.Kind {
	case cm.TimewaitExit, cm.AddrChange:
	case cm.AddrResolved:
		_ = i.id.ResolveRoute() // the ID is in the one state that allows it
	case cm.ConnectRequest:
		child := i.engine.adopt(e.ID)
		if i.room > 0 {
			i.room, child.listener = i.room-1, i
			e.ID.Claim()
		}
		child.report = i.request(child, e.Params)
	case cm.AddrError, cm.Unreachable:
		if e.Err != nil {
			out.Kind, out.Err = cm.Unreachable, e.Err
		} else {
			out.Kind, out.Reason = cm.Rejected, backend.LookupRefusal(e.Status)
		}
		i.end(out)
	case cm.Rejected, cm.Disconnected:
		i.end(out)
	default:
		i.report(out)
	}
}

func (i *engineID) end(e backend.CMEvent) {
	// Whoever hears of the end must find all that came before it in the CQ.
	i.engine.nic.Engine().Commit()
	i.report(e)
	if i.qp != nil && !i.qp.closed {
		_ = i.qp.modify(roce.QPAttr{State: roce.StateError}, roce.AttrState) // every state allows it
	}
	if e.Kind == cm.Disconnected {
		_ = i.id.Disconnect() // an ID that has been connected allows it
	}
}

func (i *engineID) Listen(addr netip.AddrPort, backlog int, request func(backend.CMID, cm.Params) func(backend.CMEvent)) error {
	return i.do(func() error {
		i.request, i.room = request, max(backlog-cm.MaxBacklog, 0)
		err := i.id.Bind(addr)
		if _, taken := errors.AsType[*cm.PortError](err); taken {
			return refusal.New(syscall.EADDRINUSE, "%v", err) // as package net has it, whichever errno Linux gives
		} else if err != nil {
			return err
		}
		return i.id.Listen(backlog - i.room)
	})
}

func (i *engineID) Claim() { _ = i.do(func() error { i.id.Claim(); i.makeRoom(); return nil }) }

func (i *engineID) makeRoom() {
	if i.listener != nil {
		i.listener.room++
		i.listener = nil
	}
}

func (i *engineID) Resolve(src netip.Addr, dst netip.AddrPort) error {
	return i.do(func() error { return i.id.ResolveAddr(netip.AddrPortFrom(src, 0), dst) })
}

func (i *engineID) Guard(qp backend.QP) {
	_ = i.do(func() error { // a closed ID has nothing to guard against
		if q, ok := qp.(*engineQP); ok && q.engine == i.engine {
			i.qp, q.onFirstPacket = q, func() { _ = i.id.Notify() }
		}
		return nil
	})
}

func (i *engineID) Connect(p cm.Params) error { return i.do(func() error { return i.id.Connect(p) }) }
func (i *engineID) Accept(p cm.Params) error  { return i.do(func() error { return i.id.Accept(p) }) }
func (i *engineID) Establish() error          { return i.do(i.id.Establish) }

func (i *engineID) Reject(private []byte) error {
	return i.do(func() error { return i.id.Reject(wire.RejectConsumer, private) })
}

func (i *engineID) Join(src, group netip.Addr) error {
	if !group.Unmap().IsMulticast() {
		return cm.NotAGroup(group)
	}
	return i.do(func() error {
		if err := i.id.Bind(netip.AddrPortFrom(src, 0)); err != nil {
			return err
		}
		return i.id.Join(group)
	})
}

func (i *engineID) QPAttr(to roce.State) (attr roce.QPAttr, mask roce.AttrMask, err error) {
	err = i.do(func() error {
		attr, mask, err = i.id.QPAttr(to)
		return err
	})
	return attr, mask, err
}

func (i *engineID) LocalAddr() netip.AddrPort {
	i.engine.nic.Lock()
	defer i.engine.nic.Unlock()
	return i.id.LocalAddr()
}

func (i *engineID) RemoteAddr() netip.AddrPort {
	i.engine.nic.Lock()
	defer i.engine.nic.Unlock()
	return i.id.RemoteAddr()
}

func (i *engineID) Close() error { return i.close(func() error { i.release(); return nil }) }

func (i *engineID) release() {
	i.closed = true
	i.makeRoom()
	i.engine.ids.open.Remove(i.entry)
	i.id.Close()
	if i.qp != nil {
		i.qp.onFirstPacket = nil
	}
}
