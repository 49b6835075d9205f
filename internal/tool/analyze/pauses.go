package analyze

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/pause"
)

// minHeld is the shortest silence that is put down to a pause.
const minHeld = 20 * time.Microsecond

// pauseDuring returns the port whose pauses of the stream's priorities cover half of a time or more.
func (s *stream) pauseDuring(from, to time.Duration) (*pause.Port, time.Duration) {
	ps := s.path.pauses
	if len(ps.All) == 0 || to-from < minHeld {
		return nil, 0
	}
	for _, l := range [...]*lane{s.lane, s.lane.peer} {
		if l == nil || len(l.habits) == 0 {
			continue
		}
		if pt, paused := ps.Longest(from, to, l.habits[0].Priority()); 2*paused >= to-from {
			return pt, paused
		}
	}
	return nil, 0
}

// heldByPause reports whether pause frames explain a silence, and charges it to their port.
func (s *stream) heldByPause(from, to time.Duration) bool {
	if to-from < minHeld+min(2*time.Duration(s.stats.RTT.Min), minStall/2) {
		return false // it has kept its usual pace, so the paused port is not on its way
	}
	pt, _ := s.pauseDuring(from, to)
	if pt != nil && to > s.pausedTo {
		paused := pt.PausedDuring(max(from, s.pausedTo), to)
		if s.heldBy == nil {
			s.heldBy = map[*pause.Port]time.Duration{}
		}
		s.heldBy[pt] += paused
		s.paused, s.pausedTo = s.paused+paused, to
	}
	return pt != nil
}

// resumed takes a request that follows a silence with nothing outstanding. A sender that is
// paused shows nothing on the wire, so it was held up if it goes on as soon as the pause ends.
func (s *stream) resumed(p *sighting) {
	from := max(s.lastRequestAt, s.lastResponse.at)
	if pt, paused := s.pauseDuring(from, p.at); pt != nil && (p.at-pt.Expiry).Abs() < paused/8 {
		s.heldByPause(from, p.at)
	}
}

// concludePauses describes every port, and reports those that paused a priority that carries RoCE.
func (a *Analyzer) concludePauses() {
	heldBy := heldByPorts(a.connections)
	for _, pt := range a.pauses.All {
		d := a.describePort(pt, heldBy[pt])
		a.report.Pauses = append(a.report.Pauses, d)
		if !d.CarriesRoCE || d.Frames == 0 {
			continue
		}
		f := newFinding(Congestion, "pause", pt.FirstAt)
		f.Count, f.Frames, f.cost = pt.Frames, pt.First, time.Duration(d.Paused)
		f.say("The %s for %v in all", pt.Action(), d.Paused)
		for _, held := range d.Held[:min(len(d.Held), maxFrames)] {
			f.Connections = append(f.Connections, held.Connection)
		}
		if len(d.Held) > 0 {
			f.Message += fmt.Sprintf(", and held up connection %d for %v", d.Held[0].Connection, d.Held[0].Time)
		}
		if len(d.Held) > 1 {
			f.Message += " and " + Count(int64(len(d.Held)-1), "other")
		}
		if f.because("the buffers behind that port are filling"); time.Duration(d.Longest) >= minStall {
			f.because("a pause storm, %v without a break: a receiver behind that port has stopped taking packets, or PFC has deadlocked", d.Longest)
		}
		a.findings = append(a.findings, f)
	}
	slices.SortStableFunc(a.report.Pauses, func(x, y Pause) int { return cmp.Compare(y.Paused, x.Paused) })
}

// heldByPorts lists the connections that each port has held up.
func heldByPorts(connections []*connection) map[*pause.Port][]Held {
	all := map[*pause.Port][]Held{}
	for _, c := range connections {
		for _, l := range c.lanes() {
			for pt, paused := range l.stream.heldBy {
				if list := all[pt]; len(list) > 0 && list[len(list)-1].Connection == c.id {
					list[len(list)-1].Time = max(list[len(list)-1].Time, Seconds(paused))
				} else {
					all[pt] = append(list, Held{Connection: c.id, Time: Seconds(paused)})
				}
			}
		}
	}
	return all
}

func (a *Analyzer) describePort(pt *pause.Port, held []Held) Pause {
	paused, longest := pt.Totals()
	d := Pause{
		Port: pt.MAC(), Frames: pt.Frames, Resumes: pt.Resumes, Paused: Seconds(paused), Longest: Seconds(longest),
		CarriesRoCE: a.pauses.CarriesRoCE(pt), Held: append([]Held{}, held...),
	}
	if pt.Priority != pause.WholeLink {
		d.Priority = new(pt.Priority)
	}
	for _, e := range pt.Episodes() {
		d.Episodes = append(d.Episodes, [2]Seconds{Seconds(e.From), Seconds(e.To)})
	}
	slices.SortStableFunc(d.Held, func(x, y Held) int { return cmp.Compare(y.Time, x.Time) })
	return d
}
