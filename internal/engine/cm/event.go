package cm

import (
	"net/netip"

	"github.com/softrdma/softrdma/wire"
)

// An EventKind has the value of the RDMA_CM_EVENT constant of the same name.
type EventKind uint8

// The kinds of event.
const (
	AddrResolved    EventKind = 0
	AddrError       EventKind = 1 // Err says why
	RouteResolved   EventKind = 2
	ConnectRequest  EventKind = 4  // ID is new; Listener and Params are set
	ConnectResponse EventKind = 5  // Params is set; call Establish or Reject
	Unreachable     EventKind = 7  // Err says why, or else Status does
	Rejected        EventKind = 8  // Reason and Params.Private are set
	Established     EventKind = 9  // for UD, Params and Path say where to send
	Disconnected    EventKind = 10 // Err is set if the peer never answered
	DeviceRemoval   EventKind = 11 // the ID is closed
	MulticastJoin   EventKind = 12 // Params and Path say where to send
	AddrChange      EventKind = 14 // the ID's address has gone, or the device has another MAC
	TimewaitExit    EventKind = 15 // the QP may be used again
)

var eventNames = [...]string{
	AddrResolved: "ADDR_RESOLVED", AddrError: "ADDR_ERROR", RouteResolved: "ROUTE_RESOLVED",
	ConnectRequest: "CONNECT_REQUEST", ConnectResponse: "CONNECT_RESPONSE", Unreachable: "UNREACHABLE",
	Rejected: "REJECTED", Established: "ESTABLISHED", Disconnected: "DISCONNECTED",
	DeviceRemoval: "DEVICE_REMOVAL", AddrChange: "ADDR_CHANGE", MulticastJoin: "MULTICAST_JOIN", TimewaitExit: "TIMEWAIT_EXIT",
}

// String gives librdmacm's name, without its prefix.
func (k EventKind) String() string { return eventNames[k] }

// An Event is something that happened to an ID. Its slices are the receiver's to keep.
type Event struct {
	Kind     EventKind
	ID       *ID
	Listener *ID
	// Params are the peer's, with the read depths turned to this side's view:
	// ResponderResources is how many READs the peer wants to issue. Private has
	// the full length that the message allows, padded with zeros.
	Params Params
	Path   Path
	Reason wire.RejectReason
	Status wire.SIDRStatus
	Err    error
}

// A Handler receives the events of an ID. It runs inside the call that causes
// the event, as that call's last act, and may call the methods of any ID.
type Handler func(Event)

// Params are what one side tells the other when it connects or accepts.
type Params struct {
	QPN                uint32
	QKey               uint32 // UD only; 0 means [DefaultQKey]
	Private            []byte
	ResponderResources uint8 // how many READs and atomics this side serves at once
	InitiatorDepth     uint8 // how many it issues at once
	Retry              uint8 // for both QPs; only the active side's counts
	RNRRetry           uint8 // for the other side's QP
	FlowControl        bool
	SRQ                bool
}

// A Path is the route between two devices. Its addresses are their GIDs.
type Path struct {
	Local, Remote netip.Addr
	MTU           int // in bytes
	FlowLabel     uint32
	TrafficClass  uint8
	HopLimit      uint8
}
