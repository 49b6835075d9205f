package analyze

import (
	"context"
	"strings"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
	"github.com/softrdma/softrdma/internal/tool/analyze/nvme"
	"github.com/softrdma/softrdma/wire"
)

// A batch is large enough that waking the other goroutine costs little.
const batchReadings, batchesAhead = 1024, 4

// A feed reads frames and dissects them. It changes nothing that the stages read, and so can run beside them.
type feed struct {
	reader      *lineup.Reader
	dissector   dissect.Dissector
	interrupted bool
}

// A batch holds what the stages need of some frames, whose own bytes are gone.
type batch struct {
	readings []reading
	payloads []byte
}

// A reading is one RDMA packet of a frame, or a frame that has none.
type reading struct {
	dissect.Packet
	first    bool // of its frame
	content  dissect.Content
	linkType uint16
	time     time.Time
	comment  string
	file     *lineup.File
	inFile   int64
	point    int

	// At most one of these, in place of a packet.
	pause     *dissect.PauseFrame
	complaint *dissect.Complaint
	stray     *dissect.Stray
}

// inStep gives take each frame before it reads the next.
func (f *feed) inStep(ctx context.Context, take func(*batch)) {
	for b, more := new(batch), true; more; take(b) {
		more = f.fill(ctx, b, 1)
	}
}

// ahead reads in a goroutine of its own, which has ended when ahead returns.
func (f *feed) ahead(ctx context.Context, take func(*batch)) {
	empty, full := make(chan *batch, batchesAhead), make(chan *batch, batchesAhead)
	for range batchesAhead {
		empty <- new(batch)
	}
	go func() {
		defer close(full)
		for more := true; more; {
			b := <-empty
			more = f.fill(ctx, b, batchReadings)
			full <- b
		}
	}()
	for b := range full {
		take(b)
		empty <- b
	}
}

// fill reads whole frames until b has at least n readings, and reports whether to go on.
func (f *feed) fill(ctx context.Context, b *batch, n int) bool {
	for b.readings, b.payloads = b.readings[:0], b.payloads[:0]; len(b.readings) < n; {
		frame := f.reader.Next()
		if frame == nil {
			return false
		}
		f.add(b, frame)
	}
	f.interrupted = ctx.Err() != nil
	return !f.interrupted
}

func (f *feed) add(b *batch, frame *lineup.Frame) {
	d := &f.dissector
	content, comment := d.Open(frame.Record), frame.Comment
	if len(comment) > maxComment {
		comment = strings.Clone(comment[:maxComment])
	}
	for first := true; first || d.More(); first = false {
		b.readings = append(b.readings, reading{})
		r := &b.readings[len(b.readings)-1]
		r.first, r.content, r.linkType, r.time, r.comment = first, content, frame.LinkType, frame.Time, comment
		r.file, r.inFile, r.point = frame.File, frame.Number, frame.Point
		if !content.IsRDMA() {
			f.describe(r)
			return
		}
		d.Next(&r.Packet)
		r.Payload = b.keep(&r.Packet)
	}
}

// describe adds what the dissector knows of a frame that has no BTH.
func (f *feed) describe(r *reading) {
	switch d := &f.dissector; r.content {
	case dissect.Pause:
		r.pause = new(d.Pause)
	case dissect.Unreachable:
		r.complaint = new(d.Complaint)
	case dissect.UDP:
		if s, ok := d.Stray(); ok {
			r.stray = new(s)
		}
	}
}

// keep copies as much of the payload as the first stage reads.
func (b *batch) keep(p *dissect.Packet) []byte {
	n := 0
	if p.DestQP == wire.ManagementQPN {
		n = wire.MADLen
	} else if mayBeCapsule(p.Opcode) {
		n = nvme.CommandLen
	}
	start := len(b.payloads)
	b.payloads = append(b.payloads, p.Payload[:min(len(p.Payload), n)]...)
	return b.payloads[start:]
}
