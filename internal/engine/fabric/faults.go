package fabric

import (
	"fmt"
	"time"

	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/wire"
)

// SetFaults replaces the fault rules, which meet each RoCE packet once. After an error the old ones stay.
// A switch has no inside and no QPs, so it refuses a rule that [fault.Rule.NeedsDevice].
func (s *Switch) SetFaults(now time.Duration, texts []string) error {
	rules, err := parse(texts...)
	if err == nil {
		s.faults.Replace(now, rules)
	}
	return err
}

// AddFault adds one rule. The others keep their counts.
func (s *Switch) AddFault(now time.Duration, text string) error {
	rules, err := parse(text)
	if err != nil {
		return err
	}
	return s.faults.Add(now, rules[0])
}

// RemoveFault removes one rule, or returns [fault.ErrNoRule]. The others keep their counts.
func (s *Switch) RemoveFault(now time.Duration, text string) error {
	rule, err := fault.ParseOne(text)
	if err != nil {
		return err
	}
	return s.faults.Remove(now, rule)
}

// FaultCounts lists the rules, and says how often each has fired.
func (s *Switch) FaultCounts() []fault.Count { return s.faults.Counts() }

func parse(texts ...string) ([]fault.Rule, error) {
	rules, err := fault.Parse(texts)
	for i := range rules {
		if rules[i].NeedsDevice() {
			return nil, fmt.Errorf("fault rule %q acts at a device, not in the switch: "+
				"give it to the device, or select a direction with src= or dst=", texts[i])
		}
	}
	return rules, err
}

// filter forwards what the rules let through now: the packet, if there is one, and those that were delayed.
func (s *Switch) filter(e *event) {
	in := s.offered[:0]
	if e != nil {
		in = append(in, e.data)
	}
	s.passed = s.faults.FilterLocal(s.now, in, s.passed[:0], s.recordDrop)
	for _, packet := range s.passed {
		passed := e
		if e != nil && &packet[0] == &e.data[0] {
			e = nil
		} else {
			passed = s.pool.get(packet)
			if passed.from = s.hosts[Source(packet)]; passed.from == nil {
				passed.from = &s.stray
			}
		}
		passed.note = s.faults.Note(packet)
		s.forward(passed)
	}
	if e != nil {
		s.pool.put(e)
	}
	if due := s.faults.Deadline(); due != wire.Never {
		s.schedule(&s.faultsDue, due)
	} else {
		s.events.Stop(&s.faultsDue.timer)
	}
}
