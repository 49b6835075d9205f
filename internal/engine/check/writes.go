package check

import (
	"slices"

	"github.com/softrdma/softrdma/roce"
)

// Many programs send from and receive into one buffer whose bytes they never look at. So a change
// that the device itself may have made is no finding, and a program's latest writes are remembered.

const maxWrites = 1024

type write struct {
	extent
	memory roce.Memory
	count  uint32 // of the program's writes, after this one
}

func (p *Program) wrote(memory roce.Memory, segments []roce.Segment) {
	p.writeCount++
	for _, s := range segments {
		w := write{newExtent(s.Addr, uint64(len(s.Data))), memory, p.writeCount}
		if p.writes.Len() > 0 {
			if last := p.writes.At(p.writes.Tail() - 1); last.count == w.count && last.end == w.start {
				last.end = w.end
				continue
			}
		}
		if *p.writes.Push() = w; p.writes.Len() > maxWrites {
			p.writes.Pop()
		}
	}
	if p.WriteCount != nil {
		p.WriteCount.Store(p.writeCount)
	}
}

// mayHaveWritten reports whether the device may have written to some pieces since its count was since.
func (p *Program) mayHaveWritten(pieces []piece, since uint32) bool {
	for at := p.writes.Tail(); at > p.writes.Head(); at-- {
		w := p.writes.At(at - 1)
		if int32(w.count-since) <= 0 {
			return false
		}
		if slices.ContainsFunc(pieces, func(p piece) bool { return p.region.Memory == w.memory && p.overlaps(w.extent) }) {
			return true
		}
	}
	return p.writes.Head() > 0
}
