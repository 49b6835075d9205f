package cm

import (
	"cmp"
	"net/netip"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/wire"
)

// A call is a REQ or SIDR_REQ, with the listener that it is for.
type call struct {
	listener      *ID
	local, remote netip.AddrPort
	private       []byte
}

// findListener reads the addresses of a request that came by path.
func (m *Manager) findListener(path Path, msg *wire.CMMessage, space wire.PortSpace) (c call) {
	var h wire.CMAddressing
	private, err := h.Decode(msg.Private)
	_, port, ok := msg.Service.Port()
	if err != nil || !ok {
		return c
	}
	// A listener on a loopback address hears only its own host.
	sameHost := path.Remote.IsLoopback() || m.host.configured(path.Remote)
	if dst := plain(h.Dst); m.host.configured(dst) || dst.IsLoopback() && sameHost {
		local := netip.AddrPortFrom(dst, port)
		c = call{m.host.Listener(space, local), local, h.Src, private}
		if loopback := netip.AddrPortFrom(localhost(dst), port); c.listener == nil && sameHost && !m.host.configured(loopback.Addr()) {
			c.listener = m.host.Listener(space, loopback) // as on Linux, it stands for every address
		}
	}
	return c
}

// admit returns the exchange of a new ID for a request, or nil if there is no room.
func (m *Manager) admit(c call, transport wire.Transport, path Path, key remoteKey) *exchange {
	l := c.listener
	if len(m.unclaimed[l]) >= l.backlog || len(m.ids)+m.host.loose >= MaxIDs {
		m.counters.BacklogFull++
		return nil
	}
	id := &ID{
		Options: l.Options, host: m.host, m: m, handler: l.handler, space: l.space, transport: transport,
		local: c.local, remote: c.remote, path: path, qkey: l.qkey, listener: l,
	}
	m.ids[id], m.unclaimed[l] = struct{}{}, append(m.unclaimed[l], id)
	x := id.newExchange()
	x.remoteKey = key
	m.byRemote[key] = x
	return x
}

func (m *Manager) onReq(path Path, req *wire.CMMessage) {
	key := remoteKey{addr: path.Remote, id: req.LocalID}
	if x := m.byRemote[key]; x != nil {
		x.onRepeatedReq(req)
		return
	}
	space, _, _ := req.Service.Port()
	c := m.findListener(path, req, space)
	if reason, info := m.judge(path, req, c.listener); reason != 0 {
		m.refuse(path, req, reason, info)
		return
	}
	path.MTU, path.FlowLabel, path.TrafficClass = size.MTUBytes(req.MTU), req.Path.FlowLabel, req.Path.TrafficClass
	x := m.admit(c, req.Transport, path, key)
	if x == nil {
		return
	}
	x.tid, x.retries, x.ackTimeout = req.TID, req.MaxRetries, req.Path.AckTimeout
	x.interval, x.peerInterval = peerTimeout(req.LocalTimeout), peerTimeout(req.RemoteTimeout)
	x.local.Retry = req.Retry
	x.meet(req, c.private)
	x.enter(reqReceived)
	x.notify(Event{Kind: ConnectRequest, Listener: c.listener, Params: x.remote})
}

// judge returns the reason to reject a new REQ unasked, or 0.
func (m *Manager) judge(path Path, req *wire.CMMessage, l *ID) (reason wire.RejectReason, info []byte) {
	switch {
	case m.evictStale(path.Remote, req):
		return wire.RejectStale, nil
	case l == nil && m.listensForOtherTransport(path, req):
		return wire.RejectTransport, nil
	case l == nil:
		return wire.RejectInvalidService, nil
	case req.Transport != wire.RC && req.Transport != wire.UC, l.transport != req.Transport && l.transport != AnyTransport:
		return wire.RejectTransport, nil
	case !m.owns(req.Path.Remote):
		return wire.RejectInvalidGID, nil
	case size.MTUBytes(req.MTU) == 0 || size.MTUBytes(req.MTU) > l.maxMTU(m):
		return wire.RejectInvalidMTU, []byte{size.MTUCode(l.maxMTU(m)) << 4}
	}
	return 0, nil
}

// listensForOtherTransport detects an RC client of a UC server, or the reverse.
// Linux keeps the two in different port spaces, and "nothing listens" would mislead.
func (m *Manager) listensForOtherTransport(path Path, req *wire.CMMessage) bool {
	for _, space := range [...]wire.PortSpace{wire.PortSpaceTCP, wire.PortSpaceIB} {
		if l := m.findListener(path, req, space).listener; l != nil && l.transport != req.Transport && l.transport != AnyTransport {
			return true
		}
	}
	return false
}

// evictStale reports whether the QP that a REQ or REP offers is already the far
// end of a connection. The peer has then forgotten that one, so it is ended.
func (m *Manager) evictStale(peer netip.Addr, msg *wire.CMMessage) bool {
	old := m.byQP[qpKey{peer, msg.GUID, msg.QPN}]
	if old != nil && old.state == established {
		old.disconnect()
	}
	return old != nil
}

func (x *exchange) onRepeatedReq(req *wire.CMMessage) {
	switch x.state {
	case reqReceived:
		x.askForTime(wire.AboutReq)
	case repSent, answered:
		x.repeatAnswer()
	case timewait:
		x.m.refuse(x.path, req, wire.RejectStale, nil)
	default:
		x.m.counters.Duplicates++
	}
}

// Accept answers a request. The QP must be ready to receive by then, because
// data can overtake the RTU. Established follows, except for UD.
func (id *ID) Accept(p Params) error {
	if id.in(sidrReceived) {
		p.QKey = cmp.Or(p.QKey, id.qkey)
		return id.endLookup(wire.SIDRSuccess, p)
	}
	if !id.in(reqReceived) {
		return id.refuse("accept")
	}
	if err := checkPrivate(p.Private, wire.CMRep, 0); err != nil {
		return err
	}
	id.Claim()
	x := id.x
	x.local.QPN, x.local.ResponderResources, x.local.InitiatorDepth = p.QPN, p.ResponderResources, p.InitiatorDepth
	rep := x.offer(wire.CMRep, p)
	rep.AckDelay = ackDelay
	x.ask(rep, repSent)
	return nil
}

// Reject refuses a request or a response. A reason of 0 means [wire.RejectConsumer].
func (id *ID) Reject(reason wire.RejectReason, private []byte) error {
	if id.in(sidrReceived) {
		return id.endLookup(wire.SIDRRejected, Params{Private: private})
	}
	if !id.in(reqSent, reqReceived, repSent, repReceived) {
		return id.refuse("reject")
	}
	if err := checkPrivate(private, wire.CMRej, 0); err != nil {
		return err
	}
	id.Claim()
	id.x.reject(cmp.Or(reason, wire.RejectConsumer), private)
	return nil
}

// Notify says that data has reached the QP, which proves what a lost RTU would
// have said. Established follows. If it has already, the errno is EISCONN.
func (id *ID) Notify() error {
	switch {
	case id.in(established):
		return refusal.New(syscall.EISCONN, "the connection is already established")
	case !id.in(repSent):
		return id.refuse("establish")
	}
	id.x.onRTU()
	return nil
}

func (x *exchange) onRTU() {
	switch x.state {
	case repSent:
		x.enter(established)
		if x.hangUp {
			x.disconnect()
		}
		x.notify(Event{Kind: Established})
	case answered:
		x.repeatAnswer()
	default:
		x.m.counters.Duplicates++
	}
}
