// Package analyze says from a capture how each RDMA connection fared, and why it stalled.
//
// It reads the capture once. Each packet passes two stages, [lookahead] packets
// apart. The first sorts it into a lane, which is all that one host sends to
// one QP of another, and gathers what will tell which two lanes are one
// connection. The second pairs the lanes and follows each direction's requests
// and their responses as a stream. Memory grows with the lanes, not the packets.
package analyze

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

const (
	lookahead = 4096
	// maxComment is how much of a comment is kept, which is more than [Printable] shows.
	maxComment = 256

	// Packets beyond these limits are counted and not followed.
	maxLanes      = 1 << 17
	maxPaths      = 1 << 16
	maxHandshakes = 1 << 17
)

// Options choose what an [Analyzer] gives besides its [Report].
type Options struct {
	// OnPacket is shown each RDMA packet in order. The line is valid during the call.
	OnPacket func(*Line)
	// Trace keeps up to [MaxPoints] packets in [Report.Traces], for drawing.
	Trace bool
}

// An Analyzer analyses one capture.
type Analyzer struct {
	options   Options
	report    Report
	dissector dissect.Dissector
	contents  [dissect.NumContents]int64
	opcodes   [256]int64
	linkType  uint16 // the last that was unknown

	start time.Time
	now   time.Duration // of the latest frame, since start

	window      [lookahead]sighting
	read, taken uint64 // packets that the first and the second stage have had

	paths       map[hosts]*path
	pathList    []*path
	lastPath    *path
	lanes       int
	connections []*connection
	handshakes  map[handshakeKey]*handshake
	requests    []*handshake // those whose first message was seen, in order
	copies      copyFilter
	findings    findings // those of no one path
	tracer      tracer
	line        Line
}

// A sighting is one RDMA packet in the capture.
type sighting struct {
	dissect.Packet
	frame   int64
	at      time.Duration
	comment string
	path    *path
	lane    *lane // nil if the packet is not followed
	cm      *wire.CMMessage
	asks    *handshake // if it is a REQ

	// The second stage's verdict.
	stream  *stream
	pos     int64
	mark    Mark
	missing int64
	cited   bool // a finding lists the frame
}

// New returns an Analyzer.
func New(options Options) *Analyzer {
	return &Analyzer{options: options, paths: map[hosts]*path{}, handshakes: map[handshakeKey]*handshake{}}
}

// Run reads a capture to its end, or until ctx is done. It fails only if the
// input is no capture: damage part-way is in the report.
func (a *Analyzer) Run(ctx context.Context, in io.Reader) (*Report, error) {
	reader, err := capture.NewReader(in)
	if err != nil {
		return nil, err
	}
	for err == nil {
		var frame *capture.Record
		if frame, err = reader.Next(); err == nil {
			a.add(frame)
		}
		if a.report.Packets.Total%1024 == 0 && ctx.Err() != nil {
			break
		}
	}
	a.report.Capture.Format, a.report.Capture.SnifferDropped = reader.Format(), reader.Dropped()
	if ctx.Err() != nil && !errors.Is(err, io.EOF) {
		a.report.Capture.Interrupted = true
	} else if damage, ok := errors.AsType[*capture.DamageError](err); ok {
		a.report.Capture.Damage = &Damage{Offset: damage.Offset, CutShort: errors.Is(err, io.ErrUnexpectedEOF), Message: err.Error()}
	}
	a.CatchUp()
	return a.finish(), nil
}

// CatchUp follows the packets read so far without waiting for later ones. The
// reader of a live capture may call it before it blocks.
func (a *Analyzer) CatchUp() {
	for a.taken < a.read {
		a.followNext()
	}
}

func (a *Analyzer) add(frame *capture.Record) {
	if a.report.Packets.Total++; a.report.Packets.Total == 1 {
		a.start = frame.Time
	}
	// A century bounds a wild timestamp, so that differences cannot overflow.
	const century = 100 * 365 * 24 * time.Hour
	at := min(max(frame.Time.Sub(a.start), -century), century)
	a.now = max(a.now, at)

	content := a.dissector.Open(frame)
	a.contents[content]++
	if !content.IsRDMA() {
		a.addOther(content, frame, &sighting{frame: a.report.Packets.Total, at: at})
		return
	}
	comment := frame.Comment
	if len(comment) > maxComment {
		comment = strings.Clone(comment[:maxComment])
	}
	for a.dissector.More() {
		if a.read-a.taken == lookahead {
			a.followNext()
		}
		p := &a.window[a.read%lookahead]
		*p = sighting{frame: a.report.Packets.Total, at: at, comment: comment}
		a.dissector.Next(&p.Packet)
		a.read++
		a.sort(p)
		p.Payload = nil
	}
}

// sort is the first stage.
func (a *Analyzer) sort(p *sighting) {
	a.count(p)
	if p.path = a.pathOf(p.Src, p.Dst); p.path == nil {
		a.report.Packets.Unfollowed++
		return
	}
	op := p.Opcode
	switch {
	case p.path.damaged(p):
		// Any field may be wrong, so the packet makes no lane.
		p.mark = Damaged
	case !op.Known() || op == wire.CNP:
	case op.Transport() != wire.UD:
		a.sortIntoLane(p)
	case p.DestQP == wire.ManagementQPN:
		a.sortCM(p)
	default:
		a.report.Packets.Datagrams++
	}
}

func (a *Analyzer) count(p *sighting) {
	a.report.Packets.RDMA++
	a.opcodes[p.Opcode]++
	switch p.ICRC {
	case dissect.Valid:
		a.report.ICRC.Valid++
	case dissect.Unchecked:
		a.report.ICRC.Unchecked++
	default:
		a.report.ICRC.Invalid++
	}
}

// followNext is the second stage.
func (a *Analyzer) followNext() {
	p := &a.window[a.taken%lookahead]
	a.taken++
	if p.path != nil {
		a.follow(p)
		if a.options.Trace {
			a.tracer.add(p)
		}
	}
	if a.options.OnPacket != nil {
		a.line = p.line()
		a.options.OnPacket(&a.line)
	}
}

func (a *Analyzer) follow(p *sighting) {
	if p.asks != nil {
		p.lane = p.asks.toPassive // by now the REP has usually been sorted
	}
	if p.mark == Damaged {
		p.lane = p.path.lanes[p.DestQP]
	}
	l := p.lane
	if p.mark != Damaged && l != nil && p.cm == nil && l.manyVantages && a.copies.isCopy(p) {
		p.mark = Copy
		a.report.Packets.Copies++
	}
	p.path.observe(p)
	switch {
	case l == nil:
	case p.cm != nil:
		a.announce(l, p)
	case p.mark == Damaged:
		if l.stream.awaits(p) {
			a.announce(l, p)
			l.stream.follow(p)
			p.mark = Damaged
		} else if l.peer != nil && l.conn != nil {
			l.peer.stream.damagedAnswer(p)
		}
	default:
		a.announce(l, p)
		s := &l.stream
		if p.Opcode.Has(wire.IsResponse) {
			s = a.answeredStream(l, p)
		}
		s.follow(p)
		if p.mark != Copy {
			l.packets++
			l.conn.last = max(l.conn.last, p.at)
		}
	}
}
