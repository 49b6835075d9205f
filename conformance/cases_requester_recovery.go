package conformance

import (
	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A mixture is four requests in flight: a SEND at PSN 0, a READ at 1 and 2, an atomic at 3 and a WRITE at 4.
type mixture struct {
	t        *T
	qp       *QP
	posted   [4]*Posted
	requests [4]Packet
	data     []byte // for the READ
}

func inFlight(t *T) *mixture {
	t.Needs(protocol.CanRetry)
	m := &mixture{t: t, qp: t.RC(depth(2)), data: t.Data(t.MTU() + 8)}
	m.posted[0], m.requests[0] = sends(t, m.qp, 0, 8)
	m.posted[1], m.requests[1] = reads(t, m.qp, 1, len(m.data)), Read(1, far, len(m.data))
	m.posted[2], m.requests[2] = adds(t, m.qp, 3), FetchAdd(3, far, 1)
	b := t.Buffer(8)
	m.posted[3], m.requests[3] = m.qp.Post(Work{Op: verbs.OpWrite, Local: b, Remote: far}), Write(4, far, b.Bytes())
	m.qp.Expect(m.requests[3])
	return m
}

func (m *mixture) answers() []Packet {
	return []Packet{Ack(0), Response(1, m.data), AtomicAck(3, 9), Ack(4)}
}

// recovers expects the requests again from one on, answers them, and expects all four to succeed in order.
func (m *mixture) recovers(from int) {
	m.qp.Expect(m.requests[from:]...)
	m.qp.Inject(m.answers()[from:]...)
	m.posted[0].Succeeds()
	m.posted[1].Receives(m.data)
	m.posted[2].Receives(m.t.Word(9))
	m.posted[3].Succeeds()
}

// recoveryCases are about retries while several requests are in flight.
var recoveryCases = []Case{{
	Name: "requester/recovery/all",
	Rule: "A NAK for the first of a SEND, a READ, an atomic and a WRITE has all four sent again, unchanged and in order.",
	Run: func(t *T) {
		m := inFlight(t)
		m.qp.Inject(Nak(0, wire.NakSequence))
		m.recovers(0)
	},
}, {
	Name: "requester/recovery/from-read",
	Rule: "A NAK for a READ among other requests completes the SEND before it, and repeats the READ and the rest.",
	Run: func(t *T) {
		m := inFlight(t)
		m.qp.Inject(Nak(1, wire.NakSequence))
		m.recovers(1)
	},
}, {
	Name: "requester/recovery/from-atomic",
	Rule: "A NAK for an atomic does not repeat the READ before it, whose responses have all come.",
	Run: func(t *T) {
		m := inFlight(t)
		m.qp.Inject(Response(1, m.data), Nak(3, wire.NakSequence))
		m.recovers(2)
	},
}, {
	Name: "requester/recovery/atomic-response-lost",
	Rule: "An ACK that passes an atomic with no result repeats the atomic and the WRITE behind it, and nothing earlier.",
	Run: func(t *T) {
		m := inFlight(t)
		m.qp.Inject(Response(1, m.data), Ack(4))
		m.recovers(2)
	},
}, {
	Name: "requester/recovery/read-responses-lost",
	Rule: "An atomic's response that passes an unanswered READ completes the SEND before both, and repeats from the READ.",
	Run: func(t *T) {
		m := inFlight(t)
		m.qp.Inject(AtomicAck(3, 9))
		m.recovers(1)
	},
}, {
	Name: "requester/recovery/twice",
	Rule: "A second loss during a retry starts another retry, from the later PSN.",
	Run: func(t *T) {
		m := inFlight(t)
		m.qp.Inject(Nak(0, wire.NakSequence))
		m.qp.Expect(m.requests[:]...)
		m.qp.Inject(Response(1, m.data), AtomicAck(3, 9), Nak(4, wire.NakSequence))
		m.recovers(3)
	},
}, {
	Name: "requester/recovery/rnr",
	Rule: "After an RNR NAK for a SEND, the READ, the atomic and the WRITE behind it are sent again too.",
	Run: func(t *T) {
		m := inFlight(t)
		m.qp.Inject(Nak(0, wire.RNRNak(rnrShort)))
		m.recovers(0)
	},
}, {
	Name: "requester/recovery/fatal",
	Rule: "A fatal NAK for an atomic keeps the result of the READ before it, and flushes the WRITE behind it.",
	Run: func(t *T) {
		m := inFlight(t)
		m.qp.Inject(Response(1, m.data), Nak(3, wire.NakInvalidRequest))
		m.posted[0].Succeeds()
		m.posted[1].Receives(m.data)
		m.posted[2].Completes(verbs.RemoteInvalidRequest)
		m.posted[3].Completes(verbs.Flushed)
	},
}, {
	Name: "requester/recovery/new-work",
	Rule: "Work that is posted after a retry takes the next PSN that was never used.",
	Run: func(t *T) {
		qp := t.RC()
		_, first := sends(t, qp, 0, 2*t.MTU())
		qp.Inject(Nak(0, wire.NakSequence))
		qp.Expect(first)
		sends(t, qp, 2, 8)
	},
}, {
	Name: "requester/recovery/gather",
	Rule: "A message that is retried from its middle finds its place again among its spans.",
	Run: func(t *T) {
		qp, a, b := t.RC(), t.Buffer(t.MTU()+5), t.Buffer(2*t.MTU())
		w, message := qp.Post(Work{Local: a, More: []Buffer{b}}), Send(0, append(a.Bytes(), b.Bytes()...))
		qp.Expect(message)
		qp.Inject(Nak(2, wire.NakSequence))
		resends(qp, message, 2)
		completes(qp, w, 3)
	},
}, {
	Name: "requester/recovery/fence",
	Rule: "A fenced request still waits while the READ before it is retried.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(8)
		read := reads(t, qp, 0, 8)
		qp.Post(Work{Fenced: true})
		qp.Inject(Nak(0, wire.NakSequence))
		qp.Expect(Read(0, far, 8))
		qp.ExpectNothing()
		qp.Inject(Response(0, data))
		qp.Expect(Send(1, nil))
		read.Receives(data)
	},
}, {
	Name: "requester/recovery/bind",
	Rule: "A retry does not carry out again a bind that lies between the requests which it repeats.",
	Run: func(t *T) {
		qp, b := t.RC(), bindable(t)
		first, firstAgain := sends(t, qp, 0, 8)
		bound := qp.Post(Work{Op: verbs.OpBind, Window: t.Window(verbs.WindowType2), Local: b, Access: verbs.RemoteWrite})
		second := qp.Post(Work{})
		qp.Expect(Send(1, nil))
		qp.Inject(Nak(0, wire.NakSequence))
		qp.Expect(firstAgain, Send(1, nil))
		qp.Inject(Ack(1))
		first.Succeeds()
		bound.Succeeds()
		second.Succeeds()
		opens(t, qp, 0, bound.Remote(), b)
	},
}, {
	Name:      "requester/rnr/new-work",
	Rule:      "Work that is posted during an RNR wait does not end the wait, and goes behind the request that was turned away.",
	Otherwise: "A requester may also send the new work during the wait, for the responder to drop.",
	Run: func(t *T) {
		qp, delay := t.RC(), wire.RNRDelay(rnrLongest)
		t.Allow(delay)
		_, message := sends(t, qp, 0, 8)
		start := t.Now()
		qp.Inject(Nak(0, wire.RNRNak(rnrLongest)))
		t.Settle()
		qp.Post(Work{})
		early, again := qp.ExpectAny(message, Send(1, nil))
		if early == 1 {
			again = qp.Expect(message)
		}
		t.Took(again.Time-start, delay, 4*delay)
		qp.Expect(Send(1, nil))
		t.Optional(func() { t.Require(early == 0, "it sends the new work during the wait") })
	},
}, {
	Name: "requester/rnr/still-responds",
	Rule: "A QP that waits after an RNR NAK still serves its peer.",
	Run: func(t *T) {
		qp := t.RC()
		_, message := sends(t, qp, 0, 8)
		qp.Inject(Nak(0, wire.RNRNak(rnrLongest)), poke(t, 0))
		if choice, _ := qp.ExpectAny(Ack(0), message); choice == 1 {
			t.Require(!t.target.isExact(), "expected the ACK before the end of the wait, saw the retry") // else the peer may have been slow
			qp.Expect(Ack(0))
		}
		qp.IgnoreRest()
	},
}, {
	Name: "requester/rnr/no-retries",
	Rule: "With an RNR retry count of 0, the first RNR NAK fails the request and flushes those behind it.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.RNRRetry = 0 })
		first, _ := sends(t, qp, 0, 8)
		second, _ := sends(t, qp, 1, 8)
		qp.Inject(Nak(0, wire.RNRNak(rnrShort)))
		first.Completes(verbs.RNRRetryExceeded)
		second.Completes(verbs.Flushed)
	},
}, {
	Name: "requester/timeout/flushes",
	Rule: "When the retries are spent, only the oldest request reports that, and the others are flushed.",
	Run: func(t *T) {
		qp := timed(t, timeoutShort, 0)
		qp.IgnoreRest()
		first, second := qp.Post(Work{}), qp.Post(Work{})
		first.Completes(verbs.RetryExceeded)
		second.Completes(verbs.Flushed)
	},
}, {
	Name: "requester/depth/rounded",
	Rule: "With a depth of 3, at least 3 READs are in progress and at most 4, since a device may round up to a power of two.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.ReadDepth = 3 })
		for psn := range 3 {
			reads(t, qp, psn, 8)
		}
		for range 2 {
			qp.Post(Work{Op: verbs.OpRead, Local: t.Buffer(8), Remote: far})
		}
		if t.quiet(); len(qp.inbox) > 0 {
			qp.Expect(Read(3, far, 8))
		}
		qp.ExpectNothing()
	},
}, {
	Name: "requester/depth/not-sends",
	Rule: "A SEND does not count against the READ depth, so it goes while that depth is used up.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.ReadDepth = 1 })
		reads(t, qp, 0, 8)
		sends(t, qp, 1, 8)
	},
}}
