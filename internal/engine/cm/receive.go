package cm

import (
	"bytes"

	"github.com/softrdma/softrdma/wire"
)

// Receive acts on a packet for QP 1 whose ICRC has been checked. It keeps no part of it.
func (m *Manager) Receive(p *wire.Packet) {
	m.counters.Received++
	var msg wire.CMMessage
	if p.Opcode != wire.UDSendOnly || p.DETH.QKey != wire.ManagementQKey || !m.owns(p.Dst) ||
		p.Src.IsMulticast() || p.Src.IsUnspecified() || msg.Decode(p.Payload) != nil {
		m.counters.Malformed++
		return
	}
	path := Path{Local: p.Dst, Remote: p.Src, HopLimit: defaultHopLimit}
	valid := wire.CMHeader(msg.Kind, msg.TID)
	switch {
	case msg.BaseVersion != valid.BaseVersion || msg.Method != valid.Method || !msg.Kind.Known():
		m.counters.Malformed++
	case msg.ClassVersion != valid.ClassVersion:
		m.onOtherVersion(path, &msg)
	case msg.Kind == wire.CMReq:
		m.onReq(path, &msg)
	case msg.Kind == wire.CMSIDRReq:
		m.onLookup(path, &msg)
	case msg.Kind == wire.CMSIDRRep:
		m.onLookupAnswer(path, &msg)
	case !m.farewells.confirms(path, &msg):
		m.dispatch(path, &msg)
	}
}

func (m *Manager) onOtherVersion(path Path, msg *wire.CMMessage) {
	switch msg.Kind {
	case wire.CMReq:
		m.refuse(path, msg, wire.RejectClassVersion, nil)
	case wire.CMSIDRReq:
		m.refuseLookup(path, msg, wire.SIDRBadVersion)
	default:
		m.counters.Malformed++
	}
}

// find returns the exchange with a local ID, if path leads to its peer.
func (m *Manager) find(path Path, localID uint32) *exchange {
	if x := m.byLocal[localID]; x != nil && x.path.Remote == path.Remote {
		return x
	}
	return nil
}

// dispatch takes a message to the connection that it names.
func (m *Manager) dispatch(path Path, msg *wire.CMMessage) {
	x := m.find(path, msg.RemoteID)
	if x == nil && msg.Kind == wire.CMRej {
		// A peer that gives up before the REP has never learnt this side's ID.
		x = m.byRemote[remoteKey{addr: path.Remote, id: msg.LocalID}]
	}
	switch {
	case x == nil || x.state == sidrSent || x.remoteKey.sidr:
		m.onStray(path, msg)
	case msg.Kind == wire.CMRep:
		x.onRep(msg)
	case x.state != reqSent && msg.LocalID != x.remoteID:
		m.onStray(path, msg)
	case msg.Kind == wire.CMMRA:
		x.onMRA(msg)
	case msg.Kind == wire.CMRej:
		x.onRej(msg)
	case msg.Kind == wire.CMRTU:
		x.onRTU()
	case msg.Kind == wire.CMDReq:
		x.onDReq(msg)
	case msg.Kind == wire.CMDRep:
		x.onDRep()
	}
}

// onStray spares a peer from repeating a message for a connection that is gone.
func (m *Manager) onStray(path Path, msg *wire.CMMessage) {
	m.counters.Unmatched++
	switch msg.Kind {
	case wire.CMDReq:
		m.reply(path, answer(msg, wire.CMDRep).Append(nil))
	case wire.CMRep:
		rej := answer(msg, wire.CMRej)
		rej.About, rej.Reason = wire.AboutRep, wire.RejectInvalidCommID
		m.reply(path, rej.Append(nil))
	}
}

// answer returns a message that needs nothing but the one that it answers.
func answer(to *wire.CMMessage, kind wire.CMKind) *wire.CMMessage {
	return &wire.CMMessage{MAD: wire.CMHeader(kind, to.TID), LocalID: to.RemoteID, RemoteID: to.LocalID}
}

// refuse rejects a REQ and remembers nothing of it.
func (m *Manager) refuse(path Path, req *wire.CMMessage, reason wire.RejectReason, info []byte) {
	m.counters.Refused++
	rej := answer(req, wire.CMRej)
	rej.About, rej.Reason, rej.Info = wire.AboutReq, reason, info
	m.reply(path, rej.Append(nil))
}

// repeatAnswer answers a duplicate, which shows that the last answer was lost.
func (x *exchange) repeatAnswer() {
	x.m.counters.Duplicates++
	x.m.reply(x.path, x.last)
}

// askForTime answers a duplicate of a message that the application still holds.
func (x *exchange) askForTime(about wire.CMSubject) {
	x.m.counters.Duplicates++
	mra := x.message(wire.CMMRA)
	mra.About, mra.ServiceTimeout = about, serviceTimeout
	x.m.reply(x.path, mra.Append(nil))
	x.peerInterval = max(x.peerInterval, wire.AckTimeout(serviceTimeout))
}

func (x *exchange) onMRA(mra *wire.CMMessage) {
	switch {
	case (x.state != reqSent || mra.About != wire.AboutReq) && (x.state != repSent || mra.About != wire.AboutRep):
		x.m.counters.Unmatched++
	case x.extension > 0:
		x.m.counters.Duplicates++
	default:
		x.extension = peerTimeout(mra.ServiceTimeout)
		x.after(x.interval + x.extension)
	}
}

func (x *exchange) onRej(rej *wire.CMMessage) {
	e := Event{Kind: Rejected, Reason: rej.Reason, Params: Params{Private: bytes.Clone(rej.Private)}}
	switch x.state {
	case reqSent, reqReceived, repSent, repReceived, established:
		if rej.Reason != wire.RejectInvalidMTU || !x.retryWithSmallerMTU(rej) {
			x.finish(e)
		}
	case dreqSent:
		x.onDRep()
	default:
		x.m.counters.Duplicates++
	}
}
