package verbs

import (
	"syscall"

	"github.com/softrdma/softrdma/internal/backend/soft"
	"github.com/softrdma/softrdma/internal/base/refusal"
)

// SetFaults replaces the rules of [Options.Faults]; with none, the faults stop.
// After an error the old rules stay. A system device has no faults to set.
func (d *Device) SetFaults(rules ...string) error {
	return d.changeFaults(func(e *soft.Engine) error { return e.SetFaults(rules) })
}

// AddFault adds one rule, which counts time and matches from now. The others keep their counts.
func (d *Device) AddFault(rule string) error {
	return d.changeFaults(func(e *soft.Engine) error { return e.AddFault(rule) })
}

// RemoveFault removes one rule, and fails if there is none with those terms. The others keep their counts.
func (d *Device) RemoveFault(rule string) error {
	return d.changeFaults(func(e *soft.Engine) error { return e.RemoveFault(rule) })
}

func (d *Device) changeFaults(change func(*soft.Engine) error) error {
	engine, ok := d.backend.(*soft.Engine)
	if !ok {
		return refusal.New(syscall.EOPNOTSUPP, "only a device made of software can inject faults")
	}
	return change(engine)
}

// A FaultCount says how many packets a fault rule has acted on.
type FaultCount struct {
	Rule  string
	Fired uint64
}

// FaultCounts returns a count for each of the present rules, also after Close.
func (d *Device) FaultCounts() []FaultCount {
	var counts []FaultCount
	if engine, ok := d.backend.(*soft.Engine); ok {
		for _, c := range engine.FaultCounts() {
			counts = append(counts, FaultCount(c))
		}
	}
	return counts
}
