package analyze

import (
	"math/bits"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

// A Mark is what the analysis made of one packet.
type Mark uint8

// The marks.
const (
	Plain Mark = iota
	Resent
	Duplicate
	Copy
	Late
	Early
	AfterGap
	Timeout
	Retry
	Nak
	NotReady
	Congested
	Dropped
	Stopped
	Damaged
	Reused
	Fatal
	Rejected
	Failed
	NumMarks
)

var markWords = [NumMarks]string{
	Resent: "sent again", Duplicate: "duplicate", Copy: "seen before",
	Late: "out of order", Early: "its request is not in the capture yet", AfterGap: "after a gap",
	Timeout: "sent again after a timeout", Retry: "asked for again",
	Nak: "sequence NAK", NotReady: "receiver not ready", Congested: "congestion", Dropped: "dropped, as its comment says",
	Stopped: "missing at the next point", Damaged: "wrong ICRC", Reused: "PSN already used", Fatal: "fatal NAK", Rejected: "rejected", Failed: "NVMe command failed",
}

func (m Mark) String() string { return markWords[m] }

// IsTrouble reports whether the mark shows a loss or a fault, not merely its aftermath or a quirk of the capture.
func (m Mark) IsTrouble() bool { return m >= AfterGap }

// A Line is one RDMA packet with what the analysis knows of it.
type Line struct {
	*dissect.Packet
	Frame int64
	// With several files: the one that has the packet nearest its sender, the frame there, and how many points saw the packet.
	File       string
	FileFrame  int64
	Points     int
	Time       time.Duration
	Connection int // 0 if none
	// Position is the PSN counted from the first of its direction, if HasPosition.
	Position    int64
	HasPosition bool
	Mark        Mark
	Missing     int64 // the PSNs before a packet that is marked AfterGap
	CM          *wire.CMMessage
	Comment     string // its start, as the capture has it: see [Printable]
}

func (p *sighting) line() Line {
	l := Line{
		Packet: &p.Packet, Frame: p.frame, Time: p.at, Position: p.pos, HasPosition: p.stream != nil,
		Mark: p.mark, Missing: p.missing, CM: p.cm, Comment: p.comment,
	}
	if p.file != nil {
		l.File, l.FileFrame, l.Points = p.file.Name, p.inFile, max(bits.OnesCount64(uint64(p.seen)), 1)
	}
	if p.lane != nil && p.lane.conn != nil {
		l.Connection = p.lane.conn.id
	}
	return l
}
