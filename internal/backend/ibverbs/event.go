//go:build ibverbs && linux && cgo

package ibverbs

// #include "system.h"
import "C"

import (
	"context"
	"unsafe"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/roce"
)

// watchEvents takes events as they come, since only an event tells that a CQ has overrun.
// It also keeps the device, and so the pins of its regions, from being collected.
func (s *system) watchEvents() {
	_ = s.async.until(context.Background(), func() (bool, error) { return false, s.collectEvents() }) // it ends with the device
}

// collectEvents moves the kernel's events into the queue. It acknowledges each
// at once, because the library does not destroy an object until then.
func (s *system) collectEvents() error {
	return s.do(func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		var raw C.struct_ibv_async_event
		for C.ibv_get_async_event(s.context, &raw) == 0 {
			event, ours := s.translate(&raw)
			C.ibv_ack_async_event(&raw)
			if !ours {
				continue
			}
			if s.events.Len() == backend.MaxEvents {
				s.events.Take()
			}
			*s.events.Push() = event
			s.evented.Set()
		}
		return nil
	})
}

// translate leaves out the events of other ports, and those that the API has no name for.
func (s *system) translate(raw *C.struct_ibv_async_event) (event backend.Event, ours bool) {
	kind, element := roce.EventKind(raw.event_type), unsafe.Pointer(&raw.element)
	switch kind {
	case roce.EventDeviceFatal:
		return backend.Event{Kind: kind}, true
	case roce.EventPortActive, roce.EventPortError, roce.EventGIDChange:
		return backend.Event{Kind: kind}, *(*C.int)(element) == C.int(s.port)
	case roce.EventCQError, roce.EventQPFatal, roce.EventQPRequestError, roce.EventQPAccessError,
		roce.EventCommEstablished, roce.EventSQDrained, roce.EventSRQLimit, roce.EventLastWQE:
		o := s.objects[*(*unsafe.Pointer)(element)]
		if o == nil {
			return event, false
		}
		event = o.subject
		event.Kind = kind
		if cq, ok := event.CQ.(*systemCQ); ok {
			event.Why = backend.ErrOverrun.Error()
			cq.overran.Store(true)
			cq.watcher.interrupt()
		}
		if qp, ok := event.QP.(*systemQP); ok && kind == roce.EventCommEstablished {
			if id := qp.guard.Load(); id != nil {
				go id.notify() // its lock comes before those that are held here
			}
		}
		return event, true
	}
	return event, false
}

func (s *system) NextEvent(ctx context.Context) (backend.Event, error) {
	for {
		if event, found, err := s.PollEvent(); found || err != nil {
			return event, err
		}
		select {
		case <-s.evented:
		case <-s.done:
		case <-ctx.Done():
			return backend.Event{}, ctx.Err()
		}
	}
}

func (s *system) PollEvent() (backend.Event, bool, error) {
	if err := s.collectEvents(); err != nil {
		return backend.Event{}, false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.events.Len() == 0 {
		return backend.Event{}, false, nil
	}
	s.evented.Set()
	return s.events.Take(), true, nil
}
