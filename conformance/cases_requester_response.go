package conformance

import (
	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// completionCases are about what an ACK completes.
var completionCases = []Case{{
	Name: "requester/ack/needed",
	Rule: "A SEND does not complete before it is acknowledged.",
	Run: func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		w.Pending()
		qp.Inject(Ack(0))
		w.Succeeds()
	},
}, {
	Name: "requester/ack/coalesced",
	Rule: "One ACK completes all the requests up to its PSN, in order, and none beyond.",
	Run: func(t *T) {
		qp := t.RC()
		first, _ := sends(t, qp, 0, 8)
		second, _ := sends(t, qp, 1, 2*t.MTU())
		third, _ := sends(t, qp, 3, 8)
		qp.Inject(Ack(2))
		first.Succeeds()
		second.Succeeds()
		outstanding(qp, third, 3)
	},
}, {
	Name: "requester/ack/partial",
	Rule: "An ACK for part of a message does not complete it.",
	Run: func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 3*t.MTU())
		qp.Inject(Ack(0), Ack(1))
		outstanding(qp, w, 2)
	},
}, {
	Name: "requester/ack/duplicate",
	Rule: "An ACK that comes again, or late, completes nothing and causes no retry.",
	Run: func(t *T) {
		qp := t.RC()
		first, _ := sends(t, qp, 0, 2*t.MTU())
		second, _ := sends(t, qp, 2, 8)
		qp.Inject(Ack(1), Ack(1), Ack(0))
		first.Succeeds()
		qp.ExpectNothing()
		outstanding(qp, second, 2)
	},
}, {
	Name: "requester/ack/ghost",
	Rule: "An ACK for a PSN that was never sent is dropped, so it cannot complete a request.",
	Run: func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Ack(1))
		outstanding(qp, w, 0)
	},
}, {
	Name: "requester/ack/credits-only",
	Rule: "An ACK for the PSN before the first is how a responder gives its first credits. It completes nothing.",
	Run: func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Ack(-1))
		outstanding(qp, w, 0)
	},
}, {
	Name: "requester/ack/by-read-response",
	Rule: "A READ response acknowledges the SENDs before it.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(8)
		send, _ := sends(t, qp, 0, 8)
		read := reads(t, qp, 1, 8)
		qp.Inject(Response(1, data))
		send.Succeeds()
		read.Receives(data)
	},
}, {
	Name: "requester/ack/by-atomic-response",
	Rule: "An atomic's response acknowledges the SENDs before it.",
	Run: func(t *T) {
		qp := t.RC()
		send, _ := sends(t, qp, 0, 8)
		add := adds(t, qp, 1)
		qp.Inject(AtomicAck(1, 5))
		send.Succeeds()
		add.Receives(t.Word(5))
	},
}, {
	Name: "requester/ack/unsignaled",
	Rule: "An unsignaled request that succeeds makes no completion.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Post(Work{Unsignaled: true})
		signaled := qp.Post(Work{})
		qp.Expect(Send(0, nil), Send(1, nil))
		qp.Inject(Ack(1))
		signaled.Succeeds()
	},
}}

// fatal returns a case's body. A NAK fails its request with a status, and breaks the QP with no retry.
func fatal(nak wire.Syndrome, status verbs.Status) func(*T) {
	return func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Nak(0, nak))
		w.Completes(status)
		qp.ExpectState(verbs.StateError)
	}
}

