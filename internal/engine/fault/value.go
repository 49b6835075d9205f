package fault

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

const (
	wantsChance = "a probability such as 2% or 0.02"
	maxTime     = 24 * time.Hour
	// minPeriod keeps a flapping port from waking its device without pause.
	minPeriod = 100 * time.Microsecond
)

var (
	rateUnits = map[string]float64{"kbit": 1e3, "mbit": 1e6, "gbit": 1e9}
	sizeUnits = map[string]float64{"": 1, "k": 1 << 10, "m": 1 << 20}
)

func byChance(a action) keyword {
	return keyword{action: a, bare: true, wants: wantsChance, example: "2%", mend: mendChance, set: setChance}
}

// setChance refuses a plain 1, which could mean always or 1%.
func setChance(r *Rule, value string) bool {
	number, percent := strings.CutSuffix(value, "%")
	p, err := strconv.ParseFloat(number, 64)
	if percent {
		p /= 100
	}
	r.chance = p
	return err == nil && p >= 0 && (p < 1 || percent && p == 1)
}

func duration(k keyword, example string, field func(*Rule) *time.Duration) keyword {
	k.wants, k.example, k.mend = "a time with its unit, up to 24h", example, mendTime
	k.set = func(r *Rule, value string) bool {
		d, err := time.ParseDuration(value)
		*field(r) = d
		return err == nil && d >= 0 && d <= maxTime
	}
	return k
}

func address(field func(*Rule) *netip.Prefix) keyword {
	set := func(r *Rule, value string) bool {
		prefix, err := netip.ParsePrefix(value)
		if addr, addrErr := netip.ParseAddr(value); addrErr == nil && addr.Zone() == "" {
			prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		*field(r) = prefix
		return err == nil
	}
	return keyword{packet: true, headers: true, wants: "an IP address or prefix", example: "198.18.0.2", set: set}
}

// numbers is a selector that takes N, N-M or N-.
func numbers(headers bool, least, most uint64, field func(*Rule) *interval) keyword {
	set := func(r *Rule, value string) bool {
		from, to, isRange := strings.Cut(value, "-")
		first, ok := parseNumber(from)
		last := first
		if isRange && to == "" {
			last = most
		} else if isRange && ok {
			last, ok = parseNumber(to)
		}
		*field(r) = interval{set: true, first: first, last: last}
		return ok && least <= first && first <= last && last <= most
	}
	wants := fmt.Sprintf("a number from %d to %d, or a range such as 2-5 or 2-", least, most)
	if most > 1<<32 {
		wants = fmt.Sprintf("a number from %d, or a range such as 2-5 or 2-", least)
	}
	return keyword{packet: true, headers: headers, wants: wants, example: "1", set: set}
}

// parseNumber reads decimal, or hexadecimal after 0x. A leading zero does not mean octal.
func parseNumber(s string) (uint64, bool) {
	base := 10
	if digits, ok := strings.CutPrefix(s, "0x"); ok {
		s, base = digits, 16
	}
	n, err := strconv.ParseUint(s, base, 64)
	return n, err == nil
}

func parseCount(value string, most uint64, field *int) bool {
	n, ok := parseNumber(value)
	*field = int(n)
	return ok && 1 <= n && n <= most
}

func parseScaled(value string, units map[string]float64, least, most float64, field *int64) bool {
	unit := strings.TrimLeft(value, "0123456789.")
	n, err := strconv.ParseFloat(strings.TrimSuffix(value, unit), 64)
	n *= units[strings.ToLower(unit)]
	*field = int64(n)
	return err == nil && least <= n && n <= most
}

func setDirection(r *Rule, value string) bool {
	r.onlyIn, r.onlyOut = value == "in", value == "out"
	return r.onlyIn || r.onlyOut || value == "both"
}

func setOps(r *Rule, value string) bool {
	for name := range strings.SplitSeq(canonical(value), "+") {
		if classes[name] == nil {
			return false
		}
		r.ops = append(r.ops, classes[name])
	}
	return true
}

// ParseRate reads a rate as the rule "rate" does, in bits a second.
func ParseRate(text string) (rate int64, ok bool) {
	var r Rule
	ok = keywords["rate"].set(&r, text)
	return r.rate, ok
}
