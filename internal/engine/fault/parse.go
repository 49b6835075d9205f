package fault

import (
	"fmt"
	"maps"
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

	wants   string // describes a value
	example string // is a value
	unit    string // mends a value that is a plain number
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
	"rate": {action: rate, wants: "a rate from 1kbit to 1000gbit", example: "100mbit", unit: "mbit",
		set: func(r *Rule, v string) bool { return parseScaled(v, rateUnits, 1e3, 1e12, &r.rate) }},

	"jitter": duration(keyword{belongs: "delay"}, "1ms", func(r *Rule) *time.Duration { return &r.jitter }),
	"gap": {belongs: "reorder", wants: "a number of packets from 1 to 1000", example: "3",
		set: func(r *Rule, v string) bool { return parseCount(v, maxGap, &r.gap) }},
	"queue": {belongs: "rate", wants: "a size from 8k to 32m", example: "256k", unit: "k",
		set: func(r *Rule, v string) bool { return parseScaled(v, sizeUnits, 8<<10, maxHeldBytes, &r.queue) }},

	"p": {packet: true, wants: wantsChance, example: "2%", unit: "%", set: setChance},
	"burst": {packet: true, wants: "a number of packets from 1 to 1048576", example: "5",
		set: func(r *Rule, v string) bool { return parseCount(v, maxBurst, &r.burst) }},
	"dir":     {packet: true, wants: "in, out or both", example: "in", set: setDirection},
	"op":      {packet: true, headers: true, wants: "kinds of packet, joined by +", example: "ack", set: setOps},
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

// synonyms are words that other tools use. They are refused, but lead to the right suggestion.
var synonyms = map[string]string{
	"loss": "drop", "lose": "drop", "duplicate": "dup", "latency": "delay", "mark": "ecn", "bandwidth": "rate",
	"limit": "rate", "flap": "down", "probability": "p", "prob": "p", "direction": "dir", "opcode": "op",
	"qpn": "qp", "from": "src", "to": "dst", "until": "for", "try": "attempt",
}

// Other spellings of values, which likewise only lead to suggestions.
var (
	opSpellings = strings.NewReplacer("|", "+", "/", "+", "ibv-wr-", "", "rdma-", "", "-with-", "-only-")
	directions  = map[string]string{
		"in": "in", "inbound": "in", "ingress": "in", "rx": "in", "recv": "in", "receive": "in", "both": "both",
		"out": "out", "outbound": "out", "egress": "out", "tx": "out", "send": "out",
	}
	unitSpellings = []struct{ start, unit string }{
		{"%", "%"}, {"n", "ns"}, {"u", "us"}, {"mic", "us"}, {"min", "m"}, {"m", "ms"}, {"s", "s"}, {"h", "h"},
		{"k", "kbit"}, {"m", "mbit"}, {"g", "gbit"}, {"k", "k"}, {"m", "m"},
	}
)

// A mistake is what is wrong with a rule, and the terms of a rule without it.
type mistake struct {
	why    string
	mended []string
}

// Parse reads rules. Its error quotes the first bad one, says what is wrong and offers the nearest valid rule.
func Parse(rules []string) ([]Rule, error) {
	if len(rules) > maxRules {
		return nil, fmt.Errorf("%d fault rules are too many: the limit is %d", len(rules), maxRules)
	}
	parsed := make([]Rule, len(rules))
	for i, text := range rules {
		if len(text) > maxRuleLength {
			return nil, fmt.Errorf("fault rule %.32q... is too long: the limit is %d bytes", text, maxRuleLength)
		}
		terms := strings.FieldsFunc(text, func(c rune) bool { return c == ',' || c == ' ' })
		if m := parsed[i].parse(terms); m != nil {
			return nil, fmt.Errorf("fault rule %q: %s; did you mean %q?", text, m.why, nearestRule(m))
		}
	}
	return parsed, nil
}

// nearestRule mends one mistake after another until the rule is valid.
func nearestRule(m *mistake) string {
	for range 32 {
		var r Rule
		if m = r.parse(m.mended); m == nil {
			if len(r.text) > maxRuleLength {
				break
			}
			return r.text
		}
	}
	return "drop=2%"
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
		return &mistake{fmt.Sprintf("%q is no action or selector", written), s.with(i, mendTerm(key, value, hasValue))}
	case key == "op" && s.find(key) >= 0:
		first := s.find(key)
		mended := s.with(i)
		mended[first] += "+" + value
		return &mistake{"op is given twice", mended}
	case s.find(key) >= 0:
		return &mistake{key + " is given twice", s.with(i)}
	case k.action != 0 && r.action != 0:
		return &mistake{"a rule has one action, so " + key + " needs a rule of its own", s.with(i)}
	case (hasValue || !k.bare) && !k.set(r, value):
		return &mistake{fmt.Sprintf("%s takes %s, not %q", key, k.wants, value), s.with(i, key+"="+mendValue(key, value))}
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
	for i, key := range s.keys {
		if owner := keywords[key].belongs; owner != "" && owner != s.action {
			mended := s.with(i)
			if r.action == 0 {
				mended = s.with(i, owner, s.terms[i])
			}
			return &mistake{key + " goes only with " + owner, mended}
		}
	}
	switch p := s.find("p"); {
	case r.action == 0:
		return &mistake{"it has no action", append([]string{"drop"}, s.terms...)}
	case p >= 0 && keywords[s.action].wants == wantsChance && strings.Contains(s.terms[s.find(s.action)], "="):
		return &mistake{"the probability is given twice", s.with(p)}
	case r.action.outcome() != None && r.onlyOut:
		return &mistake{s.action + " acts on packets that arrive", s.with(s.find("dir"))}
	case r.jitter > r.time:
		return &mistake{"the jitter is more than the delay", s.with(s.find("jitter"), "jitter="+r.time.String())}
	}
	return nil
}

// checkTimes settles the rule's span.
func (r *Rule) checkTimes(s *statement) *mistake {
	if i := s.find("for"); i >= 0 && r.span.length == 0 {
		return &mistake{"a span of no time holds no packet", s.with(i)}
	}
	if i := s.find("down"); i >= 0 && r.time == 0 && strings.Contains(s.terms[i], "=") {
		return &mistake{"the port must stay down for some time", s.with(i, "down=200ms")}
	}
	r.byClock = r.action == down && !s.perPacket
	if r.byClock && r.time > 0 {
		if i := s.find("for"); i >= 0 {
			return &mistake{"the time to stay down is given twice", s.with(i)}
		}
		r.span.length = r.time
	}
	switch i := s.find("every"); {
	case i < 0:
	case r.span.length == 0 && r.span.every >= minPeriod:
		return &mistake{"every repeats a span, whose length is missing", s.with(i, "for="+(r.span.every/10).String(), s.terms[i])}
	case r.span.every < minPeriod || r.span.every <= r.span.length:
		return &mistake{"every must be longer than the span, and at least " + minPeriod.String(),
			s.with(i, "every="+max(2*r.span.length, minPeriod).String())}
	}
	return nil
}

// mendTerm guesses at a term whose key is unknown.
func mendTerm(key, value string, hasValue bool) string {
	switch before, after, hasColon := strings.Cut(key, ":"); {
	case !hasValue && hasColon:
		return before + "=" + after
	case !hasValue && classes[key] != nil:
		return "op=" + key
	case !hasValue && setDirection(new(Rule), key):
		return "dir=" + key
	case !hasValue && setChance(new(Rule), key):
		return "p=" + key
	}
	key = nearest(key, slices.Concat(slices.Sorted(maps.Keys(keywords)), slices.Sorted(maps.Keys(synonyms))))
	if word, ok := synonyms[key]; ok {
		key = word
	}
	if hasValue {
		return key + "=" + value
	}
	return key
}

// mendValue guesses at a value that its key refused.
func mendValue(key, value string) string {
	k := keywords[key]
	switch {
	case key == "op":
		names := strings.Split(opSpellings.Replace(canonical(value)), "+")
		for i, name := range names {
			names[i] = nearest(name, slices.Sorted(maps.Keys(classes)))
		}
		return strings.Join(names, "+")
	case key == "dir":
		return directions[nearest(canonical(value), slices.Sorted(maps.Keys(directions)))]
	case k.set(new(Rule), value+k.unit):
		return value + k.unit
	}
	// Keep the number, and try the key's own units that start as the given one does.
	unit := strings.TrimLeft(value, "0123456789.")
	number, unit := strings.TrimSuffix(value, unit), strings.ToLower(unit)
	for _, u := range unitSpellings {
		if strings.HasPrefix(unit, u.start) && k.set(new(Rule), number+u.unit) {
			return number + u.unit
		}
	}
	return k.example
}

// nearest returns the first of the words that the fewest edits separate from word.
func nearest(word string, words []string) string {
	return slices.MinFunc(words, func(a, b string) int { return edits(word, a) - edits(word, b) })
}

// edits counts the insertions, deletions, changes and swaps of neighbours that turn a into b.
func edits(a, b string) int {
	twoBack, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		twoBack, previous, row = previous, row, twoBack
		row[0] = i + 1
		for j := range len(b) {
			best := min(previous[j], previous[j+1], row[j]) + 1
			if a[i] == b[j] {
				best = previous[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				best = min(best, twoBack[j-1]+1)
			}
			row[j+1] = best
		}
	}
	return row[len(b)]
}
