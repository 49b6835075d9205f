// Package profile describes adapters as data: identity, limits, features and habits.
//
// A [Profile] is a value for each [Figure]. A device answers every query from its profile, and enforces
// the same figures. The built-in profiles are in adapters.go, and [Parse] makes one from ibv_devinfo's output.
package profile

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/adapter"
	"github.com/softrdma/softrdma/internal/base/refusal"
)

// A Profile describes one model of adapter. It never changes once it is made.
type Profile struct {
	name     string // empty without a profile
	device   string // the name of a host's first device
	firmware string
	figures  [figureCount]uint64
}

// Default returns what a device is without a profile.
func Default() *Profile {
	p := &Profile{device: "rxe0", firmware: "0.0.0"}
	for f := range figureCount {
		p.figures[f] = definitions[f].usual
	}
	return p
}

// Names lists the built-in profiles.
func Names() []string {
	var names []string
	for _, a := range adapters {
		names = append(names, a.name)
	}
	return append(names, strictName)
}

// Named returns a built-in profile, or nil.
func Named(name string) *Profile {
	name = strings.ToLower(name)
	if name == strictName {
		return strict()
	}
	if i := slices.IndexFunc(adapters, func(a recipe) bool { return a.name == name }); i >= 0 {
		return adapters[i].profile()
	}
	return nil
}

// Name returns the profile's name, which is empty for the default.
func (p *Profile) Name() string { return p.name }

// Firmware returns a version such as "16.27.1016".
func (p *Profile) Firmware() string { return p.firmware }

// Mellanox reports its IEEE number as vendor_id, where other drivers report that of the PCI bus.
const mellanox, mellanoxOnPCI = 0x02c9, 0x15b3

// PCIVendor returns the vendor's number on the PCI bus, or 0 for a device made of software.
func (p *Profile) PCIVendor() uint64 {
	switch vendor := p.figures[Vendor]; {
	case vendor == mellanox:
		return mellanoxOnPCI
	case vendor <= math.MaxUint16:
		return vendor
	}
	return 0
}

// DeviceName returns the name of a host's device with a number, from 0.
func (p *Profile) DeviceName(number int) string {
	if number == 0 {
		return p.device
	}
	stem := strings.TrimRight(p.device, "0123456789")
	first, _ := strconv.Atoi(p.device[len(stem):]) // 0 if there is no number
	return stem + strconv.Itoa(first+number)
}

// Get returns a figure.
func (p *Profile) Get(f Figure) uint64 { return p.figures[f] }

// Int returns a figure that is not a size in bytes.
func (p *Profile) Int(f Figure) int { return int(p.figures[f]) }

// Has reports whether the adapter has a feature or a habit, or any of the objects that a limit counts.
func (p *Profile) Has(f Figure) bool { return p.figures[f] != 0 }

// Capped returns a copy in which a figure is at most top.
func (p *Profile) Capped(f Figure, top uint64) *Profile {
	capped := *p
	capped.figures[f] = min(p.figures[f], top)
	return &capped
}

// String names the device in a sentence.
func (p *Profile) String() string {
	if p.name == "" {
		return "the device"
	}
	return "the profile " + p.name
}

// AtMost refuses a field whose value is beyond a limit. The field may have been a negative int.
func (p *Profile) AtMost(f Figure, field string, value uint32) error {
	if uint64(value) > p.figures[f] {
		return refusal.Invalid("%s is %d, and the limit of %v is %d", field, int32(value), p, p.figures[f])
	}
	return nil
}

// Need refuses what takes a feature that the adapter lacks.
func (p *Profile) Need(f Figure, what string) error {
	if !p.Has(f) {
		return refusal.New(syscall.EOPNOTSUPP, "%v has no %s", p, what)
	}
	return nil
}

// Room refuses one more object, given how many there are.
func (p *Profile) Room(f Figure, objects string, count int) error {
	if p.Has(f) && count >= p.Int(f) {
		return refusal.New(syscall.ENOMEM, "%v has its limit of %d %s", p, p.figures[f], objects)
	}
	return p.Need(f, objects)
}

