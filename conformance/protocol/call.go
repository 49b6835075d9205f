package protocol

import "net/netip"

// A Verb names what a [Call] does.
type Verb string

// The verbs, with the fields of the call that each reads, and then the fields of the reply that it sets.
const (
	VerbReset     Verb = "reset"      // closes every object
	VerbPoll      Verb = "poll"       // Object (a CQ, or 0); Completions, Events, Notices, Notified
	VerbWait      Verb = "wait"       // Duration
	VerbClose     Verb = "close"      // Object
	VerbRegister  Verb = "register"   // Data, Access, IOVA, OtherPD; Object, Remote
	VerbLoad      Verb = "load"       // Object; Data
	VerbStore     Verb = "store"      // Object, Offset, Data
	VerbAllocMW   Verb = "alloc-mw"   // WindowType; Object
	VerbCreateCQ  Verb = "create-cq"  // Size; Object, Size
	VerbCreateSRQ Verb = "create-srq" // nothing; Object
	VerbSetLimit  Verb = "set-limit"  // Object, Limit
	VerbCreateQP  Verb = "create-qp"  // QP; Object, QPN
	VerbModify    Verb = "modify"     // Object, Steps
	VerbQuery     Verb = "query"      // Object; Attr
	VerbAttach    Verb = "attach"     // Object, Group
	VerbDetach    Verb = "detach"     // Object, Group
	VerbPostSend  Verb = "post-send"  // Object, Work; Remote, after a bind
	VerbPostRecv  Verb = "post-recv"  // Object (a QP or an SRQ), Work
	VerbArm       Verb = "arm"        // SolicitedOnly
	VerbListen    Verb = "listen"     // App; Object, Port
	VerbDial      Verb = "dial"       // App; Object
	VerbReject    Verb = "reject"     // Object, Data
	VerbMessage   Verb = "message"    // Object, Data
)

// A Handle names an object until the next [VerbReset]. It is never 0.
type Handle int

// A Call is one order to the agent.
type Call struct {
	Verb   Verb   `json:"call"`
	Object Handle `json:"object,omitzero"`

	Data    Bytes  `json:"data,omitempty"`
	Offset  int    `json:"offset,omitzero"`
	Access  Access `json:"access,omitzero"`
	IOVA    Uint64 `json:"iova,omitzero"`     // 0 leaves the region's address to the device
	OtherPD bool   `json:"other_pd,omitzero"` // the region is in a PD that has no QP

	WindowType    int        `json:"type,omitzero"` // 1 or 2
	Size          int        `json:"size,omitzero"`
	Limit         int        `json:"limit,omitzero"`
	Group         netip.Addr `json:"group,omitzero"`
	SolicitedOnly bool       `json:"solicited_only,omitzero"`
	Duration      Duration   `json:"duration_ns,omitzero"`

	QP    *QP    `json:"qp,omitzero"`
	Steps []Attr `json:"steps,omitempty"` // each is one transition
	Work  *Work  `json:"work,omitzero"`
	App   *App   `json:"app,omitzero"`
}

// A QP describes a queue pair to make.
type QP struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	Transport Transport `json:"transport"`
	SRQ       Handle    `json:"srq,omitzero"`
	CQ        Handle    `json:"cq,omitzero"` // takes all its completions, in place of the case's two CQs
}

// Work is a request for a send or receive queue.
type Work struct {
	ID     int     `json:"id"`
	Op     Op      `json:"op"`
	Spans  []Span  `json:"spans,omitempty"`
	Inline Bytes   `json:"inline,omitempty"` // in place of Spans
	Remote *Remote `json:"remote,omitzero"`

	Imm        *uint32 `json:"imm,omitzero"`
	Invalidate *uint32 `json:"invalidate,omitzero"` // the key that a SEND or a local request invalidates
	Operand    Uint64  `json:"operand,omitzero"`    // what an atomic adds, swaps or writes, or the length of a FLUSH
	Compare    Uint64  `json:"compare,omitzero"`

	Window Handle `json:"window,omitzero"` // to bind to the first span
	Access Access `json:"access,omitzero"` // of that window, or the kind of FLUSH

	To *Destination `json:"to,omitzero"` // of a datagram

	Fenced     bool `json:"fenced,omitzero"`
	Solicited  bool `json:"solicited,omitzero"`
	Unsignaled bool `json:"unsignaled,omitzero"`
}

// A Span is part of a region. To make a request fail, it may pass the region's end.
type Span struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	Region Handle  `json:"region"`
	Offset int     `json:"offset"`
	Length int     `json:"length"`
	Key    *uint32 `json:"key,omitzero"` // in place of the region's local key
}

// A Remote is how a packet names memory.
type Remote struct {
	Addr Uint64 `json:"address"`
	Key  uint32 `json:"key"`
}

// A Destination is where a datagram goes.
type Destination struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	Path Path   `json:"path"`
	QPN  uint32 `json:"qpn"`
	QKey uint32 `json:"qkey"`
}

// A Path leads from the device to the peer.
type Path struct {
	Dst          netip.Addr `json:"destination"`
	Src          netip.Addr `json:"source"`
	TrafficClass uint8      `json:"traffic_class,omitzero"`
	HopLimit     uint8      `json:"hop_limit,omitzero"` // the default is 64
	FlowLabel    uint32     `json:"flow_label,omitzero"`
}

// An App describes an application of the connection manager.
type App struct {
	Transport Transport  `json:"transport"`
	Addr      netip.Addr `json:"address"` // the device's
	Peer      netip.Addr `json:"peer,omitzero"`
	Port      uint16     `json:"port,omitzero"` // the peer's
	Private   Bytes      `json:"private,omitempty"`
	Hold      bool       `json:"hold,omitzero"` // a listener leaves requests unanswered
}
