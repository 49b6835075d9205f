package conformance

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// rehearse skips a case that the understudy skips, or that would break the QP for good.
func (s *static) rehearse(t *T, c Case) {
	if s.understudy == nil {
		var err error
		if s.understudy, err = s.newUnderstudy(); err != nil {
			t.abort(fmt.Errorf("cannot emulate the QP: %w", err))
		}
	}
	if err := s.understudy.configure(&Options{Without: t.target.options.Without}); err != nil {
		t.abort(err)
	}
	rehearsal := s.understudy.newT(t.ctx, c)
	switch result, err := rehearsal.run(c); {
	case err != nil:
		t.abort(fmt.Errorf("in its rehearsal: %w", err))
	case result.Verdict == Skip:
		t.Skipf("%s", result.Message)
	case s.Reset == nil && (rehearsal.refused || rehearsal.risky):
		t.Skipf("the case can break the QP, so it needs --reset")
	}
}

// newUnderstudy returns a static target for an emulated QP that is like this one.
func (s *static) newUnderstudy() (*Target, error) {
	own, peer, err := emulate(nil)
	if err != nil {
		return nil, err
	}
	like := s.StaticQP
	like.Length = min(s.Length, (headMTUs+tailMTUs+1)*wire.MaxMTU)
	like.Addr = own.Info().Addrs[0]
	if err := like.hold(own.Device, peer.Info().Addrs[0]); err != nil {
		return nil, errors.Join(err, own.Close(), peer.Close())
	}
	target, err := Static(like, peer)
	if err != nil {
		return nil, errors.Join(err, own.Close())
	}
	u := target.static
	u.isStandIn, u.probed, u.noRead = true, true, s.noRead
	u.bigEndian = binary.NativeEndian.Uint16([]byte{0, 1}) == 1
	target.own, target.info = own, u.Info()
	return target, nil
}

// hold makes the QP and the region on a device, and sets QPN, Region and Reset to suit.
func (qp *StaticQP) hold(device *verbs.Device, peer netip.Addr) error {
	pd, err := device.AllocPD()
	if err != nil {
		return err
	}
	cq, err := device.CreateCQ(1)
	if err != nil {
		return err
	}
	mr, err := pd.Register(make([]byte, qp.Length), FullAccess)
	if err != nil {
		return err
	}
	held, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq})
	if err != nil {
		return err
	}
	attr := verbs.QPAttr{
		Access: FullAccess &^ verbs.LocalWrite, Path: verbs.Path{Dst: peer}, MTU: cmp.Or(qp.MTU, MTU), DestQPN: qp.RemoteQPN, RecvPSN: qp.PSN,
		PeerReadDepth: uint8(min(cmp.Or(qp.ReadDepth, 1), device.Info().MaxReadDepth)),
	}
	qp.QPN, qp.Region = held.Number(), mr.Remote(0)
	qp.Reset = func(context.Context) error {
		err := held.SetState(verbs.StateReset)
		for i, state := range []verbs.State{verbs.StateInit, verbs.StateRTR} {
			attr.State = state
			err = errors.Join(err, held.Modify(attr, masks[wire.RC][i]|verbs.AttrState))
		}
		return err
	}
	return qp.Reset(context.Background())
}
