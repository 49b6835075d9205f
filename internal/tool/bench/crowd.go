package bench

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/softrdma/softrdma/verbs"
)

// crowd connects n QPs of the first host to as many of the second.
func (p *pair) crowd(n, depth int) ([]*verbs.QP, error) {
	qps := make([]*verbs.QP, n)
	for i := range qps {
		var err error
		if qps[i], _, err = p.connect(depth, 4096, 0); err != nil {
			return nil, err
		}
	}
	return qps, nil
}

func crowdRate(n int) measure {
	return func(ctx context.Context, s *session) (float64, error) { return keepBusy(ctx, n, s.Time) }
}

// keepBusy keeps the send queues of n QPs full. It fails if one gets less than half of its share.
func keepBusy(ctx context.Context, n int, length time.Duration) (float64, error) {
	const depth, size = 8, 4096
	p, err := newPair(udpLinks, nil)
	if err != nil {
		return 0, err
	}
	defer p.close()
	qps, err := p.crowd(n, depth)
	if err != nil {
		return 0, err
	}
	write := verbs.Write(p.a.source.Slice(0, size), p.b.target.Remote(0))
	counts, total := make([]int, n), 0
	took, err := p.drive(ctx, func(ctx context.Context) error {
		end := time.Now().Add(length)
		for i := range n * depth {
			if _, err := qps[i%n].PostSend(write.WithID(uint64(i % n))); err != nil {
				return err
			}
		}
		for total < 4*n*depth || time.Now().Before(end) {
			done, err := p.a.poll(ctx)
			for i := 0; i < len(done) && err == nil; i++ {
				counts[done[i].ID]++
				_, err = qps[done[i].ID].PostSend(write.WithID(done[i].ID))
			}
			if total += len(done); err != nil {
				return err
			}
		}
		return nil
	}, ignore)
	if err != nil {
		return 0, err
	}
	if least := slices.Min(counts); 2*least < total/n {
		return 0, fmt.Errorf("a QP was starved: it completed %d WRITEs, and the mean is %d", least, total/n)
	}
	return float64(total) / took.Seconds() / 1e6, p.b.got(p.a, size)
}

func setUpCost(n int) measure {
	return func(context.Context, *session) (float64, error) {
		p, err := newPair(udpLinks, nil)
		if err != nil {
			return 0, err
		}
		defer p.close()
		start := time.Now()
		_, err = p.crowd(n, 128)
		return time.Since(start).Seconds() * 1e6 / float64(2*n), err
	}
}

// qpMemory is the heap that a QP holds after it has carried a message. Its rings grow only with use, and are included.
func qpMemory(ctx context.Context, _ *session) (float64, error) {
	const n = 10_000
	p, err := newPair(udpLinks, nil)
	if err != nil {
		return 0, err
	}
	defer p.close()
	before := liveHeap()
	qps, err := p.crowd(n, 128)
	if err != nil {
		return 0, err
	}
	_, err = p.drive(ctx, func(ctx context.Context) (err error) {
		for i := 0; i < n && err == nil; i++ {
			_, err = p.a.pump(ctx, qps[i], verbs.Write(p.a.source.Slice(0, smallSize), p.b.target.Remote(0)), 1, 1, 0)
		}
		return err
	}, ignore)
	return (liveHeap() - before) / (2 * n) / 1024, err
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
