package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// completionCases are about what an ACK completes.
var completionCases = []Case{
	{"requester/ack/needed", "A SEND does not complete before it is acknowledged.", func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		w.Pending()
		qp.Inject(Ack(0))
		w.Succeeds()
	}},
	{"requester/ack/coalesced", "One ACK completes all the requests up to its PSN, in order, and none beyond.", func(t *T) {
		qp := t.RC()
		first, _ := sends(t, qp, 0, 8)
		second, _ := sends(t, qp, 1, 2*MTU)
		third, _ := sends(t, qp, 3, 8)
		qp.Inject(Ack(2))
		first.Succeeds()
		second.Succeeds()
		outstanding(qp, third, 3)
	}},
	{"requester/ack/partial", "An ACK for part of a message does not complete it.", func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 3*MTU)
		qp.Inject(Ack(0), Ack(1))
		outstanding(qp, w, 2)
	}},
	{"requester/ack/duplicate", "An ACK that comes again, or late, completes nothing and causes no retry.", func(t *T) {
		qp := t.RC()
		first, _ := sends(t, qp, 0, 2*MTU)
		second, _ := sends(t, qp, 2, 8)
		qp.Inject(Ack(1), Ack(1), Ack(0))
		first.Succeeds()
		qp.ExpectNothing()
		outstanding(qp, second, 2)
	}},
	{"requester/ack/ghost", "An ACK for a PSN that was never sent is dropped, so it cannot complete a request.", func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Ack(1))
		outstanding(qp, w, 0)
	}},
	{"requester/ack/credits-only", "An ACK for the PSN before the first is how a responder gives its first credits. It completes nothing.", func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Ack(-1))
		outstanding(qp, w, 0)
	}},
	{"requester/ack/by-read-response", "A READ response acknowledges the SENDs before it.", func(t *T) {
		qp, data := t.RC(), t.Data(8)
		send, _ := sends(t, qp, 0, 8)
		read := reads(t, qp, 1, 8)
		qp.Inject(Response(1, data))
		send.Succeeds()
		read.Receives(data)
	}},
	{"requester/ack/by-atomic-response", "An atomic's response acknowledges the SENDs before it.", func(t *T) {
		qp := t.RC()
		send, _ := sends(t, qp, 0, 8)
		add := adds(t, qp, 1)
		qp.Inject(AtomicAck(1, 5))
		send.Succeeds()
		add.Receives(t.Word(5))
	}},
	{"requester/ack/unsignaled", "An unsignaled request that succeeds makes no completion.", func(t *T) {
		qp := t.RC()
		qp.Post(Work{Unsignaled: true})
		signaled := qp.Post(Work{})
		qp.Expect(Send(0, nil), Send(1, nil))
		qp.Inject(Ack(1))
		signaled.Succeeds()
	}},
}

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
var nakCases = []Case{
	{"requester/nak/invalid-request", "An invalid request NAK fails the request with that status, and breaks the QP.", fatal(wire.NakInvalidRequest, verbs.RemoteInvalidRequest)},
	{"requester/nak/remote-access", "A remote access NAK fails the request with that status, and breaks the QP.", fatal(wire.NakRemoteAccess, verbs.RemoteAccessError)},
	{"requester/nak/remote-operation", "A remote operational NAK fails the request with that status, and breaks the QP.", fatal(wire.NakRemoteOperation, verbs.RemoteOperationError)},
	{"requester/nak/flush-order", "At a fatal NAK the requests before it succeed, its own fails, and those after it and the receives are flushed.", func(t *T) {
		qp := t.RC()
		r := qp.PostRecv()
		before, _ := sends(t, qp, 0, 8)
		failed, _ := sends(t, qp, 1, 3*MTU)
		after, _ := sends(t, qp, 4, 8)
		qp.Inject(Nak(2, wire.NakRemoteAccess))
		before.Succeeds()
		failed.Completes(verbs.RemoteAccessError)
		after.Completes(verbs.Flushed)
		r.Completes(verbs.Flushed)
	}},
	{"requester/nak/unsignaled", "An unsignaled request makes a completion if it fails or is flushed.", func(t *T) {
		qp := t.RC()
		failed, after := qp.Post(Work{Unsignaled: true}), qp.Post(Work{Unsignaled: true})
		qp.Expect(Send(0, nil), Send(1, nil))
		outstanding(qp, failed, 0)
		after.Completes(verbs.Flushed)
	}},
	{"requester/nak/inside-read", "A fatal NAK in place of a READ's later response fails the READ.", func(t *T) {
		qp := t.RC()
		w := reads(t, qp, 0, 3*MTU)
		qp.Inject(Op(wire.RCReadResponseFirst, 0).Data(t.Data(MTU)))
		outstanding(qp, w, 1)
	}},
	{"requester/nak/stale", "A NAK for a PSN that has been acknowledged is dropped.", func(t *T) {
		qp := t.RC()
		first, _ := sends(t, qp, 0, 8)
		second, _ := sends(t, qp, 1, 8)
		qp.Inject(Ack(0), Nak(0, wire.NakSequence), Nak(0, wire.NakRemoteAccess), Ack(1))
		first.Succeeds()
		second.Succeeds()
	}},
	{"requester/nak/ghost", "A NAK for a PSN that lies beyond all that were sent is dropped, and acknowledges nothing.", func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Nak(9, wire.NakSequence))
		outstanding(qp, w, 0)
	}},
	{"requester/nak/sequence", "A sequence NAK acknowledges the requests before its PSN. That one and all after it are sent again at once.", func(t *T) {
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
	}},
	{"requester/nak/inside-send", "A SEND that is retried from its middle has the same opcodes and bytes under the same PSNs.", func(t *T) {
		qp := t.RC()
		w, message := sends(t, qp, 0, 3*MTU+5)
		qp.Inject(Nak(2, wire.NakSequence))
		resends(qp, message, 2)
		qp.Inject(Ack(3))
		w.Succeeds()
	}},
	{"requester/nak/inside-write", "A WRITE that is retried from its middle does not start a new message there.", func(t *T) {
		qp, b := t.RC(), t.Buffer(3*MTU)
		w, message := qp.Post(Work{Op: verbs.OpWrite, Local: b, Remote: far}), Write(0, far, b.Bytes())
		qp.Expect(message)
		qp.Inject(Nak(1, wire.NakSequence))
		resends(qp, message, 1)
		qp.Inject(Ack(2))
		w.Succeeds()
	}},
	{"requester/nak/atomic", "An atomic is retried with the same PSN and operands.", func(t *T) {
		qp := t.RC()
		w := adds(t, qp, 0)
		qp.Inject(Nak(0, wire.NakSequence))
		qp.Expect(FetchAdd(0, far, 1))
		qp.Inject(AtomicAck(0, 8))
		w.Receives(t.Word(8))
	}},
	{"requester/nak/counts", "A sequence NAK uses up a retry, so with a count of 0 it fails the request.", func(t *T) {
		qp := t.RC(func(s *Setup) { s.RetryCount = 0 })
		w, _ := sends(t, qp, 0, 8)
		qp.Inject(Nak(0, wire.NakSequence))
		w.Completes(verbs.RetryExceeded)
	}},
	{"requester/nak/count-restored", "Progress restores the retry count.", func(t *T) {
		qp := t.RC(func(s *Setup) { s.RetryCount = 1 })
		for psn := range 3 {
			w, message := sends(t, qp, psn, 8)
			qp.Inject(Nak(psn, wire.NakSequence))
			qp.Expect(message)
			qp.Inject(Ack(psn))
			w.Succeeds()
		}
	}},
}

