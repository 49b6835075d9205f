package roce

import (
	"cmp"
	"fmt"
	"math/bits"
	"syscall"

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
	err := qp.checkTransition(&a, mask)
	if err == nil {
		err = qp.checkValues(&next, mask)
	}
	if err != nil {
		return fmt.Errorf("modify QP %d to %v: %w", qp.number, a.State, err)
	}
	qp.attr = next
	qp.apply(mask)
	qp.enter(a.State, mask)
	return nil
}

func (qp *QP) checkTransition(a *QPAttr, mask AttrMask) error {
	switch from := qp.attr.State; {
	case qp.closed:
		return refusal.Invalid("the QP is closed")
	case a.State == StateReset || a.State == StateError:
	case qp.device.failure != "":
		return refusal.New(syscall.EIO, "%s", qp.device.failure)
	case from == StateError:
		return refusal.Invalid("it is in ERR, which only RESET leaves (%s)", qp.why)
	}
	return a.Check(qp.config.Transport, qp.attr.State, mask)
}

// Check says whether the specification lets a QP go from a state to a.State with the
// attributes in the mask. It knows no device, and so none of a device's limits.
func (a *QPAttr) Check(t wire.Transport, from State, mask AttrMask) error {
	required, optional, ok := transition(t, from, a.State)
	switch extra := mask &^ (required | optional); {
	case !ok && from == StateError:
		return refusal.Invalid("it is in ERR, which only RESET leaves")
	case !ok:
		return refusal.Invalid("there is no such transition from %v: the usual order is RESET, INIT, RTR, RTS", from)
	case required&^mask != 0:
		return refusal.Invalid("%v needs %v too", t, required&^mask)
	case extra&^attrsOf(t) != 0:
		return refusal.Invalid("%v does not take %v: leave that out", t, extra&^attrsOf(t))
	case extra != 0:
		return refusal.Invalid("the transition from %v does not take %v: leave that out", from, extra)
	case mask&AttrCurrentState != 0 && a.CurrentState != from:
		return refusal.Invalid("CUR_STATE says %v, but the QP is in %v", a.CurrentState, from)
	}
	var selected QPAttr
	selected.copy(a, mask)
	return selected.checkRanges(mask)
}

func (a *QPAttr) checkRanges(mask AttrMask) error {
	switch {
	case a.Path.Dst.IsMulticast():
		return refusal.Invalid("%v is a multicast address, which only UD can send to", a.Path.Dst)
	case mask&AttrMTU != 0 && (a.MTU < wire.MinMTU || a.MTU > wire.MaxMTU || bits.OnesCount(uint(a.MTU)) != 1):
		return refusal.Invalid("PATH_MTU is %d: it must be 256, 512, 1024, 2048 or 4096", a.MTU)
	case a.DestQPN > wire.MulticastQPN:
		return refusal.Invalid("DEST_QPN is %#x: a QP number has 24 bits", a.DestQPN)
	}
	return cmp.Or(
		refusal.InRange("TIMEOUT", int(a.Timeout), 0, 31),
		refusal.InRange("RETRY_CNT", int(a.RetryCount), 0, 7),
		refusal.InRange("RNR_RETRY", int(a.RNRRetry), 0, 7),
		refusal.InRange("MIN_RNR_TIMER", int(a.MinRNRTimer), 0, 31),
	)
}

// checkValues holds the attributes that the QP would have against the device, and completes their path.
func (qp *QP) checkValues(a *QPAttr, mask AttrMask) (err error) {
	d := qp.device
	if mask&AttrPath != 0 {
		if a.Path, err = d.Route(a.Path); err != nil {
			return err
		}
	}
	switch {
	case mask&attrAltPath != 0:
		return refusal.New(syscall.EOPNOTSUPP, "ALT_PATH is not supported: the device has one port")
	case a.MTU > d.mtu:
		return refusal.Invalid("PATH_MTU is %d, but the link's MTU of %d carries at most %d: lower the one or raise the other",
			a.MTU, d.config.Link.MTU, d.mtu)
	case mask&AttrPort != 0 && a.Port != 1:
		return refusal.Invalid("PORT is %d: the device has only port 1", a.Port)
	case a.PKeyIndex != 0:
		return refusal.Invalid("PKEY_INDEX is %d: RoCE has only index 0", a.PKeyIndex)
	}
	return cmp.Or(
		refusal.InRange("MAX_QP_RD_ATOMIC", int(a.ReadDepth), 0, MaxReadDepth),
		refusal.InRange("MAX_DEST_RD_ATOMIC", int(a.PeerReadDepth), 0, MaxReadDepth),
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
	if mask&AttrPath != 0 {
		qp.ip = qp.device.header(&a.Path, qp.number, a.DestQPN)
		if qp.ip.TrafficClass&wire.ECNCongested == 0 {
			qp.ip.TrafficClass |= wire.ECNCapable
		}
		if expect := qp.device.config.Expect; expect != nil && !qp.device.Owns(qp.ip.Dst) {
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
