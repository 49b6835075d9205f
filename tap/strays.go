package tap

import (
	"fmt"
	"net"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/wire"
)

// Through dropDoor, a device asks to hear of the frames that its link drops.
type dropDoor = inside.Door[diag.OnDrop]

func (h *host) explain(sentence func() string) {
	if onDrop := *inside.Of(h); onDrop != nil {
		onDrop(sentence)
	}
}

func (m mac) String() string { return net.HardwareAddr(m[:]).String() }

// explainStray looks at a frame that receive did not return. A bridge floods other hosts' frames
// too, so a frame counts as meant for this host only if it has the host's MAC or one of its addresses.
func (h *host) explainStray(frame []byte) {
	if *inside.Of(h) == nil || len(frame) < maxHeaderLen {
		return
	}
	to, from, vlan, kind, payload := splitFrame(frame)
	var d datagram
	var why string
	switch {
	case from == h.mac:
		return
	case !d.decode(kind, payload):
		if to != h.mac || kind == etherARP {
			return
		}
		why = fmt.Sprintf("its EtherType is %#04x, and RoCEv2 needs a valid, unfragmented packet of IPv4 (0x0800) or IPv6 (0x86dd)", kind)
	case d.protocol != protocolUDP || len(d.payload) < udpLen || to != h.mac && !owns(h.Addrs, d.dst):
		return
	case !d.isRoCE():
		why = fmt.Sprintf("its UDP destination port is %d, and RoCEv2 uses %d", be.Uint16(d.payload[2:]), wire.Port)
	case vlan != h.VLAN:
		why = fmt.Sprintf("its VLAN is %d, and the device's is %d, where 0 means no tag", vlan, h.VLAN)
	case from.isGroup():
		why = "its source MAC is a group address"
	case to != h.mac && !to.isGroup():
		why = fmt.Sprintf("its destination MAC is %v, and the device's is %v", to, h.mac)
	default:
		why = fmt.Sprintf("its destination is %v, and the device has %v", d.dst, h.Addrs)
	}
	h.explain(func() string { return fmt.Sprintf("dropped a frame from %v: %s", from, why) })
}
