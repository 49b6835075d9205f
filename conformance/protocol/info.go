package protocol

import (
	"net/netip"
	"slices"
)

// Info describes a device and its agent. A limit of 0 means that no case reaches the limit.
type Info struct {
	Name   string `json:"name"`
	Driver string `json:"driver,omitzero"` // known deviations are recorded under this name
	Kernel string `json:"kernel,omitzero"` // the release of the kernel, or the version of the design

	Addrs     []netip.Addr `json:"addresses"`
	MTU       int          `json:"mtu"`                 // the largest path MTU, in bytes
	BigEndian bool         `json:"big_endian,omitzero"` // how atomics read a word of memory
	Abilities []Ability    `json:"abilities"`

	MaxQPs        int `json:"max_qps,omitzero"`
	MaxQueueDepth int `json:"max_queue_depth,omitzero"` // unfinished requests in one queue
	MaxCQSize     int `json:"max_cq_size,omitzero"`
	MaxSpans      int `json:"max_spans,omitzero"`      // in one request
	MaxReadDepth  int `json:"max_read_depth,omitzero"` // READs and atomics in progress on one QP

	// Fixed holds the attributes that the device cannot change. Cases use these
	// values, and a case that needs another value is skipped.
	Fixed Attr `json:"fixed,omitzero"`
	// Latency is the longest time that the device takes to react to a packet or a call,
	// in nanoseconds of its own clock. The default is 50 ms.
	Latency Uint64 `json:"latency_ns,omitzero"`
}

// Has reports whether the device has an ability.
func (i *Info) Has(a Ability) bool { return slices.Contains(i.Abilities, a) }

// An Ability is something that not every device can do. Unknown abilities are ignored.
type Ability string

// The transports.
const (
	RC Ability = "rc"
	UC Ability = "uc"
	UD Ability = "ud"
)

// What the device does as a requester.
const (
	Send        Ability = "send"
	Write       Ability = "write"
	Read        Ability = "read"
	Atomic      Ability = "atomic"
	AtomicWrite Ability = "atomic-write"
	Flush       Ability = "flush"
	Inline      Ability = "inline"
	Fence       Ability = "fence"
	Acks        Ability = "acks"
	Retry       Ability = "retry"
	AckTimer    Ability = "ack-timer"
)

// What the device does as a responder.
const (
	ServeSend        Ability = "serve-send"
	ServeWrite       Ability = "serve-write"
	ServeRead        Ability = "serve-read"
	ServeAtomic      Ability = "serve-atomic"
	ServeAtomicWrite Ability = "serve-atomic-write"
	ServeFlush       Ability = "serve-flush"
)

// What the device does in both roles.
const (
	Immediate  Ability = "immediate"
	Invalidate Ability = "invalidate"
	Solicited  Ability = "solicited"
	EmptyRDMA  Ability = "empty-rdma"
)

// The objects and calls of the application.
const (
	Queries   Ability = "query"
	Events    Ability = "events"
	States    Ability = "states"
	SQD       Ability = "sqd"
	Regions   Ability = "regions"
	Windows   Ability = "windows"
	SRQs      Ability = "srq"
	CQs       Ability = "cq"
	Multicast Ability = "multicast"
	CM        Ability = "cm"
)

// Clock says that the agent supplies the device's time: see [Wait] and [Reply.Time].
const Clock Ability = "clock"

var abilities = []struct {
	Ability
	meaning string
}{
	{RC, "have RC QPs"}, {UC, "have UC QPs"}, {UD, "have UD QPs"},
	{Send, "send SENDs"}, {Write, "send WRITEs"}, {Read, "send READs"}, {Atomic, "send atomics"},
	{AtomicWrite, "send ATOMIC WRITEs"}, {Flush, "send FLUSHes"}, {Inline, "send inline data"}, {Fence, "fence requests"},
	{Acks, "wait for ACKs and NAKs"}, {Retry, "send requests again"}, {AckTimer, "have an ACK timer"},
	{ServeSend, "receive SENDs"}, {ServeWrite, "serve WRITEs"}, {ServeRead, "serve READs"}, {ServeAtomic, "serve atomics"},
	{ServeAtomicWrite, "serve ATOMIC WRITEs"}, {ServeFlush, "serve FLUSHes"},
	{Immediate, "carry immediate data"}, {Invalidate, "carry a key to invalidate"}, {Solicited, "have solicited events"},
	{EmptyRDMA, "have WRITEs and READs of no bytes"},
	{Queries, "report a QP's attributes"}, {Events, "raise asynchronous events"}, {States, "let the application change a QP"},
	{SQD, "have the state SQD"}, {Regions, "make and close regions with rights of their own"}, {Windows, "have memory windows"},
	{SRQs, "have shared receive queues"}, {CQs, "make CQs of a given size"}, {Multicast, "have multicast"},
	{CM, "have a connection manager"}, {Clock, "supply its clock"},
}

// Abilities returns every ability that this release knows.
func Abilities() []Ability {
	all := make([]Ability, len(abilities))
	for i, row := range abilities {
		all[i] = row.Ability
	}
	return all
}

// Meaning completes the sentence "the device does not". It is empty for an unknown ability.
func (a Ability) Meaning() string {
	for _, row := range abilities {
		if row.Ability == a {
			return row.meaning
		}
	}
	return ""
}
