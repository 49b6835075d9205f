package udp

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/wire"
)

// exchange moves one batch from one link to another.
func exchange(t testing.TB, from, to *Link, packets, arrived [][]byte) {
	if err := from.Send(packets); err != nil {
		t.Fatal(err)
	}
	for left := len(packets); left > 0; {
		n, err := to.Receive(arrived)
		if err != nil {
			t.Fatal(err)
		}
		if left -= n; n == 0 {
			to.Wait(time.Second)
		}
	}
}

func TestNoAllocation(t *testing.T) {
	for _, noOffload := range []bool{false, true} {
		from, to := mustOpen(t, apart(noOffload)), mustOpen(t, apart(noOffload))
		packets, arrived := batch(addrOf(from), addrOf(to), mixedSizes...), make([][]byte, 32)
		if n := testing.AllocsPerRun(20, func() {
			exchange(t, from, to, packets, arrived)
			to.Wait(time.Microsecond)
		}); n != 0 {
			t.Errorf("NoOffload %v: %v allocations for a batch", noOffload, n)
		}
	}
}

// bareSocket returns a socket on an ephemeral port that sends and receives runs of segments.
func bareSocket(b *testing.B, segment int) (int, unix.Sockaddr) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { unix.Close(fd) })
	s := socket{fd: fd}
	if !s.try(option{unix.SOL_UDP, unix.UDP_SEGMENT, segment}, option{unix.SOL_UDP, unix.UDP_GRO, 1}) {
		b.Skip("this kernel has no UDP offloads")
	}
	if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: netip.MustParseAddr("127.0.0.1").As4()}); err != nil {
		b.Fatal(err)
	}
	addr, err := unix.Getsockname(fd)
	if err != nil {
		b.Fatal(err)
	}
	return fd, addr
}

// BenchmarkLoopback takes turns between two links and two bare sockets with GSO
// and GRO. x-bare is the links' speed as a share of that of the sockets.
func BenchmarkLoopback(b *testing.B) {
	for _, c := range []struct {
		size, count int
		noOffload   bool
	}{{64, 1, false}, {64, 60, false}, {1024, 60, false}, {4096, 15, false}, {4096, 15, true}} {
		b.Run(fmt.Sprintf("%dx%d/offload=%v", c.count, c.size, !c.noOffload), func(b *testing.B) {
			from, to := mustOpen(b, apart(c.noOffload)), mustOpen(b, apart(c.noOffload))
			packets, arrived := batch(addrOf(from), addrOf(to), slices.Repeat([]int{c.size}, c.count)...), make([][]byte, 64)
			segment := wire.BTHLen + c.size + wire.ICRCLen
			sender, _ := bareSocket(b, segment)
			receiver, addr := bareSocket(b, segment)
			out, in := slices.Repeat([]byte{1}, c.count*segment), make([]byte, 1<<16)
			var links, bare time.Duration
			for b.Loop() {
				for _, p := range packets {
					wire.SetID(p, 0) // as a device makes them
				}
				start := time.Now()
				exchange(b, from, to, packets, arrived)
				middle := time.Now()
				if err := unix.Sendto(sender, out, 0, addr); err != nil {
					b.Fatal(err)
				}
				if n, err := unix.Read(receiver, in); n != len(out) {
					b.Fatal(n, err)
				}
				links, bare = links+middle.Sub(start), bare+time.Since(middle)
			}
			b.ReportMetric(float64(b.N*c.count*c.size*8)/float64(links), "Gbit/s")
			b.ReportMetric(float64(bare)/float64(links), "x-bare")
		})
	}
}