// nakCases are about NAKs.
var nakCases = []Case{{
	Name: "requester/nak/invalid-request",
	Rule: "An invalid request NAK fails the request with that status, and breaks the QP.",
	Run:  fatal(wire.NakInvalidRequest, verbs.RemoteInvalidRequest),
}, {
	Name: "requester/nak/remote-access",
	Rule: "A remote access NAK fails the request with that status, and breaks the QP.",
	Run:  fatal(wire.NakRemoteAccess, verbs.RemoteAccessError),
}, {
	Name: "requester/nak/remote-operation",
	Rule: "A remote operational NAK fails the request with that status, and breaks the QP.",
	Run:  fatal(wire.NakRemoteOperation, verbs.RemoteOperationError),
}, {
	Name: "requester/nak/flush-order",
	Rule: "At a fatal NAK the requests before it succeed, its own fails, and those after it and the receives are flushed.",
	Run: func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		before, _ := sends(t, qp, 0, 8)
		failed, _ := sends(t, qp, 1, 3*t.MTU())
		after, _ := sends(t, qp, 4, 8)
		qp.Inject(Nak(2, wire.NakRemoteAccess))
		before.Succeeds()
		failed.Completes(verbs.RemoteAccessError)
		after.Completes(verbs.Flushed)
		r.Completes(verbs.Flushed)
	},
}, {
	Name: "requester/nak/unsignaled",
	Rule: "An unsignaled request makes a completion if it fails or is flushed.",
	Run: func(t *T) {
		qp := t.RC()
		failed, after := qp.Post(Work{Unsignaled: true}), qp.Post(Work{Unsignaled: true})
		qp.Expect(Send(0, nil), Send(1, nil))
		outstanding(qp, failed, 0)
		after.Completes(verbs.Flushed)
	},
}, {
	Name: "requester/nak/inside-read",
	Rule: "A fatal NAK in place of a READ's later response fails the READ.",
	Run: func(t *T) {
		qp := t.RC()
		w := reads(t, qp, 0, 3*t.MTU())
		qp.Inject(Op(wire.RCReadResponseFirst, 0).Data(t.Data(t.MTU())))
		outstanding(qp, w, 1)
	},
}, {
	Name: "requester/nak/stale",
	Rule: "A NAK for a PSN that has been acknowledged is dropped.",
	Run: func(t *T) {
		qp := t.RC()
		first, _ := sends(t, qp, 0, 8)
		second, _ := sends(t, qp, 1, 8)
		qp.Inject(Ack(0), Nak(0, wire.NakSequence), Nak(0, wire.NakRemoteAccess), Ack(1))
		first.Succeeds()
		second.Succeeds()
	},
}, {
	Name: "requester/nak/ghost",
	Rule: "A NAK for a PSN that lies beyond all that were sent is dropped, and acknowledges nothing.",
	Run: func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Nak(9, wire.NakSequence))
		outstanding(qp, w, 0)
	},
}, {
	Name: "requester/nak/sequence",
	Rule: "A sequence NAK acknowledges the requests before its PSN. That one and all after it are sent again at once.",
	Run: func(t *T) {
		qp := t.RC()
		first, _ := sends(t, qp, 0, 8)
		second, secondAgain := sends(t, qp, 1, 8)
		third, thirdAgain := sends(t, qp, 2, 8)
		qp.Inject(Nak(1, wire.NakSequence))
		first.Succeeds()
		qp.Expect(secondAgain, thirdAgain)
		qp.Inject(Ack(2))
		second.Succeeds()
		third.Succeeds()
	},
}, {
	Name: "requester/nak/inside-send",
	Rule: "A SEND that is retried from its middle has the same opcodes and bytes under the same PSNs.",
	Run: func(t *T) {
		t.Needs(protocol.CanSend)
		qp := t.RC()
		w, message := sends(t, qp, 0, 3*t.MTU()+5)
		qp.Inject(Nak(2, wire.NakSequence))
		resends(qp, message, 2)
		qp.Inject(Ack(3))
		w.Succeeds()
	},
}, {
	Name: "requester/nak/inside-write",
	Rule: "A WRITE that is retried from its middle does not start a new message there.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(3*t.MTU())
		w, message := qp.Post(Work{Op: verbs.OpWrite, Local: b, Remote: far}), Write(0, far, b.Bytes())
		qp.Expect(message)
		qp.Inject(Nak(1, wire.NakSequence))
		resends(qp, message, 1)
		qp.Inject(Ack(2))
		w.Succeeds()
	},
}, {
	Name: "requester/nak/atomic",
	Rule: "An atomic is retried with the same PSN and operands.",
	Run: func(t *T) {
		qp := t.RC()
		w := adds(t, qp, 0)
		qp.Inject(Nak(0, wire.NakSequence))
		qp.Expect(FetchAdd(0, far, 1))
		qp.Inject(AtomicAck(0, 8))
		w.Receives(t.Word(8))
	},
}, {
	Name: "requester/nak/atomic-write",
	Rule: "An ATOMIC WRITE is retried with the same address and bytes.",
	Run: func(t *T) {
		qp, request := t.RC(), Op(wire.RCAtomicWrite, 0).At(far, 8).Data(t.Word(7))
		qp.Post(Work{Op: verbs.OpAtomicWrite, Remote: far, Operand: 7})
		qp.Expect(request)
		qp.Inject(Nak(0, wire.NakSequence))
		qp.Expect(request)
	},
}, {
	Name: "requester/nak/counts",
	Rule: "A sequence NAK uses up a retry, so with a count of 0 it fails the request.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.RetryCount = 0 })
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Nak(0, wire.NakSequence))
		w.Completes(verbs.RetryExceeded)
	},
}, {
	Name: "requester/nak/count-restored",
	Rule: "Progress restores the retry count.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.RetryCount = 1 })
		for psn := range 3 {
			w, message := sends(t, qp, psn, 8)
			qp.Inject(Nak(psn, wire.NakSequence))
			qp.Expect(message)
			qp.Inject(Ack(psn))
			w.Succeeds()
		}
	},
}}

