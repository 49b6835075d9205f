package fault

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Limits on the rules of one injector.
const (
	maxRules      = 64
	maxRuleLength = 256
)

const (
	defaultQueue = 1 << 20
	maxGap       = 1000
	maxBurst     = 1 << 20
)

// A keyword is the part of a term before the equals sign.
type keyword struct {
	action  action // set for an action
	belongs string // for a parameter, the action that takes it
	bare    bool   // the value may be left out
	packet  bool   // it chooses among packets
	headers bool   // and reads their headers to do so

	wants   string                    // describes a value
	example string                    // is a value
	mend    func(value string) string // rewrites a value that is spelt otherwise, or returns ""
	set     func(r *Rule, value string) bool
}

var keywords = map[string]keyword{
	"drop":           byChance(drop),
	"dup":            byChance(dup),
	"reorder":        byChance(reorder),
	"corrupt":        byChance(corrupt),
	"ecn":            byChance(ecn),
	"rnr":            byChance(rnr),
	"access-error":   byChance(accessError),
	"qp-failure":     byChance(qpFailure),
	"device-failure": byChance(deviceFailure),
	"delay":          duration(keyword{action: delay}, "5ms", func(r *Rule) *time.Duration { return &r.time }),
	"down":           duration(keyword{action: down, bare: true}, "200ms", func(r *Rule) *time.Duration { return &r.time }),
	"rate": {action: rate, wants: "a rate from 1kbit to 1000gbit", example: "100mbit", mend: mendRate,
		set: func(r *Rule, v string) bool { return parseScaled(v, rateUnits, 1e3, 1e12, &r.rate) }},

	"jitter": duration(keyword{belongs: "delay"}, "1ms", func(r *Rule) *time.Duration { return &r.jitter }),
	"gap": {belongs: "reorder", wants: "a number of packets from 1 to 1000", example: "3",
		set: func(r *Rule, v string) bool { return parseCount(v, maxGap, &r.gap) }},
	"queue": {belongs: "rate", wants: "a size from 8k to 32m", example: "256k", mend: mendSize,
		set: func(r *Rule, v string) bool { return parseScaled(v, sizeUnits, 8<<10, maxHeldBytes, &r.queue) }},

	"p": {packet: true, wants: wantsChance, example: "2%", mend: mendChance, set: setChance},
	"burst": {packet: true, wants: "a number of packets from 1 to 1048576", example: "5",
		set: func(r *Rule, v string) bool { return parseCount(v, maxBurst, &r.burst) }},
	"dir":     {packet: true, wants: "in, out or both", example: "in", mend: mendDirection, set: setDirection},
	"op":      {packet: true, headers: true, wants: "kinds of packet, joined by +", example: "ack", mend: mendOps, set: setOps},
	"peer":    address(func(r *Rule) *netip.Prefix { return &r.peer }),
	"src":     address(func(r *Rule) *netip.Prefix { return &r.src }),
	"dst":     address(func(r *Rule) *netip.Prefix { return &r.dst }),
	"qp":      numbers(true, 0, 1<<24-1, func(r *Rule) *interval { return &r.qp }),
	"psn":     numbers(true, 0, 1<<24-1, func(r *Rule) *interval { return &r.psn }),
	"attempt": numbers(true, 1, maxAttempts, func(r *Rule) *interval { return &r.attempt }),
	"nth":     numbers(false, 1, 1<<63, func(r *Rule) *interval { return &r.nth }),
	"after":   duration(keyword{}, "1s", func(r *Rule) *time.Duration { return &r.span.after }),
	"for":     duration(keyword{}, "200ms", func(r *Rule) *time.Duration { return &r.span.length }),
	"every":   duration(keyword{}, "5s", func(r *Rule) *time.Duration { return &r.span.every }),
}

// refusal says what is wrong with a value.
func (k *keyword) refusal(key, value string) string {
	why := fmt.Sprintf("%s takes %s, not %q", key, k.wants, value)
	switch {
	case k.wants != wantsChance:
		return fmt.Sprintf("%s (for example, %s=%s)", why, key, k.example)
	case value == "1":
		return why + ", which could mean 1% or 100%"
	}
	return why
}

// A mistake is what is wrong with a rule, and the terms of a rule that means the same without it.
type mistake struct {
	why    string
	mended []string // nil if what was meant is not certain
}

