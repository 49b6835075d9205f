package roce

import (
	"cmp"
	"fmt"
	"math/bits"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// Query returns the QP's attributes.
func (qp *QP) Query() QPAttr {
	a := qp.attr
	a.CurrentState = a.State
	a.SendPSN, a.RecvPSN = psnOf(qp.requester.high), psnOf(qp.responder.expected)
	return a
}

// Modify sets the attributes in the mask: all of them, or none if it fails.
// A mask without [AttrState] asks for the transition from the present state to itself.
func (qp *QP) Modify(a QPAttr, mask AttrMask) error {
	qp.device.catchUp()
	from := qp.attr.State
	if mask&AttrState == 0 {
		a.State = from
	}
	next := qp.attr
	next.copy(&a, mask)
	doubts, err := qp.check(&a, &next, mask)
	if err != nil {
		return fmt.Errorf("modify QP %#06x to %v: %w", qp.number, a.State, err)
	}
	for _, d := range doubts {
		qp.explain(fmt.Sprintf("took a value that is probably a mistake: %v; %s", d.fault, d.effect))
	}
	qp.attr = next
	qp.apply(mask)
	qp.enter(a.State, mask)
	return nil
}

// check judges a modification, given the attributes that the QP would have after it. It
// completes the path in next, and returns the doubtful values that the QP tolerates.
func (qp *QP) check(a, next *QPAttr, mask AttrMask) (doubts []doubt, err error) {
	d, from := qp.device, qp.attr.State
	switch {
	case qp.closed:
		return nil, refusal.Invalid("the QP is closed")
	case a.State == StateReset || a.State == StateError:
	case d.failure != "":
		return nil, refusal.New(syscall.EIO, "%s", d.failure)
	case from == StateError:
		return nil, refusal.Invalid("it is in ERR, which only RESET leaves (%s)", qp.why)
	}
	if doubts, err = a.review(qp.config.Transport, from, mask); err != nil {
		return nil, err
	}
	doubts = append(doubts, d.doubts(a, mask)...)
	for _, found := range doubts {
		if !qp.extras.Lenient || found.effect == refused {
			return nil, found.fault
		}
	}
	if a.State == StateSQD && d.model.NoSQD {
		return nil, refusal.Invalid("%s has no SQD", d.model.Name)
	}
	return doubts, d.checkValues(next, mask)
}

// Check says whether the specification lets a QP go from a state to a.State with the
// attributes in the mask. It knows no device, and so none of a device's limits.
func (a *QPAttr) Check(t wire.Transport, from State, mask AttrMask) error {
	doubts, err := a.review(t, from, mask)
	if len(doubts) > 0 {
		return doubts[0].fault
	}
	return err
}

// review is Check, but keeps apart what Linux would let pass.
func (a *QPAttr) review(t wire.Transport, from State, mask AttrMask) ([]doubt, error) {
	required, optional, ok := transition(t, from, a.State)
	switch extra := mask &^ (required | optional); {
	case !ok && from == StateError:
		return nil, refusal.Invalid("it is in ERR, which only RESET leaves")
	case !ok:
		return nil, refusal.Invalid("there is no such transition from %v: the usual order is RESET, INIT, RTR, RTS", from)
	case required&^mask != 0:
		return nil, refusal.Invalid("%v needs %v too", t, required&^mask)
	case extra&^attrsOf(t) != 0:
		return nil, refusal.Invalid("%v does not take %v: leave that out", t, extra&^attrsOf(t))
	case extra != 0:
		return nil, refusal.Invalid("the transition from %v does not take %v: leave that out", from, extra)
	case mask&AttrCurrentState != 0 && a.CurrentState != from && (!from.hasSent() || !a.CurrentState.hasSent()):
		return nil, wrongCurrentState(a.CurrentState, from)
	case mask&AttrMTU != 0 && (a.MTU < wire.MinMTU || a.MTU > wire.MaxMTU || bits.OnesCount(uint(a.MTU)) != 1):
		return nil, refusal.Invalid("PATH_MTU is %d: it must be 256, 512, 1024, 2048 or 4096", a.MTU)
	case mask&AttrTimeout != 0 && a.Timeout > maxTimerCode:
		return nil, refusal.InRange("TIMEOUT", int(a.Timeout), 0, maxTimerCode)
	}
	return a.doubts(from, mask), nil
}

// hasSent reports whether a QP in the state has reached RTS and has not failed as a whole.
func (s State) hasSent() bool { return s >= StateRTS && s < StateError }

// checkValues holds the attributes that the QP would have against the device, and completes their path.
func (d *Device) checkValues(a *QPAttr, mask AttrMask) (err error) {
	if mask&AttrPath != 0 {
		if a.Path, err = d.Route(a.Path); err != nil {
			return err
		}
	}
	switch {
	case mask&attrAltPath != 0:
		return refusal.Invalid("ALT_PATH is not supported: RoCE has no alternate paths")
	case mask&AttrPort != 0 && a.Port != 1:
		return refusal.Invalid("PORT is %d: the device has only port 1", a.Port)
	}
	return cmp.Or(
		d.model.AtMost("MAX_QP_RD_ATOMIC", int(a.ReadDepth), d.model.ReadDepth),
		d.model.AtMost("MAX_DEST_RD_ATOMIC", int(a.PeerReadDepth), d.model.PeerReadDepth),
	)
}

func copyIf[T any](selected AttrMask, to *T, from T) {
	if selected != 0 {
		*to = from
	}
}

// copy takes the selected attributes, but for the state.
func (a *QPAttr) copy(from *QPAttr, mask AttrMask) {
	copyIf(mask&AttrNotifyDrained, &a.NotifyDrained, from.NotifyDrained)
	copyIf(mask&AttrAccess, &a.Access, from.Access)
	copyIf(mask&AttrPKeyIndex, &a.PKeyIndex, from.PKeyIndex)
	copyIf(mask&AttrPort, &a.Port, from.Port)
	copyIf(mask&AttrQKey, &a.QKey, from.QKey)
	copyIf(mask&AttrPath, &a.Path, from.Path)
	copyIf(mask&AttrMTU, &a.MTU, from.MTU)
	copyIf(mask&AttrDestQPN, &a.DestQPN, from.DestQPN)
	copyIf(mask&AttrSendPSN, &a.SendPSN, from.SendPSN)
	copyIf(mask&AttrRecvPSN, &a.RecvPSN, from.RecvPSN)
	copyIf(mask&AttrTimeout, &a.Timeout, from.Timeout)
	copyIf(mask&AttrRetryCount, &a.RetryCount, from.RetryCount)
	copyIf(mask&AttrRNRRetry, &a.RNRRetry, from.RNRRetry)
	copyIf(mask&AttrMinRNRTimer, &a.MinRNRTimer, from.MinRNRTimer)
	copyIf(mask&AttrReadDepth, &a.ReadDepth, from.ReadDepth)
	copyIf(mask&AttrPeerReadDepth, &a.PeerReadDepth, from.PeerReadDepth)
}

// apply passes new attributes on to the state that follows from them.
func (qp *QP) apply(mask AttrMask) {
	a := &qp.attr
	if qp.config.Transport == wire.UD {
		a.MTU = qp.device.mtu
	}
	a.DestQPN &= wire.MulticastQPN
	if qp.device.model.NarrowRetryCounts {
		a.RetryCount, a.RNRRetry = a.RetryCount&maxRetries, a.RNRRetry&maxRetries
	}
	if mask&AttrPath != 0 {
		qp.ip = qp.device.header(&a.Path, qp.number, a.DestQPN)
		if qp.ip.TrafficClass&wire.ECNCongested == 0 {
			qp.ip.TrafficClass |= wire.ECNCapable
		}
		if expect := inside.Of(&qp.device.config).Expect; expect != nil && !qp.device.Owns(qp.ip.Dst) {
			expect(qp.ip.Src, qp.ip.Dst)
		}
	}
	if mask&AttrRecvPSN != 0 {
		qp.responder.expected = firstSeq(a.RecvPSN)
	}
	if mask&AttrSendPSN != 0 {
		qp.requester.start(a.SendPSN)
	}
}
