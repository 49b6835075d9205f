package ucma

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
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

func (s *Service) ahAttr(path roce.Path) ahAttr {
	if !path.Dst.IsValid() {
		return ahAttr{}
	}
	return ahAttr{
		DGID: path.Dst.As16(), GIDIndex: uint8(slices.Index(s.GIDs, path.Src)), Global: true, Port: devicePort,
		FlowLabel: path.FlowLabel, HopLimit: path.HopLimit, TrafficClass: path.TrafficClass,
	}
}

// initQPAttr gives the attributes that take the ID's QP to the state in.Value.
func (c *call) initQPAttr(in *idQuery) error {
	return c.with(in.ID, func(id *id) error {
		if !id.Path().Local.IsValid() {
			return refusal.Invalid("the ID has no device yet: bind it or resolve an address")
		}
		a, mask, err := id.QPAttr(roce.State(min(in.Value, math.MaxUint8)))
		if err != nil {
			return err
		}
		return respond(c, in.Response, qpAttr{
			Mask: uint32(mask), State: in.Value, Port: a.Port, QKey: a.QKey, Access: uint32(a.Access),
			AH: c.s.ahAttr(a.Path), MTU: uint32(size.MTUCode(a.MTU)), DestQPN: a.DestQPN, RecvPSN: uint32(a.RecvPSN), SendPSN: uint32(a.SendPSN),
			AckTimeout: a.Timeout, Retry: a.RetryCount, RNRRetry: a.RNRRetry, InitiatorDepth: a.ReadDepth, ResponderResources: a.PeerReadDepth,
		})
	})
}
