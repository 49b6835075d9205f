package analyze

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/softrdma/softrdma/internal/link/icrc"
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
	"github.com/softrdma/softrdma/wire"
)

// What softrdma's own captures say about a packet.
const (
	faultPrefix   = "fault: "
	refusedICRC   = "bad-icrc"
	refusedPrefix = "refused: "
)

const faultRule = "a fault rule"

// culprits are what drops a packet in an emulated network or a cluster, besides a fault rule.
var culprits = map[string]string{
	faultPrefix + "drop (queue full)":      "a full queue in softrdma's switch",
	faultPrefix + "drop (down)":            "a link that was down",
	faultPrefix + "drop (partition)":       "a partition of softrdma's network",
	faultPrefix + "drop (no such address)": "a switch that has no host with that address",
}

func culpritOf(comment string) string { return cmp.Or(culprits[comment], faultRule) }

func (pa *path) observeComment(p *sighting) {
	if rule, ok := strings.CutPrefix(p.comment, faultPrefix); ok {
		if f := pa.findings.add(InjectedFault, p.comment, p); f != nil {
			f.say("A fault rule acted on a packet from %s to %s: %s", pa.from(), pa.to(), Printable(rule))
			if culprit, known := culprits[p.comment]; known {
				f.say("A packet from %s to %s was dropped by %s", pa.from(), pa.to(), culprit)
			}
		}
	} else if cause, ok := strings.CutPrefix(p.comment, refusedPrefix); ok && !isAftermath(p, cause) {
		if f := pa.findings.add(Refused, p.comment, p); f != nil {
			f.say("%s refused a packet from %s, and counted it as %s", pa.to(), pa.from(), Printable(cause))
			pa.refusal = Printable(cause)
		}
	}
}

// isAftermath reports whether a refusal is only part of what another finding tells.
func isAftermath(p *sighting, cause string) bool {
	switch cause {
	case "out-of-sequence", "no-receive", "stale-request", "stale-response", "invalid-request", "access-denied", "receive-failed":
		return p.Opcode.Transport() == wire.RC
	}
	return p.ICRC >= dissect.Miscomputed || cause == refusedICRC && (p.MayFragment || p.Fault == icrc.OtherDF)
}

// lost reports whether the packet's comment says that it never arrived.
func (p *sighting) lost() bool {
	action, ok := strings.CutPrefix(p.comment, faultPrefix)
	return ok && (strings.HasPrefix(action, "drop") || strings.HasPrefix(action, "down") || strings.HasPrefix(action, "corrupt"))
}

// recorder starts the name of the application in the captures that softrdma records.
const recorder = "softrdma capture "

// isOwnLive reports whether softrdma recorded all the files, in wall time. An emulated network's clock counts from 1970.
func isOwnLive(plan *lineup.Plan, start time.Time) bool {
	for _, point := range plan.Points {
		if slices.ContainsFunc(point.Files, func(f *lineup.File) bool { return !strings.HasPrefix(f.Application, recorder) }) {
			return false
		}
	}
	return start.Year() > 1970
}

// excuseScheduling makes notes of the short stalls in an undisturbed run of softrdma itself. Its devices
// are processes, which a busy machine keeps waiting, and that says nothing about the program under test.
func excuseScheduling(streams []*stream) {
	disturbed := func(pa *path) bool {
		return slices.ContainsFunc(pa.findings, func(f *finding) bool { return f.Kind == InjectedFault })
	}
	for _, s := range streams {
		if f := s.findings.find(Stall, ""); f != nil && f.longest < blindStall && !disturbed(s.path) && !disturbed(s.path.reverse) {
			f.Severity = Note
			f.because("softrdma's devices are processes, and a busy machine makes them wait for a processor")
		}
	}
}