// lossCases are about responses that show an earlier one to be lost. No timer helps, since it is off.
var lossCases = []Case{
	{"requester/implied/ack-past-read", "An ACK beyond a READ that has had no response implies a NAK: the READ is asked for again.", func(t *T) {
		qp, data := t.RC(), t.Data(8)
		read := reads(t, qp, 0, 8)
		send, again := sends(t, qp, 1, 8)
		qp.Inject(Ack(1))
		qp.Expect(Read(0, far, 8), again)
		qp.Inject(Response(0, data), Ack(1))
		read.Receives(data)
		send.Succeeds()
	}},
	{"requester/implied/atomic", "The response to a later atomic implies a NAK for an earlier one, and does not stand in for it.", func(t *T) {
		qp := t.RC()
		first, second := adds(t, qp, 0), adds(t, qp, 1)
		qp.Inject(AtomicAck(1, 11))
		qp.Expect(FetchAdd(0, far, 1), FetchAdd(1, far, 1))
		qp.Inject(AtomicAck(0, 10), AtomicAck(1, 11))
		first.Receives(t.Word(10))
		second.Receives(t.Word(11))
	}},
	{"requester/implied/nak-past-read", "A sequence NAK beyond a READ that has had no response sends the requester back to that READ.", func(t *T) {
		qp := t.RC()
		reads(t, qp, 0, 8)
		_, again := sends(t, qp, 1, 8)
		qp.Inject(Nak(1, wire.NakSequence))
		qp.Expect(Read(0, far, 8), again)
	}},
	{"requester/implied/gap-in-read", "A gap in a READ's responses implies a NAK, so the requester asks again with no wait for its timer.", func(t *T) {
		qp, data := t.RC(), t.Data(3*MTU)
		w, responses := reads(t, qp, 0, len(data)), qp.Cut(Response(0, data))
		qp.Inject(responses[0], responses[2])
		answersRetry(qp, data, 1)
		w.Receives(data)
	}},
	{"requester/implied/rest-of-read", "A READ is retried for what is missing, or more, with address and length to suit. The new responses start a message.", func(t *T) {
		qp, data := t.RC(), t.Data(4*MTU+8)
		w, responses := reads(t, qp, 0, len(data)), qp.Cut(Response(0, data))
		_, again := sends(t, qp, 5, 8)
		qp.Inject(responses[0], responses[1], Ack(5))
		answersRetry(qp, data, 2)
		qp.Expect(again)
		w.Receives(data)
	}},
	{"requester/implied/once", "The responses that were already on their way behind a lost one do not use up the retries.", func(t *T) {
		qp := t.RC(func(s *Setup) { s.RetryCount = 1 })
		read := reads(t, qp, 0, 0)
		_, again := sends(t, qp, 1, 3*MTU)
		qp.Inject(Ack(1))
		qp.Expect(Read(0, far, 0), again)
		qp.Inject(Ack(2), Ack(3), Response(0, nil))
		read.Succeeds()
	}},
	{"requester/implied/duplicate-response", "A READ response that comes again is dropped.", func(t *T) {
		qp, data := t.RC(), t.Data(3*MTU)
		w, responses := reads(t, qp, 0, len(data)), qp.Cut(Response(0, data))
		qp.Inject(responses[0], responses[1], responses[1].Data(t.Data(MTU)), responses[2])
		w.Receives(data)
	}},
}

