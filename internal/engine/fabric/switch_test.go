package fabric

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// A rig is a switch whose ports belong to the test.
type rig struct {
	*testing.T
	*Switch
	port    []*Port
	resumed []int    // how often each port was told so
	notes   []string // of each packet in the capture
}

func newRig(t *testing.T, config Config, ports int) *rig {
	r := &rig{T: t, resumed: make([]int, ports)}
	config.MTU, config.Recorder = 1500, r
	var err error
	r.Switch, err = New(config)
	r.ok(err)
	for i := range ports {
		p, err := r.Plug([]netip.Addr{address(i)}, func(n Notice) {
			if n == Resumed {
				r.resumed[i]++
			}
		})
		r.ok(err)
		r.port = append(r.port, p)
	}
	return r
}

func (r *rig) Record(_ time.Time, _ wire.Direction, _ []byte, note string) {
	r.notes = append(r.notes, note)
}

func (r *rig) Flush() {}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func address(port int) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, 0, byte(port + 1)}) }

// packet returns a SEND that takes 1,250 bytes on a cable: 10 µs at 1 Gbit/s.
func packet(from int, to netip.Addr, psn int) []byte {
	p := wire.Packet{IP: wire.IP{Src: address(from), Dst: to}, Payload: make([]byte, 1168)}
	p.Opcode, p.PSN = wire.RCSendOnly, wire.PSN(psn)
	return p.Append(nil)
}

func (r *rig) send(class Class, from, to, count int) {
	for psn := range count {
		r.ok(r.port[from].Offer(r.now, class, packet(from, address(to), psn)))
	}
}

func (r *rig) run(d time.Duration) { r.Advance(r.now + d) }

// take receives all that has arrived at a port.
func (r *rig) take(class Class, port int) (packets []wire.Packet) {
	for batch := make([][]byte, 1); r.port[port].Receive(r.now, class, batch) == 1; {
		var p wire.Packet
		r.ok(p.Decode(batch[0]))
		packets = append(packets, p)
	}
	return packets
}

func TestLosslessIncastIsFairAndKeepsTheCableFull(t *testing.T) {
	const senders, each = 15, 100
	r := newRig(t, Config{Lossless: true, Rate: 1e9, Queue: 10000}, senders+1)
	for from := range senders {
		r.send(RoCE, from, senders, each)
	}
	var got []wire.Packet
	for !r.Idle() {
		r.Step()
		got = append(got, r.take(RoCE, senders)...)
	}
	if want := (senders*each + 1) * 10 * time.Microsecond; len(got) != senders*each || r.now != want {
		t.Fatalf("%d packets arrived by %v, want %d by %v", len(got), r.now, senders*each, want)
	}
	for i, p := range got {
		if round := i / senders; int(p.PSN) < round-1 || int(p.PSN) > round+1 {
			t.Fatalf("packet %d from %v came in round %d", p.PSN, p.Src, round)
		}
	}
	if s := r.port[0].Stats(r.now); s.Paused < 14*time.Millisecond || s.Paused > r.now {
		t.Errorf("a sender was paused for %v of %v", s.Paused, r.now)
	}
	if s := r.port[senders].Stats(r.now); s.Peak > 10000 || s.Dropped > 0 || s.Paused > 0 {
		t.Errorf("the receiver's port has %+v", s)
	}
}

func TestAPauseHoldsEverythingBehindIt(t *testing.T) {
	for name, relieve := range map[string]func(*rig){
		"the reader catches up": func(r *rig) { r.take(RoCE, 1) },
		"its port goes down":    func(r *rig) { r.port[1].SetDown(r.now, true) },
		"its device goes":       func(r *rig) { r.port[1].Detach(r.now) },
		"its port closes":       func(r *rig) { r.port[1].Close(r.now) },
	} {
		r := newRig(t, Config{Lossless: true, Rate: 1e9, Queue: 5000}, 3)
		r.send(RoCE, 0, 1, 6)
		r.send(RoCE, 0, 2, 1)
		r.run(time.Second)
		if !r.port[0].Blocked(r.now) || len(r.take(RoCE, 2)) > 0 {
			t.Fatal("a reader that takes nothing did not pause its sender")
		}
		relieve(r)
		r.run(time.Second)
		if r.resumed[0] != 1 || r.port[0].Blocked(r.now) || len(r.take(RoCE, 2)) != 1 {
			t.Errorf("%s: the sender was resumed %d times", name, r.resumed[0])
		}
	}
}

