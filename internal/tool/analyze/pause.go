package analyze

import (
	"slices"
	"sort"
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
)

// A pause frame gives its time in quanta of 512 bits, and a capture does not say
// how fast the link is. A pause counts as long as at 100 Gbit/s. If the next pause
// frame comes while it would still last at 10 Gbit/s, and no request was answered
// in between, it counts until then.
const (
	quantumFast = 5.12 // nanoseconds
	quantumSlow = 51.2

	maxPorts    = 4096 // priorities of ports; further ones are not followed
	recentPorts = 32   // that can explain a silence
	maxEpisodes = 1024 // that a port remembers
	minHeld     = 20 * time.Microsecond

	wholeLink   = 8 // in place of a priority: 802.3x
	anyPriority = 9
)

type portKey struct {
	mac      [6]byte
	priority uint8
}

// A port is the pause frames that one port sends for one priority.
type port struct {
	portKey
	frames, resumes int64
	first           []int64 // frames
	firstAt, lastAt time.Duration
	expiry, atMost  time.Duration // of the latest pause, on a fast and on a slow link
	episodes        ring.Ring[episode]
	longest         time.Duration
	held            map[*lane]time.Duration
}

// An episode is an unbroken pause.
type episode struct {
	from, to time.Duration
	before   time.Duration // the time of all earlier episodes
}

// pauses follows flow control in the second stage.
type pauses struct {
	ports      map[portKey]*port
	list       []*port
	recent     []*port          // the latest last
	carried    uint8            // a bit for each priority that RoCE uses
	answeredAt [9]time.Duration // when each priority, and any, last carried a response
	unfollowed int64
}

func (ps *pauses) carry(p *sighting, isResponse bool) {
	priority := p.Priority()
	if ps.carried |= 1 << priority; isResponse {
		ps.answeredAt[priority], ps.answeredAt[wholeLink] = p.at, p.at
	}
}

func (ps *pauses) add(p *sighting) {
	f := p.pause
	for priority := range uint8(8) {
		key := portKey{f.Port, priority}
		if f.Link {
			key.priority = wholeLink
		}
		if f.Priorities&(1<<priority) == 0 || f.Link && priority > 0 {
			continue
		}
		if pt := ps.port(key); pt != nil {
			pt.add(p, f.Quanta[priority], ps.answeredAt[key.priority])
		}
	}
}

func (ps *pauses) port(key portKey) *port {
	pt := ps.ports[key]
	if pt == nil && len(ps.list) == maxPorts {
		ps.unfollowed++
		return nil
	}
	if pt == nil {
		pt = &port{portKey: key, held: map[*lane]time.Duration{}}
		ps.ports[key], ps.list = pt, append(ps.list, pt)
	}
	ps.recent = append(slices.DeleteFunc(ps.recent, func(other *port) bool { return other == pt }), pt)
	ps.recent = ps.recent[max(len(ps.recent)-recentPorts, 0):]
	return pt
}

func (pt *port) add(p *sighting, quanta uint16, answeredAt time.Duration) {
	now := max(p.at, pt.lastAt)
	unbroken := pt.frames > 0 && (now <= pt.expiry || now <= pt.atMost && answeredAt <= pt.expiry)
	pt.lastAt = now
	pt.expiry, pt.atMost = now+time.Duration(float64(quanta)*quantumFast), now+time.Duration(float64(quanta)*quantumSlow)
	if quanta == 0 {
		pt.resumes++
	} else if pt.frames++; pt.frames == 1 {
		pt.firstAt = now
	}
	if quanta > 0 && len(pt.first) < maxFrames {
		pt.first = append(pt.first, p.frame)
	}
	switch {
	case unbroken:
		pt.latest().to = pt.expiry
	case quanta > 0:
		before := pt.pausedUntil(now)
		if pt.episodes.Len() > 0 {
			pt.longest = max(pt.longest, pt.latest().to-pt.latest().from)
		}
		if pt.episodes.Len() == maxEpisodes {
			pt.episodes.Pop()
		}
		*pt.episodes.Push() = episode{now, pt.expiry, before}
	}
}

func (pt *port) latest() *episode { return pt.episodes.At(pt.episodes.Tail() - 1) }

// pausedUntil returns the time paused from the start of the capture.
func (pt *port) pausedUntil(t time.Duration) time.Duration {
	if pt.episodes.Len() == 0 {
		return 0
	}
	head := pt.episodes.Head()
	n := sort.Search(pt.episodes.Len(), func(i int) bool { return pt.episodes.At(head+ring.Place(i)).from > t })
	e := pt.episodes.At(head + ring.Place(max(n-1, 0)))
	return e.before + max(min(t, e.to)-e.from, 0)
}

// longest returns the port that paused the priority for most of a time, and for how long.
func (ps *pauses) longest(from, to time.Duration, priority uint8) (most *port, paused time.Duration) {
	for _, pt := range slices.Backward(ps.recent) {
		if pt.atMost <= from || pt.priority != priority && pt.priority != wholeLink && priority != anyPriority {
			continue
		}
		if d := pt.pausedUntil(to) - pt.pausedUntil(from); d > paused {
			most, paused = pt, d
		}
	}
	return most, paused
}

// pauseDuring returns the port whose pauses of the stream's priorities cover half of a time or more.
func (s *stream) pauseDuring(from, to time.Duration) (*port, time.Duration) {
	ps := s.path.pauses
	if len(ps.recent) == 0 || to-from < minHeld {
		return nil, 0
	}
	for _, l := range [...]*lane{s.lane, s.lane.peer} {
		if l == nil || len(l.habits) == 0 {
			continue
		}
		if pt, paused := ps.longest(from, to, l.habits[0].Priority()); 2*paused >= to-from {
			return pt, paused
		}
	}
	return nil, 0
}

// heldByPause reports whether pause frames explain a silence, and charges it to their port.
func (s *stream) heldByPause(from, to time.Duration) bool {
	pt, _ := s.pauseDuring(from, to)
	if pt != nil && to > s.pausedTo {
		paused := pt.pausedUntil(to) - pt.pausedUntil(max(from, s.pausedTo))
		pt.held[s.lane] += paused
		s.paused, s.pausedTo = s.paused+paused, to
	}
	return pt != nil
}

// resumed takes a request that follows a silence with nothing outstanding. A sender that is
// paused shows nothing on the wire, so it was held up if it goes on as soon as the pause ends.
func (s *stream) resumed(p *sighting) {
	from := max(s.lastRequestAt, s.lastResponse.at)
	if pt, paused := s.pauseDuring(from, p.at); pt != nil && (p.at-pt.expiry).Abs() < paused/8 {
		s.heldByPause(from, p.at)
	}
}
