package supervisor

import (
	"errors"
	"fmt"
	"slices"

	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/internal/host/ucma"
	"github.com/softrdma/softrdma/internal/host/uverbs"
)

// A device is a slot of a host. Each time that it is plugged in, it gets a new link and a new engine.
// Its methods, except for current, are called one at a time.
type device struct {
	Device
	host   *host
	number int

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
	link, err := d.Open()
	if err != nil {
		return err
	}
	verbs, err := uverbs.Open(link, uverbs.Config{
		Name: d.Name, Number: d.number, IfIndex: d.ifIndex,
		Faults: h.config.Faults, Seed: h.config.Seed + uint64(d.number), Recorder: h.config.Recorder,
		BusyPoll: h.config.BusyPoll, Explain: h.explain,
	})
	if err != nil {
		return errors.Join(err, link.Close())
	}
	h.mu.Lock()
	d.verbs, d.unplugged = verbs, false
	d.index = h.plugs
	h.plugs++
	h.mu.Unlock()
	h.cm.Add(ucma.Device{NIC: verbs.NIC(), Index: d.index, GIDs: verbs.GIDs()})
	if err := h.sysfs.add(verbs, d.number); err != nil {
		return fmt.Errorf("preparing %s: %w", h.folder.path, err)
	}
	return nil
}

func (d *device) unplug() {
	h := d.host
	h.sysfs.remove(d.verbs)
	h.cm.Remove(d.verbs.NIC())
	h.mu.Lock()
	d.unplugged = true
	d.unplugs++
	h.mu.Unlock()
	d.verbs.Unplug()
}

func (d *device) close() {
	if d.verbs != nil {
		_ = d.verbs.Close() // the programs have ended, and their status matters more
	}
}

// faultCounts says how often each rule has fired on the host's devices.
func (h *host) faultCounts() (counts []fault.Count) {
	for _, d := range h.devices {
		if d.verbs != nil {
			n := d.verbs.NIC()
			n.Lock()
			counts = addCounts(counts, n.FaultCounts())
			n.Unlock()
		}
	}
	return counts
}

// addCounts adds the counts of one more device to a total.
func addCounts(total, more []fault.Count) []fault.Count {
	before := len(total)
	for _, count := range more {
		if i := slices.IndexFunc(total[:before], func(c fault.Count) bool { return c.Rule == count.Rule }); i >= 0 {
			total[i].Fired += count.Fired
		} else {
			total = append(total, count)
		}
	}
	return total
}
