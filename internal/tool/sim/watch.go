package sim

import (
	"encoding/binary"
	"strings"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/wire"
)

// maxEngineSteps is far more than any scenario needs, so a run that reaches it is going round in circles.
const maxEngineSteps = 2_000_000

// A watcher is the recorder of the switch, or of one device.
type watcher struct {
	run      *run
	atDevice bool
}

func (w watcher) Flush() {}

func (w watcher) Record(when time.Time, dir wire.Direction, packet []byte, note string) {
	r := w.run
	const prime = 0x100000001b3
	r.Digest = (r.Digest ^ uint64(when.UnixNano())) * prime
	r.Digest = (r.Digest ^ binary.BigEndian.Uint64(packet[len(packet)-8:])) * prime // the ICRC stands for the rest
	if strings.HasPrefix(note, "fault: ") {
		r.Harmed++
		r.model.Harm()
	}
	// A device's record is the only one if the packet never reaches the switch.
	var ip wire.IP
	first := !w.atDevice
	if w.atDevice && dir == wire.Outbound {
		_, _ = ip.DecodeIP(packet) // a fault leaves these headers alone
		first = ip.Src == ip.Dst || strings.HasPrefix(note, "fault: drop")
	}
	if first {
		r.Packets++
		if r.Recorder != nil {
			r.Recorder.Record(when, dir, packet, note)
		}
	}
	if r.Trace != nil && (first || note != "") {
		var p wire.Packet
		_ = p.Decode(packet) // what can be read of a corrupted packet will do
		if !first {
			note = "(at a device) " + note
		}
		r.tracef("    %v > %v %v %s", p.Src, p.Dst, &p, note)
	}
}

// A meter is a link with the scenario's window, which also counts its engine's steps.
type meter struct {
	*emu.Link
	run    *run
	engine wire.Engine
	next   time.Duration // what the latest step returned
}

type meterScheduler struct {
	wire.Scheduler
	meter *meter
}

func (m *meter) Info() wire.LinkInfo {
	info := m.Link.Info()
	info.Window, info.Scheduler = m.run.scenario.Window, meterScheduler{info.Scheduler, m}
	return info
}

func (s meterScheduler) Attach(engine wire.Engine) {
	s.meter.engine = engine
	s.Scheduler.Attach(s.meter)
}

func (m *meter) Unready() bool { return m.engine.Unready() }

func (m *meter) Step() time.Duration {
	if m.run.steps.Add(1) > maxEngineSteps {
		violatef("the devices are still busy after %d steps", maxEngineSteps)
	}
	m.next = m.engine.Step()
	return m.next
}
