package conformance

import (
	"slices"
	"strings"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A case need not list what it needs. Each packet that it injects and each
// call that it makes is held against the device's abilities and limits first.

func (t *Target) has(a protocol.Ability) bool {
	return t.info.Has(a) && !slices.Contains(t.options.Without, a) && !t.rulesOut(a)
}

func (t *Target) isFixed(attr verbs.AttrMask) bool { return t.info.Fixed.Mask&attr != 0 }

// rightToServe gives the right that a QP needs for an ability of its responder.
var rightToServe = map[protocol.Ability]verbs.Access{
	protocol.CanServeWrite: verbs.RemoteWrite, protocol.CanServeAtomicWrite: verbs.RemoteWrite,
	protocol.CanServeRead: verbs.RemoteRead, protocol.CanServeAtomic: verbs.RemoteAtomic,
}

// rulesOut reports whether a fixed attribute keeps the device from using an ability that it declares.
func (t *Target) rulesOut(a protocol.Ability) bool {
	fixed := &t.info.Fixed.Values
	if a == protocol.CanRetry {
		return t.isFixed(verbs.AttrRetryCount) && fixed.RetryCount == 0
	}
	return t.isFixed(verbs.AttrAccess) && rightToServe[a]&^fixed.Access != 0
}

func (t *T) has(abilities ...protocol.Ability) bool {
	return !slices.ContainsFunc(abilities, func(a protocol.Ability) bool { return !t.target.has(a) })
}

// Needs skips the case unless the device has the abilities. Call it for those
// that the case's packets and calls do not show, such as [protocol.CanRetry].
func (t *T) Needs(abilities ...protocol.Ability) {
	for _, a := range abilities {
		switch {
		case t.has(a):
		case t.target.static != nil && !slices.Contains(staticAbilities, a):
			t.Skipf("%s", needsAgent)
		case t.target.static != nil && a == protocol.CanServeAtomic:
			t.Skipf("the QP is not known to serve atomics: if it does, give --atomics")
		default:
			t.Skipf("the device does not %s: it lacks the ability %q", a.Meaning(), a)
		}
	}
}

func (t *T) needsIf(needed bool, a protocol.Ability) {
	if needed {
		t.Needs(a)
	}
}

func (t *T) needsQP(transport wire.Transport) {
	t.Needs(map[wire.Transport]protocol.Ability{wire.RC: protocol.HasRC, wire.UC: protocol.HasUC, wire.UD: protocol.HasUD}[transport])
	if most := t.target.info.MaxQPs; most > 0 && len(t.qps) >= most {
		t.Skipf("the case needs more QPs than the device's %d", most)
	}
	if len(t.qps) > 0 && t.target.isFixed(verbs.AttrDestQPN) {
		t.Skipf("the case needs two QPs, and with a fixed dest_qpn the peer cannot tell their packets apart")
	}
}

func (t *T) needsState(state verbs.State) {
	t.Needs(protocol.HasStates)
	t.needsIf(state == verbs.StateSQD, protocol.HasSQD)
}

// change applies a case's changes to a setup, unless the device cannot follow them.
func (t *T) change(s *Setup, changes ...func(*Setup)) {
	for _, change := range changes {
		change(s)
	}
	info := &t.target.info
	if names := info.Fixed.Apply(&s.QPAttr); len(names) > 0 {
		t.Skipf("the case must choose the QP's %s, which the device has fixed", strings.Join(names, " and "))
	}
	if depth := int(max(s.ReadDepth, s.PeerReadDepth)); info.MaxReadDepth > 0 && depth > info.MaxReadDepth {
		t.Skipf("the case needs a READ depth of %d, and the device has %d", depth, info.MaxReadDepth)
	}
}

// possible leaves out the rights to operations that the device does not serve.
func (t *T) possible(access verbs.Access) verbs.Access {
	unused := FullAccess &^ verbs.LocalWrite
	for ability, right := range rightToServe {
		if t.has(ability) {
			unused &^= right
		}
	}
	return access &^ unused
}

func (t *T) takesReceives() bool {
	return t.has(protocol.CanServeSend) || t.has(protocol.CanServeWrite, protocol.HasImmediate)
}

// needsToTake checks a packet that the peer is about to inject. One of another transport is only there to be dropped.
func (qp *QP) needsToTake(p *wire.Packet) {
	t, op := qp.t, p.Opcode
	switch syndrome := p.AETH.Syndrome; {
	case op.Transport() != qp.transport:
	case op.Has(wire.IsResponse):
		t.Needs(protocol.HasAcks)
		t.needsIf(syndrome == wire.NakSequence || syndrome.IsRNR(), protocol.CanRetry)
		t.needsIf(syndrome.IsRNR(), protocol.CanSend)
		if syndrome.IsRNR() && t.target.isFixed(verbs.AttrRNRRetry) && qp.setup.RNRRetry == 0 {
			t.Skipf("the QP's fixed rnr_retry of 0 allows no retry after an RNR NAK")
		}
	default:
		t.needsIf(op.Has(wire.IsSend), protocol.CanServeSend)
		t.needsIf(op.Has(wire.IsWrite) || !op.Known(), protocol.CanServeWrite)
		t.needsIf(op.Has(wire.IsRead), protocol.CanServeRead)
		t.needsIf(op.Has(wire.IsAtomic), protocol.CanServeAtomic)
		t.needsIf(op.Has(wire.IsAtomicWrite), protocol.CanServeAtomicWrite)
		t.needsIf(op.Has(wire.IsFlush), protocol.CanServeFlush)
		t.needsIf(op.Has(wire.HasImm), protocol.HasImmediate)
		t.needsIf(op.Has(wire.HasIETH), protocol.CanInvalidate)
		t.needsIf(op.Has(wire.HasRETH) && p.RETH.Length == 0, protocol.HasEmptyRDMA)
	}
}

var abilityToPost = map[verbs.Op]protocol.Ability{
	verbs.OpSend: protocol.CanSend, verbs.OpWrite: protocol.CanWrite, verbs.OpRead: protocol.CanRead,
	verbs.OpFetchAdd: protocol.CanAtomic, verbs.OpCompareSwap: protocol.CanAtomic, verbs.OpAtomicWrite: protocol.CanAtomicWrite,
	verbs.OpFlush: protocol.CanFlush, verbs.OpBind: protocol.HasWindows, verbs.OpInvalidate: protocol.HasWindows,
}

func (qp *QP) needsToPost(w *Work) {
	t := qp.t
	if ability, known := abilityToPost[w.Op]; known {
		t.Needs(ability)
	}
	empty := w.Local.Len()+len(w.More)+len(w.Inline) == 0
	t.needsIf(empty && (w.Op == verbs.OpWrite || w.Op == verbs.OpRead), protocol.HasEmptyRDMA)
	t.needsIf(qp.transport == wire.RC && !qp.oneWay, protocol.HasAcks)
	t.needsIf(w.HasImm || w.Imm != 0, protocol.HasImmediate)
	t.needsIf(w.Op == verbs.OpSend && w.Invalidate != 0, protocol.CanInvalidate)
	t.needsIf(len(w.Inline) > 0, protocol.HasInline)
	t.needsIf(w.Fenced, protocol.CanFence)
	t.needsIf(w.Solicited, protocol.HasSolicited)
}

// needsRoomFor checks a request that has just been added to the case's.
func (t *T) needsRoomFor(p *Posted) {
	info := &t.target.info
	if info.MaxSpans > 0 && len(p.spans) > info.MaxSpans {
		t.Skipf("the case needs %d spans in one request, and the device takes %d", len(p.spans), info.MaxSpans)
	}
	queued := 0
	for _, other := range t.posted {
		if !other.finished && other.qp == p.qp && (other.op == verbs.OpRecv) == (p.op == verbs.OpRecv) {
			queued++
		}
	}
	if info.MaxQueueDepth > 0 && queued > info.MaxQueueDepth {
		t.Skipf("the case needs more requests in one queue than the device's %d", info.MaxQueueDepth)
	}
}
