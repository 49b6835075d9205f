package shim

import (
	"encoding/binary"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/engine/check"
	"github.com/softrdma/softrdma/roce"
)

func TestDoorbells(t *testing.T) {
	p, want := new(Page), []uint32{0, 63, 64, 4095, 4096, Handles - 1}
	for _, handle := range append(want, 64) {
		p.Ring(handle)
	}
	if got := p.TakeDoorbells(nil); !slices.Equal(got, want) || p.Rung() || p.TakeDoorbells(nil) != nil {
		t.Errorf("took %v, want %v and then none", got, want)
	}
}

// TestLayoutMatchesC has the compiler compare the two sides of the contract.
func TestLayoutMatchesC(t *testing.T) {
	testenv.Linux(t)
	testenv.Programs(t, "cc")
	var p Page
	facts := map[string]uintptr{
		"sizeof(struct page)": unsafe.Sizeof(p), "HANDLES": Handles, "DEVICES": Devices, "MODE_VERBS": ModeVerbs, "MODE_CM": ModeCM,
		"sizeof(struct request)": uintptr(binary.Size(Request{})), "sizeof(struct order)": uintptr(binary.Size(Order{})),
		"sizeof(struct note)": uintptr(binary.Size(Note{})), "NOTE_EXITING": uintptr(Exiting),
		"sizeof(struct loss)": uintptr(binary.Size(Loss{})), "LOSS_DETACHED": uintptr(Detached), "CALLERS": callers,
		"OP_LOSE": uintptr(Lose), "MARKS": MarkCount, "REGION_SHIFT": RegionShift, "MIDDLE_SHIFT": MiddleShift,
		"ORDER_WATCH": uintptr(Watch), "ARMED_ALL": ArmedAll,
		"NOTE_RECLAIM": uintptr(Reclaim), "PURGED": Purged, "MAX_INLINE": roce.MaxInline, "MAX_SPANS": roce.MaxSpans, "MAX_DIGESTED": check.MaxDigested,
	}
	for field, offset := range map[string]uintptr{
		"checks.middles": unsafe.Offsetof(p.Checks) + unsafe.Offsetof(p.Checks.Middles),
		"netmask":        unsafe.Offsetof(p.Netmask), "alarm": unsafe.Offsetof(p.Alarm), "waiting": unsafe.Offsetof(p.Waiting),
		"rung_middle": unsafe.Offsetof(p.rungMiddle), "rung": unsafe.Offsetof(p.rung), "sending": unsafe.Offsetof(p.Sending),
		"holds_slots": unsafe.Offsetof(p.HoldsSlots), "holding": unsafe.Offsetof(p.Holding),
		"unplugged": unsafe.Offsetof(p.Unplugged), "flushing": unsafe.Offsetof(p.Flushing), "armed": unsafe.Offsetof(p.Armed),
	} {
		facts["offsetof(struct page, "+field+")"] = offset
	}
	source := "#include \"src/shim.h\"\n"
	for expression, value := range facts {
		source += fmt.Sprintf("_Static_assert(%s == %d, %[1]q);\n", expression, value)
	}
	cc := exec.Command("cc", "-fsyntax-only", "-xc", "-")
	cc.Stdin = strings.NewReader(source)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
