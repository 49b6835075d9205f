package tap

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/wire"
)

const batchLen = 16

// A pair is two bridged links that know each other, driven by one goroutine.
type pair struct {
	a, b             *Link
	packets, arrived [][]byte
}

func newPair(t testing.TB, size int) *pair {
	p := &pair{arrived: make([][]byte, batchLen)}
	p.a = mustOpen(t, Config{Addrs: prefixes("198.18.0.1/24"), MTU: 9000})
	p.b = mustOpen(t, Config{Addrs: prefixes("198.18.0.2/24"), MTU: 9000})
	br := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: fmt.Sprint("br", size)}}
	if err := netlink.LinkAdd(br); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = netlink.LinkDel(br) })
	for _, link := range []*Link{p.a, p.b} {
		if err := netlink.LinkSetMaster(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: link.Info().Name}}, br); err != nil {
			t.Fatal(err)
		}
	}
	if err := netlink.LinkSetUp(br); err != nil {
		t.Fatal(err)
	}
	for i := range batchLen {
		p.packets = append(p.packets, roce(peer4, own4, i, size))
	}
	_ = p.a.Send(p.packets[:1]) // a failure shows below
	eventually(t, "the first packet arrives", func() bool {
		_, _ = p.a.Receive(p.arrived)
		n, _ := p.b.Receive(p.arrived)
		return n > 0
	})
	return p
}

// exchange moves one batch.
func (p *pair) exchange(t testing.TB) {
	for _, packet := range p.packets {
		wire.SetID(packet, 0) // as a QP makes it, so that it can be in a run
	}
	if err := p.a.Send(p.packets); err != nil {
		t.Fatal(err)
	}
	for left := batchLen; left > 0; {
		n, err := p.b.Receive(p.arrived)
		if err != nil {
			t.Fatal(err)
		}
		if left -= n; n == 0 {
			p.b.Wait(time.Second)
		}
	}
}

func TestNoAllocation(t *testing.T) {
	testenv.TUN(t)
	if !testenv.InNamespace(t) {
		return
	}
	p := newPair(t, 1024)
	if n := testing.AllocsPerRun(100, func() { p.exchange(t); p.b.Wait(time.Microsecond) }); n != 0 {
		t.Errorf("%v allocations for a batch", n)
	}
}

// BenchmarkBridge takes turns between the links and bare frames on the same
// two TAPs. x-bare is the links' speed as a share of that of the frames.
func BenchmarkBridge(b *testing.B) {
	testenv.TUN(b)
	testenv.Root(b)
	for _, size := range []int{64, 1024, 4096} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			runtime.LockOSThread() // for good: the thread and its namespace end with the goroutine
			if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
				b.Fatal(err)
			}
			p := newPair(b, size)
			frame := slices.Concat(p.a.host.begin(p.b.host.mac, etherIPv4), p.packets[0])
			var links, bare time.Duration
			for b.Loop() {
				start := time.Now()
				p.exchange(b)
				middle := time.Now()
				for range batchLen {
					_ = p.a.device.write(frame)
				}
				for range batchLen {
					if n, _, err := p.b.device.read(p.b.arena); n == 0 {
						b.Fatal("a bare frame was lost: ", err)
					}
				}
				links, bare = links+middle.Sub(start), bare+time.Since(middle)
			}
			b.ReportMetric(float64(b.N*batchLen*size*8)/float64(links), "Gbit/s")
			b.ReportMetric(float64(bare)/float64(links), "x-bare")
		})
	}
}
