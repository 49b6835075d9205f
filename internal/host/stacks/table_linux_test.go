package stacks

import (
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/base/diag"
)

const maps = `1000-2000 r-xp 00004000 08:01 7   /my programs/test
3000-4000 r-xp 00000000 08:01 8   /tmp/run/libsoftrdma.so
5000-6000 r-xp 00000000 08:01 9   /lib/libibverbs.so.1
`

func TestStackStartsAtTheProgramsCallAndIsTheSameInEveryProcess(t *testing.T) {
	var table Table
	number := table.Add([]uint64{0x3001, 0x5011, 0x5021, 0x1031}, maps)
	want := []diag.Frame{{Module: "/lib/libibverbs.so.1", Offset: 0x20}, {Module: "/my programs/test", Offset: 0x4030}}
	if got := table.Get(number).Frames; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if moved := table.Add([]uint64{0x5021, 0x031}, strings.Replace(maps, "1000-2000", "0-1000", 1)); moved != number || table.Get(0) != nil {
		t.Errorf("at another address the stack is number %d, not %d", moved, number)
	}
}

func FuzzMaps(f *testing.F) {
	f.Add(maps, uint64(0x1031))
	f.Fuzz(func(t *testing.T, maps string, addr uint64) {
		var table Table
		if frames := table.Get(table.Add([]uint64{addr}, maps)).Frames; len(frames) > 1 {
			t.Errorf("one address gave %v", frames)
		}
	})
}
