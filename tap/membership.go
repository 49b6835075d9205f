package tap

import (
	"net/netip"
	"time"
)

// The messages of IGMP (RFC 3376) and MLD (RFC 3810), with their older versions.
const (
	igmpQuery   = 0x11
	igmp1Report = 0x12
	igmp2Report = 0x16
	igmp2Leave  = 0x17
	igmp3Report = 0x22

	mldQuery   = 130
	mld1Report = 131
	mld1Done   = 132
	mld2Report = 143

	// A query's version shows in its length.
	igmp2QueryLen = 8
	igmp3QueryLen = 12
	mld1QueryLen  = 24
	mld2QueryLen  = 28

	// longestAnswer stands in for IGMPv1's fixed time to answer, and caps all
	// others. Below it the codes of every version are plain numbers.
	longestAnswer = 10 * time.Second
)

// A record is what a report says about a group. The host takes packets from
// any source, which the newer versions put as "exclude none".
type record byte

const (
	recordMember record = 2 // MODE_IS_EXCLUDE
	recordLeave  record = 3 // CHANGE_TO_INCLUDE_MODE
	recordJoin   record = 4 // CHANGE_TO_EXCLUDE_MODE
)

var (
	allSystems   = netip.MustParseAddr("224.0.0.1")
	allRouters4  = netip.MustParseAddr("224.0.0.2")
	igmp3Routers = netip.MustParseAddr("224.0.0.22")
	allRouters6  = netip.IPv6LinkLocalAllRouters()
	mld2Routers  = netip.MustParseAddr("ff02::16")
)

func (h *host) receiveIGMP(d *datagram) {
	b := d.payload
	if b[0] != igmpQuery || len(b) != igmp2QueryLen && len(b) < igmp3QueryLen {
		return
	}
	asked, within := netip.AddrFrom4([4]byte(b[4:])), time.Duration(b[1])*100*time.Millisecond
	switch {
	case len(b) == igmp2QueryLen && within == 0:
		h.groups.igmp1Until, asked, within = h.now+oldQuerierLife, netip.IPv4Unspecified(), longestAnswer
	case len(b) == igmp2QueryLen && asked.IsUnspecified():
		h.groups.igmp2Until = h.now + oldQuerierLife
	}
	h.answerQuery(asked, min(within, longestAnswer))
}

func (h *host) receiveMLDQuery(d *datagram) {
	b := d.payload
	if len(b) != mld1QueryLen && len(b) < mld2QueryLen || d.hopLimit != 1 || !d.src.IsLinkLocalUnicast() {
		return
	}
	if len(b) == mld1QueryLen {
		h.groups.mld1Until = h.now + oldQuerierLife
	}
	h.answerQuery(netip.AddrFrom16([16]byte(b[8:])), min(time.Duration(be.Uint16(b[4:]))*time.Millisecond, longestAnswer))
}

// report tells switches and routers about a group, in the version that the querier speaks.
func (h *host) report(addr netip.Addr, what record) {
	if addr == allSystems || addr == allNodes || addr.IsInterfaceLocalMulticast() {
		return // never reported
	}
	d := datagram{src: h.linkLocal, dst: addr, protocol: protocolICMPv6, hopLimit: 1, alert: true}
	if addr.Is4() {
		d.src, d.protocol = h.sourceFor(addr), protocolIGMP
	}
	var buffer [28]byte
	b := buffer[:0]
	switch all, leaving := &h.groups, what == recordLeave; {
	case addr.Is6() && h.now >= all.mld1Until:
		d.dst, b = mld2Routers, append(b, mld2Report, 0, 0, 0, 0, 0, 0, 1, byte(what), 0, 0, 0)
	case addr.Is6() && leaving:
		d.dst, b = allRouters6, append(b, mld1Done, 0, 0, 0, 0, 0, 0, 0)
	case addr.Is6():
		b = append(b, mld1Report, 0, 0, 0, 0, 0, 0, 0)
	case h.now < all.igmp1Until && leaving:
		return // version 1 has no such message
	case h.now < all.igmp1Until:
		b = append(b, igmp1Report, 0, 0, 0)
	case h.now >= all.igmp2Until:
		d.dst, b = igmp3Routers, append(b, igmp3Report, 0, 0, 0, 0, 0, 0, 1, byte(what), 0, 0, 0)
	case leaving:
		d.dst, b = allRouters4, append(b, igmp2Leave, 0, 0, 0)
	default:
		b = append(b, igmp2Report, 0, 0, 0)
	}
	h.sendMessage(groupMAC(d.dst), &d, appendAddr(b, addr))
}
