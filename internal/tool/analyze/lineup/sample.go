package lineup

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

const (
	// Two captures that overlap share the start of one of them, so the first
	// packets of every file are anchors, which are looked for in all the others.
	anchorsPerFile = 256
	// sampleSize bounds the other packets that are kept of a file: those with the lowest hashes.
	sampleSize = 1024
	// maxLookalikes bounds the packets of one hash that a file's sample tells apart.
	maxLookalikes = 8
)

// A sample is some of a file's packets, by hash. All files choose by the same rule, so their samples meet.
type sample struct {
	packets map[uint64][]specimen
	limit   uint64 // it holds every hash up to this one
	chosen  int    // the hashes that are no anchors
	total   int64  // RDMA packets in the file
}

type specimen struct {
	Identity
	at       time.Time // of the first sighting
	repeated bool
	response bool
	hopLimit uint8
	outbound bool
	vantage  uint32
}

func sampleAll(ctx context.Context, files []*File) error {
	anchors := map[uint64]bool{}
	for _, f := range files {
		n := 0
		err := f.scan(ctx, func(p *dissect.Packet, _ *Frame) bool {
			anchors[Hash(p)] = true
			n++
			return n < anchorsPerFile
		})
		if err != nil {
			return err
		}
	}
	for _, f := range files {
		f.sample = sample{packets: map[uint64][]specimen{}, limit: math.MaxUint64}
		err := f.scan(ctx, func(p *dissect.Packet, frame *Frame) bool {
			f.sample.add(p, frame, anchors)
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// scan shows the file's RDMA packets to visit until that returns false.
func (f *File) scan(ctx context.Context, visit func(*dissect.Packet, *Frame) bool) error {
	var d dissect.Dissector
	var p dissect.Packet
	r := Single(f.Input).Open()
	defer r.Close()
	for frame := r.Next(); frame != nil; frame = r.Next() {
		if f.Frames = frame.Number; f.Frames == 1 {
			f.First, f.Last = frame.Time, frame.Time
		} else if frame.Time.After(f.Last) {
			f.Last = frame.Time
		}
		for d.Open(frame.Record); d.More(); {
			if d.Next(&p); !visit(&p, frame) {
				return nil
			}
		}
		if f.Frames%1024 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return r.Err()
}

func (s *sample) add(p *dissect.Packet, frame *Frame, anchors map[uint64]bool) {
	s.total++
	hash := Hash(p)
	isAnchor := anchors[hash]
	if hash > s.limit && !isAnchor {
		return
	}
	id, alike := Identify(p), s.packets[hash]
	if at := slices.IndexFunc(alike, func(other specimen) bool { return other.Same(&id) }); at >= 0 {
		alike[at].repeated = true
		return
	}
	if len(alike) < maxLookalikes {
		s.packets[hash] = append(alike, specimen{
			Identity: id, at: frame.Time, response: p.Opcode.Has(wire.IsResponse), hopLimit: p.HopLimit,
			outbound: frame.HasDirection && frame.Direction == wire.Outbound, vantage: p.Vantage,
		})
	}
	if len(alike) == 0 && !isAnchor {
		s.chosen++
	}
	for s.chosen > sampleSize {
		s.limit /= 2
		before := len(s.packets)
		maps.DeleteFunc(s.packets, func(hash uint64, _ []specimen) bool { return hash > s.limit && !anchors[hash] })
		s.chosen -= before - len(s.packets)
	}
}

// A match is one packet as two files hold it.
type match struct {
	hash        uint64
	here, there *specimen
}

type overlap []match

type overlaps map[[2]*File]overlap

func (o overlaps) between(f, g *File) overlap { return o[[2]*File{f, g}] }

// compareAll finds the packets that each two files share.
func compareAll(files []*File) overlaps {
	holders, all := map[uint64][]*File{}, overlaps{}
	for _, f := range files {
		for _, hash := range slices.Sorted(maps.Keys(f.sample.packets)) {
			earlier := holders[hash]
			for _, g := range earlier[max(len(earlier)-MaxPoints, 0):] {
				all.compare(hash, f, g)
			}
			holders[hash] = append(earlier, f)
		}
	}
	return all
}

func (o overlaps) compare(hash uint64, f, g *File) {
	ours, theirs := f.sample.packets[hash], g.sample.packets[hash]
	for i := range ours {
		if j := slices.IndexFunc(theirs, func(s specimen) bool { return s.Same(&ours[i].Identity) }); j >= 0 {
			o[[2]*File{f, g}] = append(o.between(f, g), match{hash, &ours[i], &theirs[j]})
			o[[2]*File{g, f}] = append(o.between(g, f), match{hash, &theirs[j], &ours[i]})
		}
	}
}

// isTwoViews reports whether the common packets are the same traffic seen at two points. Files
// that follow one another at one point share packets too: those that a sender repeats.
func (o overlap) isTwoViews(f, g *File) bool {
	if len(o) == 0 || overlapInTime(f, g) {
		return len(o) > 0
	}
	var responses, once, elsewhere, inSamples int
	limit := min(f.sample.limit, g.sample.limit)
	count := func(n *int, condition bool) {
		if condition {
			*n++
		}
	}
	for _, m := range o {
		count(&responses, m.here.response)
		count(&once, !m.here.repeated && !m.there.repeated)
		count(&elsewhere, m.here.vantage != m.there.vantage)
		count(&inSamples, m.hash <= limit)
	}
	ours, theirs := f.sample.upTo(limit), g.sample.upTo(limit)
	const few, many, longestRotation = 8, 16, 10 * time.Second
	apart := max(g.First.Sub(f.Last), f.First.Sub(g.Last)) > longestRotation
	switch varied := responses > 1 || once >= few; {
	case 2*elsewhere > len(o), apart && len(o) >= many:
		return true
	case !apart && stem(f.Name) == stem(g.Name):
		return varied && 10*inSamples >= 9*max(ours, theirs)
	default:
		// One long capture may hold all of a short one, whose anchors then match.
		return varied && 2*inSamples > min(ours, theirs) || responses >= many && len(o)-responses >= many && once >= anchorsPerFile/2
	}
}

// upTo counts the packets whose hashes do not exceed limit.
func (s *sample) upTo(limit uint64) (n int) {
	for hash, alike := range s.packets {
		if hash <= limit {
			n += len(alike)
		}
	}
	return n
}
