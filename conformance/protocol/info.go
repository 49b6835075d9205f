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
	// ReactionTime is the longest time that the device takes to react to a packet or a call,
	// on its own clock. The default is 50 ms.
	ReactionTime Duration `json:"reaction_time_ns,omitzero"`
}

// Has reports whether the device has an ability.
func (i *Info) Has(a Ability) bool { return slices.Contains(i.Abilities, a) }

// An Ability is something that not every device can do. Unknown abilities are ignored.
type Ability string

// The transports.
const (
	HasRC Ability = "rc"
	HasUC Ability = "uc"
	HasUD Ability = "ud"
)

// What the device does as a requester.
const (
	CanSend        Ability = "send"
	CanWrite       Ability = "write"
	CanRead        Ability = "read"
	CanAtomic      Ability = "atomic"
	CanAtomicWrite Ability = "atomic-write"
	CanFlush       Ability = "flush"
	HasInline      Ability = "inline"
	CanFence       Ability = "fence"
	HasAcks        Ability = "acks"
	CanRetry       Ability = "retry"
	HasAckTimer    Ability = "ack-timer"
)

// What the device does as a responder.
const (
	CanServeSend        Ability = "serve-send"
	CanServeWrite       Ability = "serve-write"
	CanServeRead        Ability = "serve-read"
	CanServeAtomic      Ability = "serve-atomic"
	CanServeAtomicWrite Ability = "serve-atomic-write"
	CanServeFlush       Ability = "serve-flush"
)

// What the device does in both roles.
const (
	HasImmediate  Ability = "immediate"
	CanInvalidate Ability = "invalidate"
	HasSolicited  Ability = "solicited"
	HasEmptyRDMA  Ability = "empty-rdma"
)

// The objects and calls of the application.
const (
	CanQuery     Ability = "query"
	HasEvents    Ability = "events"
	HasStates    Ability = "states"
	HasSQD       Ability = "sqd"
	HasRegions   Ability = "regions"
	HasWindows   Ability = "windows"
	HasSRQs      Ability = "srq"
	HasCQs       Ability = "cq"
	HasMulticast Ability = "multicast"
	HasCM        Ability = "cm"
)

// HasClock says that the agent supplies the device's time: see [VerbWait] and [Reply.Time].
const HasClock Ability = "clock"

var abilities = []struct {
	Ability
	meaning string
}{
	{HasRC, "have RC QPs"}, {HasUC, "have UC QPs"}, {HasUD, "have UD QPs"},
	{CanSend, "send SENDs"}, {CanWrite, "send WRITEs"}, {CanRead, "send READs"}, {CanAtomic, "send atomics"},
	{CanAtomicWrite, "send ATOMIC WRITEs"}, {CanFlush, "send FLUSHes"}, {HasInline, "send inline data"}, {CanFence, "fence requests"},
	{HasAcks, "wait for ACKs and NAKs"}, {CanRetry, "send requests again"}, {HasAckTimer, "have an ACK timer"},
	{CanServeSend, "receive SENDs"}, {CanServeWrite, "serve WRITEs"}, {CanServeRead, "serve READs"}, {CanServeAtomic, "serve atomics"},
	{CanServeAtomicWrite, "serve ATOMIC WRITEs"}, {CanServeFlush, "serve FLUSHes"},
	{HasImmediate, "carry immediate data"}, {CanInvalidate, "carry a key to invalidate"}, {HasSolicited, "have solicited events"},
	{HasEmptyRDMA, "have WRITEs and READs of no bytes"},
	{CanQuery, "report a QP's attributes"}, {HasEvents, "raise asynchronous events"}, {HasStates, "let the application change a QP"},
	{HasSQD, "have the state SQD"}, {HasRegions, "make and close regions with rights of their own"}, {HasWindows, "have memory windows"},
	{HasSRQs, "have shared receive queues"}, {HasCQs, "make CQs of a given size"}, {HasMulticast, "have multicast"},
	{HasCM, "have a connection manager"}, {HasClock, "supply its clock"},
}

// Abilities returns every ability that this release knows.
func Abilities() []Ability {
	all := make([]Ability, len(abilities))
	for i, row := range abilities {
		all[i] = row.Ability
	}
	return all
}

// Meaning says what a device with the ability can do, such as "serve READs". It is empty for an unknown ability.
func (a Ability) Meaning() string {
	for _, row := range abilities {
		if row.Ability == a {
			return row.meaning
		}
	}
	return ""
}
