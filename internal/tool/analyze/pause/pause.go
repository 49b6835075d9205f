// Package pause works out from PFC and 802.3x frames when each port held each priority paused.
package pause

import (
	"fmt"
	"net"
	"slices"
	"sort"
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
)

// A pause frame gives its time in quanta of 512 bits, and a capture does not say
// how fast the link is. A pause counts as long as at 100 Gbit/s. If the next pause
// frame comes while it would still last at 10 Gbit/s, and no request was answered
// in between, it counts until then.
const (
	quantumFast = 5.12 // nanoseconds
	quantumSlow = 51.2

	recentPorts = 32   // that can explain a silence
	maxEpisodes = 1024 // that a port remembers
	maxFrames   = 32   // whose numbers a port keeps
)

// MaxPorts bounds the pairs of a port and a priority that are followed.
const MaxPorts = 4096

// These stand in place of a priority.
const (
	WholeLink   = 8 // 802.3x
	AnyPriority = 9
)

// A Key names a port by its MAC address, and one of its priorities.
type Key struct {
	mac      [6]byte
	Priority uint8
}

// MAC returns the port's address as text.
func (k Key) MAC() string { return net.HardwareAddr(k.mac[:]).String() }

// Action says which port paused what.
func (k Key) Action() string {
	if k.Priority == WholeLink {
		return fmt.Sprintf("port %s paused the whole link (802.3x)", k.MAC())
	}
	return fmt.Sprintf("port %s paused priority %d", k.MAC(), k.Priority)
}

// A Port is the pause frames that one port sends for one priority.
type Port struct {
	Key
	Frames, Resumes int64
	First           []int64 // the numbers of the first frames that pause
	FirstAt         time.Duration
	Expiry          time.Duration // of the latest pause, on a fast link

	atMost   time.Duration // the same on a slow link
	lastAt   time.Duration
	episodes ring.Ring[Episode]
	longest  time.Duration // of the episodes before the latest
}

// An Episode is an unbroken pause.
type Episode struct {
	From, To time.Duration
	before   time.Duration // the time of all earlier episodes
}

// Ports follows the flow control of a capture, whose frames it must be given in order. The zero value is ready.
type Ports struct {
	All        []*Port // in the order of their first frames
	Unfollowed int64   // frames beyond [MaxPorts]

	byKey      map[Key]*Port
	recent     []*Port                      // the latest last
	carried    uint8                        // a bit for each priority that RoCE uses
	answeredAt [WholeLink + 1]time.Duration // when each priority, and any, last carried a response
}

// Carry takes a RoCE packet.
func (ps *Ports) Carry(priority uint8, isResponse bool, at time.Duration) {
	if ps.carried |= 1 << priority; isResponse {
		ps.answeredAt[priority], ps.answeredAt[WholeLink] = at, at
	}
}

// CarriesRoCE reports whether any RoCE packet has had a priority that the port pauses.
func (ps *Ports) CarriesRoCE(pt *Port) bool {
	return ps.carried&(1<<pt.Priority) != 0 || pt.Priority == WholeLink && ps.carried != 0
}

// Add takes a pause frame, with its number in the capture.
func (ps *Ports) Add(f *dissect.PauseFrame, frame int64, at time.Duration) {
	for priority := range uint8(8) {
		key := Key{f.Port, priority}
		if f.Link {
			key.Priority = WholeLink
		}
		if f.Priorities&(1<<priority) == 0 || f.Link && priority > 0 {
			continue
		}
		if pt := ps.port(key); pt != nil {
			pt.add(frame, at, f.Quanta[priority], ps.answeredAt[key.Priority])
		}
	}
}

func (ps *Ports) port(key Key) *Port {
	pt := ps.byKey[key]
	if pt == nil && len(ps.All) == MaxPorts {
		ps.Unfollowed++
		return nil
	}
	if pt == nil {
		pt = &Port{Key: key}
		if ps.byKey == nil {
			ps.byKey = map[Key]*Port{}
		}
		ps.byKey[key], ps.All = pt, append(ps.All, pt)
	}
	ps.recent = append(slices.DeleteFunc(ps.recent, func(other *Port) bool { return other == pt }), pt)
	ps.recent = ps.recent[max(len(ps.recent)-recentPorts, 0):]
	return pt
}

func (pt *Port) add(frame int64, at time.Duration, quanta uint16, answeredAt time.Duration) {
	now := max(at, pt.lastAt)
	unbroken := pt.Frames > 0 && (now <= pt.Expiry || now <= pt.atMost && answeredAt <= pt.Expiry)
	pt.lastAt = now
	pt.Expiry, pt.atMost = now+time.Duration(float64(quanta)*quantumFast), now+time.Duration(float64(quanta)*quantumSlow)
	if quanta == 0 {
		pt.Resumes++
	} else if pt.Frames++; pt.Frames == 1 {
		pt.FirstAt = now
	}
	if quanta > 0 && len(pt.First) < maxFrames {
		pt.First = append(pt.First, frame)
	}
	switch {
	case unbroken:
		pt.latest().To = pt.Expiry
	case quanta > 0:
		before := pt.pausedUntil(now)
		if pt.episodes.Len() > 0 {
			pt.longest = max(pt.longest, pt.latest().To-pt.latest().From)
		}
		if pt.episodes.Len() == maxEpisodes {
			pt.episodes.Pop()
		}
		*pt.episodes.Push() = Episode{now, pt.Expiry, before}
	}
}

func (pt *Port) latest() *Episode { return pt.episodes.At(pt.episodes.Tail() - 1) }

// pausedUntil returns the time paused from the start of the capture.
func (pt *Port) pausedUntil(t time.Duration) time.Duration {
	if pt.episodes.Len() == 0 {
		return 0
	}
	head := pt.episodes.Head()
	n := sort.Search(pt.episodes.Len(), func(i int) bool { return pt.episodes.At(head+ring.Place(i)).From > t })
	e := pt.episodes.At(head + ring.Place(max(n-1, 0)))
	return e.before + max(min(t, e.To)-e.From, 0)
}

// PausedDuring returns how much of a time was paused.
func (pt *Port) PausedDuring(from, to time.Duration) time.Duration {
	return pt.pausedUntil(to) - pt.pausedUntil(from)
}

// Totals returns all the time paused, and the longest unbroken pause.
func (pt *Port) Totals() (paused, longest time.Duration) {
	if pt.Frames == 0 {
		return 0, 0
	}
	last := pt.latest()
	return pt.pausedUntil(last.To), max(pt.longest, last.To-last.From)
}

// Episodes returns the latest unbroken pauses, the oldest first.
func (pt *Port) Episodes() (list []Episode) {
	for i := pt.episodes.Head(); i < pt.episodes.Tail(); i++ {
		list = append(list, *pt.episodes.At(i))
	}
	return list
}

// Longest returns the port that paused the priority for most of a time, and for how long.
func (ps *Ports) Longest(from, to time.Duration, priority uint8) (most *Port, paused time.Duration) {
	for _, pt := range slices.Backward(ps.recent) {
		if pt.atMost <= from || pt.Priority != priority && pt.Priority != WholeLink && priority != AnyPriority {
			continue
		}
		if d := pt.PausedDuring(from, to); d > paused {
			most, paused = pt, d
		}
	}
	return most, paused
}
