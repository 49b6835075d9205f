// Package agent is the application's side of a device under test. It turns
// calls, made in the same process or over TCP, into calls of package verbs.
package agent

import (
	"net/netip"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// Limits on what one case may ask for.
const (
	MaxRegion  = 1 << 20 // bytes
	MaxObjects = 256
	QueueDepth = 64
)

// A Verb names what a [Call] does.
type Verb string

// The verbs, with the fields of a [Call] that each reads.
const (
	Reset     Verb = "reset"      // closes every object
	Poll      Verb = "poll"       // returns what has happened since the last poll
	Close     Verb = "close"      // Object
	Register  Verb = "register"   // Data, Access, IOVA, OtherPD
	Load      Verb = "load"       // Object
	Store     Verb = "store"      // Object, Number (the offset), Data
	AllocMW   Verb = "alloc-mw"   // Number (the type)
	CreateSRQ Verb = "create-srq" // nothing
	SetLimit  Verb = "set-limit"  // Object, Number
	CreateQP  Verb = "create-qp"  // Transport, Object (an SRQ, or 0)
	Modify    Verb = "modify"     // Object, Attr, Steps
	Query     Verb = "query"      // Object
	Attach    Verb = "attach"     // Object, Addr
	PostSend  Verb = "post-send"  // Object, Work
	PostRecv  Verb = "post-recv"  // Object (a QP or an SRQ), Work
	Arm       Verb = "arm"        // arms the receive CQ for solicited completions
	Listen    Verb = "listen"     // Transport, Addr, Data (private), Hold
	Dial      Verb = "dial"       // Transport, Addr, Data (private), Peer
	Reject    Verb = "reject"     // Object, Data (private)
	Message   Verb = "message"    // Object, Data
)

// A Handle names an object until the next reset. It is never 0.
type Handle int

// A Call is one order to the agent.
type Call struct {
	Verb      Verb
	Object    Handle         `json:",omitzero"`
	Number    int            `json:",omitzero"`
	Data      []byte         `json:",omitzero"`
	Access    verbs.Access   `json:",omitzero"`
	IOVA      uint64         `json:",omitzero"`
	OtherPD   bool           `json:",omitzero"`
	Transport wire.Transport `json:",omitzero"`
	Addr      netip.Addr     `json:",omitzero"`
	Attr      verbs.QPAttr   `json:",omitzero"`
	Peer      netip.AddrPort `json:",omitzero"`
	Hold      bool           `json:",omitzero"`
	Steps     []Step         `json:",omitzero"`
	Work      Work           `json:",omitzero"`
}

// A Step is one transition of a QP.
type Step struct {
	State verbs.State
	Mask  verbs.AttrMask
}

// A Span is part of a region.
type Span struct {
	Region   Handle
	From, To int
}

// Work is a request for a send or receive queue.
type Work struct {
	ID                            uint64
	Op                            verbs.Op     `json:",omitzero"`
	Spans                         []Span       `json:",omitzero"`
	Inline                        []byte       `json:",omitzero"`
	Remote                        verbs.Remote `json:",omitzero"`
	Imm, Invalidate               uint32       `json:",omitzero"`
	HasImm                        bool         `json:",omitzero"`
	Operand, Compare              uint64       `json:",omitzero"`
	Window                        Handle       `json:",omitzero"`
	Access                        verbs.Access `json:",omitzero"`
	Path                          verbs.Path   `json:",omitzero"` // of a datagram
	QPN, QKey                     uint32       `json:",omitzero"`
	Fenced, Solicited, Unsignaled bool         `json:",omitzero"`
}

// A Reply is the outcome of a [Call].
type Reply struct {
	Error       string `json:",omitzero"`
	Unsupported bool   `json:",omitzero"` // the error says that the device lacks a feature

	Object Handle       `json:",omitzero"`
	Port   uint16       `json:",omitzero"`
	QPN    uint32       `json:",omitzero"`
	Remote verbs.Remote `json:",omitzero"`
	Data   []byte       `json:",omitzero"`
	Attr   verbs.QPAttr `json:",omitzero"`

	Completions []verbs.Completion `json:",omitzero"`
	Events      []Event            `json:",omitzero"`
	Notices     []Notice           `json:",omitzero"`
	Notified    bool               `json:",omitzero"` // the armed CQ has had its event
}

// An Event is an asynchronous event of a QP or an SRQ.
type Event struct {
	Kind   verbs.EventKind
	Object Handle
}

// The kinds of [Notice].
const (
	Requested    = "requested"
	Connected    = "connected"
	Rejected     = "rejected"
	Received     = "received"
	Disconnected = "disconnected"
	Failed       = "failed"
)

// A Notice is what the connection manager has told an endpoint.
type Notice struct {
	Object Handle
	Kind   string
	Data   []byte            `json:",omitzero"` // private data, or a message
	Reason wire.RejectReason `json:",omitzero"`
	Text   string            `json:",omitzero"`
}

// Info describes the device and its host.
type Info struct {
	Device    verbs.DeviceInfo
	Driver    string // "softrdma", "rxe" or a kernel module's name; empty if unknown
	Kernel    string // the release, for a device of the system
	BigEndian bool
}

// A Caller reaches an agent. An error means that it has lost the agent for good.
type Caller interface {
	Info() Info
	Call(*Call) (*Reply, error)
	Close() error
}
