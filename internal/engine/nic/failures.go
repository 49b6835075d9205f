package nic

import (
	"errors"
	"time"

	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/roce"
)

// The failures that can be ordered while a device runs. Every method here needs the lock,
// and its change is in force when it returns.

var (
	errOrderedFailure = errors.New("a fault rule ordered it to")
	errKilled         = errors.New("it was killed")
	errUnplugged      = errors.New("it was unplugged")
)

// SetFaults replaces the fault rules. After an error the old ones stay. With no
// rules, the device is back at full speed once the packets that were held back have gone.
func (n *NIC) SetFaults(texts []string) error {
	rules, err := fault.Parse(texts)
	if err != nil || n.injector == nil && len(rules) == 0 {
		return err
	}
	return n.changeFaults(func(now time.Duration) error {
		n.faults.Replace(now, rules)
		return nil
	})
}

// AddFault adds one rule. The others keep their counts.
func (n *NIC) AddFault(text string) error {
	rule, err := fault.ParseOne(text)
	if err != nil {
		return err
	}
	return n.changeFaults(func(now time.Duration) error { return n.faults.Add(now, rule) })
}

// RemoveFault removes one rule, or returns [fault.ErrNoRule]. The others keep their counts.
func (n *NIC) RemoveFault(text string) error {
	rule, err := fault.ParseOne(text)
	if err != nil {
		return err
	}
	return n.changeFaults(func(now time.Duration) error { return n.faults.Remove(now, rule) })
}

// FaultCounts lists the rules, and says how often each has fired.
func (n *NIC) FaultCounts() []fault.Count {
	if n.injector == nil {
		return nil
	}
	return n.injector.Counts()
}

// SetDown takes the port down or brings it up, with the port's event if that is a change.
// While the port is down every packet is lost, and QPs stay as they are until their retries run out.
func (n *NIC) SetDown(down bool) {
	_ = n.changeFaults(func(time.Duration) error {
		n.faults.SetDown(down)
		return nil
	})
}

// Kill fails the device as a power cut would: it sends nothing more, not even from Close,
// and all its work is flushed. The owner must still call Close.
func (n *NIC) Kill() {
	n.killed = true
	n.fail(errKilled)
}

// Killed reports whether Kill has been called.
func (n *NIC) Killed() bool { return n.killed }

// Unplug is Kill for a device that is pulled out of a host that lives on.
func (n *NIC) Unplug() { n.fail(errUnplugged) }

// changeFaults puts the injector in the packets' way. The next step takes it out again if it is idle.
func (n *NIC) changeFaults(change func(now time.Duration) error) error {
	if n.injector == nil {
		seed := n.config.Seed
		if seed == 0 {
			seed = n.random()
		}
		if n.injector = fault.New(nil, seed); n.realTime != nil {
			n.injector.SeparateFlows()
		}
	}
	n.faults = n.injector
	now := n.Now()
	err := change(now)
	n.watchPort(now)
	return err
}

func (n *NIC) watchPort(now time.Duration) {
	down := n.following.noCarrier || n.faults != nil && n.faults.PortDown(now)
	if down == n.portDown || n.failure != nil {
		return
	}
	n.manager.SetPortDown(down)
	if n.portDown = down; down {
		n.raise(roce.EventPortError)
	} else {
		n.raise(roce.EventPortActive)
	}
}
