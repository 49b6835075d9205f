package roce_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

func TestTheEndOfABatchCostsNoQPItsTurn(t *testing.T) {
	const qps, length = 10, 48 << 10 // more than a batch in all, and less than a turn each
	a, b := newPair(t)
	for range qps {
		a.newQP()
		b.newQP()
		a.connect(b, netip.MustParseAddr("198.18.0.2"))
		a.post(roce.RequestWrite, b, 0, length)
	}
	var order []uint32
	for a.device.Deadline() == 0 {
		for _, packet := range a.device.Transmit(0) {
			var p wire.Packet
			ok(t, p.Decode(packet))
			order = append(order, p.DestQP)
		}
	}
	if packets, turns := len(order), len(slices.Compact(order)); packets != qps*length/4096 || turns != qps {
		t.Errorf("%d packets took %d turns, want %d in %d", packets, turns, qps*length/4096, qps)
	}
}
