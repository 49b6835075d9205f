package profile

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/spelling"
	"github.com/softrdma/softrdma/wire"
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
	whole := newListing(text)
	c := whole.choose()
	figures, err := c.figures()
	if err != nil {
		return nil, nil, err
	}
	if len(figures) == 0 {
		return nil, nil, refusal.Invalid("it has no line such as 'max_qp_wr: 32768': save the output of 'ibv_devinfo -v' there")
	}
	name, named := c.entries["hca_id"]
	if named && !deviceNames.MatchString(name.value) {
		return nil, nil, refusal.Invalid("line %d: hca_id is %q, which is not the name of a device", name.line, name.value)
	}
	base := nearest(name.value, figures)
	made := *base
	p = &made
	if named {
		p.name, p.device = name.value, name.value
	}
	if version := c.entries["fw_ver"].value; versions.MatchString(version) {
		p.firmware = version
	}
	report = append([]string{fmt.Sprintf("%s, on top of the profile %s", p.device, base.name)}, p.take(figures, base)...)
	return p, slices.Concat(report, c.remarks(), whole.entries().strangers()), nil
}

// remarks say what a listing lacks, or has too much of.
func (c *choice) remarks() (report []string) {
	if c.ports > 1 {
		report = append(report, fmt.Sprintf("the listing has %d ports: for another, save 'ibv_devinfo -v -d NAME -i PORT'", c.ports))
	}
	if !c.entries.has(QPs.String()) && c.entries.has("hca_id") {
		report = append(report, "the listing has no limits such as max_qp: run ibv_devinfo with -v to get them")
	}
	switch {
	case c.entries.says("link_layer", "InfiniBand"):
		report = append(report, "the port is InfiniBand, and softrdma's is RoCE: programs need a GID, and have no LID")
	case c.entries.has(GIDSlots.String()) && c.port.gidLayout() == nil && !c.entries.has(IPv4GID.String()):
		report = append(report, "the listing shows no IPv4 GID, so the GID table is the built-in profile's")
	}
	return report
}

// lookalikes matches the keys that ibv_devinfo prints and that could pass for a user's mistake: they are
// spelt almost as a figure is, or they are followed by "NO SUPPORT".
var lookalikes = regexp.MustCompile(`^(fw_ver|max_fmr|max_ee_rd_atom|max_ee_init_rd_atom|max_res_rd_atom)$|_caps$`)

// strangers names a few keys that look like lines that the user added, and are no figure's.
func (all entries) strangers() (report []string) {
	const most, longest = 5, 40
	var keys []string
	for f := range figureCount {
		keys = append(keys, f.String())
	}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if len(report) == most || len(key) > longest || slices.Contains(keys, key) || lookalikes.MatchString(key) {
			continue
		}
		line := fmt.Sprintf("ignored line %d: there is no figure %s", all[key].line, key)
		if meant, found := spelling.Correct(key, keys); found {
			report = append(report, line+"; did you mean "+meant+"?")
		} else if all.says(key, "yes") || all.says(key, "no") || strings.HasPrefix(key, "max_inline") {
			report = append(report, line)
		}
	}
	return report
}

// figures returns all that a listing says.
func (c *choice) figures() (map[Figure]uint64, error) {
	figures, err := c.features()
	if err != nil {
		return nil, err
	}
	maps.Copy(figures, c.port.gidLayout())
	if index := figures[IPv4GID]; index > IPv4GID.top() {
		return nil, refusal.Invalid("the first IPv4 GID has the index %d: it must be at most %d", index, IPv4GID.top())
	}
	for f := range figureCount {
		if e, found := c.entries[f.String()]; found {
			if figures[f], err = f.read(e); err != nil {
				return nil, refusal.Invalid("line %d: %v is %q: %v", e.line, f, e.value, err)
			}
		}
	}
	if c.entries.says("link_layer", "InfiniBand") {
		delete(figures, GIDSlots)
	}
	for f, value := range figures {
		if value == 0 && (f == Width || f == Speed || f == PortMTU) { // as a port that is down reports them
			delete(figures, f)
		}
	}
	return figures, nil
}

// features returns the features that ibv_devinfo shows in other ways than by their keys.
func (c *choice) features() (map[Figure]uint64, error) {
	// FLUSH takes both its flags, since NVIDIA's own drivers set bit 38 alone, for another purpose.
	const resizeSRQ, flush, atomicWrite = 1 << 13, 1<<38 | 1<<39, 1 << 40
	figures := map[Figure]uint64{}
	for _, flag := range []struct {
		key    string
		bits   uint64
		figure Figure
	}{{"device_cap_flags", resizeSRQ, SRQResize}, {"device_cap_flags_ex", flush, Flush}, {"device_cap_flags_ex", atomicWrite, AtomicWrite}} {
		if e, found := c.entries[flag.key]; found {
			flags, err := readNumber(e.value)
			if err != nil {
				return nil, refusal.Invalid("line %d: %s is %q: %v", e.line, flag.key, e.value, err)
			}
			figures[flag.figure] = number(flags&flag.bits == flag.bits)
		}
	}
	if e, found := c.entries["atomic_cap"]; found {
		kind := slices.Index([]string{"ATOMIC_NONE", "ATOMIC_HCA", "ATOMIC_GLOB"}, strings.ToUpper(e.value))
		if kind < 0 {
			return nil, refusal.Invalid("line %d: atomic_cap is %q: it must be ATOMIC_NONE, ATOMIC_HCA or ATOMIC_GLOB", e.line, e.value)
		}
		figures[Atomics] = number(kind > 0)
	}
	if c.entries.has("rc_odp_caps") { // so the general ones before it are whole
		figures[OnDemand] = number(c.device.mentions("odp_support"))
	}
	if c.device.mentions("timestamp_mask") {
		figures[Timestamps] = number(!c.device.mentions("timestamp_mask not"))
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
	case f == PortMTU:
		return readMTU(e)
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

// readMTU takes "1024 (3)", also without the code. It returns 0 for "invalid MTU (0)".
func readMTU(e entry) (uint64, error) {
	mtu, _ := strconv.Atoi(e.value)
	if e.code != "0" && (mtu == 0 || mtu != wire.PathMTU(mtu+wire.MaxOverhead)) {
		return 0, refusal.Invalid("it must be 256, 512, 1024, 2048 or 4096")
	}
	return uint64(wire.PathMTU(mtu + wire.MaxOverhead)), nil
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
	p.settle()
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
