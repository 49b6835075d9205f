package conformance

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// MTU is the path MTU of a QP whose [Setup] is left alone, unless the device has a fixed one: see [T.MTU].
const MTU = 256

// A Setup describes a QP of the device. A case changes what it cares about.
//
// By default the QP goes to RTS, allows everything and has a READ depth of 4 each
// way. Both retry counts are 7. Its ACK timer is off, so it repeats nothing unasked.
// An attribute that the device cannot change has its fixed value, and a case that needs another is skipped.
// RecvPSN and SendPSN are what the PSN 0 of a [Packet] stands for, and DestQPN is the peer's number.
type Setup struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	verbs.QPAttr
	SRQ  *SRQ
	IPv6 bool // use IPv6 though the peer's first address is IPv4, or skip the case

	cq *smallCQ // takes the QP's completions
}

// A QP is a queue pair of the device, together with the scripted peer's end of it.
type QP struct {
	t         *T
	handle    protocol.Handle
	transport wire.Transport
	number    uint32
	setup     Setup
	state     verbs.State // as last set
	label     string      // tells a case's QPs apart
	hidden    bool        // stays out of the ladder

	inbox    []Arrival
	acked    int   // the latest PSN that an expected response has covered
	ends     []int // for the MSN: the PSN of the last request packet of each message of the device
	lastSpan int   // the further PSNs that the latest of those takes, if it is a READ
	drained  bool  // what the device still sends does not matter

	cnps    []Arrival // kept apart, since a device may send one at any time
	msnBase uint32    // the MSN that a static QP had when the case began
	oneWay  bool      // the case also suits a device that waits for no ACKs
}

// RC returns a reliable connection.
func (t *T) RC(changes ...func(*Setup)) *QP { return t.newQP(wire.RC, changes, false) }

// UC returns an unreliable connection.
func (t *T) UC(changes ...func(*Setup)) *QP { return t.newQP(wire.UC, changes, false) }

// UD returns a datagram QP, whose SENDs go to the peer.
func (t *T) UD(changes ...func(*Setup)) *QP { return t.newQP(wire.UD, changes, false) }

func (t *T) setup(transport wire.Transport, changes []func(*Setup)) Setup {
	depth := uint8(min(4, cmp.Or(t.target.info.MaxReadDepth, 4)))
	s := Setup{IPv6: t.Link().Addrs[0].Is6(), QPAttr: verbs.QPAttr{
		State: verbs.StateRTS, Access: verbs.RemoteWrite, QKey: 0x1234abcd, MTU: t.target.pathMTU(),
		DestQPN: t.target.number(), RecvPSN: 0x123400, SendPSN: 0xabcd00,
		RetryCount: 7, RNRRetry: 7, MinRNRTimer: 12, ReadDepth: depth, PeerReadDepth: depth,
	}}
	if transport == wire.RC {
		s.Access |= verbs.RemoteRead | verbs.RemoteAtomic
	}
	t.target.info.Fixed.Apply(&s.QPAttr)
	t.change(&s, changes...)
	path, ok := t.target.path(s.IPv6)
	switch {
	case !ok:
		t.Skipf("the device and the peer do not both have an address of that family")
	case s.MTU > min(t.Device().MTU, wire.PathMTU(t.Link().MTU)):
		t.Skipf("the link does not carry a path MTU of %d", s.MTU)
	}
	s.Path.Src, s.Path.Dst = path.Src, path.Dst
	return s
}

func (t *T) newQP(transport wire.Transport, changes []func(*Setup), hidden bool) *QP {
	t.needsQP(transport)
	s := t.setup(transport, changes)
	if s.State != verbs.StateRTS {
		t.needsState(s.State)
	}
	config := protocol.QP{Transport: protocol.Transport(transport)}
	if s.SRQ != nil {
		config.SRQ = s.SRQ.handle
	}
	if s.cq != nil {
		config.CQ = s.cq.handle
	}
	qp := t.adopt(t.call(protocol.Call{Verb: protocol.VerbCreateQP, QP: &config}), transport, s)
	qp.hidden = hidden
	qp.moveTo(s.State)
	return qp
}

// adopt gives the peer an end for a QP that the agent has made.
func (t *T) adopt(made *protocol.Reply, transport wire.Transport, s Setup) *QP {
	qp := &QP{t: t, handle: made.Object, transport: transport, number: made.QPN, setup: s, acked: -1}
	if t.target.static != nil {
		qp.msnBase = t.target.static.msn
	}
	shown := slices.DeleteFunc(slices.Clone(t.qps), func(other *QP) bool { return other.hidden })
	if len(shown) > 0 {
		qp.label = fmt.Sprintf("[QP %c] ", 'A'+len(shown))
	}
	t.qps = append(t.qps, qp)
	return qp
}

