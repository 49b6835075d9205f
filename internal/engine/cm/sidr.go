package cm

import (
	"bytes"

	"github.com/softrdma/softrdma/wire"
)

// Service ID resolution (SIDR) finds the UD QP behind a port, in one request
// and one answer.

// lookupTimeout is how long a peer is taken to wait before it repeats a
// SIDR_REQ, which does not say. It is what Linux waits.
const lookupTimeout = 20

func (id *ID) sendLookup(p Params) {
	x := id.newExchange()
	x.tid = x.m.cfg.Rand()
	req := x.message(wire.CMSIDRReq)
	req.Service, req.PKey, req.Private = id.space.Service(id.remote.Port()), wire.DefaultPKey, p.Private
	x.ask(req, sidrSent)
}

func (m *Manager) onLookup(path Path, req *wire.CMMessage) {
	key := remoteKey{addr: path.Remote, id: req.LocalID, sidr: true}
	if x := m.byRemote[key]; x != nil {
		if x.state == answered {
			x.repeatAnswer()
		} else {
			m.counters.Duplicates++
		}
		return
	}
	space, _, _ := req.Service.Port()
	c := m.findListener(path, req, space)
	if l := c.listener; l == nil || l.transport != wire.UD && l.transport != AnyTransport {
		m.refuseLookup(path, req, wire.SIDRUnsupported)
		return
	}
	x := m.admit(c, wire.UD, c.listener.route(m, path.Local, path.Remote), key)
	if x == nil {
		return
	}
	x.tid, x.remoteID, x.peerInterval = req.TID, req.LocalID, wire.AckTimeout(lookupTimeout)
	x.enter(sidrReceived)
	x.notify(Event{Kind: ConnectRequest, Listener: c.listener, Params: Params{Private: bytes.Clone(c.private)}})
}

func (m *Manager) refuseLookup(path Path, req *wire.CMMessage, status wire.SIDRStatus) {
	m.counters.Refused++
	rep := wire.CMMessage{MAD: wire.CMHeader(wire.CMSIDRRep, req.TID), LocalID: req.LocalID, Service: req.Service, Result: status}
	m.reply(path, rep.Append(nil))
}

func (id *ID) endLookup(status wire.SIDRStatus, p Params) error {
	if err := checkPrivate(p.Private, wire.CMSIDRRep, 0); err != nil {
		return err
	}
	id.Claim()
	if status == wire.SIDRSuccess {
		id.qkey = p.QKey
	}
	id.x.answerLookup(status, p)
	return nil
}

func (x *exchange) answerLookup(status wire.SIDRStatus, p Params) {
	x.conclude(&wire.CMMessage{
		MAD: wire.CMHeader(wire.CMSIDRRep, x.tid), LocalID: x.remoteID, Result: status,
		Service: x.id.space.Service(x.id.local.Port()), QPN: p.QPN, QKey: p.QKey, Private: p.Private,
	})
}

func (m *Manager) onLookupAnswer(path Path, rep *wire.CMMessage) {
	x := m.find(path, rep.LocalID)
	if x == nil || x.state != sidrSent {
		m.counters.Unmatched++
		return
	}
	e := Event{Kind: Unreachable, Status: rep.Result, Params: Params{Private: bytes.Clone(rep.Private)}}
	if rep.Result == wire.SIDRSuccess {
		e.Kind, e.Path, e.Params.QPN, e.Params.QKey = Established, x.path, rep.QPN, rep.QKey
		x.id.qkey = rep.QKey
	}
	x.finish(e)
}
