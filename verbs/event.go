package verbs

import (
	"context"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/roce"
)

// An EventKind says what an asynchronous event is about. Its values are those of libibverbs.
type EventKind uint8

// The kinds of event.
const (
	EventCQError         EventKind = 0 // the CQ overran
	EventQPFatal         EventKind = 1
	EventQPRequestError  EventKind = 2 // the peer sent an invalid request
	EventQPAccessError   EventKind = 3 // the peer tried an access that it has no right to
	EventCommEstablished EventKind = 4 // the first request reached a QP in RTR
	EventSQDrained       EventKind = 5
	EventDeviceFatal     EventKind = 8
	EventPortActive      EventKind = 9
	EventPortError       EventKind = 10
	EventSRQLimit        EventKind = 15
	EventLastWQE         EventKind = 16 // a QP in error will take no more from its SRQ
	EventGIDChange       EventKind = 18 // an address of the device has left its interface, or has come back
)

// String describes the kind in a few words.
func (k EventKind) String() string { return roce.EventKind(k).String() }

// An Event is something that befell an object, or the device, and that no completion reports.
type Event struct {
	Kind EventKind
	Why  string // the cause, where the device knows it
	QP   *QP
	CQ   *CQ
	SRQ  *SRQ
}

// NextEvent waits for an asynchronous event. One that is already there is
// returned even if the context has ended, so an ended context makes it a poll.
// Events of closed objects are left out, and only the latest 4,096 are kept.
// After [EventDeviceFatal] has been returned, the error is EIO.
func (d *Device) NextEvent(ctx context.Context) (Event, error) {
	for {
		e, err := d.backend.NextEvent(ctx)
		if err != nil {
			return Event{}, err
		}
		if event, open := d.translate(e); open {
			return event, nil
		}
	}
}

// translate also reports whether the event's object, if it has one, is still open.
func (d *Device) translate(e backend.Event) (event Event, open bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	event = Event{Kind: EventKind(e.Kind), Why: e.Why, QP: d.qps[e.QP], CQ: d.cqs[e.CQ], SRQ: d.srqs[e.SRQ]}
	return event, (e.QP == nil) == (event.QP == nil) && (e.CQ == nil) == (event.CQ == nil) && (e.SRQ == nil) == (event.SRQ == nil)
}
