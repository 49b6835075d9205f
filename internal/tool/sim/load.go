package sim

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/base/saved"
	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/wire"
)

// Load reads what [Scenario.JSON] gave. It refuses every value that a run could not use, so that
// a run of what it returns fails only through the engine.
func Load(r io.Reader) (*Scenario, error) {
	s := new(Scenario)
	// A list that is decoded into an array loses its surplus, and is padded with zeros.
	var lists struct {
		Pairs []struct{ Devices, PSNs []int64 }
	}
	text, err := saved.Text(r, maxFile)
	if err == nil {
		err = cmp.Or(saved.DecodeJSON(text, saved.KnownFields, s), saved.DecodeJSON(text, saved.AnyFields, &lists))
	}
	if err != nil {
		return nil, fmt.Errorf("not a scenario: %w", err)
	}
	for i, p := range lists.Pairs {
		if p.Devices != nil && len(p.Devices) != 2 || p.PSNs != nil && len(p.PSNs) != 2 {
			return nil, fmt.Errorf("pair %d of the scenario: devices and psns must have two numbers each, one for each end", i+1)
		}
	}
	return s, s.check()
}

func within[T int | int64 | uint32 | time.Duration](name string, value, low, high T) error {
	if value < low || value > high {
		return fmt.Errorf("%s is %d: it must be from %d to %d", name, value, low, high)
	}
	return nil
}

// optional is within for a field whose 0 stands for a default.
func optional[T int | int64 | time.Duration](name string, value, low, high T) error {
	if value == 0 {
		return nil
	}
	return within(name, value, low, high)
}

func oneOf[T comparable](name string, value T, choices ...T) error {
	if !slices.Contains(choices, value) {
		return fmt.Errorf("%s is %#v: it must be one of %v", name, value, choices)
	}
	return nil
}

func (s *Scenario) check() error {
	err := cmp.Or(
		within("format", s.Version, 1, formatVersion), within("devices", s.Devices, 1, maxDevices),
		within("largest", s.Largest, wordLen, maxLargest), within("latency_ns", s.Latency, time.Microsecond, minTimeout/32),
		optional("bits_per_second", s.Rate, minRate, maxRate), optional("queue", s.Queue, minQueue, maxQueue),
		within("window", s.Window, 0, maxQueue),
		within("number of pairs", len(s.Pairs), 1, maxPairs), within("number of steps", len(s.Steps), 0, maxSteps),
	)
	if err != nil {
		return fmt.Errorf("the scenario's %w", err)
	}
	for i := range s.Pairs {
		if err := s.checkPair(&s.Pairs[i]); err != nil {
			return fmt.Errorf("pair %d of the scenario: %w", i+1, err)
		}
	}
	for i := range s.Steps {
		if err := s.checkStep(&s.Steps[i]); err != nil {
			return fmt.Errorf("step %d of the scenario: %w", i+1, err)
		}
	}
	return nil
}

func (s *Scenario) checkPair(p *Pair) error {
	if _, ok := transports[p.Transport]; !ok {
		return fmt.Errorf("the transport %q is not RC, UC or UD", p.Transport)
	}
	const maxPSN = 1<<24 - 1
	return cmp.Or(
		within("device number", p.Devices[0], 0, s.Devices-1), within("device number", p.Devices[1], 0, s.Devices-1),
		oneOf("the path mtu", cmp.Or(p.MTU, wire.MaxMTU), 256, 512, 1024, 2048, 4096),
		within("a PSN", p.PSNs[0], 0, maxPSN), within("a PSN", p.PSNs[1], 0, maxPSN),
		within("send_depth", p.SendDepth, 1, maxSteps), within("read_depth", p.ReadDepth, 1, 128),
		within("timeout_ns", p.Timeout, minTimeout, time.Second), optional("rnr_delay_ns", p.RNRDelay, wire.RNRDelay(1), wire.RNRDelay(0)),
		within("retries", p.Retries, 0, 7), within("rnr_retries", p.RNRRetries, 0, 7))
}

func (s *Scenario) checkStep(step *Step) error {
	if actions[step.Do] == nil {
		return fmt.Errorf("unknown action %q", step.Do)
	}
	rules, err := fault.Parse(step.Rules)
	for i := range rules {
		if step.Do == networkFaults && rules[i].NeedsDevice() {
			return fmt.Errorf("fault rule %q acts at a device: use the action %q", step.Rules[i], deviceFaults)
		}
		err = cmp.Or(err, checkHolding(&rules[i]))
	}
	return cmp.Or(err,
		within("end", step.End, 0, 2*len(s.Pairs)-1), within("size", step.Size, 0, s.Largest),
		within("offset", step.Offset, 0, s.Largest), within("extra_spans", step.ExtraSpans, 0, maxSpans-1),
		within("time_ns", step.Time, 0, maxWait), oneOf("flaw", cmp.Or(step.Flaw, wrongKey), wrongKey, wrongRange, misaligned, closedMR))
}

// checkHolding refuses a valid rule that can hold a packet back for longer than a run waits for it.
func checkHolding(rule *fault.Rule) error {
	const longest = packetLifetime / 4 // a packet may meet rules at both ends and in the switch
	if held := rule.LongestHold(); held > longest {
		return fmt.Errorf("fault rule %q can hold a packet back for %v, and a scenario allows %v: lower its delay or its queue", rule, held, longest)
	}
	return nil
}
