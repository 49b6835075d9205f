package fault

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/softrdma/softrdma/internal/base/spelling"
)

// A suggestion says what the user wrote, in this package's words. It never
// invents a value or a unit, and never leaves a term out: then there is none.

// meant mends one mistake after another until the rule is valid.
func (m *mistake) meant() (rule string, certain bool) {
	for range maxRuleLength {
		if m.mended == nil {
			break
		}
		var r Rule
		if m = r.parse(m.mended); m == nil {
			return r.text, len(r.text) <= maxRuleLength
		}
	}
	return "", false
}

var (
	decimalComma   = regexp.MustCompile(`(=\d+),(\d)`)
	thousandsComma = regexp.MustCompile(`=[1-9]\d{0,2},\d{3}(\D|$)`)
)

func mendDecimalCommas(text string) *mistake {
	m := &mistake{why: "a comma separates terms: write a decimal point, and no commas in thousands; a list needs a rule for each value"}
	if !thousandsComma.MatchString(text) {
		m.mended = split(decimalComma.ReplaceAllString(text, "$1.$2"))
	}
	return m
}

// synonyms are words that other tools use for the same thing.
var synonyms = map[string]string{
	"loss": "drop", "lose": "drop", "duplicate": "dup", "latency": "delay", "mark": "ecn", "bandwidth": "rate",
	"probability": "p", "prob": "p", "direction": "dir", "opcode": "op", "qpn": "qp", "from": "src", "to": "dst", "try": "attempt",
}

// mendKey returns the terms without the unknown key of the term at i, or nil.
func (s *statement) mendKey(i int) []string {
	written, value, hasValue := strings.Cut(s.terms[i], "=")
	key := canonical(written)
	switch before, after, hasColon := strings.Cut(written, ":"); {
	case hasValue:
		value = "=" + value
	case hasColon:
		return s.with(i, before+"="+after)
	case key == "%" && i > 0:
		return slices.Concat(s.terms[:i-1], []string{s.terms[i-1] + key}, s.terms[i+1:])
	case classes[key] != nil:
		return s.with(i, "op="+key)
	case setDirection(new(Rule), key):
		return s.with(i, "dir="+key)
	case strings.HasSuffix(key, "%") && setChance(new(Rule), key):
		return s.with(i, "p="+key)
	}
	word, found := spelling.Correct(key, slices.Concat(slices.Collect(maps.Keys(keywords)), slices.Collect(maps.Keys(synonyms))))
	if !found {
		return nil
	}
	return s.with(i, cmp.Or(synonyms[word], word)+value)
}

// mendValue returns the terms without the refused value of the term at i, or nil.
// A space may have made a term of the value or of its unit.
func (s *statement) mendValue(i int, key, value string) []string {
	k := keywords[key]
	if k.mend == nil {
		return nil
	}
	candidates := []string{value}
	if i+1 < len(s.terms) && (value == "" || !startsWithDigit(s.terms[i+1])) { // digits are never joined
		candidates = append(candidates, value+s.terms[i+1])
	}
	for used, candidate := range slices.Backward(candidates) {
		if !k.set(new(Rule), candidate) {
			candidate = k.mend(candidate)
		}
		if k.set(new(Rule), candidate) {
			return slices.Concat(s.terms[:i], []string{key + "=" + candidate}, s.terms[i+1+used:])
		}
	}
	return nil
}

func startsWithDigit(term string) bool {
	number, _ := cutUnit(term)
	return number != ""
}

func cutUnit(value string) (number, unit string) {
	unit = strings.TrimLeft(value, "0123456789.")
	return strings.TrimSuffix(value, unit), unit
}

// mendChance takes a plain number above 1 for a percentage, which is all that it can be.
func mendChance(value string) string {
	number, unit := cutUnit(value)
	if n, _ := strconv.ParseFloat(number, 64); unit == "" && n > 1 || unit == "percent" || unit == "pct" {
		return number + "%"
	}
	return ""
}

var timeSpellings = map[string]string{
	"ns": "ns", "nsec": "ns", "nanosecond": "ns", "us": "us", "usec": "us", "microsecond": "us", "ms": "ms", "msec": "ms",
	"millisecond": "ms", "s": "s", "sec": "s", "second": "s", "min": "m", "minute": "m", "h": "h", "hr": "h", "hour": "h",
}

func mendTime(value string) string {
	number, unit := cutUnit(strings.ToLower(value))
	if unit = cmp.Or(timeSpellings[unit], timeSpellings[strings.TrimSuffix(unit, "s")]); unit == "" {
		return ""
	}
	return number + unit
}

// rateSpelling matches a prefix, an i if the prefix is binary, and a unit.
var rateSpelling = regexp.MustCompile(`^([kKmMgG])(i?)((?i:bits?(?:/s|ps)?)|(?i:bytes?/s)|[bB](?:/s|ps)|)$`)

func mendRate(value string) string {
	number, unit := cutUnit(value)
	n, err := strconv.ParseFloat(number, 64)
	m := rateSpelling.FindStringSubmatch(unit)
	if err != nil || m == nil {
		return ""
	}
	prefix, binary, of := strings.ToLower(m[1])+"bit", m[2] != "", strings.ToLower(m[3])
	switch short := of == "b/s" || of == "bps"; {
	case short && unit == strings.ToLower(unit):
		return "" // to tc, "mbps" is megabytes
	case short && m[3][0] == 'B', strings.HasPrefix(of, "byte"):
		n *= 8
	}
	if binary {
		n = n * float64(int64(1)<<(10*(1+strings.Index("kmg", prefix[:1])))) / rateUnits[prefix]
	}
	return strconv.FormatFloat(n, 'f', -1, 64) + prefix
}

var sizeSpellings = map[string]string{"B": "", "bytes": "", "kB": "k", "KB": "k", "kb": "k", "KiB": "k", "MB": "m", "mb": "m", "MiB": "m"}

func mendSize(value string) string {
	number, unit := cutUnit(value)
	if unit, known := sizeSpellings[unit]; known {
		return number + unit
	}
	return ""
}

var directions = map[string]string{
	"in": "in", "inbound": "in", "ingress": "in", "rx": "in", "recv": "in", "receive": "in", "both": "both",
	"out": "out", "outbound": "out", "egress": "out", "tx": "out", "send": "out",
}

func mendDirection(value string) string {
	word, _ := spelling.Correct(canonical(value), slices.Collect(maps.Keys(directions)))
	return directions[word]
}

var opSpellings = strings.NewReplacer("|", "+", "/", "+", "ibv-wr-", "", "rdma-", "", "nack", "nak")

func mendOps(value string) string {
	var names []string
	for name := range strings.SplitSeq(opSpellings.Replace(canonical(value)), "+") {
		if op, extra, ok := strings.Cut(name, "-with-"); ok { // a work request's name
			names = append(names, op+"-only-"+extra, op+"-last-"+extra)
			continue
		}
		word, _ := spelling.Correct(name, slices.Collect(maps.Keys(classes)))
		names = append(names, word)
	}
	return strings.Join(names, "+")
}