// lossCases are about responses that show an earlier one to be lost. No timer helps, since it is off.
var lossCases = []Case{{
	Name: "requester/implied/ack-past-read",
	Rule: "An ACK beyond a READ that has had no response implies a NAK: the READ is asked for again.",
	Run: func(t *T) {
		t.Needs(protocol.CanRetry)
		qp, data := t.RC(), t.Data(8)
		read := reads(t, qp, 0, 8)
		send, again := sends(t, qp, 1, 8)
		qp.Inject(Ack(1))
		qp.Expect(Read(0, far, 8), again)
		qp.Inject(Response(0, data), Ack(1))
		read.Receives(data)
		send.Succeeds()
	},
}, {
	Name: "requester/implied/atomic",
	Rule: "The response to a later atomic implies a NAK for an earlier one, and does not stand in for it.",
	Run: func(t *T) {
		t.Needs(protocol.CanRetry)
		qp := t.RC(depth(2))
		first, second := adds(t, qp, 0), adds(t, qp, 1)
		qp.Inject(AtomicAck(1, 11))
		qp.Expect(FetchAdd(0, far, 1), FetchAdd(1, far, 1))
		qp.Inject(AtomicAck(0, 10), AtomicAck(1, 11))
		first.Receives(t.Word(10))
		second.Receives(t.Word(11))
	},
}, {
	Name: "requester/implied/nak-past-read",
	Rule: "A sequence NAK beyond a READ that has had no response sends the requester back to that READ.",
	Run: func(t *T) {
		qp := t.RC()
		reads(t, qp, 0, 8)
		_, again := sends(t, qp, 1, 8)
		qp.Inject(Nak(1, wire.NakSequence))
		qp.Expect(Read(0, far, 8), again)
	},
}, {
	Name: "requester/implied/gap-in-read",
	Rule: "A gap in a READ's responses implies a NAK, so the requester asks again with no wait for its timer.",
	Run: func(t *T) {
		t.Needs(protocol.CanRetry)
		qp, data := t.RC(), t.Data(3*t.MTU())
		w, responses := reads(t, qp, 0, len(data)), qp.Cut(Response(0, data))
		qp.Inject(responses[0], responses[2])
		answersRetry(qp, data, 1)
		w.Receives(data)
	},
}, {
	Name: "requester/implied/rest-of-read",
	Rule: "A READ is retried for what is missing, or more, with address and length to suit. The new responses start a message.",
	Run: func(t *T) {
		t.Needs(protocol.CanRetry)
		qp, data := t.RC(), t.Data(4*t.MTU()+8)
		w, responses := reads(t, qp, 0, len(data)), qp.Cut(Response(0, data))
		_, again := sends(t, qp, 5, 8)
		qp.Inject(responses[0], responses[1], Ack(5))
		answersRetry(qp, data, 2)
		qp.Expect(again)
		w.Receives(data)
	},
}, {
	Name: "requester/implied/once",
	Rule: "The responses that were already on their way behind a lost one do not use up the retries.",
	Run: func(t *T) {
		t.Needs(protocol.CanRetry)
		qp := t.RC(func(s *Setup) { s.RetryCount = 1 })
		read := reads(t, qp, 0, 0)
		_, again := sends(t, qp, 1, 3*t.MTU())
		qp.Inject(Ack(1))
		qp.Expect(Read(0, far, 0), again)
		qp.Inject(Ack(2), Ack(3), Response(0, nil))
		read.Succeeds()
	},
}, {
	Name: "requester/implied/once-for-atomics",
	Rule: "The responses to all the atomics behind a lost one imply one NAK between them, and use up one retry.",
	Run: func(t *T) {
		t.Needs(protocol.CanRetry)
		qp := t.RC(depth(3), func(s *Setup) { s.RetryCount = 1 })
		first := adds(t, qp, 0)
		adds(t, qp, 1)
		adds(t, qp, 2)
		qp.Inject(AtomicAck(1, 11))
		qp.Expect(FetchAdd(0, far, 1), FetchAdd(1, far, 1), FetchAdd(2, far, 1))
		qp.Inject(AtomicAck(2, 12), AtomicAck(0, 10))
		first.Receives(t.Word(10))
	},
}, {
	Name: "requester/implied/duplicate-response",
	Rule: "A READ response that comes again is dropped.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(3*t.MTU())
		w, responses := reads(t, qp, 0, len(data)), qp.Cut(Response(0, data))
		qp.Inject(responses[0], responses[1], responses[1].Data(t.Data(t.MTU())), responses[2])
		w.Receives(data)
	},
}}

