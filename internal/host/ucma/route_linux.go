package ucma

import (
	"encoding/binary"
	"slices"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/wire"
)

const devicePort = 1

func (c *call) queryRoute(in *idQuery) error {
	return c.with(in.ID, func(id *id) error {
		out := queryRouteResponse{Src: devfile.NewSockaddr(id.LocalAddr()), Dst: devfile.NewSockaddr(id.RemoteAddr())}
		path := id.Path()
		if path.Local.IsValid() { // the ID is tied to the device
			binary.BigEndian.PutUint64(out.GUID[:], c.s.GUID)
			out.Port = devicePort
			out.Route[0] = pathRecord{DGID: path.Remote.As16(), SGID: path.Local.As16(), PKey: wire.DefaultPKey}
		}
		if path.MTU != 0 {
			const exactly, rate, lifeTime = 2, 3, 16 // 10 Gbit/s, and half the usual ACK timeout
			r := &out.Route[0]
			binary.BigEndian.PutUint32(r.FlowLabel[:], path.FlowLabel)
			r.HopLimit, r.TrafficClass, r.MTU, r.Rate, r.LifeTime = path.HopLimit, path.TrafficClass, uint32(size.MTUCode(path.MTU)), rate, lifeTime
			r.MTUSelector, r.RateSelector, r.LifeTimeSelector = exactly, exactly, exactly
			out.Paths, r.Paths, r.Reversible = 1, 1, 1
		}
		return respond(c, in.Response, out)
	})
}

func (s *Service) ahAttr(path cm.Path) ahAttr {
	if !path.Remote.IsValid() {
		return ahAttr{}
	}
	return ahAttr{
		DGID: path.Remote.As16(), GIDIndex: uint8(slices.Index(s.GIDs, path.Local)), Global: true, Port: devicePort,
		FlowLabel: path.FlowLabel, HopLimit: path.HopLimit, TrafficClass: path.TrafficClass,
	}
}

// initQPAttr gives the attributes that take the ID's QP to the state in.Value.
func (c *call) initQPAttr(in *idQuery) error {
	return c.with(in.ID, func(id *id) (err error) {
		var out qpAttr
		switch {
		case !id.Path().Local.IsValid():
			return refusal.Invalid("the ID has no device yet: bind it or resolve an address")
		case in.Value == stateInit || id.Transport() == wire.UD:
			out = id.initAttr()
		case in.Value == stateRTR:
			out, err = id.rtrAttr()
		case in.Value == stateRTS:
			out, err = id.rtsAttr()
		default:
			err = refusal.Invalid("the CM has attributes for INIT, RTR and RTS, not for state %d", in.Value)
		}
		if err != nil {
			return err
		}
		out.Mask, out.State, out.Port = out.Mask|attrState, in.Value, devicePort
		return respond(c, in.Response, out)
	})
}

func (id *id) initAttr() qpAttr {
	a := id.InitAttr()
	if id.Transport() == wire.UD {
		return qpAttr{Mask: attrPKeyIndex | attrPort | attrQKey, QKey: a.QKey}
	}
	out := qpAttr{Mask: attrPKeyIndex | attrPort | attrAccess}
	if a.RemoteWrite {
		out.Access |= accessRemoteWrite
	}
	if a.RemoteRead {
		out.Access |= accessRemoteRead | accessRemoteAtomic
	}
	return out
}

func (id *id) rtrAttr() (qpAttr, error) {
	a, err := id.RTRAttr()
	out := qpAttr{
		Mask: attrPath | attrMTU | attrDestQPN | attrRecvPSN,
		AH:   id.ch.s.ahAttr(a.Path), MTU: uint32(size.MTUCode(a.Path.MTU)), DestQPN: a.DestQPN, RecvPSN: uint32(a.RecvPSN),
	}
	if id.Transport() == wire.RC {
		// The RNR timer stays 0, which is 655 ms. Programs with few RNR retries count on that.
		out.Mask |= attrResponderResources | attrMinRNRTimer
		out.ResponderResources = a.ResponderResources
	}
	return out, err
}

func (id *id) rtsAttr() (qpAttr, error) {
	a, err := id.RTSAttr()
	out := qpAttr{Mask: attrSendPSN, SendPSN: uint32(a.SendPSN)}
	if id.Transport() == wire.RC {
		out.Mask |= attrAckTimeout | attrRetry | attrRNRRetry | attrInitiatorDepth
		out.AckTimeout, out.Retry, out.RNRRetry, out.InitiatorDepth = a.AckTimeout, a.Retry, a.RNRRetry, a.InitiatorDepth
	}
	return out, err
}
