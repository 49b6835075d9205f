package analyze

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
	"github.com/softrdma/softrdma/wire/capture"
)

// Run is [Analyzer.Read] for one capture.
func (a *Analyzer) Run(ctx context.Context, in io.Reader) (*Report, error) {
	return a.Read(ctx, lineup.Single(lineup.Input{Name: "the input", Open: func() (io.ReadCloser, error) { return io.NopCloser(in), nil }}))
}

// Read reads the plan's captures to their end, or until ctx is done. It fails only
// if an input cannot be opened or is no capture: damage part-way is in the report.
func (a *Analyzer) Read(ctx context.Context, plan *lineup.Plan) (*Report, error) {
	if n := len(plan.Points); n > 1 {
		a.matcher = &matcher{latest: map[uint64]ring.Place{}, points: make([]candidate, n)}
		a.network = &network{plan: plan, courses: map[hosts]*course{}, routes: map[routeKey]*route{}}
	}
	a.several = a.matcher != nil || len(plan.Points[0].Files) > 1
	f := &feed{reader: plan.Open()}
	if a.options.OnPacket != nil {
		f.inStep(ctx, a.addBatch)
	} else {
		f.ahead(ctx, a.addBatch)
	}
	if f.reader.Close(); f.reader.Err() != nil {
		return nil, f.reader.Err()
	}
	a.describeFiles(plan, ctx.Err() != nil)
	a.report.Capture.Interrupted = a.report.Capture.Interrupted || f.interrupted
	for a.matcher != nil && a.matcher.pending.Len() > 0 {
		a.release()
	}
	a.twins.ended = true
	a.CatchUp()
	report := a.finish(plan)
	if a.several && !report.Capture.Interrupted {
		return report, report.placeFrames(ctx, plan)
	}
	return report, nil
}

// CatchUp follows the packets read so far without waiting for later ones. With
// [Options.OnPacket], the reader of a live capture may call it before it blocks.
func (a *Analyzer) CatchUp() {
	for a.taken < a.read {
		a.followNext()
	}
}

func (a *Analyzer) addBatch(b *batch) {
	for i := range b.readings {
		r := &b.readings[i]
		if r.first {
			a.beginFrame(r)
		}
		if !r.content.IsRDMA() {
			a.addOther(r)
			continue
		}
		p := a.slot()
		if p.Packet, p.comment = r.Packet, r.comment; a.several {
			p.file, p.inFile, p.point = r.file, r.inFile, r.point
		}
		a.submit(p)
	}
}

// beginFrame counts a frame and moves the time to it.
func (a *Analyzer) beginFrame(r *reading) {
	if a.report.Packets.Total++; a.report.Packets.Total == 1 {
		if a.start = r.time; a.network != nil {
			a.network.start = a.start
		}
	}
	// A century bounds a wild timestamp, so that differences cannot overflow.
	const century = 100 * 365 * 24 * time.Hour
	at := min(max(r.time.Sub(a.start), -century), century)
	if at < a.latest-time.Second && a.matcher == nil {
		a.outOfOrder(at)
	}
	a.now, a.latest = max(a.now, at), at
	a.contents[r.content]++
}

// slot returns room for a sighting in the current frame, which the caller fills and submits.
func (a *Analyzer) slot() (p *sighting) {
	at := a.latest
	if a.matcher == nil {
		p = a.windowSlot()
	} else {
		for a.matcher.isFull(at) {
			a.release()
		}
		p = a.matcher.slot()
	}
	*p = sighting{}
	p.frame, p.at, p.arrival = a.report.Packets.Total, at, at
	return p
}

func (a *Analyzer) submit(p *sighting) {
	if a.matcher != nil {
		a.matcher.hold()
	} else {
		a.sort(p)
	}
}

func (a *Analyzer) windowSlot() *sighting {
	if a.read-a.taken == lookahead {
		a.followNext()
	}
	a.read++
	return &a.window[(a.read-1)%lookahead]
}

// release passes the oldest of the matcher's packets on to the first stage.
func (a *Analyzer) release() {
	journey := a.matcher.release(a.network)
	if len(journey) == 0 {
		return
	}
	first := journey[0]
	if first.pause == nil {
		first = a.travel(journey)
	}
	p := a.windowSlot()
	*p = *first
	a.sort(p)
}

func (a *Analyzer) outOfOrder(at time.Duration) {
	if f := a.findings.add(TimeOrder, "", &sighting{frame: a.report.Packets.Total, at: at}); f != nil {
		f.say("A frame is stamped %s before the frame ahead of it, so later findings may be wrong", Duration(a.latest-at)).
			because("files were joined in the wrong order or come from different points: name them separately. Or the sniffer's clock was set back")
	}
}

func (a *Analyzer) describeFiles(plan *lineup.Plan, interrupted bool) {
	c := &a.report.Capture
	var formats []string
	for i, point := range plan.Points {
		for _, f := range point.Files {
			d := File{Name: f.Name, Point: i + 1, Format: f.Format, Frames: f.Frames, Aligned: point.Aligned, ClockOffset: Seconds(point.Offset())}
			if damage, ok := errors.AsType[*capture.DamageError](f.Damage); ok && interrupted {
				c.Interrupted = true
			} else if ok {
				d.Damage = &Damage{Offset: damage.Offset, CutShort: errors.Is(damage, io.ErrUnexpectedEOF), Message: damage.Error(), File: f.Name}
			}
			if d.Damage != nil && (c.Damage == nil || c.Damage.CutShort && !d.Damage.CutShort) {
				c.Damage = d.Damage
			}
			if c.SnifferDropped += f.Dropped; !slices.Contains(formats, f.Format) {
				formats = append(formats, f.Format)
			}
			if a.several {
				c.Files = append(c.Files, d)
			}
		}
	}
	c.Format = strings.Join(formats, "; ")
}
