package uverbs

import (
	"encoding/binary"
	"iter"
	"maps"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// fit lowers a profile's limits to what the shim's page can name. Without a profile, the largest
// queues are those that fill their rings.
func fit(p *profile.Profile) *profile.Profile {
	if p == nil {
		p = profile.Default()
		for _, f := range []profile.Figure{profile.QueueDepth, profile.SRQDepth, profile.CQSize} {
			p = p.Capped(f, p.Get(f)-1)
		}
	}
	return p.Capped(profile.QPs, shim.Handles-1).Capped(profile.CQs, shim.Handles-1)
}

// room refuses one more object, given how many each holder has. A profile's limit is for all holders
// together, as on an adapter. Without a profile, each holder may reach the limit.
func room[T any](p *profile.Profile, limit profile.Figure, objects string, own T, all iter.Seq[T], count func(T) int) error {
	if p.Name() == "" {
		return p.Room(limit, objects, count(own))
	}
	total := 0
	for holder := range all {
		total += count(holder)
	}
	return p.Room(limit, objects, total)
}

func (x *Context) room(limit profile.Figure, objects string, count func(*Context) int) error {
	return room(x.device.profile, limit, objects, x, maps.Values(x.device.contexts), count)
}

// flagIf returns flags if the profile has a feature, and otherwise none.
func (d *Device) flagIf(f profile.Figure, flags uint64) uint64 {
	if d.profile.Has(f) {
		return flags
	}
	return 0
}

// capabilities returns what the device can do, in the flags of ibv_device_attr_ex.
func (d *Device) capabilities() uint64 {
	const (
		counters     = 1<<1 | 1<<2 // of bad P_Keys and Q_Keys
		currentState = 1 << 7
		portEvents   = 1 << 10
		systemGUID   = 1 << 11
		rnrNak       = 1 << 12
		resizeSRQ    = 1 << 13
		windows      = 1<<17 | 1<<24 // type 1 and type 2B
		invalidate   = 1 << 21
		flush        = 1<<38 | 1<<39
		atomicWrite  = 1 << 40
	)
	return counters | currentState | portEvents | systemGUID | rnrNak | invalidate | d.flagIf(profile.SRQResize, resizeSRQ) |
		d.flagIf(profile.Windows, windows) | d.flagIf(profile.Flush, flush) | d.flagIf(profile.AtomicWrite, atomicWrite)
}

// packVersion puts the first three parts of a version where the provider looks for them.
func packVersion(version string) (packed uint64) {
	for _, part := range strings.Split(version+".0.0", ".")[:3] {
		n, _ := strconv.ParseUint(part, 10, 16) // the largest, if it is too large
		packed = packed<<16 | n
	}
	return packed
}

func (c *call) queryDevice(_ *uint64, out *deviceAttr) error {
	const atomicsWithinDevice, ackDelay = 1, 15
	d, p := c.device, c.device.profile
	get := func(f profile.Figure) uint32 { return uint32(p.Get(f)) }
	*out = deviceAttr{
		Firmware: packVersion(p.Firmware()), Vendor: get(profile.Vendor), Part: get(profile.Part), Hardware: get(profile.Hardware),
		MaxMRSize: p.Get(profile.RegionSize), PageSizes: -uint64(os.Getpagesize()), AckDelay: ackDelay, MaxPKeys: 1, Ports: 1,
		Flags: uint32(d.capabilities()), AtomicCap: uint32(d.flagIf(profile.Atomics, atomicsWithinDevice)),
		MaxQP: get(profile.QPs), MaxQPWR: get(profile.QueueDepth), MaxSGE: get(profile.Spans), MaxSGERead: get(profile.ReadSpans),
		MaxCQ: get(profile.CQs), MaxCQE: get(profile.CQSize),
		MaxMR: get(profile.Regions), MaxMW: get(profile.Windows), MaxPD: get(profile.PDs), MaxAH: get(profile.AHs),
		MaxQPReads: get(profile.PeerReadDepth), MaxQPInitReads: get(profile.ReadDepth), MaxReads: get(profile.PeerReadDepth) * get(profile.QPs),
		MaxGroups: get(profile.Groups), MaxGroupQPs: get(profile.GroupQPs), MaxTotalGroupQPs: get(profile.Groups) * get(profile.GroupQPs),
		MaxSRQ: get(profile.SRQs), MaxSRQWR: get(profile.SRQDepth), MaxSRQSGE: get(profile.SRQSpans),
	}
	binary.BigEndian.PutUint64(out.NodeGUID[:], d.nic.GUID())
	out.SystemGUID = out.NodeGUID
	return nil
}

func (c *call) queryDeviceEx(_ *uint64, out *deviceAttrEx) error {
	const (
		onDemand, implicit                       = 1, 2
		send, recv, write, read, atomic, srqRecv = 1, 2, 4, 8, 16, 32
		flush, atomicWrite                       = 64, 128
	)
	d := c.device
	*out = deviceAttrEx{
		Length: uint32(min(binary.Size(out), c.response.size)), Flags: d.capabilities(),
		TimestampMask: d.flagIf(profile.Timestamps, math.MaxUint64), ClockKHz: d.flagIf(profile.Timestamps, clockKHz),
	}
	if d.profile.Has(profile.OnDemand) {
		datagrams := send | recv | d.flagIf(profile.SRQs, srqRecv)
		reliable := read | d.flagIf(profile.Atomics, atomic) | d.flagIf(profile.Flush, flush) | d.flagIf(profile.AtomicWrite, atomicWrite)
		out.ODP, out.ODPUD = onDemand|implicit, uint32(datagrams)
		out.ODPUC, out.ODPRC = uint32(d.flagIf(profile.UC, datagrams|write)), uint32(datagrams|write|reliable)
	}
	return c.queryDevice(nil, &out.Base)
}

const portFlags = 1<<16 | 1<<26 // a CM, and GIDs that are IP addresses

func (c *call) queryPort(in *queryPort, out *portAttr) error {
	const down, active, disabled, linkUp, ethernet, needsGRH = 1, 4, 3, 5, 2, 1
	if in.Port != devicePort {
		return refusal.Invalid("query port %d: the device has only port 1", in.Port)
	}
	n, p := c.device.nic, c.device.profile
	counters := n.Engine().Counters()
	*out = portAttr{
		State: active, PhysicalState: linkUp, LinkLayer: ethernet, Flags: portFlags, MoreFlags: needsGRH,
		MaxMessage: uint32(p.Get(profile.MessageSize)), MaxMTU: size.MTUCode(wire.MaxMTU), MTU: size.MTUCode(n.Engine().MTU()),
		GIDs: uint32(c.device.gidSlots()), PKeys: 1, VLs: 1, Width: uint8(p.Get(profile.Width)), Speed: uint8(p.Get(profile.Speed)),
		BadPKeys: uint32(counters.Get(roce.DropBadPKey)), BadQKeys: uint32(counters.Get(roce.DropBadQKey)),
	}
	if !n.PortUp() {
		out.State, out.PhysicalState = down, disabled
	}
	return nil
}
