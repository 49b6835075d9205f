package nic

import (
	"time"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// A journal shows packets to the recorder in the order in which they were
// offered. Fault rules judge a whole batch before any of it goes on, so a packet
// that they drop waits here for its place among those that passed.
type journal struct {
	recorder wire.Recorder // may be nil
	epoch    time.Time
	when     time.Time
	dir      wire.Direction
	offered  [][]byte
	reached  int // the offered packets before this one have been recorded
	dropped  []droppedPacket
	onDrop   func(packet []byte, note string) // nil without a recorder
}

type droppedPacket struct {
	place int
	note  string
}

func (j *journal) init(recorder wire.Recorder, epoch time.Time) {
	if j.recorder, j.epoch = recorder, epoch; recorder != nil {
		j.onDrop = j.drop
	}
}

// begin starts a batch, which end finishes.
func (j *journal) begin(now time.Duration, dir wire.Direction, offered [][]byte) {
	if j.recorder != nil {
		j.when, j.dir, j.offered, j.reached, j.dropped = j.epoch.Add(now), dir, offered, 0, j.dropped[:0]
	}
}

func (j *journal) end() { j.advance(len(j.offered)) }

// place finds a packet among those offered. One that a rule held back or made is not there.
func (j *journal) place(packet []byte) (int, bool) {
	for i := j.reached; i < len(j.offered) && len(packet) > 0; i++ {
		if p := j.offered[i]; len(p) > 0 && &p[0] == &packet[0] {
			return i, true
		}
	}
	return 0, false
}

func (j *journal) drop(packet []byte, note string) {
	if i, ok := j.place(packet); ok {
		j.dropped = append(j.dropped, droppedPacket{i, note})
	} else {
		j.recorder.Record(j.when, j.dir, packet, note)
	}
}

// advance records the dropped packets before a place.
func (j *journal) advance(to int) {
	for _, d := range j.dropped {
		if d.place >= j.reached && d.place < to {
			j.recorder.Record(j.when, j.dir, j.offered[d.place], d.note)
		}
	}
	j.reached = to
}

// record takes a packet that passed the rules.
func (j *journal) record(packet []byte, note string) {
	if j.recorder == nil {
		return
	}
	if len(j.dropped) > 0 {
		if i, ok := j.place(packet); ok {
			j.advance(i)
		}
	}
	j.recorder.Record(j.when, j.dir, packet, note)
}

func (j *journal) flush() {
	if j.recorder != nil {
		j.recorder.Flush()
	}
}

// refusals holds the note for each cause of a drop.
var refusals = func() map[roce.Counter]string {
	notes := make(map[roce.Counter]string)
	for counter := range new(roce.Counters).All() {
		notes[counter] = "refused: " + counter.String()
	}
	return notes
}()
