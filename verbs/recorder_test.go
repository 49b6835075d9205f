package verbs_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A writeLog notes each WRITE packet's PSN, and marks those that something befell.
type writeLog []string

func (l *writeLog) Flush() {}

func (l *writeLog) Record(_ time.Time, _ wire.Direction, packet []byte, note string) {
	var p wire.Packet
	if p.Decode(packet) == nil && p.Opcode.Has(wire.IsWrite) {
		*l = append(*l, fmt.Sprint(p.PSN.Sub(wire.MaxPSN-2), note[:min(len(note), 1)]))
	}
}

func TestDroppedPacketsAreRecordedInTheirPlaces(t *testing.T) {
	for _, way := range []string{"out", "in", "within"} {
		r, log := emulatedRig(t, emu.Config{}), new(writeLog)
		options := &verbs.Options{Faults: []string{"drop,nth=2", "drop,nth=4"}, Recorder: log}
		pd := try(try(verbs.Open(try(r.network.Link())(t), options))(t).AllocPD())(t)
		a, b := r.endIn(pd, verbs.QPConfig{Transport: verbs.UC}), r.end(verbs.QPConfig{Transport: verbs.UC})
		want := writeLog{"0", "1f", "2r", "3f"} // f: a fault; r: refused
		switch way {
		case "out":
			want[2] = "2"
		case "in":
			a, b = b, a
		default:
			b = r.endIn(pd, verbs.QPConfig{Transport: verbs.UC})
		}
		connect(a, b, verbs.ConnectOptions{})
		a.do(verbs.Write(a.mr.Slice(0, 4096), b.mr.Remote(0)), verbs.Success)
		if r.pause(); !slices.Equal(*log, want) {
			t.Errorf("%s: recorded %v, want %v", way, *log, want)
		}
	}
}
