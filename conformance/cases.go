package conformance

import (
	"slices"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// Cases returns the suite. The first part of a name is the role or the feature that the case is about.
func Cases() []Case {
	return slices.Concat(
		receiveCases, placeCases, answerCases, edgeCases, ackCases, gapCases, duplicateCases, repeatCases,
		opcodeCases, lengthCases, accessCases, shapeCases, rnrCases, headerCases,
		stateCases, matrixCases(), drainCases, unreliableStateCases("UC", (*T).UC), unreliableStateCases("UD", (*T).UD),
		sendCases, fetchCases, completionCases, nakCases, lossCases, timerCases, recoveryCases, badResponseCases, localErrorCases, orderCases,
		creditCases, congestionCases, cqCases, ucCases, udCases, srqCases, windowCases, wrapCases, oddityCases,
		passiveCases, activeCases, disconnectCases, lookupCases,
	)
}

// far is memory at the peer. It does not exist, since the peer only reads the headers that name it.
var far = verbs.Remote{Addr: 0x7f12_3456_7800, Key: 0x5ca1ab1e}

// The RNR timer codes that cases use.
const (
	rnrShort   = 1  // 10 µs
	rnrLong    = 27 // 123 ms
	rnrLongest = 0  // 655 ms
)

func in(state verbs.State) func(*Setup) { return func(s *Setup) { s.State = state } }

// refuses expects one of the NAKs that end a connection, and the QP to fail.
func refuses(qp *QP, psn int, naks ...wire.Syndrome) {
	var choices []Packet
	for _, nak := range naks {
		choices = append(choices, Nak(psn, nak))
	}
	qp.ExpectAny(choices...)
	qp.ExpectState(verbs.StateError)
}

// poke returns the least request that is acknowledged: a WRITE of the bytes that a buffer holds already.
func poke(t *T, psn int) Packet {
	b := t.Buffer(4)
	return Write(psn, b.Remote(), b.Bytes())
}

// alive proves that a responder expects a PSN, and has sent nothing that the case has not seen.
func alive(t *T, qp *QP, psn int) {
	b, data := t.Buffer(8), t.Data(8)
	switch {
	case !t.has(protocol.CanServeWrite) && t.has(protocol.CanServeRead):
		qp.Inject(Read(psn, b.Remote(), 8))
		qp.Expect(Response(psn, b.Bytes()))
	default:
		qp.Inject(Write(psn, b.Remote(), data))
		qp.Expect(Ack(psn))
		b.Expect(data)
	}
}

// depth gives a QP room for at least n READs and atomics in each direction.
func depth(n uint8) func(*Setup) {
	return func(s *Setup) { s.ReadDepth, s.PeerReadDepth = max(s.ReadDepth, n), max(s.PeerReadDepth, n) }
}

// dropsOrRefuses proves that the duplicate before had no effect. A responder may drop
// a duplicate that repeats nothing, or call it invalid, and then expects no PSN at all.
func dropsOrRefuses(t *T, qp *QP, next int) {
	t.risky = true
	qp.Inject(poke(t, next))
	choices := []Packet{Ack(next)}
	for psn := range next + 1 {
		choices = append(choices, Nak(psn, wire.NakInvalidRequest), Nak(psn, wire.NakRemoteAccess))
	}
	if choice, _ := qp.ExpectAny(choices...); choice > 0 {
		qp.IgnoreRest() // the QP may have lived on
	}
}

// outstanding proves that a requester still waits for a PSN, which a fatal NAK can then fail.
func outstanding(qp *QP, w *Posted, psn int) {
	qp.Inject(Nak(psn, wire.NakRemoteAccess))
	w.Completes(verbs.RemoteAccessError)
}

// resends expects a message again, from the packet at an index. A requester may start earlier.
func resends(qp *QP, message Packet, index int) {
	packets := qp.Cut(message)
	first, _ := qp.ExpectAny(packets[:index+1]...)
	qp.Expect(packets[first+1:]...)
}

// sends posts a SEND of n bytes, expects it from a PSN on, and returns it with its packets.
// A device that has no SEND gets a WRITE, which takes its PSNs and its ACK in the same way.
func sends(t *T, qp *QP, psn, n int) (*Posted, Packet) {
	b := t.Buffer(n)
	work, message := Work{Local: b}, Send(psn, b.Bytes())
	if !t.has(protocol.CanSend) && t.has(protocol.CanWrite) && qp.transport != wire.UD {
		work, message = Work{Op: verbs.OpWrite, Local: b, Remote: far}, Write(psn, far, b.Bytes())
	}
	w := qp.Post(work)
	qp.Expect(message)
	return w, message
}

// reads posts a READ of n bytes, and expects its request.
func reads(t *T, qp *QP, psn, n int) *Posted {
	w := qp.Post(Work{Op: verbs.OpRead, Local: t.Buffer(n), Remote: far})
	qp.Expect(Read(psn, far, n))
	return w
}

// adds posts a fetch and add of 1, and expects its request.
func adds(t *T, qp *QP, psn int) *Posted {
	w := qp.Post(Work{Op: verbs.OpFetchAdd, Local: t.Buffer(8), Remote: far, Operand: 1})
	qp.Expect(FetchAdd(psn, far, 1))
	return w
}

// word returns a buffer that holds a number.
func word(t *T, value uint64) Buffer {
	b := t.Buffer(8)
	b.Store(t.Word(value))
	return b
}

func hasImm(t *T, c verbs.Completion, imm uint32) {
	t.Require(c.HasImm && c.Imm == imm, "expected the immediate data %#x, saw %#x (present: %v)", imm, c.Imm, c.HasImm)
}

// reportsWrite expects a receive to complete for a WRITE of n bytes with immediate data.
func reportsWrite(t *T, r *Posted, n int, imm uint32) {
	c := r.Succeeds()
	t.Require(c.Op == verbs.OpRecvWrite && c.Len == n, "expected the receive of a WRITE of %d bytes, saw a %v of %d", n, c.Op, c.Len)
	hasImm(t, c, imm)
}

// needsWholePackets skips a case that sets fields which a socket keeps to itself.
func needsWholePackets(t *T) {
	if t.Link().SrcPort != 0 {
		t.Skipf("the peer's link does not let it write IP and UDP headers: use a TAP")
	}
}
