package backend

import (
	"context"
	"net/netip"

	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// A Connector is a [Device] that has a connection manager: the engine's, or
// librdmacm with QPs that are not its own.
type Connector interface {
	// NewID makes an ID in the TCP port space for RC, the UDP one for UD and the IB one for UC.
	NewID(transport wire.Transport, options cm.Options, report func(CMEvent)) (CMID, error)
	// Wait keeps the device going until it can receive from done or the context ends.
	Wait(ctx context.Context, done <-chan struct{}) error
}

// A CMEvent is one of RouteResolved, ConnectResponse, Established, MulticastJoin,
// Rejected, Disconnected and Unreachable, which stands for every other failure,
// the closing of the device ([ErrClosed]) included.
//
// Events are reported one at a time, perhaps during the call that causes them
// and with the back end's locks held. The receiver neither blocks nor calls the back end.
type CMEvent struct {
	Kind   cm.EventKind
	Params cm.Params         // as in [cm.Event]
	Path   roce.Path         // where to send, with a UD Established and MulticastJoin
	Reason wire.RejectReason // with Rejected, which includes a refused UD lookup
	Err    error             // with Unreachable
}

// LookupRefusal returns the reason for a REJ that means the same as a UD lookup's status.
func LookupRefusal(status wire.SIDRStatus) wire.RejectReason {
	switch status {
	case wire.SIDRUnsupported:
		return wire.RejectInvalidService
	case wire.SIDRRejected:
		return wire.RejectConsumer
	case wire.SIDRNoQP:
		return wire.RejectNoResources
	case wire.SIDRBadVersion:
		return wire.RejectClassVersion
	}
	return wire.RejectUnsupported
}

// A CMID is an ID of a connection manager. Its methods are those of [cm.ID], but for these notes.
type CMID interface {
	// Listen binds and listens. It passes each request to the function, under the
	// rules for events, and reports the request's events to the function that it
	// gets back. At most backlog requests are unclaimed. Closing the listener
	// need not close them.
	Listen(addr netip.AddrPort, backlog int, request func(CMID, cm.Params) func(CMEvent)) error
	Claim()
	// Resolve finds the address and the route, and reports RouteResolved. The source may be the zero value.
	Resolve(src netip.Addr, dst netip.AddrPort) error
	// Guard ties a connected QP to the ID. After it has reported Disconnected,
	// Rejected or Unreachable, the back end moves the QP to ERR, and then answers
	// any DREQ. It may also take a first packet for a QP in RTR in place of the RTU.
	Guard(QP)

	Connect(cm.Params) error
	Accept(cm.Params) error
	Reject(private []byte) error
	Establish() error
	// Join binds a new ID to one of the device's addresses and joins a group. The caller attaches its QP.
	Join(src, group netip.Addr) error

	// QPAttr serves RTR and RTS of a connected QP.
	QPAttr(to roce.State) (roce.QPAttr, roce.AttrMask, error)
	LocalAddr() netip.AddrPort
	RemoteAddr() netip.AddrPort
	// Close rejects, disconnects or leaves, as needed, and does not wait for the peer. It leaves the QP alone.
	Close() error
}
