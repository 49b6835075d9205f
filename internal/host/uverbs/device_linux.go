package uverbs

import (
	"encoding/binary"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/internal/engine/nic"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// Config describes a [Device].
type Config struct {
	Name    string
	Number  int    // among the devices of its host, from 0
	IfIndex uint32 // of the link's interface, or 0 to ask this process's network namespace

	Faults   []string
	Seed     uint64
	Recorder wire.Recorder
	// BusyPoll keeps a program that polls an empty CQ from giving up its processor.
	BusyPoll bool
	// Explain takes a line about something that failed. It must not block.
	Explain func(line string)
}

// A Device is a NIC as stock programs see it.
type Device struct {
	config   Config
	nic      *nic.NIC
	gids     []netip.Addr
	ifIndex  uint32
	contexts map[devfile.ID]*Context
	pages    devfile.Table[Page]

	numbers   numberings
	unplugged bool
	server    server

	// Scratch space, here so that nothing is allocated for a request.
	request roce.SendRequest
	rung    []uint32
}

// Open starts a device, which then owns the link. If it fails, the link stays open.
func Open(link wire.Link, config Config) (*Device, error) {
	d := &Device{config: config, ifIndex: config.IfIndex, contexts: map[devfile.ID]*Context{}}
	n, err := nic.Open(link, nic.Config{
		Faults: config.Faults, Seed: config.Seed, Recorder: config.Recorder, Explain: config.Explain,
		OnEvent: d.broadcast, BeforeStep: d.answerDoorbells, AfterStep: d.noteWork,
	})
	if err != nil {
		return nil, err
	}
	d.nic, d.gids = n, gidTable(n.Addrs())
	if ifc, err := net.InterfaceByName(n.Link().Name); err == nil && d.ifIndex == 0 {
		d.ifIndex = uint32(ifc.Index)
	}
	return d, nil
}

// NIC returns the device's engine, with its lock.
func (d *Device) NIC() *nic.NIC { return d.nic }

// GIDs returns the addresses in the GID table.
func (d *Device) GIDs() []netip.Addr { return slices.Clone(d.gids) }

// Close destroys every context and stops the device.
func (d *Device) Close() error {
	d.nic.Lock()
	for _, x := range d.contexts {
		x.close(func() {})
	}
	d.nic.Unlock()
	return d.nic.Close()
}

// Unplug takes the device away without a word on the wire. Its programs hear that it has failed, their
// work is flushed, and they keep their contexts until they close them.
func (d *Device) Unplug() {
	d.nic.Lock()
	defer d.nic.Unlock()
	d.unplugged = true
	d.nic.Unplug()
	for page := range d.pages.All() {
		page.shared.Unplugged.Store(1)
	}
}

// Owners returns the name of the program that holds each QP. It needs the lock.
func (d *Device) Owners() map[*roce.QP]string {
	owners := map[*roce.QP]string{}
	for page := range d.pages.All() {
		for qp := range page.qps.All() {
			owners[qp.QP] = qp.context.owner
		}
	}
	return owners
}

// broadcast tells every context of an event of the port or the device.
func (d *Device) broadcast(e roce.EventKind) {
	event := asyncEvent{Kind: uint32(e)}
	if e != roce.EventDeviceFatal {
		event.Element = devicePort
	}
	for _, x := range d.contexts {
		x.send(x.events, devfile.Encode(event))
	}
}

// What the device can do, in the flags of ibv_device_attr_ex.
const (
	capCounters     = 1<<1 | 1<<2 // of bad P_Keys and Q_Keys
	capCurrentState = 1 << 7
	capPortEvents   = 1 << 10
	capSystemGUID   = 1 << 11
	capRNRNak       = 1 << 12
	capResizeSRQ    = 1 << 13
	capWindows      = 1<<17 | 1<<24 // type 1 and type 2B
	capInvalidate   = 1 << 21
	capFlush        = 1<<38 | 1<<39
	capAtomicWrite  = 1 << 40

	capabilities = capCounters | capCurrentState | capPortEvents | capSystemGUID | capRNRNak | capResizeSRQ |
		capWindows | capInvalidate | capFlush | capAtomicWrite

	vendorID = 0xffffff // as rxe's: nobody's
)

func (c *call) queryDevice(_ *uint64, out *deviceAttr) error {
	const atomicsWithinDevice, ackDelay = 1, 15
	*out = deviceAttr{
		MaxMRSize: math.MaxUint64, PageSizes: -uint64(os.Getpagesize()), Vendor: vendorID,
		Flags: capabilities & math.MaxUint32, AtomicCap: atomicsWithinDevice, AckDelay: ackDelay, MaxPKeys: 1, Ports: 1,
		MaxQP: maxQPs, MaxQPWR: maxWR, MaxSGE: roce.MaxSpans, MaxSGERead: roce.MaxSpans, MaxCQ: maxCQs, MaxCQE: maxCQE,
		MaxMR: roce.MaxKeys, MaxMW: roce.MaxKeys, MaxPD: maxObjects, MaxAH: maxObjects,
		MaxQPReads: roce.MaxReadDepth, MaxQPInitReads: roce.MaxReadDepth, MaxReads: roce.MaxReadDepth * maxQPs,
		MaxGroups: roce.MaxGroups, MaxGroupQPs: roce.MaxGroupQPs, MaxTotalGroupQPs: roce.MaxGroups * roce.MaxGroupQPs,
		MaxSRQ: maxObjects, MaxSRQWR: maxWR, MaxSRQSGE: roce.MaxSpans,
	}
	binary.BigEndian.PutUint64(out.NodeGUID[:], c.device.nic.GUID())
	out.SystemGUID = out.NodeGUID
	return nil
}

func (c *call) queryDeviceEx(_ *uint64, out *deviceAttrEx) error {
	const (
		onDemand, implicit                       = 1, 2
		send, recv, write, read, atomic, srqRecv = 1, 2, 4, 8, 16, 32
		flush, atomicWrite                       = 64, 128
		datagrams                                = send | recv | srqRecv
	)
	*out = deviceAttrEx{
		Length: uint32(min(binary.Size(out), c.response.size)), Flags: capabilities, ODP: onDemand | implicit,
		TimestampMask: math.MaxUint64, ClockKHz: clockKHz,
		ODPUD: datagrams, ODPUC: datagrams | write, ODPRC: datagrams | write | read | atomic | flush | atomicWrite,
	}
	return c.queryDevice(nil, &out.Base)
}

// The port claims four lanes of 2.5 Gbit/s, which is about what it achieves.
const (
	portFlags = 1<<16 | 1<<26 // a CM, and GIDs that are IP addresses
	portWidth = 2
	portSpeed = 1
	portRate  = "10 Gb/sec (4X SDR)"
)

func (c *call) queryPort(in *queryPort, out *portAttr) error {
	const down, active, disabled, linkUp, ethernet, needsGRH = 1, 4, 3, 5, 2, 1
	if in.Port != devicePort {
		return refusal.Invalid("query port %d: the device has only port 1", in.Port)
	}
	n := c.device.nic
	counters := n.Engine().Counters()
	*out = portAttr{
		State: active, PhysicalState: linkUp, LinkLayer: ethernet, Flags: portFlags, MoreFlags: needsGRH,
		MaxMessage: roce.MaxMessage, MaxMTU: size.MTUCode(wire.MaxMTU), MTU: size.MTUCode(n.Engine().MTU()),
		GIDs: uint32(c.device.gidSlots()), PKeys: 1, VLs: 1, Width: portWidth, Speed: portSpeed,
		BadPKeys: uint32(counters.Get(roce.DropBadPKey)), BadQKeys: uint32(counters.Get(roce.DropBadQKey)),
	}
	if !n.PortUp() {
		out.State, out.PhysicalState = down, disabled
	}
	return nil
}
