package protocol

// A Reply is the outcome of a [Call].
type Reply struct {
	// Error says why the call failed, which fails the case.
	Error string `json:"error,omitzero"`
	// Unsupported says that the error is a feature which the device lacks, so the case is skipped.
	Unsupported bool `json:"unsupported,omitzero"`
	// Time is the device's clock. An agent with [HasClock] sets it in every reply.
	Time Duration `json:"time_ns,omitzero"`

	Object Handle `json:"object,omitzero"`
	QPN    uint32 `json:"qpn,omitzero"`
	Port   uint16 `json:"port,omitzero"`
	Size   int    `json:"size,omitzero"`
	Remote Remote `json:"remote,omitzero"`
	Data   Bytes  `json:"data,omitempty"`
	Attr   Attr   `json:"attr,omitzero"`

	// What has happened since the last poll, oldest first.
	Completions []Completion `json:"completions,omitempty"`
	Events      []Event      `json:"events,omitempty"`
	Notices     []Notice     `json:"notices,omitempty"`
	Notified    bool         `json:"notified,omitzero"` // the armed CQ has had its event
}

// A Completion reports the end of a request. After a failure only ID, Status and QPN count.
type Completion struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	ID     int    `json:"id"`
	Status Status `json:"status"`
	QPN    uint32 `json:"qpn"`
	Op     Op     `json:"op"`
	Length int    `json:"length,omitzero"` // the bytes that a receive or a READ got

	Imm         *uint32 `json:"imm,omitzero"`
	Invalidated *uint32 `json:"invalidated,omitzero"`
	SrcQPN      uint32  `json:"src_qpn,omitzero"` // the sender of a datagram
}

// An Event is an asynchronous event of a QP, an SRQ or a CQ.
type Event struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	Kind   EventKind `json:"event"`
	Object Handle    `json:"object"`
}

// A NoticeKind says what the connection manager has told an application.
type NoticeKind string

// The kinds of [Notice].
const (
	NoticeRequested    NoticeKind = "requested"
	NoticeConnected    NoticeKind = "connected"
	NoticeRejected     NoticeKind = "rejected"
	NoticeReceived     NoticeKind = "received"
	NoticeDisconnected NoticeKind = "disconnected"
	NoticeFailed       NoticeKind = "failed"
)

// A Notice is what the connection manager has told an application.
type Notice struct {
	Kind   NoticeKind `json:"notice"`
	Object Handle     `json:"object"`
	Data   Bytes      `json:"data,omitempty"`  // private data, or a message
	Reason uint16     `json:"reason,omitzero"` // the code in a REJ
	Text   string     `json:"text,omitzero"`   // why it failed
}