// answersRetry expects the READ with PSN 0 again, from the missing response or an earlier one, and answers it.
func answersRetry(qp *QP, data []byte, missing int) {
	var choices []Packet
	mtu := qp.setup.MTU
	for psn := range missing + 1 {
		choices = append(choices, Read(psn, far.Add(psn*mtu), len(data)-psn*mtu))
	}
	psn, _ := qp.ExpectAny(choices...)
	qp.Inject(Response(psn, data[psn*mtu:]))
}

// misled returns a case's body. A wrong response with the right PSN never makes its request succeed.
// The requester may fail the request for it, or drop it and take the NAK that follows.
func misled(post func(*T, *QP) *Posted, responses func(*T) []Packet) func(*T) {
	return func(t *T) {
		qp := t.RC()
		w, packets := post(t, qp), responses(t)
		qp.IgnoreRest()
		qp.Inject(append(packets, Nak(len(packets)-1, wire.NakRemoteAccess))...)
		w.Fails()
	}
}

func aRead(packets, bytes int) func(*T, *QP) *Posted {
	return func(t *T, qp *QP) *Posted { return reads(t, qp, 0, packets*t.MTU()+bytes) }
}
func anAtomic(t *T, qp *QP) *Posted { return adds(t, qp, 0) }

func aSend(t *T, qp *QP) *Posted {
	w, _ := sends(t, qp, 0, 8)
	return w
}

// badResponseCases are about responses that do not suit their request.
var badResponseCases = []Case{{
	Name: "requester/bad-response/ack-for-read",
	Rule: "A plain ACK does not complete a READ.",
	Run: misled(aRead(0, 8), func(*T) []Packet {
		return []Packet{Ack(0)}
	}),
}, {
	Name: "requester/bad-response/ack-for-atomic",
	Rule: "A plain ACK does not complete an atomic.",
	Run: misled(anAtomic, func(*T) []Packet {
		return []Packet{Ack(0)}
	}),
}, {
	Name: "requester/bad-response/atomic-for-read",
	Rule: "An atomic's response does not complete a READ of 8 bytes.",
	Run: misled(aRead(0, 8), func(*T) []Packet {
		return []Packet{AtomicAck(0, 1)}
	}),
}, {
	Name: "requester/bad-response/read-for-send",
	Rule: "A READ response with the PSN of a SEND does not complete it.",
	Run: misled(aSend, func(t *T) []Packet {
		return []Packet{Response(0, t.Data(8))}
	}),
}, {
	Name: "requester/bad-response/no-first",
	Rule: "A READ's responses cannot start with a middle one.",
	Run: misled(aRead(3, 0), func(t *T) []Packet {
		return []Packet{Op(wire.RCReadResponseMiddle, 0).Data(t.Data(t.MTU()))}
	}),
}, {
	Name: "requester/bad-response/short",
	Rule: "A READ whose response has too few bytes does not succeed.",
	Run: misled(aRead(0, 16), func(t *T) []Packet {
		return []Packet{Response(0, t.Data(8))}
	}),
}, {
	Name: "requester/bad-response/long",
	Rule: "A READ whose response has too many bytes does not succeed, and nothing beyond its buffer is written.",
	Run: misled(aRead(0, 8), func(t *T) []Packet {
		return []Packet{Response(0, t.Data(16))}
	}),
}, {
	Name: "requester/bad-response/over-mtu",
	Rule: "A response that is longer than the path MTU does not complete a READ.",
	Run: misled(aRead(2, 0), func(t *T) []Packet {
		return []Packet{Op(wire.RCReadResponseOnly, 0).Data(t.Data(2 * t.MTU()))}
	}),
}, {
	Name: "requester/bad-response/nak-with-data",
	Rule: "A READ response whose syndrome is a NAK does not complete its READ.",
	Run: misled(aRead(0, 8), func(t *T) []Packet {
		return []Packet{Response(0, t.Data(8)).With("", func(p *wire.Packet) { p.AETH.Syndrome = wire.NakRemoteAccess })}
	}),
}, {
	Name: "requester/bad-response/reserved-syndrome",
	Rule: "An acknowledgement with a reserved syndrome is no ACK.",
	Run: misled(aSend, func(*T) []Packet {
		return []Packet{Nak(0, 0x40)}
	}),
}}
