package profile

import (
	"html"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A listing is ibv_devinfo's output, or the part of it that describes one device or one port.
//
// People paste listings from terminals, chats and logs, so nothing is assumed about lines:
// each may have any prefix, or all may have become one. A key and a colon are enough.
type listing struct {
	text      string
	firstLine int
}

var (
	terminalCodes = regexp.MustCompile("\x1b\\[[0-9;?]*[A-Za-z]")
	escapes       = strings.NewReplacer(`\_`, "_", `\[`, "[", `\]`, "]", `\n`, " ", `\r`, " ", `\t`, " ", "\r\n", "\n", "\r", "\n", "**", "")
	deviceStart   = regexp.MustCompile(`(?i)\bhca_id *:`)
	portStart     = regexp.MustCompile(`(?i)\bport *:`)
	pairs         = regexp.MustCompile(`(?i)\b([a-z][a-z0-9_]*) *:`)
	// word takes in groups of digits that end the line, so that "32 768" is refused and not read as 32.
	word       = regexp.MustCompile(`^\s*([^\s"'` + "`" + `|;<]*(?: \d{3}\b(?: \d{3}\b)*[ ]*(?:\n|$))?)( [^\n():]{0,20}\((\d+)\))?`)
	gidEntries = regexp.MustCompile(`(?i)\bGID\[ *(\d+) *\] *:\s*([^\s,]+)(?:[^\n\[]{0,40}?RoCE v([12]))?`)
	ipv4GID    = regexp.MustCompile(`^(::|(0000:){5})ffff:`)
)

// newListing removes from a text what terminals, editors and web pages add.
func newListing(text string) listing {
	return listing{firstLine: 1, text: strings.Map(func(r rune) rune {
		switch {
		case r == '\n':
		case unicode.IsSpace(r):
			return ' '
		case unicode.In(r, unicode.Cf, unicode.Cc):
			return -1
		}
		return r
	}, escapes.Replace(html.UnescapeString(terminalCodes.ReplaceAllString(text, ""))))}
}

// split cuts the listing before each heading but the first.
func (l listing) split(heading *regexp.Regexp) (parts []listing) {
	starts := heading.FindAllStringIndex(l.text, -1)
	start, line := 0, l.firstLine
	for _, next := range starts[min(1, len(starts)):] {
		parts = append(parts, listing{l.text[start:next[0]], line})
		line += strings.Count(l.text[start:next[0]], "\n")
		start = next[0]
	}
	return append(parts, listing{l.text[start:], line})
}

// An entry is what follows a key.
type entry struct {
	value string
	code  string // the number in brackets after a name, as in "25.0 Gbps (32)"
	line  int
}

type entries map[string]entry

// entries returns the first entry of each key. Later ones belong to another port, or to a feature such as tag matching.
func (l listing) entries() entries {
	found := entries{}
	counted, line := 0, l.firstLine
	for _, m := range pairs.FindAllStringSubmatchIndex(l.text, -1) {
		key := strings.ToLower(l.text[m[2]:m[3]])
		if _, seen := found[key]; !seen {
			const longest = 200
			parts := word.FindStringSubmatch(l.text[m[1]:min(m[1]+longest, len(l.text))])
			counted, line = m[0], line+strings.Count(l.text[counted:m[0]], "\n")
			found[key] = entry{strings.TrimRight(parts[1], ", \n"), parts[3], line}
		}
	}
	return found
}

func (all entries) has(key string) bool {
	_, found := all[key]
	return found
}

// says reports whether a key has a value, in any case.
func (all entries) says(key, value string) bool { return strings.EqualFold(all[key].value, value) }

// mentions reports whether the listing has a phrase, in any case.
func (l listing) mentions(phrase string) bool {
	return strings.Contains(strings.ToLower(l.text), phrase)
}

// gidLayout returns the figures that a port's GID table shows, or nil if the table has no IPv4 address.
// Only the start of an address counts, since people hide the rest.
func (l listing) gidLayout() map[Figure]uint64 {
	type gid struct {
		index         uint64
		addr, version string // older listings give no version, and show each address once for each
	}
	var gids []gid
	for _, m := range gidEntries.FindAllStringSubmatch(strings.ToLower(l.text), -1) {
		index, _ := strconv.ParseUint(m[1], 10, 64) // an overflow is refused later
		gids = append(gids, gid{index, m[2], m[3]})
	}
	first := slices.IndexFunc(gids, func(g gid) bool { return ipv4GID.MatchString(g.addr) })
	if first < 0 {
		return nil
	}
	v1 := slices.ContainsFunc(gids, func(g gid) bool { return g.version == "1" }) ||
		len(gids) > 1 && gids[1].version == "" && gids[0].addr == gids[1].addr
	if v1 && gids[first].version != "2" && first+1 < len(gids) {
		first++
	}
	return map[Figure]uint64{IPv4GID: gids[first].index, RoCEv1GIDs: number(v1), LinkLocalGID: number(strings.HasPrefix(gids[0].addr, "fe80"))}
}

func number(b bool) uint64 {
	if b {
		return yes
	}
	return no
}
