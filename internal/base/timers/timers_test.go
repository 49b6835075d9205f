package timers

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestTheHeapAgreesWithASortedList(t *testing.T) {
	type entry struct {
		owner int
		at    time.Duration
	}
	var (
		heap   Heap[int]
		timers [50]Timer[int]
		want   []entry
	)
	random := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		owner, at := random.IntN(len(timers)), time.Duration(random.IntN(20))
		i := slices.IndexFunc(want, func(e entry) bool { return e.owner == owner })
		others := slices.DeleteFunc(slices.Clone(want), func(e entry) bool { return e.owner == owner })
		switch action := random.IntN(5); {
		case action == 0:
			heap.Stop(&timers[owner])
			want = others
		case action == 1 && len(want) > 0:
			if next, got := heap.Next(), heap.Pop(); next != want[0].at || got != want[0].owner {
				t.Fatalf("popped %d at %v, want %+v", got, next, want[0])
			}
			want = want[1:]
		default:
			if heap.Schedule(&timers[owner], owner, at); i < 0 || at < want[i].at {
				want = append(others, entry{owner, at}) //nolint:gocritic // others is a copy
				slices.SortStableFunc(want, func(a, b entry) int { return cmp.Compare(a.at, b.at) })
			}
		}
		if heap.Len() != len(want) || len(slices.Collect(heap.Owners())) != len(want) {
			t.Fatalf("%d timers are pending, want %d", heap.Len(), len(want))
		}
	}
	if next := new(Heap[int]).Next(); next != math.MaxInt64 {
		t.Errorf("an empty heap is due at %v", next)
	}
}
