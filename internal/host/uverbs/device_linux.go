package uverbs

import (
	"net"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/engine/check"
	"github.com/softrdma/softrdma/internal/engine/nic"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/stacks"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// Config describes a [Device].
type Config struct {
	Name    string
	Number  int    // among the devices of its host, from 0
	IfIndex uint32 // of the link's interface, or 0 to ask this process's network namespace

	Profile  *profile.Profile // nil for the default
	Faults   []string
	Seed     uint64
	Recorder wire.Recorder
	// BusyPoll keeps a program that polls an empty CQ from giving up its processor.
	BusyPoll bool
	// Report takes what the user should know. It must not block.
	Report func(diag.Diagnostic)
	// Stacks, if set, turns on the checker, and holds the call stacks that the shim has sent.
	Stacks *stacks.Table
}

// A Device is a NIC as stock programs see it.
type Device struct {
	config   Config
	nic      *nic.NIC
	profile  *profile.Profile
	gids     []profile.GID
	ifIndex  uint32
	contexts map[devfile.ID]*Context
	pages    devfile.Table[Page]

	numbers   numberings
	unplugged bool
	server    server

	checker  *check.Checker // nil without --check
	spaces   map[roce.Memory]space
	unpolled []*cq // that have a channel, and may hold completions
	watching bool  // a goroutine is looking at those

	// Scratch space, here so that nothing is allocated for a request.
	request roce.SendRequest
	rung    []uint32
}

// Open starts a device, which then owns the link. If it fails, the link stays open.
func Open(link wire.Link, config Config) (*Device, error) {
	p := fit(config.Profile)
	model := p.Transport()
	model.SendDepth = int(roundUp(uint32(model.SendDepth))) // the transport holds as many requests as the ring
	d := &Device{config: config, profile: p, ifIndex: config.IfIndex, contexts: map[devfile.ID]*Context{}}
	if config.Stacks != nil {
		d.checker, d.spaces = check.New(config.Report), map[roce.Memory]space{}
	}
	explain := func(text string) { config.Report(diag.Diagnostic{Kind: diag.Trouble, Message: text}) }
	n, err := nic.Open(link, nic.Config{
		Faults: config.Faults, Seed: config.Seed, Recorder: config.Recorder, Model: model, Explain: explain,
		OnEvent: d.broadcast, BeforeStep: d.answerDoorbells, AfterStep: d.noteWork,
	})
	if err != nil {
		return nil, err
	}
	d.nic, d.gids = n, p.GIDs(n.Addrs())
	if ifc, err := net.InterfaceByName(n.Link().Name); err == nil && d.ifIndex == 0 {
		d.ifIndex = uint32(ifc.Index)
	}
	return d, nil
}

// NIC returns the device's engine, with its lock.
func (d *Device) NIC() *nic.NIC { return d.nic }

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