// answersRetry expects the READ with PSN 0 again, from the missing response or an earlier one, and answers it.
func answersRetry(qp *QP, data []byte, missing int) {
	var choices []Packet
	for psn := range missing + 1 {
		choices = append(choices, Read(psn, far.Add(psn*MTU), len(data)-psn*MTU))
	}
	psn, _ := qp.ExpectAny(choices...)
	qp.Inject(Response(psn, data[psn*MTU:]))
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

func aRead(n int) func(*T, *QP) *Posted {
	return func(t *T, qp *QP) *Posted { return reads(t, qp, 0, n) }
}
func anAtomic(t *T, qp *QP) *Posted { return adds(t, qp, 0) }

func aSend(t *T, qp *QP) *Posted {
	w, _ := sends(t, qp, 0, 8)
	return w
}

// badResponseCases are about responses that do not suit their request.
var badResponseCases = []Case{
	{"requester/bad-response/ack-for-read", "A plain ACK does not complete a READ.", misled(aRead(8), func(*T) []Packet {
		return []Packet{Ack(0)}
	})},
	{"requester/bad-response/ack-for-atomic", "A plain ACK does not complete an atomic.", misled(anAtomic, func(*T) []Packet {
		return []Packet{Ack(0)}
	})},
	{"requester/bad-response/atomic-for-read", "An atomic's response does not complete a READ of 8 bytes.", misled(aRead(8), func(*T) []Packet {
		return []Packet{AtomicAck(0, 1)}
	})},
	{"requester/bad-response/read-for-send", "A READ response with the PSN of a SEND does not complete it.", misled(aSend, func(t *T) []Packet {
		return []Packet{Response(0, t.Data(8))}
	})},
	{"requester/bad-response/no-first", "A READ's responses cannot start with a middle one.", misled(aRead(3*MTU), func(t *T) []Packet {
		return []Packet{Op(wire.RCReadResponseMiddle, 0).Data(t.Data(MTU))}
	})},
	{"requester/bad-response/short", "A READ whose response has too few bytes does not succeed.", misled(aRead(16), func(t *T) []Packet {
		return []Packet{Response(0, t.Data(8))}
	})},
	{"requester/bad-response/long", "A READ whose response has too many bytes does not succeed, and nothing beyond its buffer is written.", misled(aRead(8), func(t *T) []Packet {
		return []Packet{Response(0, t.Data(16))}
	})},
	{"requester/bad-response/over-mtu", "A response that is longer than the path MTU does not complete a READ.", misled(aRead(2*MTU), func(t *T) []Packet {
		return []Packet{Op(wire.RCReadResponseOnly, 0).Data(t.Data(2 * MTU))}
	})},
	{"requester/bad-response/nak-with-data", "A READ response whose syndrome is a NAK does not complete its READ.", misled(aRead(8), func(t *T) []Packet {
		return []Packet{Response(0, t.Data(8)).With("", func(p *wire.Packet) { p.AETH.Syndrome = wire.NakRemoteAccess })}
	})},
	{"requester/bad-response/reserved-syndrome", "An acknowledgement with a reserved syndrome is no ACK.", misled(aSend, func(*T) []Packet {
		return []Packet{Nak(0, 0x40)}
	})},
}
