package bench

import (
	"fmt"
	"testing"

	"github.com/softrdma/softrdma/verbs"
)

// BenchmarkCost moves messages between two devices that one goroutine polls. The time is then the
// work of both ends and has no waiting in it, so a profile stays meaningful on a busy machine.
func BenchmarkCost(b *testing.B) {
	for _, c := range []struct{ size, mtu, depth int }{{bulkSize, 4096, 4}, {bulkSize, 1024, 4}, {smallSize, 4096, 1}} {
		b.Run(fmt.Sprintf("size=%d/mtu=%d", c.size, c.mtu), func(b *testing.B) {
			must := func(_ int, err error) {
				if err != nil {
					b.Fatal(err)
				}
			}
			p, err := newPair(udpLinks, nil)
			must(0, err)
			defer p.close()
			qp, _, err := p.connect(c.depth, c.mtu, 0)
			must(0, err)
			write, inFlight := verbs.Write(p.a.source.Slice(0, c.size), p.b.target.Remote(0)), 0
			awaitFewer := func(most int) {
				for inFlight > most {
					must(p.b.cq.Poll(p.b.done[:]))
					n, err := p.a.cq.Poll(p.a.done[:])
					must(n, err)
					inFlight -= n
				}
			}
			b.SetBytes(int64(c.size))
			for b.Loop() {
				awaitFewer(c.depth - 1)
				must(qp.PostSend(write))
				inFlight++
			}
			awaitFewer(0)
			must(0, p.b.got(p.a, c.size))
		})
	}
}
