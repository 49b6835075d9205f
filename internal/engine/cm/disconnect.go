package cm

import "github.com/softrdma/softrdma/wire"

// Disconnect starts to end the connection, or answers the peer's wish to. The
// QP should be in the error state first. If the RTU is still awaited, the DREQ
// follows it. At other stages of a connection, the call does nothing.
func (id *ID) Disconnect() error {
	if id.phase != connecting {
		return id.refuse("disconnect")
	}
	id.x.disconnect()
	return nil
}

func (x *exchange) disconnect() {
	switch x.state {
	case repSent:
		x.hangUp = true
	case established:
		x.tid = x.m.cfg.Rand()
		dreq := x.message(wire.CMDReq)
		dreq.QPN = x.remote.QPN
		x.ask(dreq, dreqSent)
	case dreqReceived:
		x.m.send(x.path, x.message(wire.CMDRep).Append(nil))
		x.enterTimewait()
	}
}

// enterTimewait waits until the connection's packets have left the network.
func (x *exchange) enterTimewait() {
	x.enter(timewait)
	x.after(peerTimeout(max(x.ackTimeout, defaultAckTimeout)))
}

func (x *exchange) onDReq(dreq *wire.CMMessage) {
	if dreq.QPN != x.local.QPN {
		x.m.counters.Unmatched++
		return
	}
	switch x.state {
	case repSent, established:
		x.tid = dreq.TID
		x.enter(dreqReceived)
		x.notify(Event{Kind: Disconnected})
	case dreqSent:
		// The two DREQs crossed, and each does for the other's DREP.
		x.tid = dreq.TID
		x.enter(dreqReceived)
		x.disconnect()
		x.notify(Event{Kind: Disconnected})
	case timewait, answered:
		x.m.counters.Duplicates++
		x.m.reply(x.path, answer(dreq, wire.CMDRep).Append(nil))
	case dreqReceived:
		x.m.counters.Duplicates++
	default:
		x.m.counters.Unmatched++
	}
}

func (x *exchange) onDRep() {
	if x.state != dreqSent {
		x.m.counters.Duplicates++
		return
	}
	x.enterTimewait()
	x.notify(Event{Kind: Disconnected})
}
