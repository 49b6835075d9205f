package cm

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/timers"
	"github.com/softrdma/softrdma/wire"
)

// Limits, which together bound a manager's memory whatever its peers send.
const (
	// MaxIDs is the most IDs that a host may have open.
	MaxIDs = 1 << 16
	// MaxBacklog is the most requests that a listener holds for each device, and the default.
	MaxBacklog = 1024
	// maxOrphans is the most exchanges that outlive their IDs. Beyond it, an
	// exchange sends its last message once and is forgotten.
	maxOrphans = 4096
	// maxReplies is the length of the outbox from which packets that the peer
	// will ask for again are dropped.
	maxReplies = 1024
)

// Config describes the device that a [Manager] serves.
type Config struct {
	Addrs    []netip.Addr  // the device's unicast addresses, at least one
	GUID     uint64        // the device's node GUID
	MTU      int           // the largest path MTU, in bytes
	MaxReads uint8         // the most READs and atomics that a QP has in flight, each way
	Rand     func() uint64 // the source of IDs, ports and PSNs
}

// Counters say what a manager holds and what it has met.
type Counters struct {
	IDs       int // open now, on this device or on none
	Exchanges int // alive now, with or without an ID

	Received    uint64
	Sent        uint64
	Repeats     uint64 // messages sent again for lack of an answer
	Timeouts    uint64 // messages that were never answered
	Duplicates  uint64 // messages received again
	Malformed   uint64 // packets that hold no valid message
	Unmatched   uint64 // messages for no exchange, or for one in another state
	Refused     uint64 // requests rejected without asking the application
	BacklogFull uint64 // requests dropped for lack of room
	OutboxFull  uint64 // replies dropped for lack of room
}

// A Manager is the connection manager of one device. It and its IDs must be
// used by one goroutine at a time.
type Manager struct {
	cfg      Config
	counters Counters

	host      *Host
	addrs     []netip.Addr // those of cfg.Addrs that the device has now
	portDown  bool
	ids       map[*ID]struct{}
	unclaimed map[*ID][]*ID // the requests that wait, by listener

	byLocal  map[uint32]*exchange
	byRemote map[remoteKey]*exchange // finds the duplicates of requests
	byQP     map[qpKey]*exchange     // finds stale connections
	orphans  int
	waiting  int // exchanges in which the application has the next move

	timers  timers.Heap[*exchange]
	unarmed []*exchange // their timers start at the next call that tells the time

	outbox    []datagram
	farewells farewells
	psn       wire.PSN
}

type remoteKey struct {
	addr netip.Addr
	id   uint32
	sidr bool
}

type qpKey struct {
	addr netip.Addr
	guid uint64
	qpn  uint32
}

type datagram struct {
	path Path
	mad  []byte
}

// New returns a manager with no IDs.
func New(cfg Config) *Manager {
	m := &Manager{
		cfg:       cfg,
		farewells: farewells{byPeer: map[netip.Addr]*farewell{}},
		addrs:     cfg.Addrs,
		ids:       map[*ID]struct{}{},
		unclaimed: map[*ID][]*ID{},
		byLocal:   map[uint32]*exchange{},
		byRemote:  map[remoteKey]*exchange{},
		byQP:      map[qpKey]*exchange{},
	}
	NewHost(cfg.Rand).Add(m)
	return m
}

// Counters returns the counters as they are now.
func (m *Manager) Counters() Counters {
	c := m.counters
	c.IDs, c.Exchanges = len(m.ids)+m.host.loose, len(m.byLocal)
	return c
}

// Unready reports whether a peer is waiting for the application to answer.
func (m *Manager) Unready() bool { return m.waiting > 0 }

// Deadline returns the time at which [Manager.Next] has work: 0 if it has some
// now, and [wire.Never] if none is foreseen.
func (m *Manager) Deadline() time.Duration {
	if len(m.outbox) > 0 || len(m.unarmed) > 0 {
		return 0
	}
	return min(m.timers.Next(), m.farewells.deadline())
}

// Next runs the timers that are due and sets p to the next packet to send, if
// there is one. The UDP source port is the driver's to override.
func (m *Manager) Next(now time.Duration, p *wire.Packet) bool {
	m.armTimers(now)
	for len(m.outbox) == 0 && m.timers.Next() <= now {
		m.timers.Pop().expire()
		m.armTimers(now)
	}
	if len(m.outbox) == 0 {
		m.releaseFarewells(now)
	}
	if len(m.outbox) == 0 {
		m.outbox = nil
		return false
	}
	d := m.outbox[0]
	m.outbox = m.outbox[1:]
	*p = wire.Packet{
		IP: wire.IP{
			Src: d.path.Local, Dst: d.path.Remote, SrcPort: sourcePort,
			TrafficClass: d.path.TrafficClass, HopLimit: d.path.HopLimit,
		},
		Headers: wire.Headers{
			BTH:  wire.BTH{Opcode: wire.UDSendOnly, PKey: wire.DefaultPKey, DestQP: wire.ManagementQPN, PSN: m.psn},
			DETH: wire.DETH{QKey: wire.ManagementQKey, SrcQP: wire.ManagementQPN},
		},
		Payload: d.mad,
	}
	m.psn = m.psn.Add(1)
	m.counters.Sent++
	return true
}

// sourcePort lies in the range from which RoCEv2 devices draw theirs.
const sourcePort = 0xc001

func (m *Manager) send(path Path, mad []byte) { m.outbox = append(m.outbox, datagram{path, mad}) }

// reply sends what a peer's packet has provoked, unless peers are provoking
// packets faster than they leave.
func (m *Manager) reply(path Path, mad []byte) {
	if len(m.outbox) >= maxReplies {
		m.counters.OutboxFull++
		return
	}
	m.send(path, mad)
}

// Unreachable takes the link's word that a packet could not reach dst. That may
// pass, so a request fails only once it has been repeated twice: in seconds,
// where it would otherwise have to time out.
func (m *Manager) Unreachable(dst netip.Addr, cause error) {
	var failed []*exchange
	for x := range m.timers.Owners() {
		if x.path.Remote == dst && x.repeated >= 2 && x.extension == 0 {
			failed = append(failed, x)
		}
	}
	for _, x := range failed {
		if x.state == reqSent || x.state == sidrSent {
			x.finish(Event{Kind: Unreachable, Err: refusal.New(syscall.EHOSTUNREACH, "%v", cause)})
		}
	}
}
