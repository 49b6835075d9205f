// Package backend is what the Go API stands on. Package soft implements it with the engine,
// and package ibverbs with the system's libibverbs.
//
// Both speak in the types of package roce, whose values are libibverbs'. Every
// method is safe for concurrent use. Close is idempotent and wakes waiters,
// closing a device closes all its objects, and a closed object answers [ErrClosed].
package backend

import (
	"context"
	"net/netip"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// MaxEvents is how many unread events a device keeps. Beyond that the oldest give way.
const MaxEvents = 4096

// A Device is one port of an RDMA device.
type Device interface {
	Info() Info
	PortUp() (bool, error)
	AllocPD() (PD, error)
	CreateCQ(size int) (CQ, error)
	// PollEvent takes an event if one is waiting. NextEvent does too, even if the context has ended.
	PollEvent() (event Event, found bool, err error)
	NextEvent(ctx context.Context) (Event, error)
	Counters() (roce.Counters, error)
	// Random is the source of starting PSNs.
	Random() uint64
	Close() error
}

// A Pacer is a [Device] whose time may be that of a synctest bubble, which moves only while every goroutine sleeps.
type Pacer interface {
	// Idle ends a call of the application's that has polled in vain. It may sleep, so the caller must hold no mutex.
	Idle()
	// Sleep blocks until it can receive from done or the context ends, while somebody else keeps the device going.
	Sleep(ctx context.Context, done <-chan struct{}) error
	// Linger takes over a wait that its caller should not make in a bubble, and reports whether it did.
	// Only in a bubble does it run finish, in a goroutine for which the device's Close waits.
	Linger(finish func()) bool
}

// Info describes a device.
type Info struct {
	Name  string
	Addrs []netip.Addr
	MTU   int // the largest path MTU

	MaxQPs, MaxQueueDepth, MaxCQSize, MaxSpans, MaxReadDepth int

	HasFlush, HasAtomicWrite, HasAtomics bool
}

// An Event is an asynchronous event. At most one of its objects is set.
type Event struct {
	Kind roce.EventKind
	Why  string
	QP   QP
	CQ   CQ
	SRQ  SRQ
}

// A PD is a protection domain.
type PD interface {
	// Register lets the back end choose the iova if that is nil.
	Register(buf []byte, iova *uint64, access roce.Access) (MR, error)
	AllocMW(roce.WindowType) (MW, error)
	CreateAH(roce.Path) (AH, error)
	CreateSRQ(depth, spans int) (SRQ, error)
	CreateQP(QPConfig) (QP, error)
	Close() error
}

// An MR is a registered region.
type MR interface {
	IOVA() uint64
	LKey() uint32
	RKey() uint32
	// Reregister gives the region a domain, a buffer and rights. Its iova and keys may change.
	Reregister(pd PD, buf []byte, access roce.Access) error
	// Load and Store copy bytes, which lie within the region, without racing with the device.
	Load(to []byte, offset int) error
	Store(from []byte, offset int) error
	Close() error
}

// An MW is a memory window.
type MW interface {
	// Key returns the key that the window was made with.
	Key() uint32
	Close() error
}

// An AH is an address handle.
type AH interface {
	Close() error
}

// A CQ is a completion queue.
type CQ interface {
	Size() int
	Poll([]roce.Completion) (int, error)
	// Wait blocks until Poll may have something to return.
	Wait(context.Context) error
	Arm(solicitedOnly bool) error
	// PollEvent takes an event if one is waiting. WaitEvent does too, even if the context has ended.
	PollEvent() (found bool, err error)
	WaitEvent(context.Context) error
	Resize(size int) error
	Close() error
}

// An SRQ is a shared receive queue.
type SRQ interface {
	PostRecv([]roce.RecvRequest) (int, error)
	SetLimit(int) error
	Limit() (int, error)
	Close() error
}

// QPConfig describes a queue pair, with no default left open.
type QPConfig struct {
	Number               uint32 // 0 leaves the choice to the back end
	Transport            wire.Transport
	SendCQ, RecvCQ       CQ
	SRQ                  SRQ
	SendDepth, RecvDepth int
	SendSpans, RecvSpans int
	MaxInline            int
}

// A SendRequest is the engine's request, with the objects that libibverbs wants by pointer.
type SendRequest struct {
	roce.SendRequest
	Dest   AH
	Window MW
	Region MR
}

// A QP is a queue pair. Its posts keep no part of their arguments, and return how many requests they took.
type QP interface {
	Number() uint32
	// Config returns the sizes that the QP really has.
	Config() QPConfig
	Modify(roce.QPAttr, roce.AttrMask) error
	Query() (roce.QPAttr, error)
	PostSend([]SendRequest) (int, error)
	PostRecv([]roce.RecvRequest) (int, error)
	Attach(group netip.Addr) error
	Detach(group netip.Addr) error
	Counters() (roce.Counters, error)
	Close() error
}

// A Watchable is a [QP] that can tell of its failure without a completion or an event being taken.
type Watchable interface {
	// Watch has failed called once, when the QP has entered ERR or RESET or is closed, and its completions can be
	// polled. The status is that of the request at fault, or else Flushed. The call obeys the rules for a [CMEvent].
	Watch(failed func(status roce.Status, why string)) (stop func())
}