func TestABusyCableBlocksItsSender(t *testing.T) {
	r := newRig(t, Config{Rate: 1e9, Queue: 1 << 20, Latency: time.Second}, 2)
	r.send(RoCE, 0, 1, 500)
	if !r.port[0].Blocked(0) {
		t.Fatal("5 ms of packets did not block the sender")
	}
	if r.run(4 * time.Millisecond); r.resumed[0] != 1 {
		t.Error("the sender was not resumed before its cable fell idle")
	}
}

func TestOtherPacketsMeetPartitionsButNoRules(t *testing.T) {
	r := newRig(t, Config{Queue: 1 << 20, Faults: []string{"drop"}}, 2)
	for _, want := range []int{1, 0} {
		r.send(RoCE, 0, 1, 1)
		r.send(Other, 0, 1, 1)
		r.run(0)
		if roce, other := len(r.take(RoCE, 1)), len(r.take(Other, 1)); roce != 0 || other != want {
			t.Errorf("%d RoCE packets and %d others arrived, want 0 and %d", roce, other, want)
		}
		r.Partition(r.port[1])
	}
	if want := []string{"fault: drop (drop)", "", "fault: drop (drop)", notePartition}; !slices.Equal(r.notes, want) {
		t.Errorf("the capture has %q, want %q", r.notes, want)
	}
}

func TestAGoodbyeDoesNotCrossAPartition(t *testing.T) {
	r := newRig(t, Config{Queue: 1 << 20, Latency: time.Millisecond}, 2)
	r.Partition(r.port[0])
	r.send(RoCE, 0, 1, 1)
	r.port[0].Close(0)
	if r.run(time.Second); len(r.take(RoCE, 1)) > 0 {
		t.Error("the last packet of a closed port crossed the partition")
	}
}

// Whatever the traffic and the readers' pace, a lossless switch delivers every packet, in its sender's order.
func TestLosslessLosesNothing(t *testing.T) {
	const ports = 5
	group := netip.MustParseAddr("239.1.1.1")
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRig(t, Config{Lossless: true, Rate: int64(seed%3) * 1e9, Queue: 4000, Latency: time.Duration(random.IntN(9000))}, ports)
		var want, got [ports][ports][]wire.PSN
		take := func(to int) {
			for _, p := range r.take(RoCE, to) {
				from := p.Src.As4()[3] - 1
				got[from][to] = append(got[from][to], p.PSN)
			}
		}
		for _, p := range r.port {
			r.ok(p.Join(group))
		}
		const packets = 500
		for psn := range packets {
			from, to := random.IntN(ports), random.IntN(ports+1)
			dst := address(to)
			if to == ports {
				dst = group
			}
			for i := range ports {
				if i == to || to == ports && i != from {
					want[from][i] = append(want[from][i], wire.PSN(psn))
				}
			}
			r.ok(r.port[from].Offer(r.now, RoCE, packet(from, dst, psn)))
			r.run(time.Duration(random.IntN(3000)))
			take(random.IntN(ports))
		}
		for range packets {
			r.run(time.Millisecond)
			for to := range ports {
				take(to)
			}
		}
		for from := range ports {
			if !slices.EqualFunc(got[from][:], want[from][:], slices.Equal) || len(r.notes) != packets {
				t.Fatalf("seed %d: from port %d came %v, want %v; %d were captured", seed, from, got[from], want[from], len(r.notes))
			}
		}
	}
}
