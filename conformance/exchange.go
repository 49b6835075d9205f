package conformance

import (
	"bytes"
	"net/netip"
	"slices"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// An Exchange is the peer's side of the management messages about one
// connection or lookup. It remembers both sides' numbers, and nothing else.
type Exchange struct {
	t       *T
	app     *App
	passive bool // the device makes the request

	own, device wire.CMMessage // the REQ or REP of each side
	tid         uint64         // of the latest request of either side
	inbox       []CMArrival
	expected    [][]byte // the messages that the case has seen, which the device may repeat
}

// A CMArrival is a management message that the device sent.
type CMArrival struct {
	wire.CMMessage
	Time time.Duration // when the peer read it, by [T.Now]

	packet Arrival
}

const (
	peerGUID    = 0x0218_00ff_fe00_0001
	peerQKey    = 0x01234567
	patientCode = 24 // a timeout of 69 s
)

// Exchange returns a new exchange with the application's port, with IDs and a QP number of its own.
func (a *App) Exchange() *Exchange {
	t := a.t
	x := &Exchange{t: t, app: a, own: wire.CMMessage{LocalID: t.target.number(), QPN: t.target.number(), StartPSN: 0x456700, MTU: 1}}
	x.tid = uint64(x.own.LocalID)<<32 | 1
	t.exchanges = append(t.exchanges, x)
	return x
}

// usual returns the message that a healthy peer would send.
func (x *Exchange) usual(kind wire.CMKind) wire.CMMessage {
	path := x.app.path
	m := wire.CMMessage{
		MAD: wire.CMHeader(kind, x.tid), LocalID: x.own.LocalID, RemoteID: x.device.LocalID,
		Service: x.app.service, PKey: wire.DefaultPKey, QPN: x.own.QPN, GUID: peerGUID, StartPSN: x.own.StartPSN,
		ResponderResources: 4, InitiatorDepth: 4, RNRRetry: 7, Retry: 7, MTU: x.own.MTU,
		RemoteTimeout: patientCode, LocalTimeout: patientCode, MaxRetries: 15, ServiceTimeout: patientCode,
		Path:   wire.CMPath{LocalLID: 0xffff, RemoteLID: 0xffff, Local: path.Dst, Remote: path.Src, HopLimit: 64, AckTimeout: patientCode},
		Reason: wire.RejectConsumer,
	}
	switch kind {
	case wire.CMDReq:
		m.QPN, m.TID = x.device.QPN, uint64(x.own.LocalID)<<32|2
	case wire.CMSIDRRep:
		m.LocalID, m.QKey = x.device.LocalID, peerQKey
	case wire.CMRej, wire.CMMRA:
		if !x.passive {
			m.About = wire.AboutRep
		}
	}
	return m
}

// Inject sends a message with the usual values, as changed. Its timeouts are so
// long that the device repeats nothing. In a request, Private is what follows the IP addressing header.
func (x *Exchange) Inject(kind wire.CMKind, changes ...func(*wire.CMMessage)) {
	x.InjectWith(kind, func(*wire.Packet) {}, changes...)
}

// InjectWith is Inject with a function that changes the packet's headers.
func (x *Exchange) InjectWith(kind wire.CMKind, set func(*wire.Packet), changes ...func(*wire.CMMessage)) {
	m, path := x.usual(kind), x.app.path
	for _, change := range changes {
		change(&m)
	}
	switch kind {
	case wire.CMReq, wire.CMSIDRReq:
		header := wire.CMAddressing{Src: netip.AddrPortFrom(path.Dst, 0x8000|uint16(m.LocalID)), Dst: path.Src}
		m.Private = append(header.Append(nil), m.Private...)
		x.own, x.tid = m, m.TID
	case wire.CMRep:
		x.own = m
	case wire.CMDReq:
		x.tid = m.TID
	}
	x.t.note(toDevice, "%v", &m)
	x.t.manage(path.Dst, path.Src, &m, set)
}

func (t *T) manage(src, dst netip.Addr, m *wire.CMMessage, set func(*wire.Packet)) {
	p := wire.Packet{IP: t.ip(src, dst), Payload: m.Append(nil)}
	p.BTH = wire.BTH{Opcode: wire.UDSendOnly, PKey: wire.DefaultPKey, DestQP: wire.ManagementQPN}
	p.DETH = wire.DETH{QKey: wire.ManagementQKey, SrcQP: wire.ManagementQPN}
	set(&p)
	t.transmit(p.Append(nil))
}

func (t *T) receiveManagement(p Arrival) {
	a := CMArrival{Time: p.Time, packet: p}
	if a.Decode(p.Payload) != nil {
		return
	}
	if i := slices.IndexFunc(t.exchanges, func(x *Exchange) bool { return x.concerns(&a.CMMessage) }); i >= 0 {
		t.note(fromDevice, "%v", &a.CMMessage)
		t.exchanges[i].inbox = append(t.exchanges[i].inbox, a)
	} else if a.Kind == wire.CMDReq && slices.Contains(t.Link().Addrs, p.Dst) { // of an earlier case, and repeated until answered
		t.manage(p.Dst, p.Src, &wire.CMMessage{MAD: wire.CMHeader(wire.CMDRep, a.TID), LocalID: a.RemoteID, RemoteID: a.LocalID}, func(*wire.Packet) {})
	}
}

func (x *Exchange) concerns(m *wire.CMMessage) bool {
	switch m.Kind {
	case wire.CMReq, wire.CMSIDRReq:
		return x.passive && m.Service == x.app.service
	case wire.CMSIDRRep:
		return m.LocalID == x.own.LocalID
	}
	return m.RemoteID == x.own.LocalID || m.RemoteID == 0 && m.LocalID == x.device.LocalID
}

// repeats reports whether a message is one that the case need not expect: an MRA, or one that it has seen.
func (x *Exchange) repeats(a *CMArrival) bool {
	return a.Kind == wire.CMMRA || slices.ContainsFunc(x.expected, func(b []byte) bool { return bytes.Equal(b, a.packet.Payload) })
}

// Expect requires the next message to be of a kind, with the right headers and
// IDs, and returns it. MRAs and repeats of other messages are passed over.
func (x *Exchange) Expect(kind wire.CMKind) CMArrival {
	t := x.t
	for {
		came := t.await(func() bool {
			if len(x.inbox) == 0 {
				t.poll() // the application acts only then
			}
			return len(x.inbox) > 0
		})
		t.Require(came, "expected %v, saw nothing%s", kind, t.linkTrouble())
		a := x.inbox[0]
		x.inbox = x.inbox[1:]
		if a.Kind == kind {
			x.take(&a)
			return a
		}
		t.Require(x.repeats(&a), "expected %v, saw %v", kind, &a.CMMessage)
	}
}

func (x *Exchange) take(a *CMArrival) {
	t, p, valid := x.t, &a.packet, wire.CMHeader(a.Kind, a.TID)
	valid.Modifier = a.Modifier
	t.Require(p.flaw == "" && p.DETH == wire.DETH{QKey: wire.ManagementQKey, SrcQP: wire.ManagementQPN}, "expected a datagram of QP 1, saw %v", *p)
	t.Require(a.MAD == valid, "expected the header %+v, saw %+v", valid, a.MAD)
	switch a.Kind {
	case wire.CMReq, wire.CMSIDRReq, wire.CMDReq:
		x.tid = a.TID
	case wire.CMRep, wire.CMRTU, wire.CMDRep, wire.CMSIDRRep:
		t.Require(a.TID == x.tid, "expected %v to have its request's transaction ID, saw another", a.Kind)
	}
	if x.device.LocalID == 0 {
		x.device = a.CMMessage
	}
	t.Require(a.LocalID == x.device.LocalID, "expected %v to have the device's earlier ID, saw another", a.Kind)
	x.expected = append(x.expected, p.Payload)
}

// Count forgets the messages that have come, once the device has had its time, and says how many were of a kind.
func (x *Exchange) Count(kind wire.CMKind) (n int) {
	x.t.quietApps()
	for _, a := range x.inbox {
		if a.Kind == kind {
			n++
		}
	}
	x.inbox = nil
	return n
}

func (x *Exchange) checkInbox() {
	for _, a := range x.inbox {
		x.t.Require(x.repeats(&a), "expected no more messages, saw %v", &a.CMMessage)
	}
}

// QP returns the QPs that the request and its answer have named. The
// application owns the device's, so only the calls that inject and expect packets apply.
func (x *Exchange) QP() *QP {
	s := Setup{QPAttr: verbs.QPAttr{
		Path: x.app.path, DestQPN: x.own.QPN, QKey: x.device.QKey, RecvPSN: x.device.StartPSN, SendPSN: x.own.StartPSN, MTU: size.MTUBytes(x.own.MTU),
	}}
	if x.passive {
		s.MTU = size.MTUBytes(x.device.MTU)
	}
	transport := wire.RC
	if x.app.config.Datagram {
		transport = wire.UD
	}
	return x.t.adopt(&protocol.Reply{QPN: x.device.QPN}, transport, s)
}
