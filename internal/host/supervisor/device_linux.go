package supervisor

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/host/ucma"
	"github.com/softrdma/softrdma/internal/host/uverbs"
	"github.com/softrdma/softrdma/wire"
)

// A device is a slot of a host. Each time that it is plugged in, it gets a new link and a new engine.
// Its methods, except for current, are called one at a time.
type device struct {
	Device
	host   *host
	number int
	rail   *rail // nil in a run

	// The host's lock guards these.
	verbs     *uverbs.Device // nil until it is first plugged in
	unplugged bool           // verbs is dead, and only keeps others from taking the link's address
	unplugs   int
	index     uint32 // as netlink gives it, which is new each time that the device is plugged in
}

// current returns the device as programs see it, or nil if it is not plugged in.
func (d *device) current() *uverbs.Device {
	d.host.mu.RLock()
	defer d.host.mu.RUnlock()
	if d.unplugged {
		return nil
	}
	return d.verbs
}

func (d *device) plug() error {
	h := d.host
	if d.verbs != nil {
		_ = d.verbs.NIC().Close() // only frees the link
	}
	link, ifIndex, err := d.openLink()
	if err != nil {
		return err
	}
	verbs, err := uverbs.Open(link, uverbs.Config{
		Name: d.Name, Number: d.number, Profile: h.config.Profile, IfIndex: ifIndex,
		Faults: h.rules.of(d), Seed: h.config.Seed + uint64(h.index*MaxDevices+d.number), Recorder: d.recorder(),
		BusyPoll: h.config.BusyPoll, Report: d.report, Stacks: h.log.checkedStacks(),
	})
	if err != nil {
		return errors.Join(err, link.Close())
	}
	h.mu.Lock()
	d.verbs, d.unplugged = verbs, false
	d.index = h.plugs
	h.plugs++
	h.mu.Unlock()
	if h.space != nil {
		verbs.OnTraffic(h.sysfs.refreshSoon)
	}
	h.cm.Add(ucma.Device{NIC: verbs.NIC(), Index: d.index, GIDs: verbs.GIDs()})
	if err := h.sysfs.add(verbs, d.number); err != nil {
		return fmt.Errorf("preparing %s: %w", h.folder.path, err)
	}
	if d.rail == nil {
		go h.follow(d, verbs)
	}
	return nil
}

// report is the host's, but says which device a diagnostic is about if there are several.
func (d *device) report(what diag.Diagnostic) {
	if len(d.host.devices) > 1 {
		what.Process = strings.TrimSuffix(d.Name+": "+what.Process, ": ")
	}
	d.host.report(what)
}

// openLink also returns the index of the link's interface, if that is in a node's network.
func (d *device) openLink() (link wire.Link, ifIndex uint32, err error) {
	if d.rail == nil {
		link, err = d.Open()
	} else if ifIndex, err = d.rail.connect(d.host.space, d.number); err == nil {
		link = d.rail.port.Link()
	}
	return link, ifIndex, err
}

func (d *device) unplug() {
	h := d.host
	if d.rail != nil {
		d.rail.disconnect(true)
	}
	h.sysfs.remove(d.verbs)
	h.cm.Remove(d.verbs.NIC())
	d.retire()
}

// retire stops the engine without a word on the wire.
func (d *device) retire() {
	h := d.host
	h.rules.retire(d)
	h.mu.Lock()
	d.unplugged = true
	d.unplugs++
	h.mu.Unlock()
	d.verbs.Unplug()
}

// setDown takes the port of a device that is plugged in down, or brings it up. The rail is up
// whenever the device says so.
func (d *device) setDown(down bool) {
	if d.rail != nil && !down {
		d.rail.setDown(false)
	}
	n := d.verbs.NIC()
	n.Lock()
	n.SetDown(down)
	n.Unlock()
	if d.rail != nil && down {
		d.rail.setDown(true)
	}
}

// address returns the device's first address, which stays its own while it is unplugged.
func (d *device) address() netip.Addr {
	if d.rail != nil {
		return d.rail.addr
	}
	return d.verbs.Addr()
}

func (d *device) close() {
	if d.verbs != nil {
		_ = d.verbs.Close() // the programs have ended, and their status matters more
	}
}
