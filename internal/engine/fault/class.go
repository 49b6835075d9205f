package fault

import (
	"encoding/binary"
	"strings"

	"github.com/softrdma/softrdma/wire"
)

// A view is what selectors see of a packet.
type view struct {
	wire.Packet
	valid    bool   // the packet could be decoded
	position uint64 // the PSN, counted from the flow's first
	attempt  uint64 // how often this packet has been seen, from 1
}

// A class is a value of the op selector.
type class func(*view) bool

var classes = makeClasses()

func makeClasses() map[string]class {
	all := map[string]class{
		"request":       with(wire.IsRequest),
		"response":      with(wire.IsResponse),
		"send":          with(wire.IsSend),
		"write":         with(wire.IsWrite),
		"read":          with(wire.IsRead, wire.IsRequest),
		"read-response": with(wire.IsRead, wire.IsResponse),
		"atomic":        with(wire.IsAtomic, wire.IsRequest),
		"ack":           acknowledge(wire.Syndrome.IsAck),
		"nak":           acknowledge(wire.Syndrome.IsNak),
		"rnr-nak":       acknowledge(wire.Syndrome.IsRNR),
		"cm":            isManagement,
	}
	for _, t := range []wire.Transport{wire.RC, wire.UC, wire.UD} {
		all[strings.ToLower(t.String())] = func(p *view) bool { return p.Opcode.Transport() == t && !isManagement(p) }
	}
	for kind := wire.CMReq; kind.Known(); kind++ {
		all["cm-"+canonical(kind.String())] = func(p *view) bool { return isManagement(p) && p.managementKind() == kind }
	}
	// Each opcode goes by its own name, and by that name less the transport.
	for i := range 256 {
		op := wire.Opcode(i)
		if !op.Known() {
			continue
		}
		name := canonical(op.String())
		all[name] = func(p *view) bool { return p.Opcode == op && !isManagement(p) }
		if _, short, ok := strings.Cut(name, "-"); ok && all[short] == nil {
			const operation = 0x1f
			all[short] = func(p *view) bool {
				return p.Opcode&operation == op&operation && p.Opcode.Has(wire.IsRequest|wire.IsResponse) && !isManagement(p)
			}
		}
	}
	return all
}

func canonical(name string) string { return strings.ReplaceAll(strings.ToLower(name), "_", "-") }

func isManagement(p *view) bool { return p.DestQP == wire.ManagementQPN && p.Opcode.Has(wire.HasDETH) }

// managementKind returns the kind of a management packet's message, or 0.
func (p *view) managementKind() wire.CMKind {
	const kindAt = 16
	if len(p.Payload) < kindAt+2 {
		return 0
	}
	return wire.CMKind(binary.BigEndian.Uint16(p.Payload[kindAt:]))
}

// with is the class of the application's packets that have all the traits.
func with(traits ...wire.Trait) class {
	return func(p *view) bool {
		for _, t := range traits {
			if !p.Opcode.Has(t) {
				return false
			}
		}
		return !isManagement(p)
	}
}

func acknowledge(is func(wire.Syndrome) bool) class {
	return func(p *view) bool { return p.Opcode == wire.RCAck && is(p.AETH.Syndrome) }
}
