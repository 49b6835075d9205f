package roce

// A Status says how a request ended.
type Status uint8

// The statuses that this device gives.
const (
	Success              Status = 0
	LocalLengthError     Status = 1
	LocalQPError         Status = 2
	LocalProtectionError Status = 4
	Flushed              Status = 5
	WindowBindError      Status = 6
	BadResponse          Status = 7
	LocalAccessError     Status = 8
	RemoteInvalidRequest Status = 9
	RemoteAccessError    Status = 10
	RemoteOperationError Status = 11
	RetryExceeded        Status = 12
	RNRRetryExceeded     Status = 13
)

var statusNames = []string{
	Success: "success", LocalLengthError: "local length error", LocalQPError: "local QP operation error",
	LocalProtectionError: "local protection error", Flushed: "flushed", WindowBindError: "window bind error",
	BadResponse: "bad response", LocalAccessError: "local access error", RemoteInvalidRequest: "remote invalid request",
	RemoteAccessError: "remote access error", RemoteOperationError: "remote operation error",
	RetryExceeded: "retry count exceeded", RNRRetryExceeded: "RNR retry count exceeded",
}

// String describes the status in a few words.
func (s Status) String() string { return nameOf(statusNames, "status", s) }

// An Op says what kind of request completed.
type Op uint8

// The kinds of completion.
const (
	OpSend        Op = 0
	OpWrite       Op = 1
	OpRead        Op = 2
	OpCompareSwap Op = 3
	OpFetchAdd    Op = 4
	OpBind        Op = 5
	OpInvalidate  Op = 6
	OpFlush       Op = 8
	OpAtomicWrite Op = 9
	OpRecv        Op = 128
	OpRecvWrite   Op = 129 // the receive that a WRITE with immediate uses
)

// A Completion reports the end of a request.
type Completion struct {
	ID     uint64
	Why    string // the cause of a failure, as a sentence
	Status Status
	Op     Op
	Len    uint32
	QPN    uint32

	// Slots is how many places in the send queue this completion frees: its
	// own, and those of the unsignaled requests before it.
	Slots int

	Imm            uint32
	Invalidated    uint32
	SrcQPN         uint32 // of a datagram
	HasImm         bool
	HasInvalidated bool
	HasGRH         bool
	IPv6           bool // the family of the header in the GRH
	Solicited      bool // the sender asked for an event, or the request failed
}

// A CompletionSink is the way from one queue of a QP into a completion queue.
// Sharing, arming and resizing that queue are the sink's business.
type CompletionSink interface {
	// Push adds a copy of c. False means that the queue has overrun, and the QP then fails.
	Push(c *Completion) bool
	// Publish follows a run of pushes, and wakes whoever waits for them.
	Publish()
}

// An EventKind says what has befallen an object, where no completion reports it.
type EventKind uint8

// The asynchronous events.
const (
	EventCQError         EventKind = 0
	EventQPFatal         EventKind = 1
	EventQPRequestError  EventKind = 2
	EventQPAccessError   EventKind = 3
	EventCommEstablished EventKind = 4
	EventSQDrained       EventKind = 5
	EventDeviceFatal     EventKind = 8
	EventPortActive      EventKind = 9
	EventPortError       EventKind = 10
	EventSRQLimit        EventKind = 15
	EventLastWQE         EventKind = 16
	EventGIDChange       EventKind = 18
)

var eventNames = []string{
	EventCQError: "CQ overrun", EventQPFatal: "QP failure", EventQPRequestError: "invalid request from the peer",
	EventQPAccessError: "access violation by the peer", EventCommEstablished: "communication established",
	EventSQDrained: "send queue drained", EventDeviceFatal: "device failure", EventPortActive: "port up",
	EventPortError: "port down", EventSRQLimit: "SRQ limit reached", EventLastWQE: "last receive taken from the SRQ",
	EventGIDChange: "GID table changed",
}

// String describes the event in a few words.
func (e EventKind) String() string { return nameOf(eventNames, "event", e) }

// complete hands d.completion, which the caller has filled, to a sink.
func (qp *QP) complete(sink CompletionSink) {
	d := qp.device
	c := &d.completion
	c.QPN = qp.number
	c.Solicited = c.Solicited || c.Status != Success
	if c.Status != Success && d.model.JunkInFailures {
		c.spoil()
	}
	if !sink.Push(c) {
		qp.overran = true
		qp.touch()
	}
	if n := len(d.unpublished); n == 0 || d.unpublished[n-1] != sink {
		d.unpublished = append(d.unpublished, sink)
	}
}
