package analyze

import "time"

const (
	copyMemory = 1 << 15 // the filter remembers at least so many packets
	copyDelay  = time.Second
)

// A copyFilter recognises a packet that was already seen at another vantage.
type copyFilter struct{ recent, older map[identity]firstSight }

type identity struct {
	lane           *lane
	psn            uint32 // with the opcode above it
	answer, length uint32
}

type firstSight struct {
	vantage uint32
	at      time.Duration
}

func (c *copyFilter) isCopy(p *sighting) bool {
	key := identity{
		lane: p.lane, psn: uint32(p.Opcode)<<24 | uint32(p.PSN),
		answer: uint32(p.AETH.Syndrome)<<24 | p.AETH.MSN, length: uint32(p.Size),
	}
	first, seen := c.recent[key]
	if !seen {
		first, seen = c.older[key]
	}
	if seen && first.vantage != p.Vantage && (p.at-first.at).Abs() < copyDelay {
		return true
	}
	if c.recent == nil || len(c.recent) == copyMemory {
		c.recent, c.older = c.older, c.recent
		if clear(c.recent); c.recent == nil {
			c.recent = map[identity]firstSight{}
		}
	}
	c.recent[key] = firstSight{p.Vantage, p.at}
	return false
}

// isCopy reports whether the file has held this very sending of the packet before.
func (a *Analyzer) isCopy(p *sighting) bool {
	isTwin, l := a.twins.isCopy(p), p.lane
	if d := p.path.doubling; l == nil || !l.manyVantages || d != nil && d.skewed {
		return isTwin
	}
	return a.copies.isCopy(p)
}
