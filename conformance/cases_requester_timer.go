package conformance

import (
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// The ACK timeout codes that cases use. A case that lets the timer run out as
// often as it may takes the short one. One that must answer before the last
// retry takes the long one, which with 7 retries leaves it more than 4 s.
const (
	timeoutShort = 14 // 67 ms
	timeoutLong  = 17 // 537 ms
)

// timed returns a QP with its ACK timer on, which may take up to four times as long as its code says.
// An adapter may also have a least timeout of its own, which the long code allows for.
func timed(t *T, timeout, retries uint8) *QP {
	t.Needs(protocol.HasAckTimer, protocol.CanRetry)
	t.Allow(4 * wire.AckTimeout(max(timeout, timeoutLong)))
	return t.RC(func(s *Setup) { s.Timeout, s.RetryCount = timeout, retries })
}

// givesUp returns a case's body. A SEND that gets no answer goes once, and once more for each retry.
func givesUp(retries uint8) func(*T) {
	return func(t *T) {
		qp := timed(t, timeoutShort, retries)
		t.Allow(max(4, time.Duration(retries)+1) * wire.AckTimeout(timeoutLong)) // the retries that are seen first may not count
		w, message := sends(t, qp, 0, 8)
		for range retries {
			qp.Expect(message)
		}
		w.Completes(verbs.RetryExceeded)
		qp.ExpectState(verbs.StateError)
		t.Optional(qp.ExpectNothing)
	}
}

// adaptive is what a device may do in place of the timer's plain rules.
const adaptive = "An adapter with adaptive retransmission also resends before the timeout, and does not count those retries."

// turnedAway answers a message with an RNR NAK, a number of times, and expects it again after each.
func turnedAway(qp *QP, psn int, message Packet, times int) {
	for range times {
		qp.Inject(Nak(psn, wire.RNRNak(rnrShort)))
		qp.Expect(message)
	}
}

// timerCases are about the ACK timer, the RNR timer and their counts.
var timerCases = []Case{{
	Name:      "requester/timeout/duration",
	Rule:      "A request with no answer is sent again, after one to four times the QP's timeout.",
	Otherwise: adaptive,
	Run: func(t *T) {
		qp, timeout := timed(t, timeoutLong, 7), wire.AckTimeout(timeoutLong)
		start := t.Now()
		w, message := sends(t, qp, 0, 8)
		waited := qp.Expect(message).Time - start
		qp.IgnoreRest()
		qp.Inject(Ack(0))
		w.Succeeds()
		t.Took(waited, 0, 4*timeout)
		t.Optional(func() { t.Took(waited, timeout, 4*timeout) })
	},
}, {
	Name:      "requester/timeout/count",
	Rule:      "When the retries are spent, the request fails and the QP with it.",
	Otherwise: adaptive,
	Run:       givesUp(2),
}, {
	Name:      "requester/timeout/no-retries",
	Rule:      "With a retry count of 0, a request goes once.",
	Otherwise: adaptive,
	Run:       givesUp(0),
}, {
	Name:      "requester/timeout/seven",
	Rule:      "A retry count of 7 means seven retries. Only the RNR count has a value for \"no limit\".",
	Otherwise: adaptive,
	Run:       givesUp(7),
}, {
	Name: "requester/timeout/off",
	Rule: "A timeout code of 0 turns the timer off, and is not the shortest time.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.Timeout, s.RetryCount = 0, 0 })
		w, _ := sends(t, qp, 0, 8)
		t.Sleep(200 * time.Millisecond)
		qp.Inject(Ack(0))
		w.Succeeds()
	},
}, {
	Name: "requester/timeout/stops",
	Rule: "The timer stops when nothing is outstanding, so an idle QP neither sends nor fails.",
	Run: func(t *T) {
		qp := timed(t, timeoutLong, 7)
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Ack(0))
		w.Succeeds()
		qp.Discard() // a slow peer has had the SEND again
		t.Sleep(2 * wire.AckTimeout(timeoutLong))
		alive(t, qp, 0)
	},
}, {
	Name: "requester/timeout/after-progress",
	Rule: "The timer runs on after an ACK that leaves a request outstanding, and that request is sent again.",
	Run: func(t *T) {
		qp := timed(t, timeoutLong, 7)
		first, second := qp.Post(Work{}), qp.Post(Work{Imm: 1})
		qp.Expect(Send(0, nil))
		qp.Inject(Ack(0))
		for seen := 0; seen < 2; { // a slow peer also sees the first one again
			choice, _ := qp.ExpectAny(Send(0, nil), Send(1, nil).Imm(1))
			seen += choice
		}
		qp.IgnoreRest()
		qp.Inject(Ack(1))
		first.Succeeds()
		second.Succeeds()
	},
}, {
	Name:      "requester/timeout/restarted",
	Rule:      "An ACK that makes progress gives the next packet a whole timeout.",
	Otherwise: adaptive,
	Run: func(t *T) {
		qp, timeout := timed(t, timeoutLong, 7), wire.AckTimeout(timeoutLong)
		posted := t.Now()
		_, message := sends(t, qp, 0, 2*t.MTU())
		t.Sleep(timeout / 2)
		acked := t.Now()
		qp.Inject(Ack(0))
		t.Settle()
		inTime := t.Now()-posted < timeout*7/8 // else the first timeout may have run out
		qp.IgnoreRest()
		_, again := qp.ExpectAny(message)
		t.Optional(func() {
			if inTime {
				t.Took(again.Time-acked, timeout, 4*timeout)
			}
		})
	},
}, {
	Name: "requester/timeout/read",
	Rule: "A READ whose last response is lost is asked for again when the timer runs out.",
	Run: func(t *T) {
		qp, data := timed(t, timeoutLong, 7), t.Data(2*t.MTU())
		w, responses := reads(t, qp, 0, len(data)), qp.Cut(Response(0, data))
		qp.Inject(responses[0])
		qp.ExpectAny(Read(0, far, 2*t.MTU()), Read(1, far.Add(t.MTU()), t.MTU()))
		qp.IgnoreRest()
		qp.Inject(responses[1]) // it was only late
		w.Receives(data)
	},
}, {
	Name: "requester/rnr/waits",
	Rule: "After an RNR NAK the requester waits for the time that the NAK's code gives, and then sends again.",
	Run: func(t *T) {
		qp, delay := t.RC(), wire.RNRDelay(rnrLong)
		t.Allow(delay)
		w, message := sends(t, qp, 0, 8)
		start := t.Now()
		qp.Inject(Nak(0, wire.RNRNak(rnrLong)))
		t.Took(qp.Expect(message).Time-start, delay, 4*delay)
		qp.Inject(Ack(0))
		w.Succeeds()
	},
}, {
	Name: "requester/rnr/code-zero",
	Rule: "The RNR timer code 0 is the longest wait, 655 ms, and not the shortest.",
	Run: func(t *T) {
		qp, delay := t.RC(), 655360*time.Microsecond
		t.Allow(delay)
		_, message := sends(t, qp, 0, 8)
		start := t.Now()
		qp.Inject(Nak(0, wire.RNRNak(0)))
		t.Took(qp.Expect(message).Time-start, delay, 4*delay)
	},
}, {
	Name: "requester/rnr/goes-back",
	Rule: "An RNR NAK acknowledges the requests before its PSN. That one and all after it are sent again.",
	Run: func(t *T) {
		qp := t.RC()
		first, _ := sends(t, qp, 0, 8)
		_, second := sends(t, qp, 1, 2*t.MTU())
		_, third := sends(t, qp, 3, 8)
		qp.Inject(Nak(1, wire.RNRNak(rnrShort)))
		first.Succeeds()
		qp.Expect(second, third)
	},
}, {
	Name: "requester/rnr/write-last",
	Rule: "A WRITE with immediate data that is turned away at its last packet is retried up to that packet.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(2*t.MTU()+8)
		w, message := qp.Post(Work{Op: verbs.OpWrite, Local: b, Remote: far, Imm: 1}), Write(0, far, b.Bytes()).Imm(1)
		qp.Expect(message)
		qp.Inject(Nak(2, wire.RNRNak(rnrShort)))
		resends(qp, message, 2)
		qp.Inject(Ack(2))
		w.Succeeds()
	},
}, {
	Name: "requester/rnr/count",
	Rule: "When the RNR retries are spent, the request fails with a status of its own, and the QP with it.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.RNRRetry = 2 })
		w, message := sends(t, qp, 0, 8)
		turnedAway(qp, 0, message, 2)
		qp.Inject(Nak(0, wire.RNRNak(rnrShort)))
		w.Completes(verbs.RNRRetryExceeded)
		qp.ExpectState(verbs.StateError)
	},
}, {
	Name: "requester/rnr/no-limit",
	Rule: "An RNR retry count of 7 has no limit, and RNR NAKs do not use up the other retry count.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.RNRRetry, s.RetryCount = 7, 0 })
		w, message := sends(t, qp, 0, 8)
		turnedAway(qp, 0, message, 10)
		qp.Inject(Ack(0))
		w.Succeeds()
	},
}, {
	Name: "requester/rnr/count-restored",
	Rule: "Progress restores the RNR retry count.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.RNRRetry = 1 })
		for psn := range 3 {
			w, message := sends(t, qp, psn, 8)
			turnedAway(qp, psn, message, 1)
			qp.Inject(Ack(psn))
			w.Succeeds()
		}
	},
}}
