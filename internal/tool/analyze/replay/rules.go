package replay

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// MaxRules is how many fault rules a device takes.
const MaxRules = 64

// Rules returns the rules that repeat the losses, in the order of the losses. If those
// are more than a device takes, it names the QPs, so that runs of positions can be joined.
func (g *Ledger) Rules() []string {
	var losses []loss
	for l := range g.losses {
		if l.fate != inferred || !g.exact {
			losses = append(losses, l)
		}
	}
	slices.SortFunc(losses, func(x, y loss) int {
		return cmp.Or(cmp.Compare(g.losses[x], g.losses[y]), cmp.Compare(x.pos, y.pos), cmp.Compare(x.kind, y.kind), cmp.Compare(x.rank, y.rank), cmp.Compare(x.fate, y.fate))
	})
	rules := g.spell(losses, false)
	if len(rules) > MaxRules {
		if byQP := g.spell(losses, true); len(byQP) <= MaxRules {
			return byQP
		}
	}
	return rules
}

func (g *Ledger) spell(losses []loss, byQP bool) []string {
	flows := map[bool]int{}
	for key := range g.flows {
		flows[key.Response]++
	}
	var runs []loss
	ends := map[loss]int{} // the run that a loss would continue
	for _, l := range losses {
		if l.flow != nil && (byQP || flows[l.response] == 1) {
			l.rank = 0
			next := l
			next.pos, next.last = l.pos+1, l.pos+1
			if at, joins := ends[l]; joins {
				runs[at].last, ends[next] = l.pos, at
				continue
			}
			ends[next] = len(runs)
		}
		runs = append(runs, l)
	}
	rules := make([]string, len(runs))
	for i, l := range runs {
		if rules[i] = l.String(); byQP && l.flow != nil {
			rules[i] += fmt.Sprintf(",qp=%#06x", l.flow.QP)
		}
	}
	return rules
}

func (l loss) String() string {
	rule := "drop"
	if l.fate == Corrupted {
		rule = "corrupt"
	}
	switch {
	case l.flow == nil:
		return fmt.Sprintf("%s,op=cm-%s,nth=%d", rule, strings.ReplaceAll(strings.ToLower(l.kind.String()), "_", "-"), l.rank)
	case l.response:
		rule += ",op=response"
	default:
		rule += ",op=request"
	}
	if rule += fmt.Sprint(",psn=", l.pos); l.last > l.pos {
		rule += fmt.Sprint("-", l.last)
	}
	if rule += fmt.Sprint(",attempt=", l.attempt); l.rank > 0 {
		rule += fmt.Sprint(",nth=", l.rank)
	}
	return rule
}
