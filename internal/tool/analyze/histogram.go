package analyze

import (
	"math"
	"math/bits"
	"slices"
	"time"
)

// Each doubling of time has 2⁴ buckets, so a percentile is within about 3%.
const bucketBits = 4

// A histogram holds durations in memory that depends only on their range.
type histogram struct {
	counts   []uint32
	first    int // the bucket of counts[0]
	samples  int64
	sum      float64
	min, max time.Duration
}

func bucketOf(d time.Duration) int {
	shift := max(bits.Len64(uint64(d))-1-bucketBits, 0)
	return shift<<bucketBits + int(d>>shift)
}

// middleOf is the inverse of bucketOf.
func middleOf(bucket int) time.Duration {
	shift := max(bucket>>bucketBits-1, 0)
	return time.Duration(bucket-shift<<bucketBits)<<shift + 1<<shift/2
}

func (h *histogram) add(d time.Duration) {
	d = max(d, 0)
	bucket := bucketOf(d)
	if h.samples++; h.samples == 1 {
		h.first, h.min = bucket, d
	}
	if bucket < h.first {
		h.counts, h.first = slices.Insert(h.counts, 0, make([]uint32, h.first-bucket)...), bucket
	} else if more := bucket - h.first + 1 - len(h.counts); more > 0 {
		h.counts = append(h.counts, make([]uint32, more)...)
	}
	if n := &h.counts[bucket-h.first]; *n < math.MaxUint32 {
		*n++
	}
	h.sum, h.min, h.max = h.sum+float64(d), min(h.min, d), max(h.max, d)
}

// percentile returns the least duration that so many percent of the samples do not exceed.
func (h *histogram) percentile(percent int64) time.Duration {
	rank := (h.samples*percent + 99) / 100
	if rank >= h.samples {
		return h.max
	}
	for i, n := range h.counts {
		if rank -= int64(n); rank <= 0 {
			return min(max(middleOf(h.first+i), h.min), h.max)
		}
	}
	return h.max
}

func (h *histogram) median() time.Duration { return h.percentile(50) }

func (h *histogram) spread() Spread {
	return Spread{
		Samples: h.samples, Min: Seconds(h.min), Mean: Seconds(h.sum / float64(max(h.samples, 1))),
		P50: Seconds(h.median()), P90: Seconds(h.percentile(90)), P99: Seconds(h.percentile(99)), Max: Seconds(h.max),
	}
}
