package roce

import "github.com/softrdma/softrdma/wire"

// enter carries out a transition that the application asked for.
func (qp *QP) enter(to State, mask AttrMask) {
	from := qp.attr.State
	switch {
	case to == StateReset:
		qp.discardReceives()
		qp.clear()
	case to == StateError:
		qp.responder.abandonResponses()
		qp.enterError("the application moved the QP to ERR")
	case to == StateSQD && from == StateRTS:
		qp.attr.State, qp.attr.Draining = to, true
		qp.attr.NotifyDrained = qp.attr.NotifyDrained && mask&AttrNotifyDrained != 0
		qp.touch()
	case to == StateRTS:
		qp.attr.State, qp.attr.Draining, qp.why = to, false, ""
		qp.schedule()
	default:
		qp.attr.State = to
	}
}

// clear makes the QP as new. An ACK that it owes still goes: the application
// has seen that message, so the peer must not be told that it failed.
func (qp *QP) clear() {
	qp.responder.leaveLastAck()
	qp.requester.setInFlight(0)
	qp.requester.leavePeer()
	qp.waitsAt = nil
	qp.attr, qp.why, qp.pacer = QPAttr{}, "", pacer{}
	qp.requester = requester{qp: qp, peer: &qp.device.unlimited, deadline: wire.Never}
	qp.responder = responder{qp: qp}
	qp.schedule()
}

func (qp *QP) discardReceives() {
	if qp.config.SRQ == nil {
		for range qp.config.Receives.Len() {
			qp.config.Receives.Take(&qp.responder.receive)
		}
	}
}

// breakDown fails the QP for a cause that belongs to no request.
func (qp *QP) breakDown(why string) {
	if state := qp.attr.State; state != StateReset && state != StateError {
		qp.announce(EventQPFatal, why)
		qp.responder.abandonResponses()
		qp.fail(why)
	}
}

// fail is enterError for a cause that the application did not ask for.
func (qp *QP) fail(why string) {
	if qp.attr.State != StateError {
		qp.explain("failed: " + why)
		if qp.extras.OnFailure != nil {
			qp.extras.OnFailure()
		}
		qp.enterError(why)
	}
}

func (qp *QP) enterError(why string) {
	if qp.attr.State == StateError {
		return
	}
	qp.attr.State, qp.attr.Draining, qp.why = StateError, false, why
	qp.requester.flush()
	qp.FlushReceives()
	if qp.config.SRQ != nil {
		qp.raise(EventLastWQE)
	}
	qp.schedule()
}

// failSending handles a failed send request, which has its completion already.
func (qp *QP) failSending(why string) {
	if qp.config.Transport == wire.RC {
		qp.responder.abandonResponses()
		qp.fail(why)
		return
	}
	qp.explain("stopped sending: " + why)
	qp.attr.State, qp.attr.Draining, qp.why = StateSQE, false, why
	qp.requester.flush()
}

// FlushReceives completes the receives of a QP in ERR as flushed, and does
// nothing in other states. Call it when a receive may have been posted to such a QP.
func (qp *QP) FlushReceives() {
	if qp.attr.State != StateError {
		return
	}
	r := &qp.responder
	if r.holding {
		r.failReceive(Flushed, qp.why)
	}
	if qp.config.SRQ == nil {
		for n := qp.config.Receives.Len(); n > 0 && r.takeReceive(); n-- {
			r.failReceive(Flushed, qp.why)
		}
	}
}
