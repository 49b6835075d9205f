package roce

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// A Path is the way to a peer: the address vector of the specification.
type Path struct {
	Dst          netip.Addr
	Src          netip.Addr // by default, the device's first address of the same kind as Dst
	TrafficClass uint8
	HopLimit     uint8 // 0 means 64
	FlowLabel    uint32
}

// String gives both addresses.
func (p Path) String() string { return p.Src.String() + " to " + p.Dst.String() }

const defaultHopLimit = 64

// plain returns an address as a packet has it.
func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// Route checks a path and fills in its defaults.
func (d *Device) Route(p Path) (Path, error) {
	p.Dst, p.Src = plain(p.Dst), plain(p.Src)
	if !p.Dst.IsValid() || p.Dst.IsUnspecified() {
		return p, refusal.Invalid("the path has no destination: RoCE needs the peer's IP address (its GID)")
	}
	if !p.Src.IsValid() {
		if p.Src = d.sourceFor(p.Dst); !p.Src.IsValid() {
			return p, refusal.New(syscall.ENETUNREACH, "the device has no address of the same family as %v: it has %v", p.Dst, d.addrs)
		}
	}
	switch {
	case !d.Owns(p.Src):
		return p, refusal.New(syscall.EADDRNOTAVAIL, "the path's source %v is not an address of the device, which has %v", p.Src, d.addrs)
	case p.Src.Is4() != p.Dst.Is4():
		return p, refusal.Invalid("the path from %v mixes IPv4 and IPv6: choose a source (GID index) of the destination's family", p)
	}
	if p.HopLimit == 0 {
		p.HopLimit = defaultHopLimit
	}
	p.FlowLabel &= 0xfffff
	return p, nil
}

func (d *Device) sourceFor(dst netip.Addr) (src netip.Addr) {
	if d.Owns(dst) {
		return dst
	}
	for _, addr := range slices.Backward(d.addrs) {
		suits := addr.IsLinkLocalUnicast() == dst.IsLinkLocalUnicast()
		if addr.Is4() == dst.Is4() && (suits || !src.IsValid()) {
			src = addr
		}
	}
	return src
}

// header returns the IP header for the packets between two QPs. The source
// port is the same for all of them, so that switches keep them in order.
func (d *Device) header(p *Path, from, to uint32) wire.IP {
	port := d.config.Link.SrcPort
	if port == 0 {
		port = 0xc000 | uint16((from^to^p.FlowLabel)*0x9e3779b1>>18)
	}
	return wire.IP{
		Src: p.Src, Dst: p.Dst, SrcPort: port,
		TrafficClass: p.TrafficClass, HopLimit: p.HopLimit, FlowLabel: p.FlowLabel,
	}
}

// An AH is an address handle: a checked path for datagrams.
type AH struct {
	pd     *PD
	path   Path
	closed bool
}

// CreateAH returns a handle for the path.
func (pd *PD) CreateAH(p Path) (*AH, error) {
	p, err := pd.device.Route(p)
	if err != nil {
		return nil, err
	}
	pd.users++
	return &AH{pd: pd, path: p}, nil
}

// Path returns the path, with its defaults filled in.
func (ah *AH) Path() Path { return ah.path }

// Close releases the handle. Requests that are already posted still go.
func (ah *AH) Close() {
	if !ah.closed {
		ah.closed = true
		ah.pd.users--
	}
}
