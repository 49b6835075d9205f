package check

import (
	"encoding/binary"
	"math/bits"

	"github.com/softrdma/softrdma/roce"
)

// MaxDigested is how many bytes at the start of each span a digest covers.
const MaxDigested = 16 << 20

// A digest sums up a send buffer. The shim computes the same in C. Each span is padded with zeros
// to whole blocks of four words, and every step is reversible, so that a change within one word always shows.
type digest [4]uint64

const block = 32

func mix(sum, word uint64) uint64 { return bits.RotateLeft64((sum^word)*0x9e3779b97f4a7c15, 29) }

func (d *digest) add(data []byte) {
	a, b, c, e := d[0], d[1], d[2], d[3]
	for order := binary.NativeEndian; len(data) >= block; data = data[block:] {
		a, b = mix(a, order.Uint64(data)), mix(b, order.Uint64(data[8:]))
		c, e = mix(c, order.Uint64(data[16:])), mix(e, order.Uint64(data[24:]))
	}
	*d = digest{a, b, c, e}
}

// digestOf returns the digest of what some pieces hold now, or false if they cannot be read.
func (c *Checker) digestOf(pieces []piece) (sum uint64, ok bool) {
	const chunk = 64 << 10
	if c.scratch == nil {
		c.scratch = make([]byte, chunk)
	}
	var d digest
	for _, p := range pieces {
		for at, end := p.start, min(p.end, p.start+MaxDigested); at < end; at += chunk {
			n := min(end-at, chunk)
			c.segment[0] = roce.Segment{Addr: at, Data: c.scratch[:n]}
			if p.region.Memory.Read(c.segment[:]) != 1 {
				return 0, false
			}
			padded := c.scratch[:(n+block-1)/block*block]
			clear(padded[n:])
			d.add(padded)
		}
	}
	return mix(mix(mix(mix(0, d[0]), d[1]), d[2]), d[3]), true
}
