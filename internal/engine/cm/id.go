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
	addrResolved
	routeResolved
	connecting // and ever after: the exchange knows the rest
	closed
)

func (p phase) String() string {
	return [...]string{
		"is not bound", "is bound and has no destination", "is listening", "has an address and no route",
		"has a route and no connection", "has been used for a connection", "is closed",
	}[p]
}

// Options tune an ID. Each is read when it is needed, and a request inherits its listener's.
type Options struct {
	ReuseAddr bool // share a port with other such IDs, until one listens
	AFOnly    bool // bound to "::", leave IPv4 to others; IPv4 always leaves IPv6

	TrafficClass uint8
	MTU          int   // a path MTU below the device's, in bytes; 0 means the device's
	AckTimeout   uint8 // the QPs' timeout code; 0 means 17, or what the peer asks for
}

// An ID is the counterpart of a socket: a listener, or one end of a connection.
type ID struct {
	Options Options

	m         *Manager
	handler   Handler
	space     wire.PortSpace
	transport wire.Transport
	phase     phase

	local, remote netip.AddrPort
	holdsPort     bool
	via           netip.Addr
	path          Path
	qkey          uint32
	groups        []netip.Addr
	x             *exchange

	backlog   int
	unclaimed []*ID // of a listener
	listener  *ID   // of a request, until it is claimed
}

// NewID returns an ID for QPs of one transport: RC or UC in the TCP port space,
// UD in the UDP port space, and any of them, or [AnyTransport], in the IB one.
func (m *Manager) NewID(space wire.PortSpace, transport wire.Transport, h Handler) (*ID, error) {
	connected := transport == wire.RC || transport == wire.UC
	switch {
	case space == wire.PortSpaceTCP && connected:
	case space == wire.PortSpaceUDP && transport == wire.UD:
	case space == wire.PortSpaceIB && (connected || transport == wire.UD || transport == AnyTransport):
	default:
		return nil, refusal.Invalid("port space %#x does not serve %v: use TCP for RC, UDP for UD or IB for any", uint16(space), transport)
	}
	if m.counters.IDs >= MaxIDs {
		return nil, refusal.New(syscall.ENOMEM, "the device has %d CM IDs, which is its limit: close some", MaxIDs)
	}
	m.counters.IDs++
	return &ID{m: m, handler: h, space: space, transport: transport, qkey: DefaultQKey}, nil
}

// SetHandler sends the ID's future events to h. A request starts with its listener's handler.
func (id *ID) SetHandler(h Handler) { id.handler = h }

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
	id.m.counters.IDs--
	id.Claim()
	id.releasePort()
	for len(id.unclaimed) > 0 {
		id.unclaimed[0].Close()
	}
	if id.x != nil {
		id.x.orphan()
	}
}

// Claim takes a request out of its listener's backlog, and out of the reach of
// the listener's Close. Accept, Reject and Close imply it.
func (id *ID) Claim() {
	if l := id.listener; l != nil {
		l.unclaimed = without(l.unclaimed, id)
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
