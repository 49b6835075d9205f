package nic

import (
	"fmt"
	"time"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/link/icrc"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// An Inspector sees all that arrives at a device, for somebody who is bringing up its peer. Its functions run with the lock held.
type Inspector struct {
	// Used takes each packet that had its effect. The packet is valid only during the call.
	Used func(*wire.Packet)
	// Dropped takes a sentence about each other packet, and about each frame that the link drops.
	Dropped func(string)
	// AnyICRC accepts packets whatever their ICRC.
	AnyICRC bool
}

// Inspect gives the device an inspector. It needs the lock.
func (n *NIC) Inspect(i Inspector) { n.drops.inspector = &i }

// dropInterval is the least time between two explanations of one cause, unless there is an inspector.
const dropInterval = 10 * time.Second

// A dropKind is a cause that has a rate limit of its own. The zero value stands for the drops of the link.
type dropKind struct {
	cause roce.Counter
	icrc  icrc.Fault
}

type drops struct {
	inspector  *Inspector
	doctor     icrc.Doctor
	quietUntil map[dropKind]time.Duration
	packet     wire.Packet
}

// A dropExplainer is a link that drops frames itself.
type dropExplainer = inside.Holder[diag.OnDrop]

func (n *NIC) watchDrops() {
	n.drops = drops{doctor: icrc.Doctor{HidesID: n.info.HidesID}, quietUntil: map[dropKind]time.Duration{}}
	if link, ok := n.link.(dropExplainer); ok {
		*inside.Of(link) = func(sentence func() string) { n.explainDrop(dropKind{}, sentence) }
	}
}

func (n *NIC) acceptsAnyICRC() bool { return n.drops.inspector != nil && n.drops.inspector.AnyICRC }

// judge follows each packet that the engine has received.
func (n *NIC) judge(packet []byte, cause roce.Counter) {
	verdict, inspector := inside.Of(n.engine).Verdict(), n.drops.inspector
	switch {
	case !verdict.Unused():
		if inspector != nil && n.drops.packet.Decode(packet) == nil {
			inspector.Used(&n.drops.packet)
		}
	case inspector != nil || n.config.Explain != nil && !verdict.Routine() && !n.expectedDrop(packet, cause):
		kind := dropKind{cause: cause}
		if cause == roce.DropBadICRC {
			kind.icrc = n.drops.doctor.Diagnose(packet)
		}
		n.explainDrop(kind, func() string { return n.describeDrop(packet, kind) })
	}
}

// expectedDrop reports whether a fault rule accounts for the drop, or the sender is a QP of this device, which explains its own failure.
func (n *NIC) expectedDrop(packet []byte, cause roce.Counter) bool {
	if n.injector != nil && (cause == roce.DropOutOfSequence || n.injector.Note(packet) != "") {
		return true
	}
	var ip wire.IP
	_, _ = ip.DecodeIP(packet) // without a source the packet is no local one
	return n.engine.Owns(ip.Src)
}

func (n *NIC) explainDrop(kind dropKind, sentence func() string) {
	switch d := &n.drops; {
	case d.inspector != nil:
		d.inspector.Dropped(sentence())
	case n.config.Explain != nil && n.Now() >= d.quietUntil[kind]:
		d.quietUntil[kind] = n.Now() + dropInterval
		n.explain(sentence())
	}
}

func (n *NIC) describeDrop(packet []byte, kind dropKind) string {
	var p wire.Packet
	err := p.Decode(packet)
	what, why := fmt.Sprintf("%v with PSN %d for QP %#06x", p.Opcode, p.PSN, p.DestQP), inside.Of(n.engine).Verdict().String()
	switch {
	case err != nil:
		what, why = fmt.Sprintf("a packet of %d bytes", len(packet)), err.Error()
	case kind.cause == roce.DropBadICRC:
		why = n.explainICRC(kind.icrc, &p)
	}
	if p.Src.IsValid() {
		what += " from " + p.Src.String()
	}
	return "dropped " + what + ": " + why
}

func (n *NIC) explainICRC(fault icrc.Fault, p *wire.Packet) string {
	if fault == icrc.OtherDF && (n.info.HidesID || p.MayFragment) { // a link that hides the ID reports DF as set
		return "DF is missing: the IPv4 header must have the DF (don't fragment) flag, which the ICRC covers"
	}
	return fault.String()
}
