package emu

import (
	"errors"
	"fmt"

	"github.com/softrdma/softrdma/internal/engine/fabric"
)

// The failures that a test can order. They have the names of softrdma ctl's commands.

// SetFaults replaces the switch's fault rules; with none, the faults stop. The
// new rules count time, PSNs and matches from now. Packets that the old rules
// delayed still arrive. After an error the old rules stay.
//
// The switch has no inside and no QPs, so rules with a direction, "down" and the
// forced outcomes are refused here: give those to a device.
func (n *Network) SetFaults(rules ...string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return named(n.fabric.SetFaults(n.Now(), rules))
}

// AddFault adds one rule to the switch's. The rule counts time and matches from now, and the others keep their counts.
// It refuses the same rules as [Network.SetFaults].
func (n *Network) AddFault(rule string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return named(n.fabric.AddFault(n.Now(), rule))
}

// RemoveFault removes one of the switch's rules, and fails if there is none with those terms. The others keep their counts.
func (n *Network) RemoveFault(rule string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return named(n.fabric.RemoveFault(n.Now(), rule))
}

// A FaultCount says how many packets a rule has acted on.
type FaultCount struct {
	Rule  string
	Fired uint64
}

// FaultCounts returns a count for each of the present rules, in their order.
func (n *Network) FaultCounts() []FaultCount {
	n.mu.Lock()
	defer n.mu.Unlock()
	var counts []FaultCount
	for _, c := range n.fabric.FaultCounts() {
		counts = append(counts, FaultCount(c))
	}
	return counts
}

// Partition cuts the links off from all others until [Network.Heal]. They still
// reach each other. Each call makes a new side, and a link is on the latest that named it.
// Partition panics if a link belongs to another network.
func (n *Network) Partition(links ...*Link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	side := make([]*fabric.Port, len(links))
	for i, l := range links {
		if l.network != n {
			panic("emu: Partition was given a link of another network")
		}
		side[i] = l.port
	}
	n.fabric.Partition(side...)
}

// Heal ends all partitions.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.fabric.Heal()
}

// A device is an engine that can be told what has befallen its link.
type device interface {
	SetDown(down bool)
	Kill()
	Unplug()
}

// Down takes the port down until [Link.Up], as when a cable is pulled. Every packet from and
// for the link is lost. Its device gets the port's event, and keeps its QPs until their retries run out.
func (l *Link) Down() { l.setDown(true) }

// Up brings the port up again. The link's device gets the port's event.
func (l *Link) Up() { l.setDown(false) }

func (l *Link) setDown(down bool) {
	n := l.network
	l.orders.Lock()
	defer l.orders.Unlock()
	n.mu.Lock()
	if !l.dead {
		l.down = down
		l.port.SetDown(n.Now(), down)
		n.rouse()
	}
	n.mu.Unlock()
	l.tellDevice()
}

// tellDevice brings the device up to date with what has befallen its link. It needs l.orders.
func (l *Link) tellDevice() {
	switch {
	case l.device == nil:
	case l.killed:
		l.device.Kill()
	case l.dead:
		l.device.Unplug()
	default:
		l.device.SetDown(l.down)
	}
}

// Kill crashes the link's host, as a power cut would. The device says no goodbye, and its peers
// hear nothing more: only their own timeouts tell them. Every call on the device and its objects
// fails, those that are waiting too, with an error that matches verbs.ErrClosed and syscall.EIO.
//
// The link keeps its addresses, even if it is closed, until [Link.Start] or [Network.Link] takes them over.
func (l *Link) Kill() { l.end(killed) }

// Unplug removes the link's device from its running host. The device fails: its work is flushed, and its waits
// then end with syscall.EIO. Its memory and its completions can still be read, unlike after [Link.Kill].
// Its peers hear nothing.
//
// The link keeps its addresses, even if it is closed, until [Link.Plug] or [Network.Link] takes them over.
func (l *Link) Unplug() { l.end(unplugged) }

// Close removes the link and frees its addresses. Packets that it has sent still arrive.
//
// A device closes its own link. A device that is still open fails, as after [Link.Unplug].
func (l *Link) Close() error {
	l.end(closed)
	return nil
}

// An ending is one of the ways in which a link dies.
type ending int

const (
	closed ending = iota
	unplugged
	killed
)

func (l *Link) end(how ending) {
	n := l.network
	l.orders.Lock()
	defer l.orders.Unlock()
	n.mu.Lock()
	if !l.dead {
		l.dead, l.engine = true, nil
		n.events.Stop(&l.step.timer)
		n.setUnready(l, false)
		if how == closed {
			n.remove(l.port)
		} else {
			l.port.Detach(n.Now())
		}
		l.signal.Set()
		n.rouse()
	}
	n.mu.Unlock()
	l.killed = l.killed || how == killed
	l.tellDevice()
}

// Start powers the host of a killed, unplugged or closed link on again. It returns a new link, for a new device,
// with the same addresses and rate, on the same side of any partition, and with its port up.
func (l *Link) Start() (*Link, error) {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if !l.dead || l.replaced {
		return nil, errors.New("emu: only a link that has been killed, unplugged or closed can be brought back, and only once: use the link that Start or Plug returned")
	}
	if err := l.port.Reopen(n.Now()); err != nil {
		return nil, named(err)
	}
	l.replaced = true
	return n.newLink(l.port, l.number, l.starts+1), nil
}

// Plug puts a device back after [Link.Unplug]. It returns a new link, as [Link.Start] does.
func (l *Link) Plug() (*Link, error) { return l.Start() }

// named says which package an error is from.
func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("emu: %w", err)
}
