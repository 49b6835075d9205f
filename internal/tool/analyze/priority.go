package analyze

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/softrdma/softrdma/internal/link/icrc"
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

const maxHabits = 16

// A habit is the header fields that a sender keeps from packet to packet.
type habit struct {
	dissect.Carriage
	pkey         uint16
	version      uint8
	reserved     uint8
	migReq, ipv6 bool
	fault        icrc.Fault
}

// habits are in the order of their first packets.
type habits []habit

func (list *habits) add(p *sighting) {
	h := habit{Carriage: p.Carriage, pkey: p.PKey, version: p.Version, reserved: p.Reserved6 | p.Reserved7, migReq: p.MigReq, ipv6: p.Src.Is6(), fault: p.Fault}
	if len(*list) < maxHabits && !slices.Contains(*list, h) {
		*list = append(*list, h)
	}
}

// A marking is the DSCPs and the VLAN priorities of a lane, with a bit for each value.
type marking struct{ dscp, pcp uint64 }

func (list habits) marking() (m marking) {
	for _, h := range list {
		if h.Content == dissect.RoCEv2 {
			m.dscp |= 1 << h.DSCP()
		}
		if h.Tagged {
			m.pcp |= 1 << h.PCP()
		}
	}
	return m
}

func members(set uint64) []int {
	values := []int{}
	for ; set != 0; set &= set - 1 {
		values = append(values, bits.TrailingZeros64(set))
	}
	return values
}

func listOf(set uint64) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(members(set)), "[]"), " ", " and ")
}

// A fellowship is the lanes that ought to be marked alike. Some fabrics give
// ACKs a class of their own, and each upper protocol and each job may have one.
type fellowship struct {
	field    string
	protocol Protocol
	epoch    int
	onlyAcks bool
}

// findMixedPriorities reports each connection that is marked otherwise than two thirds of its fellows.
func findMixedPriorities(connections []*connection) {
	each := func(visit func(*lane, fellowship, uint64)) {
		for _, c := range connections {
			for _, l := range c.lanes() {
				m, f := l.habits.marking(), fellowship{protocol: c.protocol(), epoch: c.epoch, onlyAcks: !l.hasRequests && l.bytes == 0}
				if f.field = "DSCP"; m.dscp != 0 {
					visit(l, f, m.dscp)
				}
				if f.field = "VLAN priority"; m.pcp != 0 {
					visit(l, f, m.pcp)
				}
			}
		}
	}
	type vote struct {
		fellowship
		set uint64
	}
	// The two lanes of one connection are no majority.
	votes, voters, lastVoter := map[vote]int{}, map[fellowship]int{}, map[vote]*connection{}
	usual := map[fellowship]uint64{}
	each(func(l *lane, f fellowship, set uint64) {
		if v := (vote{f, set}); lastVoter[v] != l.conn {
			lastVoter[v] = l.conn
			voters[f]++
			if votes[v]++; votes[v] > votes[vote{f, usual[f]}] {
				usual[f] = set
			}
		}
	})
	each(func(l *lane, f fellowship, set uint64) {
		n := votes[vote{f, usual[f]}]
		if set == usual[f] || n < 2 || 3*n < 2*voters[f] || l.peer != nil && l.peer.stream.findings.find(MixedPriority, "") != nil ||
			l.stream.findings.find(MixedPriority, "") != nil {
			return
		}
		l.stream.findings.add(MixedPriority, "", &sighting{frame: l.firstFrame, at: l.firstAt}).
			say("%s sends with %s %s on this connection, and %s use %s", l.path.from(), f.field, listOf(set), Count(int64(n), "connection"), listOf(usual[f])).
			because("its traffic class or service level is not set as theirs is (rdma_set_option, the QP's address, cma_roce_tos), " +
				"so it travels in another queue, perhaps without PFC and ECN")
	})
}

// observeFabric tallies how the fabric has treated a packet that is no copy.
func (a *Analyzer) observeFabric(p *sighting) {
	l := p.lane
	switch {
	case p.Opcode == wire.CNP:
		if l = p.path.lanes[p.DestQP]; l != nil {
			l.cnps++
		}
		return // adapters give CNPs a priority of their own
	case l == nil || p.cm != nil:
		p.path.habits.add(p)
	default:
		if l.habits.add(p); p.Congested {
			l.marks++
		}
	}
	if p.Content != dissect.InfiniBand {
		a.pauses.Carry(p.Priority(), p.Opcode.Has(wire.IsResponse), p.at)
	}
}
