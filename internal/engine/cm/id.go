package cm

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// AnyTransport makes a listener take requests for every transport.
const AnyTransport wire.Transport = 0xff

// A phase is how far the application has taken an ID.
type phase uint8

const (
	idle phase = iota
	bound
	listening
	resolving
	addrResolved
	routeResolved
	connecting // and ever after: the exchange knows the rest
	closed
)

func (p phase) String() string {
	return [...]string{
		"is not bound", "is bound and has no destination", "is listening", "is resolving an address", "has an address and no route",
		"has a route and no connection", "has been used for a connection", "is closed",
	}[p]
}

// Options tune an ID. Each is read when it is needed, and a request inherits its listener's.
type Options struct {
	ReuseAddr bool // share a port with other such IDs, until one listens
	AFOnly    bool // bound to "::", leave IPv4 to others
	AnyFamily bool // bound to 0.0.0.0, take IPv6 too

	TrafficClass uint8
	MTU          int   // a path MTU below the device's, in bytes; 0 means the device's
	AckTimeout   uint8 // the QPs' timeout code; 0 means 17, or what the peer asks for
	NoAckTimeout bool  // the QP gets code 0, and waits for ever
}

// An ID is the counterpart of a socket: a listener, or one end of a connection.
type ID struct {
	Options Options

	host      *Host
	m         *Manager // nil until the ID is tied to a device
	handler   Handler
	space     wire.PortSpace
	transport wire.Transport
	phase     phase

	local, remote netip.AddrPort
	holdsPort     bool
	via           netip.Addr
	path          Path
	qkey          uint32
	pending       Path // while resolving
	pendingOn     *Manager
	x             *exchange

	backlog  int
	listener *ID // of a request, until it is claimed
}

// PortSpaceIPoIB has ports like the others, but no RoCE device serves it.
const PortSpaceIPoIB wire.PortSpace = 2

// NewID returns an ID of the manager's host.
func (m *Manager) NewID(space wire.PortSpace, transport wire.Transport, handler Handler) (*ID, error) {
	return m.host.NewID(space, transport, handler)
}

// NewID returns an ID for QPs of one transport: RC or UC in the TCP port space,
// UD in the UDP port space, and any of them, or [AnyTransport], in the IB one.
func (h *Host) NewID(space wire.PortSpace, transport wire.Transport, handler Handler) (*ID, error) {
	connected := transport == wire.RC || transport == wire.UC
	switch {
	case space == wire.PortSpaceTCP && connected:
	case (space == wire.PortSpaceUDP || space == PortSpaceIPoIB) && transport == wire.UD:
	case space == wire.PortSpaceIB && (connected || transport == wire.UD || transport == AnyTransport):
	case transport == AnyTransport:
		return nil, refusal.Invalid("there is no port space %#x: use TCP for RC, UDP for UD or IB for any", uint16(space))
	default:
		return nil, refusal.Invalid("port space %#x does not serve %v: use TCP for RC, UDP for UD or IB for any", uint16(space), transport)
	}
	if h.openIDs() >= MaxIDs {
		return nil, refusal.New(syscall.ENOMEM, "the host has %d CM IDs, which is its limit: close some", MaxIDs)
	}
	h.loose++
	return &ID{host: h, handler: handler, space: space, transport: transport, qkey: DefaultQKey}, nil
}

// SetHandler sends the ID's future events to h. A request starts with its listener's handler.
func (id *ID) SetHandler(h Handler) { id.handler = h }

// Device returns the device that the ID is tied to, or nil. Binding to a specified address,
// resolving an address and joining a group each tie an ID to a device.
func (id *ID) Device() *Manager { return id.m }

// Listening reports whether the ID is a listener.
func (id *ID) Listening() bool { return id.phase == listening }

// Closed reports whether the ID is closed, which may be the doing of its listener or its host.
func (id *ID) Closed() bool { return id.phase == closed }

// Space returns the ID's port space.
func (id *ID) Space() wire.PortSpace { return id.space }

// Transport returns the transport of the ID's QP.
func (id *ID) Transport() wire.Transport { return id.transport }

// LocalAddr returns the ID's address, which is the zero value until it is bound.
func (id *ID) LocalAddr() netip.AddrPort { return id.local }

// RemoteAddr returns the peer's address, if there is a peer.
func (id *ID) RemoteAddr() netip.AddrPort { return id.remote }

// Path returns as much of the route as is known: Local once the ID is bound to
// one address, Remote once that is resolved, and MTU and the rest with the route.
func (id *ID) Path() Path { return id.path }

// Close ends whatever the ID is doing: it rejects a request, abandons an
// attempt, disconnects, or rejects a listener's unclaimed requests and closes
// their IDs. No event follows. It may be called more than once.
func (id *ID) Close() {
	if id.phase == closed {
		return
	}
	id.phase = closed
	if id.m != nil {
		delete(id.m.ids, id)
	} else {
		id.host.loose--
	}
	id.Claim()
	id.releasePort()
	for _, m := range id.host.devices {
		for len(m.unclaimed[id]) > 0 {
			m.unclaimed[id][0].Close()
		}
	}
	if id.x != nil {
		id.x.orphan()
	}
}

// Claim takes a request out of its listener's backlog, and out of the reach of
// the listener's Close. Accept, Reject and Close imply it.
func (id *ID) Claim() {
	if l := id.listener; l != nil {
		if id.m.unclaimed[l] = without(id.m.unclaimed[l], id); len(id.m.unclaimed[l]) == 0 {
			delete(id.m.unclaimed, l)
		}
		id.listener = nil
	}
}

func (id *ID) emit(e Event) {
	e.ID = id
	id.handler(e)
}

// refuse explains that the ID is in no state for an action.
func (id *ID) refuse(action string) error {
	if id.phase == connecting {
		return refusal.Invalid("cannot %s: the connection %v", action, id.x.state)
	}
	return refusal.Invalid("cannot %s: the ID %v", action, id.phase)
}

// in reports whether the ID is open and its exchange is in one of the states.
func (id *ID) in(states ...state) bool {
	return id.phase == connecting && slices.Contains(states, id.x.state)
}

func without[T comparable](s []T, v T) []T {
	return slices.DeleteFunc(s, func(other T) bool { return other == v })
}
