package cm

import (
	"bytes"
	"cmp"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/wire"
)

// Connect asks the peer for a connection or, for UD, for its QP. If the peer
// refuses the path MTU, it is asked again with a smaller one.
func (id *ID) Connect(p Params) error {
	if id.phase != routeResolved {
		return id.refuse("connect")
	}
	kind := wire.CMReq
	if id.transport == wire.UD {
		kind = wire.CMSIDRReq
	}
	switch to := id.path.Remote; {
	case id.transport == AnyTransport:
		return refusal.Invalid("cannot connect: the ID has no QP type, so create it with one")
	case to.IsMulticast():
		return refusal.Invalid("cannot connect to %v: it is a multicast group, so join it", to)
	}
	if err := checkPrivate(p.Private, kind, wire.CMAddressingLen); err != nil {
		return err
	}
	addressing := wire.CMAddressing{Src: id.local, Dst: id.remote.Addr()}
	p.Private = append(addressing.Append(nil), p.Private...)
	if kind == wire.CMSIDRReq {
		id.sendLookup(p)
	} else {
		id.sendReq(p)
	}
	return nil
}

func (id *ID) sendReq(p Params) {
	x := id.newExchange()
	x.local, x.tid = p, x.m.cfg.Rand()
	x.local.Retry = min(p.Retry, 7)
	x.ackTimeout = cmp.Or(id.Options.AckTimeout, defaultAckTimeout)

	req := x.offer(wire.CMReq, p)
	req.Service, req.PKey = id.space.Service(id.remote.Port()), wire.DefaultPKey
	req.Transport, req.MTU, req.Retry = id.transport, size.MTUCode(x.path.MTU), x.local.Retry
	req.RemoteTimeout, req.LocalTimeout, req.MaxRetries = responseTimeout, responseTimeout, maxRetries
	req.Path = wire.CMPath{
		LocalLID: permissiveLID, RemoteLID: permissiveLID, Local: x.path.Local, Remote: x.path.Remote,
		FlowLabel: x.path.FlowLabel, TrafficClass: x.path.TrafficClass, HopLimit: x.path.HopLimit,
		AckTimeout: x.ackTimeout,
	}
	x.ask(req, reqSent)
}

// permissiveLID fills the fields for addresses that RoCE does not have.
const permissiveLID = 0xffff

// offer returns a message with the fields that a REQ and a REP share.
func (x *exchange) offer(kind wire.CMKind, p Params) *wire.CMMessage {
	msg := x.message(kind)
	msg.GUID, msg.QPN, msg.StartPSN, msg.Private = x.m.cfg.GUID, p.QPN, x.recvPSN, p.Private
	msg.FlowControl, msg.SRQ = p.FlowControl, p.SRQ
	msg.ResponderResources, msg.InitiatorDepth = p.ResponderResources, p.InitiatorDepth
	msg.RNRRetry = min(p.RNRRetry, 7)
	return msg
}

// meet records what the peer's REQ or REP offers.
func (x *exchange) meet(msg *wire.CMMessage, private []byte) {
	x.remoteID, x.sendPSN = msg.LocalID, msg.StartPSN
	x.remote = Params{
		QPN: msg.QPN, Private: bytes.Clone(private),
		ResponderResources: msg.InitiatorDepth, InitiatorDepth: msg.ResponderResources,
		Retry: msg.Retry, RNRRetry: msg.RNRRetry, FlowControl: msg.FlowControl, SRQ: msg.SRQ,
	}
	x.local.ResponderResources = min(x.remote.ResponderResources, x.m.cfg.MaxReads)
	x.local.InitiatorDepth = min(x.remote.InitiatorDepth, x.m.cfg.MaxReads)
	x.qpKey = qpKey{x.path.Remote, msg.GUID, msg.QPN}
	x.m.byQP[x.qpKey] = x
}

func (x *exchange) onRep(rep *wire.CMMessage) {
	switch {
	case x.state == reqSent:
		x.remoteID = rep.LocalID
		if x.m.evictStale(x.path.Remote, rep) {
			x.enter(repReceived)
			x.reject(wire.RejectStale, nil)
			x.notify(Event{Kind: Rejected, Reason: wire.RejectStale})
			return
		}
		x.meet(rep, rep.Private)
		x.enter(repReceived)
		x.notify(Event{Kind: ConnectResponse, Params: x.remote})
	case x.passive():
		x.m.counters.Unmatched++
	case x.state == answered:
		x.repeatAnswer()
	case rep.LocalID != x.remoteID:
		x.m.onStray(x.path, rep)
	case x.state == repReceived:
		x.askForTime(wire.AboutRep)
	case x.state == established:
		x.repeatAnswer()
	default:
		x.m.counters.Duplicates++
	}
}

// Establish completes the connection after ConnectResponse. No event follows on this side.
func (id *ID) Establish() error {
	if !id.in(repReceived) {
		return id.refuse("establish")
	}
	id.x.tell(id.x.message(wire.CMRTU), established)
	return nil
}

// retryWithSmallerMTU starts over, if the path MTU can still be lowered. The
// REJ may say what the peer takes.
func (x *exchange) retryWithSmallerMTU(rej *wire.CMMessage) bool {
	if x.state != reqSent || x.path.MTU <= wire.MinMTU {
		return false
	}
	id, mtu := x.id, x.path.MTU/2
	if len(rej.Info) > 0 && size.MTUBytes(rej.Info[0]>>4) > 0 {
		mtu = min(mtu, size.MTUBytes(rej.Info[0]>>4))
	}
	x.enter(gone)
	id.path.MTU = mtu
	id.sendReq(x.local)
	return true
}

// checkPrivate checks that the application's data fits a message after header bytes.
func checkPrivate(private []byte, kind wire.CMKind, header int) error {
	if room := kind.PrivateLen() - header; len(private) > room {
		return refusal.Invalid("%d bytes of private data do not fit: a %v carries at most %d", len(private), kind, room)
	}
	return nil
}
