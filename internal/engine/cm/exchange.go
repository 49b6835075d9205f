package cm

import (
	"encoding/binary"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// Timeouts, as codes for [wire.AckTimeout], and counts.
const (
	responseTimeout = 18 // 1.07 s: how long either side may take to answer
	maxRetries      = 15
	serviceTimeout  = 22 // 17 s: the extra time that an MRA asks for

	// A peer's timeouts are held between these, so that it can neither make
	// this side flood it nor make it remember a connection for hours.
	minPeerTimeout = 8
	maxPeerTimeout = 24

	defaultAckTimeout = 17
	ackDelay          = 15
)

type state uint8

const (
	gone state = iota
	reqSent
	reqReceived
	repSent
	repReceived
	established
	dreqSent
	dreqReceived
	timewait
	sidrSent
	sidrReceived
	answered // a REJ or SIDR_REP has been sent, and is kept for the peer's repeats
)

func (s state) String() string {
	return [...]string{
		gone: "is over", timewait: "is over", answered: "has had its final answer",
		reqSent: "awaits the peer's answer", sidrSent: "awaits the peer's answer",
		reqReceived: "awaits Accept or Reject", sidrReceived: "awaits Accept or Reject",
		repSent: "awaits the peer's RTU", repReceived: "awaits Establish or Reject",
		established: "is established", dreqSent: "is closing", dreqReceived: "is closing",
	}[s]
}

// awaitsApplication reports whether the peer is waiting for this side's application.
func (s state) awaitsApplication() bool {
	return s == reqReceived || s == repReceived || s == dreqReceived || s == sidrReceived
}

// An exchange is one connection, or one SIDR lookup, as the peer sees it.
type exchange struct {
	m     *Manager
	id    *ID // nil once the application has closed it
	state state
	path  Path
	timer

	localID, remoteID uint32
	tid               uint64 // of the transaction in progress
	remoteKey         remoteKey
	qpKey             qpKey

	last         []byte        // the message to repeat
	interval     time.Duration // between repeats
	retries      uint8         // the limit for each message
	repeated     uint8
	extension    time.Duration // what an MRA has added to the interval, for the last message
	peerInterval time.Duration // between the peer's repeats

	local, remote    Params
	sendPSN, recvPSN wire.PSN
	ackTimeout       uint8
	disconnected     bool // the application has been told so
	hangUp           bool // disconnect as soon as the connection is established
}

// newExchange starts the exchange of an ID whose path is known.
func (id *ID) newExchange() *exchange {
	m := id.m
	x := &exchange{
		m: m, id: id, path: id.path, retries: maxRetries,
		interval: wire.AckTimeout(responseTimeout), peerInterval: wire.AckTimeout(responseTimeout),
		localID: uint32(m.cfg.Rand()), recvPSN: wire.PSN(m.cfg.Rand()) & wire.MaxPSN,
	}
	for x.localID == 0 || m.byLocal[x.localID] != nil {
		x.localID++
	}
	m.byLocal[x.localID] = x
	id.phase, id.x = connecting, x
	return x
}

func (x *exchange) passive() bool { return x.remoteKey.addr.IsValid() }

// enter changes the state, stops the timer and drops what the state no longer needs.
func (x *exchange) enter(s state) {
	m := x.m
	if x.state.awaitsApplication() {
		m.waiting--
	}
	if s.awaitsApplication() {
		m.waiting++
	}
	x.state = s
	x.stopTimer()
	if (s == gone || s > established) && m.byQP[x.qpKey] == x {
		delete(m.byQP, x.qpKey)
	}
	if s == gone {
		delete(m.byLocal, x.localID)
		if m.byRemote[x.remoteKey] == x {
			delete(m.byRemote, x.remoteKey)
		}
		if x.id == nil {
			m.orphans--
		}
	}
}

// notify reports an event, if anyone is left to hear it. The handler may do
// anything to the exchange, so nothing may follow this call.
func (x *exchange) notify(e Event) {
	x.disconnected = x.disconnected || e.Kind == Disconnected
	if x.id != nil {
		x.id.emit(e)
	}
}

func (x *exchange) finish(e Event) {
	x.enter(gone)
	x.notify(e)
}

func (x *exchange) message(kind wire.CMKind) *wire.CMMessage {
	return &wire.CMMessage{MAD: wire.CMHeader(kind, x.tid), LocalID: x.localID, RemoteID: x.remoteID}
}

// tell sends a message and keeps it, in case the peer shows that it was lost.
func (x *exchange) tell(msg *wire.CMMessage, next state) {
	x.enter(next)
	x.last = msg.Append(nil)
	x.sendLast()
}

// ask sends a message and repeats it until the state changes.
func (x *exchange) ask(msg *wire.CMMessage, next state) {
	x.tell(msg, next)
	x.repeated, x.extension = 0, 0
	x.after(x.interval)
}

// conclude sends a last word, and stays for as long as the peer may ask again.
func (x *exchange) conclude(msg *wire.CMMessage) {
	x.tell(msg, answered)
	x.after(3 * x.peerInterval)
}

// reject ends the attempt to connect, at whatever stage it is.
func (x *exchange) reject(reason wire.RejectReason, private []byte) {
	rej := x.message(wire.CMRej)
	rej.Reason, rej.Private = reason, private
	switch x.state {
	case reqReceived:
		rej.About = wire.AboutReq
	case repReceived:
		rej.About = wire.AboutRep
	default:
		rej.About = wire.AboutOther
	}
	if reason == wire.RejectTimeout {
		// The peer's ID may be unknown, so the GUID helps it find the connection.
		rej.Info = binary.BigEndian.AppendUint64(nil, x.m.cfg.GUID)
	}
	x.conclude(rej)
}

func (x *exchange) expire() {
	switch {
	case x.state == answered:
		x.enter(gone)
	case x.state == timewait:
		x.finish(Event{Kind: TimewaitExit})
	case x.repeated < x.retries:
		x.repeated++
		x.m.counters.Repeats++
		x.sendLast()
		x.after(x.interval + x.extension)
	default:
		x.giveUp()
	}
}

func (x *exchange) giveUp() {
	x.m.counters.Timeouts++
	kind := map[state]wire.CMKind{reqSent: wire.CMReq, repSent: wire.CMRep, dreqSent: wire.CMDReq, sidrSent: wire.CMSIDRReq}[x.state]
	backlog := ""
	if x.state == reqSent || x.state == sidrSent {
		backlog = ", and that its listener's backlog is not full"
	}
	e := Event{Kind: Unreachable, Err: refusal.New(syscall.ETIMEDOUT,
		"%v did not answer %d sends of a %v: check that a RoCE device has that address and that UDP port 4791 is open both ways%s",
		x.path.Remote, x.repeated+1, kind, backlog)}
	if x.extension > 0 {
		e.Err = refusal.New(syscall.ETIMEDOUT, "%v received the %v, but its application neither accepted nor rejected it", x.path.Remote, kind)
	}
	switch x.state {
	case dreqSent:
		e.Kind = Disconnected
		x.enterTimewait()
	case sidrSent:
		x.enter(gone)
	default:
		x.reject(wire.RejectTimeout, nil)
	}
	x.notify(e)
}

// orphan winds the exchange up on behalf of an application that has left.
func (x *exchange) orphan() {
	switch x.state {
	case reqSent:
		x.reject(wire.RejectTimeout, nil)
	case reqReceived, repSent, repReceived:
		x.reject(wire.RejectConsumer, nil)
	case established, dreqReceived:
		x.disconnect()
	case sidrReceived:
		x.answerLookup(wire.SIDRRejected, Params{})
	case sidrSent:
		x.enter(gone)
	}
	if x.state == gone {
		return
	}
	x.id = nil
	if x.m.orphans++; x.m.orphans > maxOrphans {
		x.enter(gone)
	}
}

func peerTimeout(code uint8) time.Duration {
	return wire.AckTimeout(min(max(code, minPeerTimeout), maxPeerTimeout))
}
