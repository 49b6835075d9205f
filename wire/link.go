package wire

import (
	"context"
	"math"
	"net"
	"net/netip"
	"time"
)

// Never is the deadline of something that has none, and the timeout of an endless wait.
const Never time.Duration = math.MaxInt64

// A Link carries batches of whole IP packets for one device.
//
// Like every interface of this module it will never gain a method. A new
// ability comes as a field of [LinkInfo] or as a further, optional interface.
//
// Only Wait blocks. Send, Receive, Join and Leave are called one at a time. One
// other goroutine may be in Wait meanwhile, and Wake and Close are safe at any time.
type Link interface {
	// Info describes the link. The answer never changes.
	Info() LinkInfo

	// Send transmits sealed packets in order. It may change their bytes and
	// does not keep them. A packet that cannot go is dropped, as on any network,
	// and the rest still go. The error then says why and what to do, as a
	// [*SendError] if it concerns one destination.
	Send(packets [][]byte) error

	// Receive points the first n elements of packets at packets that have
	// arrived for UDP port 4791. The caller may change their bytes, and they are
	// valid until the next Receive. An error means that the link is broken for good.
	Receive(packets [][]byte) (n int, err error)

	// Wait blocks until Receive has work to do, Wake or Close is called, or the
	// timeout passes. It may return early.
	Wait(timeout time.Duration)

	// Wake ends the current Wait or, if there is none, the next.
	Wake()

	// Join starts the reception of a multicast group, and Leave ends it. The
	// link does not deliver its own multicast packets back to itself.
	Join(group netip.Addr) error
	Leave(group netip.Addr) error

	// Close releases the link. It may be called more than once.
	Close() error
}

// An Expecter is a [Link] that can give each peer a receive buffer of its own, so
// that many peers together, each within its window, do not overflow the link.
type Expecter interface {
	// Expect says that a peer is about to send to one of the link's addresses.
	// It is only a hint, and may be repeated. It is called one at a time with Send and Receive.
	Expect(local, peer netip.Addr)
}

// LinkInfo describes a [Link].
type LinkInfo struct {
	// Name is the network interface's name, such as "lo" or "tap0".
	Name string
	// Addrs are the link's unicast addresses, at least one. They are the device's GIDs.
	Addrs []netip.Addr
	// MAC is the link's hardware address, if it has one.
	MAC net.HardwareAddr
	// MTU is the length of the largest IP packet.
	MTU int
	// Window is how much may be on its way before a like link at the other
	// end overflows, in bytes, where a packet counts as its payload plus
	// [PacketCost]. 0 leaves the choice to the device.
	Window int
	// Rate is the link's speed in bits a second, or 0 if that is not known. No QP sends faster.
	Rate int64
	// SrcPort is the UDP source port that every packet must have. 0 means any.
	SrcPort uint16
	// HidesID says that received IPv4 packets have lost their ID, so that
	// their ICRC must be checked with [RecoverID].
	HidesID bool
	// Scheduler, if set, runs the device in virtual time. Wait is then never called.
	Scheduler Scheduler
}

// PacketCost is what a packet counts against [LinkInfo.Window] beyond its payload. A later release may change it.
const PacketCost = 512

// A SendError says why packets cannot reach one destination.
type SendError struct {
	Dst netip.Addr
	Err error
}

func (e *SendError) Error() string { return "cannot reach " + e.Dst.String() + ": " + e.Err.Error() }

// Unwrap returns the cause.
func (e *SendError) Unwrap() error { return e.Err }

// A Scheduler supplies a device's clock, its way to wait and its randomness in
// place of the operating system. Such a device starts no goroutine: the
// scheduler steps it when a packet arrives, when its deadline comes and after
// its link's Wake. All methods are safe for concurrent use.
type Scheduler interface {
	// Now returns the time since the clock started.
	Now() time.Duration
	// Uint64 returns the next random number.
	Uint64() uint64
	// Attach names the engine that reads the link.
	Attach(Engine)
	// Poll runs the next event, if one may run, and never blocks.
	Poll()
	// Wait runs events until it can receive from done or the context ends.
	Wait(ctx context.Context, done <-chan struct{}) error
}

// An Engine is what a [Scheduler] runs.
type Engine interface {
	// Step does a bounded amount of work and returns the time at which it has more, or [Never].
	Step() time.Duration
	// Unready reports whether a peer is being turned away until the
	// application acts, for instance by posting a receive. The scheduler then
	// holds timers back, so that a slow goroutine does not cost its peer the connection.
	Unready() bool
}
