// Package conformance checks a RoCEv2 device against the rules of the
// transport, packet by packet.
//
// A scripted peer faces the device on a [wire.Link], and sends and expects single
// packets. An agent plays the device's application through package verbs, in this
// process ([Self], [Local]) or on another machine ([Serve], [Remote]). The peer
// has no state machine, so it can be as wrong as a case needs.
//
// A device without verbs needs an agent of its own, which [New] and [ServeAgent] take,
// or none at all if it is a [StaticQP]. A case that needs what the device lacks is skipped.
//
// [Cases] returns the suite, and [Target.Run] runs it, or any other cases.
//
// # Writing a case
//
// A [Case] states a rule and proves it with a [T]. [T.RC], [T.UC] and [T.UD] make
// a [QP]. [QP.Inject] and [QP.Expect] are the peer's side of it, and [QP.Post]
// and [QP.PostRecv] the application's:
//
//	qp, data := t.RC(), t.Data(8)
//	r := qp.PostRecv(t.Buffer(64))
//	qp.Inject(conformance.Send(0, data))
//	qp.Expect(conformance.Ack(0).MSN(1))
//	r.Receives(data)
//
// PSNs count from zero. A field that a [Packet] leaves unset has its usual value
// when it is injected, and may have any when it is expected.
//
// A case also fails if, at its end, the device has sent a packet, made a
// completion or changed a byte of memory that the case did not expect. Requests
// that are still pending, or were flushed, need no mention.
//
// # Time
//
// A verdict should not depend on speed. A QP's ACK timer is off unless a case
// turns it on. A case counts in the device's own time: see [Options.TimeScale].
// [T.Settle] waits until the device has dealt with the packets so far.
// Silence is proved best by a later packet on the same QP, whose answer must come next.
package conformance
