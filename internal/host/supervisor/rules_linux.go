package supervisor

import (
	"fmt"
	"slices"

	"github.com/softrdma/softrdma/internal/base/spelling"
	"github.com/softrdma/softrdma/internal/engine/fabric/live"
	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/internal/engine/nic"
	"github.com/softrdma/softrdma/internal/host/status"
)

// maxRules is what one device or the switch can hold, so that a rule that is accepted fits wherever it goes.
const maxRules = 64

// A ruleSet holds the fault rules of a run or a cluster, and hands them to the switch and the devices.
// The supervisor's lock guards it.
type ruleSet struct {
	fabric *live.Fabric // nil in a run
	rules  []*rule      // oldest first
}

// A rule is in force on a target. A rule for a whole cluster is in the switch if it can be, so that
// each packet meets it once and its counts run over the whole cluster.
type rule struct {
	fault.Rule
	on       string // the target's name
	inSwitch bool
	retired  uint64 // how often it fired on devices that have since been unplugged or killed
}

func (r *rule) covers(d *device) bool { return !r.inSwitch && within(d.label(), r.on) }

// addFirstRules takes the rules of the command line, before there are devices.
func (s *supervisor) addFirstRules() error {
	for _, text := range s.config.Faults {
		if err := s.rules.add(text, target{}, nil); err != nil {
			return err
		}
	}
	return nil
}

// of returns the rules that a device starts with.
func (set *ruleSet) of(d *device) (texts []string) {
	for _, r := range set.rules {
		if r.covers(d) {
			texts = append(texts, r.String())
		}
	}
	return texts
}

func (set *ruleSet) add(text string, on target, devices []*device) error {
	parsed, err := fault.ParseOne(text)
	if err != nil {
		return err
	}
	if len(set.rules) == maxRules {
		return fmt.Errorf("cannot add the fault rule %q: the limit is %d rules, so remove one first", text, maxRules)
	}
	r := &rule{Rule: parsed, on: on.name, inSwitch: set.fabric != nil && on.name == "" && !parsed.NeedsDevice()}
	set.rules = append(set.rules, r)
	// The rule is valid and there is room, so nobody refuses it.
	if r.inSwitch {
		_ = set.fabric.AddFault(text)
	}
	r.onEach(devices, func(n *nic.NIC) { _ = n.AddFault(text) })
	return nil
}

// onEach calls do with each device that has the rule now, locked.
func (r *rule) onEach(devices []*device, do func(*nic.NIC)) {
	for _, d := range devices {
		if verbs := d.current(); verbs != nil && r.covers(d) {
			n := verbs.NIC()
			n.Lock()
			do(n)
			n.Unlock()
		}
	}
}

// remove undoes one add for each target that is within a target: it takes out the newest rule with the same terms.
func (set *ruleSet) remove(text string, on target, devices []*device) error {
	parsed, err := fault.ParseOne(text)
	var texts []string
	newest := map[string]*rule{}
	for _, r := range set.rules {
		if within(r.on, on.name) {
			texts = append(texts, r.String())
			if err == nil && r.Same(&parsed) {
				newest[r.on] = r
			}
		}
	}
	if len(newest) > 0 {
		set.drop(devices, func(r *rule) bool { return newest[r.on] == r })
		return nil
	}
	where := ""
	if on.name != "" {
		where = " on " + on.name
	}
	if len(texts) == 0 {
		return fmt.Errorf("cannot remove %q: no fault rule was added%s", text, where)
	}
	return fmt.Errorf("there is no fault rule %q%s: did you mean %q?", text, where, spelling.Nearest(text, texts))
}

func (set *ruleSet) clear(on target, devices []*device) {
	set.drop(devices, func(r *rule) bool { return within(r.on, on.name) })
}

// drop removes the rules that match.
func (set *ruleSet) drop(devices []*device, matches func(*rule) bool) {
	set.rules = slices.DeleteFunc(set.rules, func(r *rule) bool {
		if !matches(r) {
			return false
		}
		// They all have the rule.
		if r.inSwitch {
			_ = set.fabric.RemoveFault(r.String())
		}
		r.onEach(devices, func(n *nic.NIC) { _ = n.RemoveFault(r.String()) })
		return true
	})
}

// tally adds the counts of one holder of rules to each rule's total.
func (set *ruleSet) tally(totals map[*rule]uint64, counts []fault.Count, holds func(*rule) bool) {
	for _, r := range set.rules {
		if i := slices.IndexFunc(counts, func(c fault.Count) bool { return c.Rule == r.String() }); i >= 0 && holds(r) {
			totals[r] += counts[i].Fired
			counts = slices.Delete(counts, i, i+1) // the same rule may be there twice
		}
	}
}

// fired returns how often each rule has fired on the devices that are plugged in.
func (set *ruleSet) fired(devices ...*device) map[*rule]uint64 {
	totals := map[*rule]uint64{}
	for _, d := range devices {
		if verbs := d.current(); verbs != nil {
			n := verbs.NIC()
			n.Lock()
			counts := n.FaultCounts()
			n.Unlock()
			set.tally(totals, counts, func(r *rule) bool { return r.covers(d) })
		}
	}
	return totals
}

// retire keeps the counts of a device that is about to go.
func (set *ruleSet) retire(d *device) {
	for r, fired := range set.fired(d) {
		r.retired += fired
	}
}

// list returns the rules within a target, and how often each has fired.
func (set *ruleSet) list(on target, devices []*device) []status.Fault {
	totals := set.fired(devices...)
	if set.fabric != nil {
		set.tally(totals, set.fabric.FaultCounts(), func(r *rule) bool { return r.inSwitch })
	}
	list := []status.Fault{}
	for _, r := range set.rules {
		if within(r.on, on.name) {
			list = append(list, status.Fault{Rule: r.String(), Target: r.on, Fired: r.retired + totals[r]})
		}
	}
	return list
}
