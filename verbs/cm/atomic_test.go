package cm

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
)

func TestAtomics(t *testing.T) {
	b := newBench(t, emu.Config{Faults: []string{"drop=20%,op=response"}})
	client, server := b.connect(nil, nil)
	word := got(server.Register(make([]byte, 8), verbs.LocalWrite|verbs.RemoteAtomic)).Remote(0)
	found := []uint64{
		got(client.FetchAdd(b.ctx, word, 5)),
		got(client.CompareSwap(b.ctx, word, 4, 9)),
		got(client.CompareSwap(b.ctx, word, 5, 1<<40)),
		got(client.FetchAdd(b.ctx, word, 0)),
	}
	if want := []uint64{0, 5, 5, 1 << 40}; !slices.Equal(found, want) {
		t.Errorf("the atomics found %v, want %v", found, want)
	}
	unreliable, _ := b.connect(&Config{Transport: verbs.UC}, &Config{Transport: verbs.UC})
	if _, err := unreliable.FetchAdd(b.ctx, word, 1); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("an atomic on UC gave %v", err)
	}
}
