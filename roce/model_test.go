package roce_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/softrdma/softrdma/internal/base/adapter"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

func modelPair(t *testing.T, change func(*adapter.Model), tune func(*roce.QPAttr)) (a, b *side) {
	addrA, addrB := netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")
	config := roce.Config{Link: wire.LinkInfo{MTU: 4200}}
	model := inside.Of(newSideWith(t, addrA, config).device).Model()
	change(&model)
	inside.Of(&config).Model = &model
	a, b = newSideWith(t, addrA, config), newSideWith(t, addrB, config)
	a.tune, b.tune = tune, tune
	a.connect(b, addrB)
	b.connect(a, addrA)
	return a, b
}

func psns(t *testing.T, packets [][]byte) (found []wire.PSN) {
	for _, packet := range packets {
		var p wire.Packet
		ok(t, p.Decode(packet))
		found = append(found, p.PSN)
	}
	return found
}

func TestAModelSaysWhichPacketsAreAcknowledged(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*adapter.Model)
		want   []wire.PSN
	}{
		"coalesced": {func(m *adapter.Model) { m.AckInterval = 4 }, []wire.PSN{9}},
		"each":      {func(m *adapter.Model) { m.AckInterval, m.AcksEach = 4, true }, []wire.PSN{3, 7, 9}},
		"rarely":    {func(m *adapter.Model) { m.AckInterval, m.AcksEach = 256, true }, []wire.PSN{9}},
	} {
		a, b := modelPair(t, c.change, nil)
		a.post(roce.RequestWrite, b, 0, 10*4096)
		a.stepTo(b, 0)
		if got := psns(t, b.device.Transmit(0)); !slices.Equal(got, c.want) {
			t.Errorf("%s: ACKs for %v, want %v", name, got, c.want)
		}
	}
}

func TestAModelMayAcknowledgeOnlyWhenAsked(t *testing.T) {
	for _, only := range []bool{false, true} {
		a, b := modelPair(t, func(m *adapter.Model) { m.AcksOnlyWhenAsked = only }, nil)
		a.post(roce.RequestWrite, b, 0, 8)
		var p wire.Packet
		ok(t, p.Decode(a.device.Transmit(0)[0]))
		p.AckReq = false
		b.device.Receive(0, p.Append(nil), roce.Intact)
		b.device.Commit()
		if acks := len(b.device.Transmit(0)); (acks == 0) != only {
			t.Errorf("with AcksOnlyWhenAsked %v, there were %d ACKs", only, acks)
		}
	}
}

func TestAModelMayRoundTheRequestersDepth(t *testing.T) {
	for rounds, want := range map[bool]int{false: 3, true: 4} {
		a, b := modelPair(t, func(m *adapter.Model) { m.RoundsReadDepth = rounds }, func(attr *roce.QPAttr) { attr.ReadDepth = 3 })
		for range 6 {
			a.post(roce.RequestRead, b, 0, 8)
		}
		if got := len(a.device.Transmit(0)); got != want {
			t.Errorf("with RoundsReadDepth %v, %d READs went, want %d", rounds, got, want)
		}
	}
}

func TestAModelMayCallAReadWithoutDepthAnAccessError(t *testing.T) {
	for denies, want := range map[bool]roce.Status{false: roce.RemoteInvalidRequest, true: roce.RemoteAccessError} {
		a, b := modelPair(t, func(m *adapter.Model) { m.NoDepthDeniesAccess = denies }, func(attr *roce.QPAttr) { attr.PeerReadDepth = 0 })
		a.post(roce.RequestRead, b, 0, 8)
		run(a, b)
		a.ended(want)
	}
}