// Transport returns the part of the profile that package roce enforces.
func (p *Profile) Transport() *adapter.Model {
	return &adapter.Model{
		Name: p.String(), MTU: p.Int(PortMTU),
		QPs: p.Int(QPs), Regions: p.Int(Regions), Windows: p.Int(Windows), Groups: p.Int(Groups), GroupQPs: p.Int(GroupQPs),
		SendDepth: p.Int(QueueDepth), Spans: p.Int(Spans), ReadSpans: cmp.Or(p.Int(ReadSpans), p.Int(Spans)),
		Inline: p.Int(Inline), DatagramInline: min(p.Int(Inline), p.Int(DatagramInline)),
		ReadDepth: p.Int(ReadDepth), PeerReadDepth: p.Int(PeerReadDepth), RegionSize: p.Get(RegionSize), MessageSize: p.Get(MessageSize),

		NoUC: !p.Has(UC), NoSQD: !p.Has(SQD), NoAtomics: !p.Has(Atomics), NoFlush: !p.Has(Flush), NoAtomicWrite: !p.Has(AtomicWrite),

		JunkInFailures: p.Has(JunkInFailures), LongDatagramFails: p.Has(LongDatagramFails), ShortReceiveFails: p.Has(ShortReceiveFails),
		RoundsReadDepth: p.Has(RoundsReadDepth), NoDepthDeniesAccess: p.Has(NoDepthDeniesAccess), NarrowRetryCounts: p.Has(NarrowRetryCounts),
		RefusesPKeyIndex: p.Has(RefusesPKeyIndex), RefusesLargeMTU: p.Has(RefusesLargeMTU),
		AckInterval: p.Int(AckInterval), AcksOnlyWhenAsked: p.Has(AcksOnlyWhenAsked), AcksEach: !p.Has(CoalescesAcks),
	}
}

// Refusers says which built-in adapters would refuse a value of a limit, as in "e810 (max_sge 13),
// bnxt (max_sge 6)", or returns "". For a feature, the value is 1.
func Refusers(f Figure, value uint64) string {
	var found []string
	for _, p := range builtIn() {
		switch {
		case value <= p.figures[f]:
		case definitions[f].kind == feature:
			found = append(found, p.name)
		default:
			found = append(found, fmt.Sprintf("%s (%v %s)", p.name, f, p.text(f)))
		}
	}
	return strings.Join(found, ", ")
}

// The lanes of each code of a width, and the speed of a lane by its code, in Gbit/s.
var (
	lanes      = map[uint64]int{1: 1, 16: 2, 2: 4, 4: 8, 8: 12}
	laneSpeeds = map[uint64]struct {
		gbits float64
		name  string
	}{1: {2.5, "SDR"}, 2: {5, "DDR"}, 4: {10, "QDR"}, 8: {10, "FDR10"}, 16: {14, "FDR"}, 32: {25, "EDR"}, 64: {50, "HDR"}, 128: {100, "NDR"}}
)

// Rate describes the port's speed as sysfs does, such as "100 Gb/sec (4X EDR)".
func (p *Profile) Rate() string {
	n, lane := lanes[p.figures[Width]], laneSpeeds[p.figures[Speed]]
	return fmt.Sprintf("%g Gb/sec (%dX %s)", float64(n)*lane.gbits, n, lane.name)
}

// text gives a figure as a listing has it.
func (p *Profile) text(f Figure) string {
	switch d, value := &definitions[f], p.figures[f]; {
	case d.kind.isYesOrNo():
		return [...]string{no: "no", yes: "yes"}[value]
	case f == Width:
		return fmt.Sprintf("%dX", lanes[value])
	case f == Speed:
		return fmt.Sprintf("%.1f Gbps", laneSpeeds[value].gbits)
	case d.hex:
		return fmt.Sprintf("%#x", value)
	default:
		return strconv.FormatUint(value, 10)
	}
}
