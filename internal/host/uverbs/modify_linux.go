package uverbs

import (
	"fmt"
	"math/bits"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

const (
	attrMigration = 1 << 18
	attrsStandard = 1<<21 - 1
)

func (c *call) modifyQP(in *modifyQP, _ *none) error {
	if in.Mask&^attrsStandard != 0 {
		return refusal.New(syscall.EOPNOTSUPP, "modify QP: the device has none of the attributes %#x", in.Mask&^attrsStandard)
	}
	if roce.AttrMask(in.Mask)&roce.AttrPath != 0 {
		if err := c.seek(&in.Path); err != nil {
			return devfile.Doing("modify QP", err)
		}
	}
	qp, err := c.findQP(in.Handle)
	if err != nil {
		return err
	}
	mask := roce.AttrMask(in.Mask)
	attr, err := qp.readAttr(in)
	if err != nil {
		return fmt.Errorf("modify QP %#06x to %v: %w", qp.Number(), attr.State, err)
	}
	const privileged = 1 << 31
	if mask&roce.AttrQKey != 0 && attr.QKey&privileged != 0 && c.device.profile.Has(profile.PrivilegedQKeys) && !c.caller.Rights().NetRaw {
		return refusal.New(syscall.EPERM, "modify QP %#06x to %v: Linux allows a Q_Key with its top bit set (%#x) only with CAP_NET_RAW",
			qp.Number(), attr.State, attr.QKey)
	}
	c.page.inspector.changingQP(qp)
	if err := qp.Modify(attr, mask); err != nil {
		return err
	}
	c.page.inspector.modifiedQP(c, qp, &attr, mask)
	if mask&roce.AttrMTU != 0 && in.Attr.MTU == 0 {
		c.explain(fmt.Sprintf("QP %#06x took a value that is probably a mistake: %s; rxe accepts 0, and the QP has the port's MTU", qp.Number(), mtuIsACode))
	}
	if unknown := attr.Access &^ accessKnown; mask&roce.AttrAccess != 0 && unknown != 0 {
		c.explain(fmt.Sprintf("QP %#06x took the unknown access flags %#x, which Linux refuses with EINVAL", qp.Number(), uint32(unknown)))
	}
	if mask&roce.AttrPath != 0 {
		qp.path = in.Path
		c.doubtGID(in.Path.GIDIndex)
	}
	if mask&attrMigration != 0 {
		qp.migration = in.Attr.Migration
	}
	if qp.State() == roce.StateReset {
		qp.path, qp.migration = qpPath{}, 0
		qp.leaveCQs(c.resetPurges())
		qp.dropSends()
	}
	qp.showState()
	qp.answerDoorbell()
	return nil
}

// Only the low byte of path_mtu gets here, so a size in bytes arrives as 0.
const mtuIsACode = "path_mtu must be one of IBV_MTU_256 to IBV_MTU_4096, which are 1 to 5 and not sizes in bytes"

// readAttr translates a command. The state is valid also with an error.
func (qp *qp) readAttr(in *modifyQP) (attr roce.QPAttr, err error) {
	d, a, mask := qp.context.device, &in.Attr, roce.AttrMask(in.Mask)
	attr = roce.QPAttr{
		State: roce.State(a.State), CurrentState: roce.State(a.CurrentState), NotifyDrained: a.Draining,
		Access: roce.Access(a.Access), PKeyIndex: a.PKeyIndex, Port: a.Port, QKey: a.QKey,
		MTU: size.MTUBytes(a.MTU), DestQPN: a.DestQPN,
		SendPSN: wire.PSN(a.SendPSN) & wire.MaxPSN, RecvPSN: wire.PSN(a.RecvPSN) & wire.MaxPSN,
		Timeout: a.AckTimeout, RetryCount: a.Retry, RNRRetry: a.RNRRetry, MinRNRTimer: a.MinRNRTimer,
		ReadDepth: a.InitiatorDepth, PeerReadDepth: a.ResponderResources,
	}
	if mask&roce.AttrState == 0 {
		attr.State = qp.State()
	}
	if a.MTU == 0 && !d.profile.Has(profile.RefusesMTU0) {
		attr.MTU = d.nic.Engine().MTU()
	}
	if mask&roce.AttrMTU != 0 && attr.MTU == 0 {
		return attr, refusal.Invalid(mtuIsACode)
	}
	if mask&roce.AttrPath != 0 {
		attr.Path, err = d.route(&in.Path)
	}
	return attr, err
}

func (c *call) queryQP(in *handleQuery, out *queryQPResponse) error {
	qp, err := c.findQP(in.Handle)
	if err != nil {
		return err
	}
	a := qp.Query()
	*out = queryQPResponse{Path: qp.path, Caps: qp.caps, SignalAll: qp.signalAll, Attr: qpAttr{
		State: uint8(a.State), CurrentState: uint8(a.State), Draining: a.Draining, Migration: qp.migration,
		Access: uint32(a.Access), PKeyIndex: a.PKeyIndex, Port: a.Port, QKey: a.QKey,
		MTU: size.MTUCode(a.MTU), DestQPN: a.DestQPN, SendPSN: uint32(a.SendPSN), RecvPSN: uint32(a.RecvPSN),
		AckTimeout: a.Timeout, Retry: a.RetryCount, RNRRetry: a.RNRRetry, MinRNRTimer: a.MinRNRTimer,
		InitiatorDepth: a.ReadDepth, ResponderResources: a.PeerReadDepth,
	}}
	if p := c.device.profile; p.Name() == "" || p.Has(profile.RoundsReadDepth) {
		out.Attr.InitiatorDepth, out.Attr.ResponderResources = powerOfTwo(a.ReadDepth), powerOfTwo(a.PeerReadDepth)
	}
	return nil
}

// powerOfTwo rounds a READ depth up, as rxe and ConnectX report it.
func powerOfTwo(depth uint8) uint8 {
	if depth == 0 || depth > 128 {
		return depth
	}
	return 1 << bits.Len8(depth-1)
}
