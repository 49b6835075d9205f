package live_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/engine/fabric/live"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func address(port int) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, 0, byte(port + 1)}) }

func plug(t testing.TB, config live.Config, count int) (f *live.Fabric, ports []*live.Port) {
	f = must(live.New(config))
	t.Cleanup(f.Close)
	for i := range count {
		ports = append(ports, must(f.Plug("eth0", address(i))))
	}
	return f, ports
}

func packet(from, to int) []byte {
	p := wire.Packet{IP: wire.IP{Src: address(from), Dst: address(to)}, Payload: make([]byte, 1024)}
	p.Opcode = wire.RCSendOnly
	return p.Append(nil)
}

// A host is a device with one CQ and one region.
type host struct {
	pd *verbs.PD
	cq *verbs.CQ
	mr *verbs.MR
}

func open(t testing.TB, port *live.Port, size int) host {
	device := must(verbs.Open(port.Link(), nil))
	t.Cleanup(func() { device.Close() })
	pd := must(device.AllocPD())
	return host{pd, must(device.CreateCQ(64)), must(pd.Register(make([]byte, size), verbs.LocalWrite|verbs.RemoteWrite))}
}

func (h host) connect(peer host) *verbs.QP {
	a := must(h.pd.CreateQP(verbs.QPConfig{SendCQ: h.cq}))
	b := must(peer.pd.CreateQP(verbs.QPConfig{SendCQ: peer.cq}))
	check(a.Connect(b.Endpoint(), nil))
	check(b.Connect(a.Endpoint(), nil))
	return a
}

// A carrier is what package nic asks of the link.
type carrier interface {
	wire.Link
	OnVisit(visit func())
	Carry(packets [][]byte) (visit func(), err error)
}

func TestCarryLeavesTheFirstReceiverToItsCallerAndWakesTheRest(t *testing.T) {
	_, ports := plug(t, live.Config{}, 3)
	var links []carrier
	var visited []int
	for i, port := range ports {
		links = append(links, port.Link().(carrier))
		links[i].OnVisit(func() { visited = append(visited, i) })
	}
	must(links[0].Carry([][]byte{packet(0, 1), packet(0, 2), packet(0, 1)}))()
	links[2].Wait(wire.Never)
	var packets [4][]byte
	if first, second := must(links[1].Receive(packets[:])), must(links[2].Receive(packets[:])); fmt.Sprint(visited, first, second) != "[1] 2 1" {
		t.Errorf("the visits were to %v, and the receivers got %d and %d packets", visited, first, second)
	}
	check(links[0].Send([][]byte{packet(0, 1)}))
	links[1].Wait(wire.Never)
}

func TestIncastLosesNoQP(t *testing.T) {
	const senders = 15
	for _, c := range []struct {
		rate int64
		size int
	}{{0, 2 << 20}, {1e9, 1 << 20}, {100e6, 128 << 10}} {
		t.Run(fmt.Sprint(c.rate), func(t *testing.T) {
			_, ports := plug(t, live.Config{Rate: c.rate}, senders+1)
			target := open(t, ports[senders], c.size)
			var hosts []host
			var qps []*verbs.QP
			for _, port := range ports[:senders] {
				h := open(t, port, c.size)
				hosts, qps = append(hosts, h), append(qps, h.connect(target))
			}
			start := time.Now()
			for i, qp := range qps {
				must(qp.PostSend(verbs.Write(hosts[i].mr.All(), target.mr.Remote(0))))
			}
			var paused time.Duration
			for i, h := range hosts {
				must(h.cq.Next(t.Context()))
				paused += ports[i].Stats().Paused
			}
			took, stats := time.Since(start), ports[senders].Stats()
			t.Logf("%v, paused for %v in all, %+v", took, paused, stats)
			if stats.Dropped > 0 || c.rate > 0 && took.Seconds()*float64(c.rate) < float64(8*senders*c.size) {
				t.Errorf("the incast took %v and left %+v", took, stats)
			}
		})
	}
}

func TestAPacketArrivesAtOnceWithoutAllocation(t *testing.T) {
	_, ports := plug(t, live.Config{}, 2)
	a, b := ports[0].Link(), ports[1].Link()
	out, in := [][]byte{packet(0, 1)}, make([][]byte, 1)
	allocs := testing.AllocsPerRun(1000, func() {
		if check(a.Send(out)); must(b.Receive(in)) != 1 {
			t.Fatal("no packet")
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations a packet", allocs)
	}
}

func TestTheKernelsPacketsTakeTheLatencyAndMeetPartitions(t *testing.T) {
	const latency = 3 * time.Millisecond
	f, ports := plug(t, live.Config{Latency: latency}, 3)
	f.Partition(ports[0])
	start := time.Now()
	tcp := func(from, to int) []byte {
		p := packet(from, to)
		p[9] = 6
		return p
	}
	device := ports[2].Link()
	must(ports[0].Write(tcp(0, 2)))
	must(ports[1].Write(packet(1, 2)))
	must(ports[1].Write(tcp(1, 2)))
	buffer := make([]byte, 2000)
	if n := must(ports[2].Read(buffer)); string(buffer[:n]) != string(tcp(1, 2)) || time.Since(start) < latency {
		t.Errorf("after %v came %x", time.Since(start), buffer[:n])
	}
	if n := must(device.Receive(make([][]byte, 2))); n != 1 {
		t.Errorf("the device got %d packets, want the one for UDP port 4791", n)
	}
	go f.Close()
	if _, err := ports[2].Read(buffer); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a read of a closed fabric gave %v", err)
	}
}

func TestAPortWithoutADeviceIsSilent(t *testing.T) {
	_, ports := plug(t, live.Config{}, 2)
	a, old := ports[0].Link(), ports[1].Link()
	check(old.Close())
	for range 2000 { // more than a queue
		check(a.Send([][]byte{packet(0, 1)}))
	}
	b, in := ports[1].Link(), make([][]byte, 8)
	check(old.Close())
	check(a.Send([][]byte{packet(0, 1)}))
	if n := must(b.Receive(in)); n != 1 {
		t.Errorf("the new device got %d packets, want 1", n)
	}
}

func TestALossyFabricMarksAndThenDrops(t *testing.T) {
	_, ports := plug(t, live.Config{Lossy: true}, 2)
	a, p := ports[0].Link(), packet(0, 1)
	p[1] = wire.ECNCapable
	ports[1].Link() // which never receives
	for range 2000 {
		check(a.Send([][]byte{p}))
	}
	fits := uint64(1 << 20 / len(p))
	if s := ports[1].Stats(); s.Delivered != fits || s.Dropped != 2000-fits || s.Marked < fits/4 || s.Marked > fits/2 || ports[0].Stats().Pauses > 0 {
		t.Errorf("a queue for %d packets left %+v", fits, s)
	}
}
