package profile

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A listing is the part of ibv_devinfo's output that describes one device.
//
// People paste it from terminals, chats and logs, so nothing is assumed about lines:
// each may have any prefix, or all may have become one. A key and a colon are enough.
type listing struct {
	text      string
	firstLine int
}

var (
	terminalCodes = regexp.MustCompile("\x1b\\[[0-9;?]*[A-Za-z]")
	escapes       = strings.NewReplacer(`\_`, "_", `\[`, "[", `\]`, "]", `\n`, " ", `\r`, " ", `\t`, " ", "\r\n", "\n", "\r", "\n", "**", "")
	deviceStart   = regexp.MustCompile(`(?i)\bhca_id *:`)
	pairs         = regexp.MustCompile(`(?i)\b([a-z][a-z0-9_]*) *:`)
	// word takes in groups of digits that end the line, so that "32 768" is refused and not read as 32.
	word       = regexp.MustCompile(`^\s*([^\s"'` + "`" + `|;]*(?: \d{3}\b(?: \d{3}\b)*[ ]*(?:\n|$))?)( [^\n():]{0,20}\((\d+)\))?`)
	gidEntries = regexp.MustCompile(`(?i)\bGID\[ *(\d+) *\] *:\s*([0-9a-f:.]+)(?:,? *(RoCE v[12]))?`)
)

// split cleans a text and returns a listing for each device.
func split(text string) []listing {
	text = strings.Map(func(r rune) rune {
		switch {
		case r == '\n':
		case unicode.IsSpace(r):
			return ' '
		case unicode.In(r, unicode.Cf, unicode.Cc):
			return -1
		}
		return r
	}, escapes.Replace(terminalCodes.ReplaceAllString(text, "")))
	starts := deviceStart.FindAllStringIndex(text, -1)
	var all []listing
	start, line := 0, 1
	for _, next := range starts[min(1, len(starts)):] {
		all = append(all, listing{text[start:next[0]], line})
		line += strings.Count(text[start:next[0]], "\n")
		start = next[0]
	}
	return append(all, listing{text[start:], line})
}

// An entry is what follows a key.
type entry struct {
	value string
	code  string // the number in brackets after a name, as in "25.0 Gbps (32)"
	at    int
}

// entries returns the first entry of each key. Later ones belong to another port, or to a feature such as tag matching.
func (l listing) entries() map[string]entry {
	found := map[string]entry{}
	for _, m := range pairs.FindAllStringSubmatchIndex(l.text, -1) {
		key := strings.ToLower(l.text[m[2]:m[3]])
		if _, seen := found[key]; !seen {
			const longest = 200
			parts := word.FindStringSubmatch(l.text[m[1]:min(m[1]+longest, len(l.text))])
			found[key] = entry{strings.TrimRight(parts[1], ", \n"), parts[3], m[0]}
		}
	}
	return found
}

func (l listing) lineOf(e entry) int { return l.firstLine + strings.Count(l.text[:e.at], "\n") }

// mentions reports whether the listing has a phrase, in any case.
func (l listing) mentions(phrase string) bool {
	return strings.Contains(strings.ToLower(l.text), phrase)
}

// gidLayout returns the figures that the first port's GID table shows.
func (l listing) gidLayout() map[Figure]uint64 {
	type gid struct {
		index uint64
		addr  netip.Addr
	}
	var gids []gid
	v1 := false
	for _, m := range gidEntries.FindAllStringSubmatch(l.text, -1) {
		index, _ := strconv.ParseUint(m[1], 10, 64) // an overflow is refused later
		addr, err := netip.ParseAddr(m[2])
		if len(gids) > 0 && index <= gids[len(gids)-1].index {
			break
		}
		if err == nil { // else people have hidden it
			// Older listings give no type, and show each address once for each.
			v1 = v1 || strings.HasSuffix(m[3], "1") || m[3] == "" && len(gids) > 0 && gids[len(gids)-1].addr == addr
			gids = append(gids, gid{index, addr})
		}
	}
	first := slices.IndexFunc(gids, func(g gid) bool { return g.addr.Unmap().Is4() })
	if first < 0 {
		return nil
	}
	if first+1 < len(gids) && gids[first+1].addr == gids[first].addr {
		first++
	}
	return map[Figure]uint64{IPv4GID: gids[first].index, RoCEv1GIDs: number(v1), LinkLocalGID: number(isLinkLocal(gids[0].addr.Unmap()))}
}

func number(b bool) uint64 {
	if b {
		return yes
	}
	return no
}
