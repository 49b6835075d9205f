package tap

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

const (
	// maxGroups is how many groups Join takes.
	maxGroups = 1024
	// repeatAfter is when a join is reported for the second time, in case the first was lost.
	repeatAfter = 500 * time.Millisecond
	// minAnswerDelay bounds the rate of reports that a flood of queries can draw.
	minAnswerDelay = 50 * time.Millisecond
	// oldQuerierLife is how long one query of an older version makes the host speak that version.
	oldQuerierLife = 260 * time.Second
)

// A group is a multicast address that the host listens to.
type group struct {
	joined    bool // by the device, which gets its packets
	permanent bool // neighbour discovery needs it
	next      record
	due       time.Duration // when to send next, or Never
}

type groups struct {
	table map[netip.Addr]*group
	count int // of those that are joined
	// Until these times a querier is about that knows only the older version.
	igmp1Until, igmp2Until, mld1Until time.Duration
}

func (all *groups) joined(addr netip.Addr) bool {
	g := all.table[addr]
	return g != nil && g.joined
}

func (h *host) join(addr netip.Addr) error {
	switch all := &h.groups; {
	case !addr.IsMulticast():
		return fmt.Errorf("tap: cannot join %v: a group is in 224.0.0.0/4 or ff00::/8", addr)
	case all.joined(addr):
	case all.count == maxGroups:
		return refusal.New(syscall.ENOBUFS, "tap: cannot join %v: a link can be in %d groups, so leave one first", addr, maxGroups)
	default:
		h.enrol(addr).joined = true
		all.count++
	}
	return nil
}

// listenFor enters the group in which neighbours ask for an IPv6 address. A
// switch that snoops on MLD would otherwise keep their questions away.
func (h *host) listenFor(addr netip.Addr) { h.enrol(solicitedNode(addr)).permanent = true }

func (h *host) enrol(addr netip.Addr) *group {
	g := h.groups.table[addr]
	if g == nil {
		g = &group{next: recordJoin, due: h.now + repeatAfter}
		h.groups.table[addr] = g
		h.report(addr, recordJoin)
		h.wakeAt(g.due)
	}
	return g
}

// leave reports once: if that is lost, the next query ends the membership.
func (h *host) leave(addr netip.Addr) {
	all := &h.groups
	if !all.joined(addr) {
		return
	}
	g := all.table[addr]
	g.joined = false
	all.count--
	if !g.permanent {
		delete(all.table, addr)
		h.report(addr, recordLeave)
	}
}

// stop is the host's last act.
func (h *host) stop() {
	for addr := range h.groups.table {
		h.report(addr, recordLeave)
	}
}

// answerQuery plans reports for one group or, if the address is unspecified,
// for all of its family. They are spread over the first half of the time allowed.
func (h *host) answerQuery(asked netip.Addr, within time.Duration) {
	plan := func(g *group) {
		if due := h.now + minAnswerDelay + rand.N(within/2+1); due < g.due {
			if g.due == wire.Never {
				g.next = recordMember
			}
			g.due = due
			h.wakeAt(due)
		}
	}
	if g := h.groups.table[asked]; g != nil {
		plan(g)
	} else if asked.IsUnspecified() {
		for addr, g := range h.groups.table {
			if addr.Is4() == asked.Is4() {
				plan(g)
			}
		}
	}
}

func (h *host) expireGroups() {
	for addr, g := range h.groups.table {
		if h.now >= g.due {
			g.due = wire.Never
			h.report(addr, g.next)
		}
		h.wakeAt(g.due)
	}
}
