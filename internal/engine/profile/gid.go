package profile

import (
	"net/netip"
	"slices"
)

// A GID is one entry of a port's GID table. The zero value is an empty entry.
type GID struct {
	Addr   netip.Addr // what a program sees
	Source netip.Addr // the device's address that its packets come from
	V1     bool       // the entry claims RoCE v1, though its packets are RoCEv2 too
}

// GIDs lays out the GID table of a device with the given addresses. Its first IPv4 address,
// or its first address if it has none, is at the index [IPv4GID].
func (p *Profile) GIDs(addrs []netip.Addr) []GID {
	var table []GID
	add := func(addr, source netip.Addr) {
		if p.Has(RoCEv1GIDs) {
			table = append(table, GID{addr, source, true})
		}
		table = append(table, GID{addr, source, false})
	}
	first := max(slices.IndexFunc(addrs, netip.Addr.Is4), 0)
	main, rest := addrs[first], slices.Delete(slices.Clone(addrs), first, first+1)
	width := 1 + p.Int(RoCEv1GIDs)
	before := max(p.Int(IPv4GID)+1-width, 0) // entries before those of the main address
	switch i := slices.IndexFunc(rest, isLinkLocal); {
	case before < width:
	case !p.Has(LinkLocalGID):
		add(main, main) // programs pick index 0 or 1 without looking
	case i >= 0:
		add(rest[i], rest[i])
		rest = slices.Delete(rest, i, i+1)
	default:
		add(standIn(main), main)
	}
	table = append(table, make([]GID, before-len(table))...)
	add(main, main)
	for _, addr := range rest {
		add(addr, addr)
	}
	return table
}

func isLinkLocal(addr netip.Addr) bool { return addr.Is6() && addr.IsLinkLocalUnicast() }

// An adapter always has a link-local GID, and two hosts on one network can connect through theirs.
// A device with no such address shows a stand-in that ends in its IPv4 address, so that peers can too.
var standIns = netip.MustParsePrefix("fe80::5352:0:0/96")

func standIn(addr netip.Addr) netip.Addr {
	gid, bytes := standIns.Addr().As16(), addr.As16()
	copy(gid[12:], bytes[12:])
	return netip.AddrFrom16(gid)
}

// Reach returns the address to which packets from the entry go, given the peer's GID.
func (g GID) Reach(peer netip.Addr) netip.Addr {
	switch bytes := peer.As16(); {
	case g.Addr == g.Source:
	case peer == g.Addr:
		return g.Source
	case standIns.Contains(peer) && g.Source.Is4():
		return netip.AddrFrom4([4]byte(bytes[12:]))
	}
	return peer
}
