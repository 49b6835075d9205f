package emu_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/wire"
)

func TestBadConfigIsRefused(t *testing.T) {
	for want, config := range map[string]emu.Config{
		"Latency is -1s":         {Latency: -time.Second},
		"MTU is 100":             {MTU: 100},
		"Queue is 10":            {Queue: 10},
		"the rate is 5":          {Rate: 5},
		"Min <= Max":             {ECN: emu.ECN{Min: 2, Max: 1}},
		`did you mean "drop=2%"`: {Faults: []string{"drop=2"}},
		"acts at a device":       {Faults: []string{"rnr"}},
	} {
		if _, err := emu.New(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAddresses(t *testing.T) {
	network, links := plug(emu.Config{}, 1)
	second := netip.MustParseAddr("198.18.0.2")
	taken := must(network.Link(second))
	if got := fmt.Sprint(links[0].Info().Addrs, must(network.Link()).Info().Addrs); got != "[198.18.0.1 fd00:18::1] [198.18.0.3 fd00:18::3]" {
		t.Errorf("the default addresses are %s", got)
	}
	for _, bad := range []netip.Addr{second, {}, netip.IPv4Unspecified(), netip.MustParseAddr("ff0e::1")} {
		if _, err := network.Link(bad); err == nil {
			t.Errorf("a link got the address %v", bad)
		}
	}
	taken.Close()
	if _, err := network.Link(second); err != nil {
		t.Errorf("a closed link keeps its address: %v", err)
	}
}

func TestSendReportsTheFirstFailureAndSendsTheRest(t *testing.T) {
	network, links := plug(emu.Config{MTU: 1500}, 2)
	a, b, nobody := addr(links[0]), addr(links[1]), netip.MustParseAddr("198.19.0.1")
	for want, bad := range map[string][]byte{
		"cannot reach 198.19.0.1": packet(a, nobody, 0, 0),
		"MTU of 1500":             packet(a, b, 0, 2048),
		"only IP packets":         {1, 2, 3},
	} {
		err := links[0].Send([][]byte{bad, packet(a, b, 1, 0)})
		network.Advance(wire.Never)
		if got := drain(t, links[1]); err == nil || !strings.Contains(err.Error(), want) || len(got) != 1 {
			t.Errorf("got %v and %d packets, want %q and 1", err, len(got), want)
		}
	}
	links[0].Close()
	if err := links[0].Send(nil); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a closed link gives %v", err)
	}
}

func TestBacklogIsBounded(t *testing.T) {
	network, links := plug(emu.Config{}, 2)
	flood := slices.Repeat([][]byte{packet(addr(links[0]), addr(links[1]), 0, 0)}, 20000)
	for range 2 {
		if err := links[0].Send(flood); err == nil || !strings.Contains(err.Error(), "let virtual time pass") {
			t.Errorf("got %v", err)
		}
		network.Advance(wire.Never)
	}
	if got := links[1].Stats(); got.Delivered != 16384 || got.Dropped != 16384 {
		t.Errorf("got %+v, want 16384 delivered and as many dropped", got)
	}
}

func TestLatencyAndRate(t *testing.T) {
	// 1168 bytes of payload make 1250 on the wire, which take 10 µs on each of two cables.
	network, links := plug(emu.Config{Latency: 7 * time.Microsecond, Rate: 1e9}, 2)
	send(t, links[0], addr(links[1]), 3, 1168)
	for _, want := range []time.Duration{27, 37, 47} {
		links[1].Wait(time.Second)
		if got := drain(t, links[1]); len(got) != 1 || network.Now() != want*time.Microsecond {
			t.Errorf("%d packets at %v, want 1 at %d µs", len(got), network.Now(), want)
		}
	}
	if links[1].Wait(time.Hour); network.Now() != time.Hour+47*time.Microsecond {
		t.Errorf("an idle wait of an hour ended at %v", network.Now())
	}
}

func TestQueueMarksAndThenDrops(t *testing.T) {
	// The port sends nothing while the burst arrives, so packet n finds n × 1250 bytes before it.
	network, links := plug(emu.Config{Queue: 25000, ECN: emu.ECN{Min: 12000, Max: 12000}}, 2)
	if err := links[1].SetRate(1e9); err != nil {
		t.Fatal(err)
	}
	send(t, links[0], addr(links[1]), 30, 1168)
	network.Advance(2500 * time.Nanosecond)
	if got := links[1].Stats(); got != (emu.Stats{Marked: 10, Dropped: 10, Queued: 25000}) {
		t.Errorf("got %+v", got)
	}
	network.Advance(wire.Never)
	got := drain(t, links[1])
	for i, p := range got {
		if int(p.PSN) != i || (p.TrafficClass == wire.ECNCongested) != (i >= 10) {
			t.Errorf("packet %d has PSN %d and ECN bits %d", i, p.PSN, p.TrafficClass)
		}
	}
	if len(got) != 20 {
		t.Errorf("%d packets arrived, want 20", len(got))
	}
}

func TestMarkingRisesWithTheQueue(t *testing.T) {
	network, links := plug(emu.Config{Queue: 8 << 20, ECN: emu.ECN{Max: 4000 * 1250, Probability: 0.5}}, 2)
	if err := links[1].SetRate(1e9); err != nil {
		t.Fatal(err)
	}
	send(t, links[0], addr(links[1]), 4000, 1168)
	network.Advance(wire.Never)
	var halves [2]int
	for i, p := range drain(t, links[1]) {
		if p.TrafficClass == wire.ECNCongested {
			halves[i/2000]++
		}
	}
	if halves[0] < 190 || halves[0] > 310 || halves[1] < 660 || halves[1] > 840 {
		t.Errorf("the halves have %v marks, want about 250 and 750", halves)
	}
}

// reach lists the links that a packet from the first gets to.
func reach(t *testing.T, network *emu.Network, links []*emu.Link, dsts ...netip.Addr) (reached []int) {
	for _, dst := range dsts {
		send(t, links[0], dst, 1, 0)
	}
	network.Advance(wire.Never)
	for i, l := range links {
		for range drain(t, l) {
			reached = append(reached, i)
		}
	}
	return reached
}

func TestPartitionsAndMulticast(t *testing.T) {
	network, links := plug(emu.Config{}, 4)
	group := netip.MustParseAddr("239.1.1.1")
	for _, l := range slices.Concat(links, links) {
		if err := l.Join(group); err != nil {
			t.Fatal(err)
		}
	}
	for i, step := range []struct {
		change func()
		want   []int
	}{
		{func() {}, []int{1, 2, 3}},
		{func() { network.Partition(links[0], links[1]) }, []int{1}},
		{func() { network.Partition(links[1]) }, nil},
		{network.Heal, []int{1, 2, 3}},
		{func() { network.Partition(links[2]) }, []int{1, 3}},
	} {
		step.change()
		unicast := reach(t, network, links, addr(links[1]), addr(links[2]), addr(links[3]))
		if multicast := reach(t, network, links, group); !slices.Equal(unicast, step.want) || !slices.Equal(multicast, step.want) {
			t.Errorf("step %d: unicast reaches %v and multicast %v, want %v", i, unicast, multicast, step.want)
		}
	}
	if err := links[1].Leave(group); err != nil || !slices.Equal(reach(t, network, links, group), []int{3}) {
		t.Errorf("a link that left still hears the group (%v)", err)
	}
}

type tape struct{ lines []string }

func (r *tape) Flush() {}

func (r *tape) Record(when time.Time, _ wire.Direction, packet []byte, note string) {
	r.lines = append(r.lines, fmt.Sprintf("%d %x %s", when.UnixNano(), packet, note))
}

func TestSeedRepeatsTheRun(t *testing.T) {
	run := func(seed uint64) []string {
		var r tape
		faults := []string{"drop=9%", "dup=9%", "reorder=9%", "corrupt=9%", "delay=9us,jitter=9us"}
		network, links := plug(emu.Config{Seed: seed, Faults: faults, Recorder: &r}, 2)
		send(t, links[0], addr(links[1]), 200, 8)
		network.Advance(wire.Never)
		counts := network.FaultCounts()
		if got, want := links[1].Stats().Delivered, 200-counts[0].Fired+counts[1].Fired; got != want || counts[0].Fired == 0 {
			t.Errorf("%d packets arrived, although the counts are %v", got, counts)
		}
		return append(r.lines, fmt.Sprint(links[0].Info().Scheduler.Uint64()))
	}
	if !slices.Equal(run(1), run(1)) || slices.Equal(run(1), run(2)) {
		t.Error("the seed alone must decide the run")
	}
}

func TestSetFaults(t *testing.T) {
	network, links := plug(emu.Config{Faults: []string{"drop"}}, 2)
	if err := network.SetFaults("dorp"); err == nil || reach(t, network, links, addr(links[1])) != nil {
		t.Errorf("a bad rule must leave the old ones (%v)", err)
	}
	if err := network.SetFaults(); err != nil || reach(t, network, links, addr(links[1])) == nil {
		t.Errorf("the faults did not stop (%v)", err)
	}
}

func TestNoAllocationForAPacket(t *testing.T) {
	_, links := plug(emu.Config{Rate: 1e9, Faults: []string{"delay=1us"}}, 2)
	out, in := [][]byte{packet(addr(links[0]), addr(links[1]), 0, 1024)}, make([][]byte, 1)
	allocs := testing.AllocsPerRun(1000, func() {
		if err := links[0].Send(out); err != nil {
			t.Fatal(err)
		}
		if links[1].Wait(time.Second); must(links[1].Receive(in)) != 1 {
			t.Fatal("no packet")
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations a packet", allocs)
	}
}
