package conformance

import "github.com/softrdma/softrdma/verbs"

func completingOn(cq *smallCQ) func(*Setup) { return func(s *Setup) { s.cq = cq } }

// fills has a QP receive a number of SENDs.
func fills(qp *QP, from, n int) (receives []*Posted) {
	for psn := from; psn < from+n; psn++ {
		receives = append(receives, qp.PostRecv())
		qp.Inject(Send(psn, nil))
		qp.Expect(Ack(psn))
	}
	return receives
}

// overrun returns a CQ that has had one receive too many, and its QP.
func overrun(t *T) (*smallCQ, *QP) {
	cq := t.smallCQ()
	qp := t.RC(completingOn(cq))
	fills(qp, 0, cq.size)
	qp.IgnoreRest() // the SEND may be acknowledged before its completion is lost
	qp.PostRecv()
	qp.Inject(Send(cq.size, nil))
	return cq, qp
}

const noOverrunCheck = "A device may have room beyond the size that it reports, or may leave overruns undetected."

// overruns expects the event of a CQ that has had one completion too many.
func overruns(cq *smallCQ) {
	cq.t.Optional(func() { cq.t.expectEvent(verbs.EventCQError, cq.handle) })
}

// cqCases are about completion queues.
var cqCases = []Case{{
	Name: "cq/full",
	Rule: "A CQ holds as many completions as its size says, and as many again once they have been polled.",
	Run: func(t *T) {
		cq := t.smallCQ()
		qp := t.RC(completingOn(cq))
		for round := range 2 {
			receives := fills(qp, round*cq.size, cq.size)
			cq.drain()
			for _, r := range receives {
				r.Receives(nil)
			}
		}
	},
}, {
	Name:      "cq/overrun/receive",
	Rule:      "A receive that completes on a full CQ raises the CQ's error event.",
	Otherwise: noOverrunCheck,
	Run: func(t *T) {
		cq, _ := overrun(t)
		overruns(cq)
	},
}, {
	Name:      "cq/overrun/send",
	Rule:      "One ACK that completes more SENDs than their CQ holds raises the CQ's error event.",
	Otherwise: noOverrunCheck,
	Run: func(t *T) {
		cq := t.smallCQ()
		qp := t.RC(completingOn(cq))
		for psn := range cq.size + 1 {
			sends(t, qp, psn, 8)
		}
		qp.Inject(Ack(cq.size))
		overruns(cq)
	},
}, {
	Name:      "cq/overrun/breaks-qp",
	Rule:      "A QP whose completion is lost to an overrun goes to ERR.",
	Otherwise: noOverrunCheck,
	Run: func(t *T) {
		cq, qp := overrun(t)
		overruns(cq)
		qp.ExpectState(verbs.StateError)
	},
}, {
	Name: "cq/overrun/others",
	Rule: "The overrun of one CQ does not touch a QP that completes on another.",
	Run: func(t *T) {
		other := t.RC()
		overrun(t)
		t.Settle()
		fills(other, 0, 1)[0].Receives(nil)
	},
}, {
	Name: "cq/unsignaled",
	Rule: "Unsignaled requests take no room in a CQ, so any number of them cannot overrun it.",
	Run: func(t *T) {
		cq := t.smallCQ()
		qp := t.RC(completingOn(cq))
		for psn := range cq.size {
			qp.Post(Work{Unsignaled: true})
			qp.Expect(Send(psn, nil))
		}
		last, _ := sends(t, qp, cq.size, 8)
		qp.Inject(Ack(cq.size))
		cq.drain()
		last.Succeeds()
	},
}, {
	Name: "cq/armed/any",
	Rule: "A CQ that is armed for all completions has an event for a SEND without the solicited bit.",
	Run: func(t *T) {
		qp := t.RC()
		t.arm(false)
		fills(qp, 0, 1)[0].Receives(nil)
		t.ExpectNotified(true)
	},
}, {
	Name: "cq/armed/once",
	Rule: "Arming gives one event, and the next completion has none until the CQ is armed again.",
	Run: func(t *T) {
		qp := t.RC()
		t.arm(false)
		fills(qp, 0, 1)[0].Receives(nil)
		t.ExpectNotified(true)
		t.notified = false
		fills(qp, 1, 1)[0].Receives(nil)
		t.ExpectNotified(false)
	},
}, {
	Name: "cq/armed/write-immediate",
	Rule: "A WRITE with immediate data and the solicited bit wakes a CQ that is armed for solicited completions.",
	Run: func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		t.ArmSolicited()
		qp.Inject(poke(t, 0).Imm(1).Solicited(true))
		qp.Expect(Ack(0))
		t.ExpectNotified(true)
		reportsWrite(t, r, 4, 1)
	},
}}
