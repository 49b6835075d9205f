package supervisor

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/softrdma/softrdma/internal/engine/fabric"
	"github.com/softrdma/softrdma/wire"
)

// A sieve passes a device's packets to the capture, except for those that something else records.
type sieve struct {
	wire.Recorder
	keeps func(dir wire.Direction, packet []byte, note string) bool
}

func (s sieve) Record(when time.Time, dir wire.Direction, packet []byte, note string) {
	if s.keeps(dir, packet, note) {
		s.Recorder.Record(when, dir, packet, note)
	}
}

// recorder returns what a device shows its packets to, so that the capture holds each packet once.
func (d *device) recorder() wire.Recorder {
	h := d.host
	switch capture := h.config.Recorder; {
	case capture == nil || d.rail == nil && len(h.devices) == 1:
		return capture
	case d.rail != nil: // the switch records the packets that reach it
		return sieve{capture, func(dir wire.Direction, packet []byte, note string) bool {
			return dir == wire.Outbound && (wire.Destination(packet) == d.rail.addr || strings.HasPrefix(note, "fault: drop"))
		}}
	default: // a packet from another device of the run is there already, though without a note of what befell it here
		return sieve{capture, func(dir wire.Direction, packet []byte, note string) bool {
			return dir == wire.Outbound || note != "" || !h.owns(fabric.Source(packet))
		}}
	}
}

// owns reports whether a device of the host has an address.
func (h *host) owns(addr netip.Addr) bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.ContainsFunc(h.devices, func(d *device) bool {
		return d.verbs != nil && slices.Contains(d.verbs.NIC().Link().Addrs, addr)
	})
}
