package analyze

import (
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
)

// A packet's sightings at several points are matched if they lie within both of these.
const (
	journeyTime      = 2 * time.Second
	journeySightings = 1 << 16
	maxRepeats       = 256 // sightings that look alike, of which one search walks through
)

// A matcher holds back the sightings of several points, and gives out each
// sending of a packet once, with all the points that saw it.
type matcher struct {
	pending ring.Ring[pendingSighting]
	latest  map[uint64]ring.Place
	journey []*sighting
	points  []candidate
}

type pendingSighting struct {
	sighting
	start []byte // of the payload
	hash  uint64
	id    lineup.Identity
	next  ring.Place // with the same hash; 0 if none
	taken bool
}

// A candidate is one point's sightings that look like the oldest of all.
type candidate struct {
	first *pendingSighting
	count int
}

// slot returns room for a sighting, which hold then takes.
func (m *matcher) slot() *sighting { return &m.pending.Push().sighting }

func (m *matcher) hold() {
	place := m.pending.Tail() - 1
	p := m.pending.At(place)
	if p.next, p.taken = 0, false; p.pause != nil {
		return
	}
	p.start = append(p.start[:0], p.Payload...)
	p.Payload, p.hash, p.id = p.start, lineup.Hash(&p.Packet), lineup.Identify(&p.Packet)
	if before, known := m.latest[p.hash]; known {
		m.pending.At(before).next = place
	}
	m.latest[p.hash] = place
}

// isFull reports whether the oldest sighting has waited long enough for the others.
func (m *matcher) isFull(now time.Duration) bool {
	return m.pending.Len() >= journeySightings || m.pending.Len() > 0 && now-m.pending.Front().at > journeyTime
}

// release removes the oldest sighting. It returns that with the later ones of the
// same sending, or nothing if it was itself a later one. They are valid until the next slot.
func (m *matcher) release(n *network) []*sighting {
	place, p := m.pending.Head(), m.pending.Front()
	m.pending.Pop()
	if p.pause == nil && m.latest[p.hash] == place {
		delete(m.latest, p.hash)
	}
	if p.taken {
		return nil
	}
	m.journey = append(m.journey[:0], &p.sighting)
	clear(m.points)
	for next, i := p.next, 0; next != 0 && i < maxRepeats; i++ {
		other := m.pending.At(next)
		if next = other.next; other.taken || !other.id.Same(&p.id) {
			continue
		}
		c := &m.points[other.point]
		if c.count++; c.first == nil {
			c.first = other
		}
	}
	again := m.points[p.point]
	for point, c := range m.points {
		if c.first == nil || point == p.point {
			continue
		}
		// A point that has fewer sightings has missed a sending: this one, if the next suits its first better.
		if again.first != nil && c.count <= again.count {
			due := c.first.at - n.usualLag(&p.sighting, point)
			if (due - again.first.at).Abs() < (due - p.at).Abs() {
				continue
			}
		}
		c.first.taken, m.journey = true, append(m.journey, &c.first.sighting)
	}
	return m.journey
}
