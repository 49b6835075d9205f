package ucma

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

const (
	devicePort = 1
	exactly    = 2 // the selector of a path's MTU, rate and lifetime
)

// addresses returns the ID's two ends. As on Linux, binding gives the destination a family.
func (id *id) addresses() (src, dst devfile.Sockaddr) {
	src, dst = devfile.NewSockaddr(id.LocalAddr()), devfile.NewSockaddr(id.RemoteAddr())
	if !id.RemoteAddr().IsValid() {
		binary.NativeEndian.PutUint16(dst[:], src.Family())
	}
	return src, dst
}

// place says which device an ID is tied to, if any.
func (id *id) place() (guid [8]byte, index uint32, port uint8) {
	if d := id.ch.s.device(id.Device()); d.NIC != nil {
		binary.BigEndian.PutUint64(guid[:], d.NIC.GUID())
		return guid, d.Index, devicePort
	}
	return guid, 0, 0
}

// lifeTime returns the code of a packet's lifetime, which is half the ACK timeout.
func (id *id) lifeTime() uint8 {
	const usualAckTimeout = 17
	return cmp.Or(id.Options.AckTimeout, usualAckTimeout) - 1
}

func (c *call) queryRoute(in *idQuery) error {
	return c.with(in.ID, func(id *id) error {
		var out queryRouteResponse
		out.Src, out.Dst = id.addresses()
		out.GUID, out.Index, out.Port = id.place()
		path := id.Path()
		if id.Device() != nil {
			out.Route[0] = pathRecord{DGID: path.Remote.As16(), SGID: path.Local.As16(), PKey: wire.DefaultPKey}
		}
		if path.MTU != 0 {
			r := &out.Route[0]
			binary.BigEndian.PutUint32(r.FlowLabel[:], path.FlowLabel)
			r.HopLimit, r.TrafficClass, r.MTU, r.LifeTime = path.HopLimit, path.TrafficClass, uint32(size.MTUCode(path.MTU)), id.lifeTime()
			r.MTUSelector, r.RateSelector, r.LifeTimeSelector = exactly, exactly, exactly
			out.Paths, r.Paths, r.Reversible = 1, 1, 1
		}
		return respond(c, in.Response, out)
	})
}

// query gives the parts of queryRoute's answer one at a time.
func (c *call) query(in *idQuery) error {
	const addresses, paths, gids = 0, 1, 2
	return c.with(in.ID, func(id *id) error {
		switch in.Value {
		case addresses, gids:
			return c.queryAddr(id, in.Response, in.Value == gids || id.native)
		case paths:
			return c.queryPath(id, in.Response)
		}
		return refusal.New(syscall.ENOSYS, "there is no query %d", in.Value)
	})
}

func (c *call) queryAddr(id *id, at uint64, asGIDs bool) error {
	var out queryAddrResponse
	if err := c.needRoom(binary.Size(out) - indexSize); err != nil {
		return err
	}
	if out.GUID, out.Index, out.Port = id.place(); out.Port != 0 {
		out.PKey = wire.DefaultPKey
	}
	if asGIDs {
		encode := func(to *storage, gid netip.Addr, port uint16) {
			addr := sockaddrIB{Family: unix.AF_IB, PKey: out.PKey, GID: gid.As16()}
			binary.BigEndian.PutUint64(addr.Service[:], uint64(id.Space().Service(port)))
			copy(to[:], devfile.Encode(addr))
		}
		encode(&out.Src, id.Path().Local, id.LocalAddr().Port())
		encode(&out.Dst, id.Path().Remote, id.RemoteAddr().Port())
	} else {
		*out.Src.ip(), *out.Dst.ip() = id.addresses()
	}
	out.SrcSize, out.DstSize = out.Src.size(), out.Dst.size()
	return respond(c, at, out)
}

func (c *call) queryPath(id *id, at uint64) error {
	var out queryPathResponse
	if err := c.needRoom(binary.Size(out) - binary.Size(out.Path)); err != nil {
		return err
	}
	if path := id.Path(); path.MTU != 0 {
		const reversible, selector = 0x80, exactly << 6
		out.Paths, out.Path = 1, pathData{
			Flags: pathBothWays, DGID: path.Remote.As16(), SGID: path.Local.As16(), TrafficClass: path.TrafficClass,
			Paths: reversible | 1, PKey: wire.DefaultPKey,
			MTU: selector | size.MTUCode(path.MTU), Rate: selector, LifeTime: selector | id.lifeTime(),
		}
		binary.BigEndian.PutUint32(out.Path.FlowAndHops[:], path.FlowLabel<<8|uint32(path.HopLimit))
	}
	return respond(c, at, out)
}

func (id *id) ahAttr(path roce.Path) ahAttr {
	if !path.Dst.IsValid() {
		return ahAttr{}
	}
	gids := id.ch.s.device(id.Device()).GIDs
	return ahAttr{
		DGID: path.Dst.As16(), GIDIndex: uint8(slices.Index(gids, path.Src)), Global: true, Port: devicePort,
		FlowLabel: path.FlowLabel, HopLimit: path.HopLimit, TrafficClass: path.TrafficClass,
	}
}

// initQPAttr gives the attributes that take the ID's QP to the state in.Value.
func (c *call) initQPAttr(in *idQuery) error {
	if in.Value > uint32(roce.StateError) {
		return refusal.Invalid("there is no QP state %d", in.Value)
	}
	return c.with(in.ID, func(id *id) error {
		if id.Device() == nil {
			return refusal.Invalid("the ID has no device yet: bind it or resolve an address")
		}
		a, mask, err := id.QPAttr(roce.State(in.Value))
		if err != nil {
			return err
		}
		return respond(c, in.Response, qpAttr{
			Mask: uint32(mask), State: in.Value, Port: a.Port, QKey: a.QKey, Access: uint32(a.Access),
			AH: id.ahAttr(a.Path), MTU: uint32(size.MTUCode(a.MTU)), DestQPN: a.DestQPN, RecvPSN: uint32(a.RecvPSN), SendPSN: uint32(a.SendPSN),
			AckTimeout: a.Timeout, Retry: a.RetryCount, RNRRetry: a.RNRRetry, InitiatorDepth: a.ReadDepth, ResponderResources: a.PeerReadDepth,
		})
	})
}
