// Package lineup reads several captures as one.
//
// [Survey] reads the files once to learn which are the rotated parts of one
// capture, which were recorded at different points, and how the clocks of those
// points differ. The [Plan] that it returns then gives all frames in one order,
// as often as it is asked to. Memory grows with the files, not with their packets.
package lineup

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode"
)

// MaxPoints bounds the points of capture, so that a set of them fits one word.
const MaxPoints = 64

// An Input is one capture. Open is called for each pass over it.
type Input struct {
	Name string
	Open func() (io.ReadCloser, error)
}

// A File is an input, and what the latest pass has learnt of it.
type File struct {
	Input
	Format      string
	Application string // that wrote it
	Frames      int64
	Dropped     uint64    // by its sniffer
	Damage      error     // why it could not be read to its end
	First, Last time.Time // by its own clock; only a survey sets them

	sample    sample
	hasFrames bool // as the survey found
}

// A Point is a place in the network, and the files that were recorded there one after another.
// Its methods use only what the survey found, so they may be called while another goroutine makes a pass.
type Point struct {
	Files []*File
	// Aligned says that common packets tie the point's clock to another point's.
	Aligned bool

	clock clock
}

// A Plan is the order in which to read some captures.
type Plan struct {
	Points []*Point
}

// Single returns the plan for one capture, which needs no survey.
func Single(input Input) *Plan {
	return &Plan{Points: []*Point{{Files: []*File{{Input: input}}}}}
}

// Survey makes the plan for several captures. It fails if one of them is no capture.
func Survey(ctx context.Context, inputs []Input) (*Plan, error) {
	if len(inputs) == 1 {
		return Single(inputs[0]), nil
	}
	files := make([]*File, len(inputs))
	for i, input := range inputs {
		files[i] = &File{Input: input}
	}
	if err := sampleAll(ctx, files); err != nil {
		return nil, err
	}
	shared := compareAll(files)
	plan := &Plan{Points: chain(files, shared)}
	if len(plan.Points) > MaxPoints {
		return nil, fmt.Errorf("the files were recorded at %d different points, and the limit is %d", len(plan.Points), MaxPoints)
	}
	plan.align(shared)
	for _, f := range files {
		f.sample, f.hasFrames = sample{}, f.Frames > 0
	}
	return plan, nil
}

// chain joins the files that follow one another at one point. Files whose names
// differ only in their digits are tried first, since both ends may have rotated theirs.
func chain(files []*File, shared overlaps) (points []*Point) {
	for _, f := range files {
		points = append(points, &Point{Files: []*File{f}})
	}
	slices.SortStableFunc(points, func(x, y *Point) int {
		return cmp.Or(x.Files[0].First.Compare(y.Files[0].First), x.last().Last.Compare(y.last().Last))
	})
	for _, byName := range []bool{true, false} {
		var joined []*Point
		for _, next := range points {
			var best *Point
			for _, p := range joined {
				if (!byName || stem(p.last().Name) == stem(next.Files[0].Name)) && p.precedes(next, shared) &&
					(best == nil || p.last().Last.After(best.last().Last)) {
					best = p
				}
			}
			if best == nil {
				joined = append(joined, next)
			} else {
				best.Files = append(best.Files, next.Files...)
			}
		}
		points = joined
	}
	// The first file that was named gives the clock.
	named := func(p *Point) int {
		return slices.IndexFunc(files, func(f *File) bool { return slices.Contains(p.Files, f) })
	}
	slices.SortFunc(points, func(x, y *Point) int { return named(x) - named(y) })
	return points
}

func (p *Point) last() *File { return p.Files[len(p.Files)-1] }

func stem(name string) string { return strings.Join(strings.FieldsFunc(name, unicode.IsDigit), "") }

// precedes reports whether next can be the same point's later files.
func (p *Point) precedes(next *Point, shared overlaps) bool {
	before, after := p.last(), next.Files[0]
	if before.Frames == 0 || after.Frames == 0 {
		// Rotation by time leaves empty files. An empty file of another name is a point that saw nothing.
		return stem(before.Name) == stem(after.Name)
	}
	if overlapInTime(before, after) {
		return false
	}
	for _, f := range p.Files {
		if slices.ContainsFunc(next.Files, func(g *File) bool { return shared.between(f, g).isTwoViews(f, g) }) {
			return false
		}
	}
	return true
}

// overlapInTime allows for a sniffer whose timestamps are slightly out of order.
func overlapInTime(f, g *File) bool {
	slack := min(time.Millisecond, f.Last.Sub(f.First)/100, g.Last.Sub(g.First)/100)
	return f.Last.Sub(g.First) > slack && g.Last.Sub(f.First) > slack
}

// Offset returns how far the point's clock is ahead of the plan's, at the point's first frame.
func (p *Point) Offset() time.Duration {
	if first, ok := p.firstFrame(); ok {
		return p.clock.ahead(first)
	}
	return 0
}

// firstFrame returns the time of the first frame that the survey found, by the point's own clock.
func (p *Point) firstFrame() (time.Time, bool) {
	for _, f := range p.Files {
		if f.hasFrames {
			return f.First, true
		}
	}
	return time.Time{}, false
}

// FileAt returns the file that the point was writing at a time of the plan's clock, or the nearest.
func (p *Point) FileAt(t time.Time) *File {
	at := slices.IndexFunc(p.Files, func(f *File) bool { return f.hasFrames && !p.clock.correct(f.Last).Before(t) })
	if at < 0 {
		return p.last()
	}
	return p.Files[at]
}

// Ran reports whether the point was recording at some time between from and to.
func (p *Point) Ran(from, to time.Time) bool {
	first, ok := p.firstFrame()
	return ok && !p.clock.correct(first).After(to) && !p.clock.correct(p.last().Last).Before(from)
}