func (qp *QP) note(column, format string, args ...any) {
	if !qp.hidden {
		qp.t.note(column, "%s%s", qp.label, fmt.Sprintf(format, args...))
	}
}

// Number returns the device's number for the QP.
func (qp *QP) Number() uint32 { return qp.number }

// Setup returns the QP's description. Its path leads from the device to the peer.
func (qp *QP) Setup() Setup { return qp.setup }

// masks holds what each transport needs to reach INIT, RTR and RTS.
var masks = map[wire.Transport][3]verbs.AttrMask{
	wire.UD: {verbs.AttrQKey, 0, verbs.AttrSendPSN},
	wire.UC: {verbs.AttrAccess, connectMask, verbs.AttrSendPSN},
	wire.RC: {
		verbs.AttrAccess, connectMask | verbs.AttrPeerReadDepth | verbs.AttrMinRNRTimer,
		verbs.AttrSendPSN | verbs.AttrTimeout | verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrReadDepth,
	},
}

const connectMask = verbs.AttrPath | verbs.AttrMTU | verbs.AttrDestQPN | verbs.AttrRecvPSN

// MoveTo takes the QP to a state, through those on the way, with the setup as changed.
// In SQD it asks for the event that says that the queue has drained.
func (qp *QP) MoveTo(state verbs.State, changes ...func(*Setup)) {
	qp.t.needsState(state)
	qp.t.change(&qp.setup, changes...)
	qp.moveTo(state)
}

func (qp *QP) moveTo(state verbs.State) {
	var steps []protocol.Attr
	for s := qp.state + 1; s <= min(state, verbs.StateRTS) && state != verbs.StateError; s++ {
		steps = append(steps, qp.step(s, masks[qp.transport][s-verbs.StateInit]))
	}
	switch {
	case state == verbs.StateSQD:
		steps = append(steps, qp.step(state, verbs.AttrNotifyDrained))
	case len(steps) == 0:
		steps = append(steps, qp.step(state, 0))
	}
	if qp.state = state; state == verbs.StateReset {
		qp.acked, qp.ends, qp.lastSpan = -1, nil, 0
	}
	qp.note(atAgent, "move the %v QP to %v", qp.transport, state)
	qp.t.call(protocol.Call{Verb: protocol.VerbModify, Object: qp.handle, Steps: steps})
}

func (qp *QP) step(state verbs.State, mask verbs.AttrMask) protocol.Attr {
	values := qp.setup.QPAttr
	values.State, values.NotifyDrained = state, state == verbs.StateSQD
	if !qp.t.target.isFixed(verbs.AttrAccess) {
		values.Access = qp.t.possible(values.Access)
	}
	return protocol.Attr{Values: values, Mask: mask | verbs.AttrState}
}

// Modify changes the attributes in a mask, and keeps the state.
func (qp *QP) Modify(mask verbs.AttrMask, change func(*Setup)) {
	qp.t.Needs(protocol.HasStates)
	qp.t.change(&qp.setup, change)
	qp.note(atAgent, "modify the QP")
	qp.t.call(protocol.Call{Verb: protocol.VerbModify, Object: qp.handle, Steps: []protocol.Attr{qp.step(qp.state, mask)}})
}

// Query returns the QP's attributes as the device has them.
func (qp *QP) Query() verbs.QPAttr {
	qp.t.Needs(protocol.CanQuery)
	attr := qp.t.call(protocol.Call{Verb: protocol.VerbQuery, Object: qp.handle}).Attr.Values
	attr.CurrentState = attr.State
	return attr
}

// ExpectState waits for the QP to be in a state. If the device cannot say, it only gives the device time.
func (qp *QP) ExpectState(state verbs.State) {
	if !qp.t.has(protocol.CanQuery) {
		qp.t.Settle()
		return
	}
	var seen verbs.State
	reached := qp.t.await(func() bool {
		seen = qp.Query().State
		return seen == state
	})
	qp.t.Require(reached, "%sexpected the state %v, saw %v", qp.label, state, seen)
}

// Attach attaches a UD QP to a multicast group.
func (qp *QP) Attach(group netip.Addr) {
	qp.t.Needs(protocol.HasMulticast)
	qp.note(atAgent, "attach to %v", group)
	qp.t.call(protocol.Call{Verb: protocol.VerbAttach, Object: qp.handle, Group: group})
}

func (qp *QP) detach(group netip.Addr) {
	qp.note(atAgent, "detach from %v", group)
	qp.t.call(protocol.Call{Verb: protocol.VerbDetach, Object: qp.handle, Group: group})
}

// Close destroys the device's QP. The peer can still send to its number.
func (qp *QP) Close() {
	qp.t.Needs(protocol.HasStates)
	qp.note(atAgent, "destroy the QP")
	qp.t.call(protocol.Call{Verb: protocol.VerbClose, Object: qp.handle})
}
