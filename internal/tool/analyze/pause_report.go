package analyze

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"
)

func (pt *port) name() string { return "port " + net.HardwareAddr(pt.mac[:]).String() }

func (pt *port) what() string {
	if pt.priority == wholeLink {
		return "the whole link (802.3x)"
	}
	return fmt.Sprintf("priority %d", pt.priority)
}

// concludePauses describes every port, and reports those that paused a priority that carries RoCE.
func (a *Analyzer) concludePauses() {
	for _, pt := range a.pauses.list {
		d := pt.describe(a.pauses.carried)
		a.report.Pauses = append(a.report.Pauses, d)
		if !d.CarriesRoCE || d.Frames == 0 {
			continue
		}
		f := newFinding(Congestion, "pause", pt.firstAt)
		f.Count, f.Frames, f.cost = pt.frames, pt.first, time.Duration(d.Paused)
		f.say("The %s paused %s for %v in all", pt.name(), pt.what(), d.Paused)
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

func (pt *port) describe(carried uint8) Pause {
	d := Pause{
		Port: net.HardwareAddr(pt.mac[:]).String(), Frames: pt.frames, Resumes: pt.resumes,
		CarriesRoCE: carried&(1<<pt.priority) != 0 || pt.priority == wholeLink && carried != 0, Held: []Held{},
	}
	if pt.priority != wholeLink {
		d.Priority = new(pt.priority)
	}
	if pt.frames > 0 {
		last := pt.latest()
		d.Paused, d.Longest = Seconds(pt.pausedUntil(last.to)), Seconds(max(pt.longest, last.to-last.from))
	}
	for i := pt.episodes.Head(); i < pt.episodes.Tail(); i++ {
		d.Episodes = append(d.Episodes, [2]Seconds{Seconds(pt.episodes.At(i).from), Seconds(pt.episodes.At(i).to)})
	}
	held := map[int]time.Duration{}
	for l, paused := range pt.held {
		held[l.conn.id] = max(held[l.conn.id], paused)
	}
	for _, id := range slices.Sorted(maps.Keys(held)) {
		d.Held = append(d.Held, Held{Connection: id, Time: Seconds(held[id])})
	}
	slices.SortStableFunc(d.Held, func(x, y Held) int { return cmp.Compare(y.Time, x.Time) })
	return d
}
