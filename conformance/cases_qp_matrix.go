package conformance

import (
	"fmt"
	"strings"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A stimulus is one kind of packet, with what a working responder does about it.
type stimulus struct {
	name, packet, effect string
	receive              bool // it uses a receive
	// play returns the packet, and a function that checks its effect.
	play func(t *T, qp *QP, r *Posted) (Packet, func())
}

var stimuli = []stimulus{{
	"send", "a SEND", "delivers and acknowledges it", true,
	func(t *T, qp *QP, r *Posted) (Packet, func()) {
		data := t.Data(8)
		return Send(0, data), func() { qp.Expect(Ack(0)); r.Receives(data) }
	},
}, {
	"write-immediate", "a WRITE with immediate data", "stores it and completes a receive", true,
	func(t *T, qp *QP, r *Posted) (Packet, func()) {
		b, data := t.Buffer(8), t.Data(8)
		return Write(0, b.Remote(), data).Imm(7), func() { qp.Expect(Ack(0)); reportsWrite(t, r, 8, 7); b.Expect(data) }
	},
}, {
	"read", "a READ of several packets", "sends every response", false,
	func(t *T, qp *QP, _ *Posted) (Packet, func()) {
		b := t.Buffer(t.MTU() + 8)
		return Read(0, b.Remote(), b.Len()), func() { qp.Expect(Response(0, b.Bytes())) }
	},
}, {
	"atomic", "an atomic", "carries it out and answers", false,
	func(t *T, qp *QP, _ *Posted) (Packet, func()) {
		b := word(t, 5)
		return FetchAdd(0, b.Remote(), 2), func() { qp.Expect(AtomicAck(0, 5)); b.Expect(t.Word(7)) }
	},
}, {
	"atomic-write", "an ATOMIC WRITE", "stores it and answers", false,
	func(t *T, qp *QP, _ *Posted) (Packet, func()) {
		b, data := t.Buffer(8), t.Data(8)
		return Op(wire.RCAtomicWrite, 0).At(b.Remote(), 8).Data(data), func() { qp.Expect(Response(0, nil)); b.Expect(data) }
	},
}, {
	"early", "a request that comes early", "sends a sequence NAK", false,
	func(t *T, qp *QP, _ *Posted) (Packet, func()) {
		return poke(t, 2), func() { qp.Expect(Nak(0, wire.NakSequence)) }
	},
}, {
	"no-receive", "a SEND that finds no receive", "sends an RNR NAK", false,
	func(_ *T, qp *QP, _ *Posted) (Packet, func()) {
		return Send(0, nil), func() { qp.Expect(Nak(0, wire.RNRNak(qp.Setup().MinRNRTimer))) }
	},
}, {
	"wrong-key", "a WRITE with a wrong key", "refuses it and fails", false,
	func(t *T, qp *QP, _ *Posted) (Packet, func()) {
		return Write(0, far, t.Data(8)), func() { refuses(qp, 0, wire.NakRemoteAccess) }
	},
}}

// matrixCases give each kind of packet to an RC QP in each state but RTS, which the other cases cover.
func matrixCases() (cases []Case) {
	for _, state := range []verbs.State{verbs.StateReset, verbs.StateInit, verbs.StateRTR, verbs.StateSQD, verbs.StateError} {
		prefix := "state/" + strings.Replace(strings.ToLower(state.String()), "err", "error", 1) + "/on-"
		for _, s := range stimuli {
			c := Case{Name: prefix + s.name, Rule: fmt.Sprintf("A QP in %v that gets %s %s.", state, s.packet, s.effect), Run: s.served(state)}
			if state != verbs.StateRTR && state != verbs.StateSQD {
				c.Rule, c.Run = fmt.Sprintf("A QP in %v drops %s, with no answer and no effect.", state, s.packet), s.ignored(state)
			}
			cases = append(cases, c)
		}
		if state != verbs.StateSQD {
			rule := fmt.Sprintf("A QP in %v has no request in progress, so responses and NAKs do not change its state.", state)
			cases = append(cases, Case{Name: prefix + "response", Rule: rule, Run: ignoresResponses(state)})
		}
	}
	return cases
}

func (s stimulus) served(state verbs.State) func(*T) {
	return func(t *T) {
		qp := t.RC(in(state))
		var r *Posted
		if s.receive {
			r = qp.PostRecv(t.Buffer(8))
		}
		packet, check := s.play(t, qp, r)
		qp.Inject(packet)
		check()
	}
}

// ignored also proves, unless the QP has failed, that the same packet has its whole effect once the QP is ready.
func (s stimulus) ignored(state verbs.State) func(*T) {
	return func(t *T) {
		qp := connectedUpTo(t, state)
		r := new(Posted)
		packet, check := s.play(t, qp, r)
		post := func(now bool) {
			if now && s.receive {
				*r = *qp.PostRecv(t.Buffer(8))
				t.posted[r.id-1] = r
			}
		}
		post(state == verbs.StateInit)
		qp.Inject(packet)
		qp.ExpectNothing()
		if state != verbs.StateError {
			qp.MoveTo(verbs.StateRTS)
			post(state == verbs.StateReset)
			qp.Inject(packet)
			check()
		}
	}
}

// connectedUpTo returns a QP in a state. One in ERR has been connected, so only its state keeps packets out.
func connectedUpTo(t *T, state verbs.State) *QP {
	if state != verbs.StateError {
		return t.RC(in(state))
	}
	qp := t.RC()
	qp.MoveTo(state)
	return qp
}

func ignoresResponses(state verbs.State) func(*T) {
	return func(t *T) {
		qp := connectedUpTo(t, state)
		qp.Inject(Ack(0), Response(0, t.Data(8)), AtomicAck(0, 1), Nak(0, wire.NakRemoteAccess))
		qp.ExpectNothing()
		qp.ExpectState(state)
	}
}

// unreliableStateCases are the states' rules for UC and UD.
func unreliableStateCases(name string, create func(*T, ...func(*Setup)) *QP) []Case {
	prefix := "state/" + strings.ToLower(name) + "/"
	return []Case{{
		Name: prefix + "init",
		Rule: "A " + name + " QP in INIT drops a SEND, and keeps its receive for the first one after RTR.",
		Run: func(t *T) {
			qp, data := create(t, in(verbs.StateInit)), t.Data(8)
			r := qp.PostRecv(t.Buffer(64))
			qp.Inject(Send(0, t.Data(4)))
			r.Pending()
			qp.MoveTo(verbs.StateRTR)
			qp.Inject(Send(0, data))
			r.Receives(data)
		},
	}, {
		Name: prefix + "sqd",
		Rule: "A " + name + " QP in SQD starts no SEND, and still receives.",
		Run: func(t *T) {
			qp, data := create(t, in(verbs.StateSQD)), t.Data(8)
			r := qp.PostRecv(t.Buffer(64))
			qp.Post(Work{})
			qp.Inject(Send(0, data))
			r.Receives(data)
			qp.ExpectNothing()
		},
	}, {
		Name: prefix + "error",
		Rule: "A " + name + " QP that enters ERR flushes its receive, and stores no later SEND in it.",
		Run: func(t *T) {
			qp, b := create(t), t.Buffer(64)
			r, before := qp.PostRecv(b), b.Bytes()
			qp.MoveTo(verbs.StateError)
			qp.Inject(Send(0, t.Data(8)))
			r.Completes(verbs.Flushed)
			b.Expect(before)
		},
	}, {
		Name: prefix + "reset",
		Rule: "A " + name + " QP that has been reset sends from its new starting PSN.",
		Run: func(t *T) {
			qp := create(t)
			for range 2 {
				w, _ := sends(t, qp, 0, 8)
				w.Succeeds()
				qp.MoveTo(verbs.StateReset)
				qp.MoveTo(verbs.StateRTS, func(s *Setup) { s.SendPSN += 0x100 })
			}
		},
	}}
}

// drainCases give each kind of response to a QP in SQD.
var drainCases = []Case{{
	Name: "state/sqd/on-response",
	Rule: "A READ in progress takes its responses in SQD.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(t.MTU()+8)
		w := reads(t, qp, 0, len(data))
		qp.MoveTo(verbs.StateSQD)
		qp.Inject(Response(0, data))
		w.Receives(data)
	},
}, {
	Name: "state/sqd/on-fatal-nak",
	Rule: "A fatal NAK in SQD fails its request and flushes the work that SQD was holding.",
	Run: func(t *T) {
		qp := t.RC()
		w, _ := sends(t, qp, 0, 8)
		qp.MoveTo(verbs.StateSQD)
		held := qp.Post(Work{})
		outstanding(qp, w, 0)
		held.Completes(verbs.Flushed)
	},
}}
