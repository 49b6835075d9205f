package profile

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// MaxListing is the longest text that Parse takes, in bytes.
const MaxListing = 1 << 20

var (
	deviceNames = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]{0,47}$`)
	versions    = regexp.MustCompile(`^\d{1,5}(\.\d{1,5}){0,3}$`)
)

// Parse reads the output of "ibv_devinfo -v", and lays its figures over the nearest built-in
// profile. Any other figure can be given by its key too. The report says what was taken, in a few lines.
func Parse(text string) (p *Profile, report []string, err error) {
	if len(text) > MaxListing {
		return nil, nil, refusal.Invalid("it has more than %d bytes, so it is not the output of 'ibv_devinfo -v'", MaxListing)
	}
	all := split(text)
	l := all[bestDevice(all)]
	entries := l.entries()
	figures, err := l.figures(entries)
	if err != nil {
		return nil, nil, err
	}
	if len(figures) == 0 {
		return nil, nil, refusal.Invalid("it has no line such as 'max_qp_wr: 32768': save the output of 'ibv_devinfo -v' there")
	}
	name, named := entries["hca_id"]
	if named && !deviceNames.MatchString(name.value) {
		return nil, nil, refusal.Invalid("line %d: hca_id is %q, which is not the name of a device", l.lineOf(name), name.value)
	}
	base := nearest(name.value, figures)
	made := *base
	p = &made
	if named {
		p.name, p.device = name.value, name.value
	}
	if version := entries["fw_ver"].value; versions.MatchString(version) {
		p.firmware = version
	}
	report = append([]string{fmt.Sprintf("%s, on top of the profile %s", p.device, base.name)}, p.take(figures, base)...)
	if len(all) > 1 {
		report = append(report, fmt.Sprintf("the listing has %d devices: for another, save 'ibv_devinfo -v -d NAME'", len(all)))
	}
	if _, verbose := entries["max_qp"]; !verbose && named {
		report = append(report, "the listing has no limits such as max_qp: run ibv_devinfo with -v to get them")
	}
	if strings.EqualFold(entries["link_layer"].value, "InfiniBand") {
		report = append(report, "the port is InfiniBand, and softrdma's is RoCE: programs need a GID, and have no LID")
	}
	return p, report, nil
}

// bestDevice prefers an Ethernet port, and then one that is active.
func bestDevice(all []listing) (best int) {
	bestScore := uint64(0)
	for i, l := range all {
		if score := 2*number(l.mentions("ethernet")) + number(l.mentions("port_active (")); score > bestScore {
			best, bestScore = i, score
		}
	}
	return best
}

// figures returns all that a listing says.
func (l listing) figures(entries map[string]entry) (map[Figure]uint64, error) {
	figures, err := l.features(entries)
	if err != nil {
		return nil, err
	}
	maps.Copy(figures, l.gidLayout())
	if index := figures[IPv4GID]; index > IPv4GID.top() {
		return nil, refusal.Invalid("the first IPv4 GID has the index %d: it must be at most %d", index, IPv4GID.top())
	}
	for f := range figureCount {
		if e, found := entries[f.String()]; found {
			if figures[f], err = f.read(e); err != nil {
				return nil, refusal.Invalid("line %d: %v is %q: %v", l.lineOf(e), f, e.value, err)
			}
		}
	}
	if strings.EqualFold(entries["link_layer"].value, "InfiniBand") {
		delete(figures, GIDSlots)
	}
	for f, value := range figures {
		if value == 0 && (f == Width || f == Speed) { // as a port that is down reports them
			delete(figures, f)
		}
	}
	return figures, nil
}

// features returns the features that ibv_devinfo shows in other ways than by their keys.
func (l listing) features(entries map[string]entry) (map[Figure]uint64, error) {
	const resizeSRQ, flushGlobal, atomicWrite = 13, 38, 40
	figures := map[Figure]uint64{}
	for _, flag := range []struct {
		key    string
		bit    int
		figure Figure
	}{{"device_cap_flags", resizeSRQ, SRQResize}, {"device_cap_flags_ex", flushGlobal, Flush}, {"device_cap_flags_ex", atomicWrite, AtomicWrite}} {
		if e, found := entries[flag.key]; found {
			flags, err := readNumber(e.value)
			if err != nil {
				return nil, refusal.Invalid("line %d: %s is %q: %v", l.lineOf(e), flag.key, e.value, err)
			}
			figures[flag.figure] = flags >> flag.bit & 1
		}
	}
	if e, found := entries["atomic_cap"]; found {
		kind := slices.Index([]string{"ATOMIC_NONE", "ATOMIC_HCA", "ATOMIC_GLOB"}, strings.ToUpper(e.value))
		if kind < 0 {
			return nil, refusal.Invalid("line %d: atomic_cap is %q: it must be ATOMIC_NONE, ATOMIC_HCA or ATOMIC_GLOB", l.lineOf(e), e.value)
		}
		figures[Atomics] = number(kind > 0)
	}
	if _, found := entries["rc_odp_caps"]; found { // so the general ones before it are whole
		figures[OnDemand] = number(l.mentions("odp_support"))
	}
	if l.mentions("timestamp_mask") {
		figures[Timestamps] = number(!l.mentions("timestamp_mask not"))
	}
	return figures, nil
}

// read returns the value of a figure's entry.
func (f Figure) read(e entry) (uint64, error) {
	d := &definitions[f]
	switch {
	case d.kind.isYesOrNo():
		if i := slices.Index([]string{no: "no", yes: "yes"}, strings.ToLower(e.value)); i >= 0 {
			return uint64(i), nil
		}
		return 0, refusal.Invalid("it must be yes or no")
	case f == Width, f == Speed:
		return readPortCode(f, e)
	}
	value, err := readNumber(e.value)
	switch {
	case err != nil:
		return 0, err
	case value < d.low:
		return 0, refusal.Invalid("it must be at least %d", d.low)
	case value > f.top() && d.kind != limit && f != GIDSlots:
		return 0, refusal.Invalid("it must be at most %d", f.top())
	}
	return value, nil
}

func readNumber(text string) (uint64, error) {
	digits, isHex := strings.CutPrefix(strings.ToLower(text), "0x")
	base := 10
	if isHex {
		base = 16
	}
	value, err := strconv.ParseUint(digits, base, 64)
	if err != nil {
		return 0, refusal.Invalid("it must be a whole number, written as ibv_devinfo does")
	}
	return value, nil
}

// readPortCode takes "4X (2)" or "25.0 Gbps (32)", also without the code. It returns 0 for a code that it does not know.
func readPortCode(f Figure, e entry) (uint64, error) {
	known := func(code uint64) bool {
		return f == Width && lanes[code] != 0 || f == Speed && laneSpeeds[code].name != ""
	}
	if code, err := strconv.ParseUint(e.code, 10, 64); err == nil {
		return code * number(known(code)), nil
	}
	value, _ := strconv.ParseFloat(strings.TrimSuffix(strings.ToUpper(e.value), "X"), 64) // 0 matches nothing
	for code := uint64(1); code <= f.top(); code *= 2 {
		if known(code) && (f == Width && float64(lanes[code]) == value || f == Speed && laneSpeeds[code].gbits == value) {
			return code, nil
		}
	}
	return 0, refusal.Invalid("it must be a width such as 4X or a lane's speed such as 25.0 Gbps")
}

// nearest returns the built-in profile of the same vendor or driver, or else the one with the closest limits.
func nearest(device string, figures map[Figure]uint64) *Profile {
	vendor, hasVendor := figures[Vendor]
	var best *Profile
	bestDistance := math.Inf(1)
	for _, p := range builtIn() {
		if hasVendor && (vendor == p.Get(Vendor) || vendor != 0 && vendor == p.PCIVendor()) {
			return p
		}
		distance := 0.0
		for f := QPs; f <= MessageSize; f++ {
			if value, found := figures[f]; found {
				distance += math.Abs(math.Log2(float64(min(value, f.top()))+1) - math.Log2(float64(p.Get(f))+1))
			}
		}
		if strings.HasPrefix(device, p.device[:3]) {
			distance = -1
		}
		if distance < bestDistance {
			best, bestDistance = p, distance
		}
	}
	return best
}

// take sets figures, and says which of them differ from those of the base.
func (p *Profile) take(figures map[Figure]uint64, base *Profile) (report []string) {
	var changed, lowered []string
	for _, f := range slices.Sorted(maps.Keys(figures)) {
		p.figures[f] = min(figures[f], f.top())
		switch {
		case figures[f] > f.top():
			lowered = append(lowered, f.String()+" "+p.text(f))
		case p.figures[f] != base.figures[f]:
			changed = append(changed, f.String()+" "+p.text(f))
		}
	}
	p.figures[IPv4GID] = max(p.figures[IPv4GID], p.figures[RoCEv1GIDs]) // its RoCE v1 entry comes before it
	took := fmt.Sprintf("took %d figures", len(figures))
	if len(changed) > 0 {
		took += ", of which these differ: " + strings.Join(changed, ", ")
	}
	report = append(report, took)
	if len(lowered) > 0 {
		report = append(report, "lowered to what softrdma can hold: "+strings.Join(lowered, ", "))
	}
	return report
}
