package fault

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// ErrNoRule is the error of a rule that cannot be removed because it is not in force.
var ErrNoRule = errors.New("no such fault rule")

// Replace changes all the rules. Their time, PSNs and counts start afresh at now.
// Packets that are held back still go on when they are due.
func (inj *Injector) Replace(now time.Duration, rules []Rule) {
	inj.rules, inj.flows = nil, flowTable{}
	for _, r := range rules {
		inj.start(now, r)
	}
	inj.survey(now)
}

// Add appends a rule, whose time and counts start at now. The other rules keep theirs.
func (inj *Injector) Add(now time.Duration, rule Rule) error {
	if len(inj.rules) == maxRules {
		return fmt.Errorf("cannot add the fault rule %q: the limit is %d rules, so remove one first", rule.text, maxRules)
	}
	inj.start(now, rule)
	inj.survey(now)
	return nil
}

// Remove takes out a rule with the same terms, in any order: the newest, if there are several.
// The other rules keep their counts. Its error is [ErrNoRule], and lists the rules in force.
func (inj *Injector) Remove(now time.Duration, rule Rule) error {
	var others []string
	for i := range slices.Backward(inj.rules) {
		if inj.rules[i].Same(&rule) {
			inj.rules = slices.Delete(inj.rules, i, i+1)
			inj.survey(now)
			return nil
		}
		others = slices.Insert(others, 0, fmt.Sprintf("%q", inj.rules[i].text))
	}
	if len(others) == 0 {
		return fmt.Errorf("%w as %q: there are no rules", ErrNoRule, rule.text)
	}
	return fmt.Errorf("%w as %q: the rules are %s", ErrNoRule, rule.text, strings.Join(others, ", "))
}

// Same reports whether two rules have the same terms, in any order.
func (r *Rule) Same(other *Rule) bool {
	terms := func(r *Rule) []string { return slices.Sorted(strings.SplitSeq(r.text, ",")) }
	return slices.Equal(terms(r), terms(other))
}

// ParseOne is [Parse] for one rule.
func ParseOne(text string) (Rule, error) {
	rules, err := Parse([]string{text})
	if err != nil {
		return Rule{}, err
	}
	return rules[0], nil
}

func (inj *Injector) start(now time.Duration, r Rule) {
	seed := inj.seeds.Uint64()
	shared := &stream{random: rand.New(rand.NewPCG(seed, inj.seeds.Uint64()))}
	inj.rules = append(inj.rules, liveRule{Rule: r, start: now, seed: seed, shared: shared})
}

// survey works out what the present rules need of each packet.
func (inj *Injector) survey(now time.Duration) {
	inj.now = now
	inj.decode, inj.number, inj.flaps, inj.flows.countAttempts = false, false, false, false
	for i := range inj.rules {
		r := &inj.rules[i]
		inj.decode = inj.decode || r.readsHeaders || inj.streams != nil
		inj.number = inj.number || r.psn.set || r.attempt.set
		inj.flaps = inj.flaps || r.action == down
		inj.flows.countAttempts = inj.flows.countAttempts || r.attempt.set
	}
	if !inj.number {
		inj.flows = flowTable{}
	} else if inj.flows.index == nil {
		inj.flows.index = make(map[flowKey]int)
	}
}

// A Count says how often a rule has acted.
type Count struct {
	Rule  string
	Fired uint64
}

// Counts lists the rules in their order. It says how many packets each has acted on or,
// for a down rule, how often it took the port down.
func (inj *Injector) Counts() []Count {
	counts := make([]Count, len(inj.rules))
	for i := range inj.rules {
		r := &inj.rules[i]
		counts[i] = Count{Rule: r.text, Fired: r.fired}
		if r.byClock {
			_, counts[i].Fired, _ = r.span.at(inj.now - r.start)
		}
	}
	return counts
}
