// Package analyze says from a capture how each RDMA connection fared, and why it stalled.
//
// It reads the capture once. Each packet passes two stages, [lookahead] packets
// apart. The first sorts it into a lane, which is all that one host sends to
// one QP of another, and pairs the lanes into connections. The second follows
// each direction's requests and their responses as a stream. With captures from
// several points, a matcher ahead of both stages makes one packet of its sightings.
// A feed reads and dissects the frames, on another processor where it can.
// Memory grows with the lanes, not the packets.
//
// What needs no lane is in packages of its own: dissect reads frames, lineup
// orders several files, nvme decodes capsules, pause follows flow control,
// replay writes fault rules, and render shows the report.
package analyze

import (
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
	"github.com/softrdma/softrdma/internal/tool/analyze/nvme"
	"github.com/softrdma/softrdma/internal/tool/analyze/pause"
	"github.com/softrdma/softrdma/internal/tool/analyze/replay"
	"github.com/softrdma/softrdma/wire"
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
	// Nothing is then read ahead, so that the lines of a live capture are not held up.
	OnPacket func(*Line)
	// Trace keeps up to [MaxPoints] packets in [Report.Traces], for drawing.
	Trace bool
	// Remarks keeps the marked packets, for [Report.Annotate].
	Remarks bool
	// Profile keeps the header fields and CM parameters, for [Report.Compare].
	Profile bool
	// Rules sets [Report.Rules].
	Rules bool
}

// An Analyzer analyses one capture, or several as one.
type Analyzer struct {
	options  Options
	report   Report
	contents [dissect.NumContents]int64
	opcodes  [256]int64
	linkType uint16 // the last that was unknown

	start   time.Time
	now     time.Duration // of the latest frame, since start
	latest  time.Duration // the same, even if time has gone back
	several bool          // there are several files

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
	twins       twins
	pauses      pause.Ports
	ledger      *replay.Ledger // nil unless rules are wanted
	matcher     *matcher       // nil unless there are several points
	network     *network       // the same
	findings    findings       // those of no one path
	tracer      tracer
	line        Line
}

// A sighting is one RDMA packet in the capture.
type sighting struct {
	dissect.Packet
	frame   int64
	at      time.Duration
	arrival time.Duration // at the last point that saw it
	comment string
	pause   *dissect.PauseFrame // in place of a packet

	// With several files.
	file   *lineup.File
	inFile int64 // the frame's number there
	point  int
	trail
	stopped bool // a later point should have seen it, and has not

	// The first stage's results.
	path    *path
	lane    *lane // nil if the packet is not followed
	cm      *wire.CMMessage
	asks    *handshake // if it is a REQ
	note    ring.Place // among the twins
	rewound bool       // it is an ACK with an older MSN than an earlier ACK had
	capsule nvme.Capsule

	// The second stage's verdict.
	stream  *stream
	pos     int64
	mark    Mark
	missing int64
	cited   bool // a finding lists the frame
}

// New returns an Analyzer.
func New(options Options) *Analyzer {
	a := &Analyzer{options: options, paths: map[hosts]*path{}, handshakes: map[handshakeKey]*handshake{}}
	if options.Rules {
		a.ledger = replay.NewLedger()
	}
	if options.Profile {
		a.report.profile = profile{}
	}
	return a
}

// sort is the first stage.
func (a *Analyzer) sort(p *sighting) {
	if p.pause == nil {
		a.count(p)
		a.sortPacket(p)
		p.Payload = nil
	}
}

func (a *Analyzer) sortPacket(p *sighting) {
	if p.path = a.pathOf(p.Src, p.Dst); p.path == nil {
		a.report.Packets.Unfollowed++
		return
	}
	op, stale := p.Opcode, false
	switch {
	case p.path.damaged(p):
		// Any field may be wrong, so the packet makes no lane.
		p.mark = Damaged
	case !op.Known() || op == wire.CNP:
	case op.Transport() != wire.UD:
		stale = a.sortIntoLane(p)
	case p.DestQP == wire.ManagementQPN:
		a.sortCM(p)
	default:
		a.report.Packets.Datagrams++
	}
	a.twins.note(p, stale)
}

func (a *Analyzer) count(p *sighting) {
	a.report.Packets.RDMA++
	a.opcodes[p.Opcode]++
	a.report.ICRC.add(p.ICRC, 1)
}

func (c *ICRC) add(verdict dissect.Check, n int64) {
	switch verdict {
	case dissect.Valid:
		c.Valid += n
	case dissect.Unchecked:
		c.Unchecked += n
	default:
		c.Invalid += n
	}
}

// followNext is the second stage.
func (a *Analyzer) followNext() {
	p := &a.window[a.taken%lookahead]
	a.taken++
	if p.pause != nil {
		a.pauses.Add(p.pause, p.frame, p.at)
		return
	}
	if p.path != nil {
		if a.follow(p); p.stopped && (p.mark == Plain || p.mark == Resent) {
			p.mark = Stopped
		}
		if a.ledger != nil {
			a.enter(p)
		}
		if a.options.Remarks && p.mark != Plain && p.mark != Copy && len(a.report.remarks) < maxRemarks {
			a.report.remarks = append(a.report.remarks, remark{p.frame, p.mark})
		}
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
	if p.mark != Damaged && p.cm == nil && a.isCopy(p) {
		p.mark = Copy
		a.report.Packets.Copies++
	}
	if p.mark != Damaged && p.mark != Copy {
		a.observeFabric(p)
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
			l.followedTo = max(l.followedTo, p.at)
		}
	}
}