// Parse reads rules. Its error quotes the first bad one, says what is wrong and,
// if it is clear what was meant, offers that rule.
func Parse(rules []string) ([]Rule, error) {
	if len(rules) > maxRules {
		return nil, fmt.Errorf("%d fault rules are too many: the limit is %d", len(rules), maxRules)
	}
	parsed := make([]Rule, len(rules))
	for i, text := range rules {
		if len(text) > maxRuleLength {
			return nil, fmt.Errorf("fault rule %.32q... is too long: the limit is %d bytes", text, maxRuleLength)
		}
		m := parsed[i].parse(split(text))
		if m == nil {
			continue
		}
		if decimalComma.MatchString(text) {
			m = mendDecimalCommas(text)
		}
		if meant, ok := m.meant(); ok {
			return nil, fmt.Errorf("fault rule %q: %s; did you mean %q?", text, m.why, meant)
		}
		return nil, fmt.Errorf("fault rule %q: %s", text, m.why)
	}
	return parsed, nil
}

func split(text string) []string {
	return strings.FieldsFunc(text, func(c rune) bool { return c == ',' || c == ' ' })
}

func (r *Rule) parse(terms []string) *mistake {
	*r = Rule{text: strings.Join(terms, ","), chance: 1, burst: 1, gap: 1, queue: defaultQueue}
	s := statement{terms: terms}
	for i := range terms {
		if m := r.parseTerm(&s, i); m != nil {
			return m
		}
	}
	if m := r.checkAction(&s); m != nil {
		return m
	}
	if m := r.checkTimes(&s); m != nil {
		return m
	}
	if r.action.outcome() != None {
		r.onlyIn, r.readsHeaders = true, true
	}
	r.note = "fault: " + s.action + " (" + r.text + ")"
	r.dropNote = "fault: drop (" + r.text + ")"
	return nil
}

// A statement is a rule while it is being parsed.
type statement struct {
	terms     []string
	keys      []string // of the terms read so far
	action    string
	perPacket bool
}

// with returns the terms with the one at i replaced.
func (s *statement) with(i int, terms ...string) []string {
	return slices.Concat(s.terms[:i], terms, s.terms[i+1:])
}

func (s *statement) find(key string) int { return slices.Index(s.keys, key) }

func (r *Rule) parseTerm(s *statement, i int) *mistake {
	written, value, hasValue := strings.Cut(s.terms[i], "=")
	key := canonical(written)
	k, known := keywords[key]
	switch {
	case !known:
		return &mistake{fmt.Sprintf("%q is no action or selector", written), s.mendKey(i)}
	case key == "op" && s.find(key) >= 0:
		first := s.find(key)
		mended := s.with(i)
		mended[first] += "+" + value
		return &mistake{"op is given twice", mended}
	case s.find(key) >= 0:
		return &mistake{why: key + " is given twice"}
	case k.action != 0 && r.action != 0:
		return &mistake{why: "a rule has one action, so " + key + " needs a rule of its own"}
	case (hasValue || !k.bare) && !k.set(r, value):
		return &mistake{k.refusal(key, value), s.mendValue(i, key, value)}
	}
	s.keys = append(s.keys, key)
	if k.action != 0 {
		r.action, s.action = k.action, key
	}
	s.perPacket = s.perPacket || k.packet
	r.readsHeaders = r.readsHeaders || k.headers
	return nil
}

// checkAction refuses terms that do not suit the action.
func (r *Rule) checkAction(s *statement) *mistake {
	for _, key := range s.keys {
		if owner := keywords[key].belongs; owner != "" && owner != s.action {
			return &mistake{why: key + " goes only with " + owner}
		}
	}
	switch p := s.find("p"); {
	case r.action == 0:
		return &mistake{why: "it has no action, such as drop or delay=5ms"}
	case p >= 0 && keywords[s.action].wants == wantsChance && strings.Contains(s.terms[s.find(s.action)], "="):
		return &mistake{why: "the probability is given twice"}
	case r.action.outcome() != None && r.onlyOut:
		return &mistake{why: s.action + " acts on packets that arrive"}
	case r.jitter > r.time:
		return &mistake{why: "the jitter is more than the delay"}
	}
	return nil
}

// checkTimes settles the rule's span.
func (r *Rule) checkTimes(s *statement) *mistake {
	if s.find("for") >= 0 && r.span.length == 0 {
		return &mistake{why: "a span of no time holds no packet"}
	}
	if i := s.find("down"); i >= 0 && r.time == 0 && strings.Contains(s.terms[i], "=") {
		return &mistake{why: "the port must stay down for some time, such as down=200ms"}
	}
	r.byClock = r.action == down && !s.perPacket
	if r.byClock && r.time > 0 {
		if s.find("for") >= 0 {
			return &mistake{why: "the time to stay down is given twice"}
		}
		r.span.length = r.time
	}
	switch {
	case s.find("every") < 0:
	case r.span.length == 0 && r.span.every >= minPeriod:
		return &mistake{why: "every repeats a span, whose length is missing: add for=TIME"}
	case r.span.every < minPeriod || r.span.every <= r.span.length:
		return &mistake{why: "every must be longer than the span, and at least " + minPeriod.String()}
	}
	return nil
}
