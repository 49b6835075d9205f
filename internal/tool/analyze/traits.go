package analyze

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/internal/link/icrc"
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

// A trait is one thing in which two captures can differ, and what a difference means.
type trait struct {
	name     string
	harmless bool
	effect   string
}

// A profile is the values that each trait takes in a capture.
type profile map[sideTrait]map[string]bool

// The client is the end that asked for a connection, or else sent first.
type sideTrait struct {
	side string // "client", "server" or ""
	*trait
}

const maxValues = 16

func (p profile) note(side string, t *trait, value string) {
	key := sideTrait{side, t}
	if p[key] == nil {
		p[key] = map[string]bool{}
	}
	if len(p[key]) < maxValues {
		p[key][value] = true
	}
}

func word(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func timeoutWord(code uint8) string {
	return fmt.Sprintf("%d (%s)", code, Duration(wire.AckTimeout(code)))
}

const otherQueue = "switches choose the queue by it, and only some queues have PFC and ECN"

// A function that returns "" says that the trait does not apply.
var headerTraits = []struct {
	trait
	of func(h *habit) string
}{
	{trait{"encapsulation", false, "both ends must use one RoCE version and address family: check the GID index"},
		func(h *habit) string {
			return h.Content.String() + word(h.Content != dissect.RoCEv2, "", word(h.ipv6, " over IPv6", " over IPv4"))
		}},
	{trait{"ICRC", false, "a receiver drops a packet with a wrong ICRC in silence"},
		func(h *habit) string {
			return word(h.fault == icrc.None, "right", strings.TrimPrefix(h.fault.String(), "the ICRC "))
		}},
	{trait{"DSCP", false, otherQueue}, func(h *habit) string { return fmt.Sprint(h.DSCP()) }},
	{trait{"VLAN", false, "the ends must be on one VLAN, unless a sniffer has stripped the tag"},
		func(h *habit) string { return word(h.Tagged, fmt.Sprint(h.VLAN()), "none") }},
	{trait{"VLAN priority", false, otherQueue}, func(h *habit) string { return word(h.Tagged, fmt.Sprint(h.PCP()), "") }},
	{trait{"ECN", false, "a switch drops, and does not mark, a packet that is not ECN-capable"},
		func(h *habit) string { return word(h.ECN() != 0, "capable", "not capable") }},
	{trait{"DF flag", false, "RoCEv2 requires DF, and the ICRC covers it"}, func(h *habit) string { return word(h.ipv6, "", word(h.MayFragment, "clear", "set")) }},
	{trait{"P_Key", false, "a receiver drops a packet of another partition"}, func(h *habit) string { return fmt.Sprintf("%#04x", h.pkey) }},
	{trait{"transport version", false, "a receiver drops any version but 0"}, func(h *habit) string { return fmt.Sprint(h.version) }},
	{trait{"MigReq bit", true, "adapters set it and rxe does not; both accept either"}, func(h *habit) string { return word(h.migReq, "set", "clear") }},
	{trait{"reserved bits", true, "a receiver ignores them"}, func(h *habit) string { return word(h.reserved != 0, "set", "clear") }},
	{trait{"UDP checksum", true, "the ICRC leaves it out, and it may be zero"}, func(h *habit) string { return word(h.Checksummed, "present", "zero") }},
	{trait{"TTL", true, "it depends on the sender's setting and the routers on the way"}, func(h *habit) string { return fmt.Sprint(h.HopLimit) }},
}

var cmTraits = []struct {
	trait
	inRep bool // as well as in the REQ
	of    func(m *wire.CMMessage) string
}{
	{trait{"CM service", false, "something must listen on that port"}, false, func(m *wire.CMMessage) string { return m.Service.String() }},
	{trait{"CM path MTU", false, "the server's port and every link on the way must carry it"}, false, func(m *wire.CMMessage) string { return fmt.Sprint(size.MTUBytes(m.MTU)) }},
	{trait{"CM class version", false, "a peer rejects any but 2"}, true, func(m *wire.CMMessage) string { return fmt.Sprint(m.ClassVersion) }},
	{trait{"CM responder resources", false, "they bound the READs and atomics that this end serves; 0 allows none"}, true,
		func(m *wire.CMMessage) string { return fmt.Sprint(m.ResponderResources) }},
	{trait{"CM initiator depth", false, "it bounds the READs and atomics that this end issues; 0 allows none"}, true,
		func(m *wire.CMMessage) string { return fmt.Sprint(m.InitiatorDepth) }},
	{trait{"CM retry count", false, "with 0, one lost packet ends the connection"}, false, func(m *wire.CMMessage) string { return fmt.Sprint(m.Retry) }},
	{trait{"CM RNR retry count", false, "it governs the other end's sends; with 0, one late receive ends the connection"}, true,
		func(m *wire.CMMessage) string { return fmt.Sprint(m.RNRRetry) }},
	{trait{"CM ACK timeout", false, "a timeout shorter than the round trip makes the sender repeat itself"}, false,
		func(m *wire.CMMessage) string { return timeoutWord(m.Path.AckTimeout) }},
	{trait{"CM traffic class", false, otherQueue}, false, func(m *wire.CMMessage) string { return fmt.Sprint(m.Path.TrafficClass) }},
	{trait{"CM P_Key", false, "a peer rejects another partition"}, false, func(m *wire.CMMessage) string { return fmt.Sprintf("%#04x", m.PKey) }},
	{trait{"CM response timeout", true, "it only sets how soon a CM message is repeated"}, false, func(m *wire.CMMessage) string { return timeoutWord(m.RemoteTimeout) }},
	{trait{"CM flow control", true, "end-to-end credits are optional"}, true, func(m *wire.CMMessage) string { return word(m.FlowControl, "offered", "not offered") }},
	{trait{"CM SRQ", true, "it only tells the peer to expect no credits"}, true, func(m *wire.CMMessage) string { return word(m.SRQ, "yes", "no") }},
	{trait{"CM vendor options", true, "a peer that does not know them (ECE) declines them"}, true, func(m *wire.CMMessage) string { return fmt.Sprintf("%#x", m.Modifier) }},
}

var (
	mtuTrait       = trait{"path MTU", false, "both ends must use the same, and every link on the way must carry it"}
	transportTrait = trait{"transport", false, "both ends must use the same"}
	creditTrait    = trait{"ACK credits", true, "adapters send a count and rxe does not; a sender accepts either"}
	portTrait      = trait{"UDP source port", true, "it only spreads flows over paths"}
	addressTrait   = trait{"address", true, "it matters only if the route, the firewall or the GID differs with it"}
)

func (p profile) noteHabits(side string, list habits) {
	for i := range list {
		for j := range headerTraits {
			if t := &headerTraits[j]; t.of(&list[i]) != "" {
				p.note(side, &t.trait, t.of(&list[i]))
			}
		}
	}
}

// noteCM takes a whole REQ or REP.
func (p profile) noteCM(m *wire.CMMessage) {
	for i := range cmTraits {
		if t := &cmTraits[i]; m.Kind == wire.CMReq || m.Kind == wire.CMRep && t.inRep {
			p.note(word(m.Kind == wire.CMReq, "client", "server"), &t.trait, t.of(m))
		}
	}
}

// finishProfile adds what the lanes and the paths have gathered.
func (a *Analyzer) finishProfile() {
	p, connected := a.report.profile, map[*path]bool{}
	a.report.payloads = map[string]payloads{}
	for _, c := range a.connections {
		p.note("", &transportTrait, c.lane.transport.String())
		for i, l := range c.lanes() {
			side := word(i == 0, "client", "server")
			connected[l.path], connected[l.path.reverse] = true, true
			p.noteHabits(side, l.habits)
			p.note(side, &addressTrait, l.path.from())
			if l.mtu > 0 {
				p.note(side, &mtuTrait, fmt.Sprint(l.mtu))
			}
			sizes := a.report.payloads[side]
			a.report.payloads[side] = payloads{mtu: max(sizes.mtu, l.mtu), largest: max(sizes.largest, l.largest)}
			if l.seen {
				p.note(side, &portTrait, word(l.srcPort >= 0xc000, "49152 or above", fmt.Sprint(l.srcPort)))
			}
			if l.hasCredits {
				p.note(side, &creditTrait, word(l.lastAck == wire.Ack, "none", "counted"))
			}
		}
	}
	for _, pa := range a.pathList {
		if !connected[pa] && pa.packets > 0 {
			side := word(pa.number <= pa.reverse.number, "client", "server")
			p.noteHabits(side, pa.habits)
			p.note(side, &addressTrait, pa.from())
		}
	}
}

// payloads are the largest path MTU of one side, or 0 if no message shows it, and that side's largest payload.
type payloads struct{ mtu, largest int }

// exceeds reports whether messages of one packet, which do not show their path MTU, are too long for the other's.
func (p payloads) exceeds(other payloads) bool {
	return p.mtu == 0 && other.mtu > 0 && p.largest > other.mtu
}

func (p payloads) String() string {
	return word(p.mtu > 0, fmt.Sprint(p.mtu), fmt.Sprint(p.largest, " or more"))
}

// A Difference is one thing in which a capture differs from a working one.
type Difference struct {
	Trait    string `json:"trait"`
	Side     string `json:"side,omitempty"` // "client" or "server"
	Good     string `json:"good"`
	Here     string `json:"here"`
	Harmless bool   `json:"harmless"`
	Effect   string `json:"effect"`
}

// Compare sets [Report.Differences], those that can matter first. Both reports need [Options.Profile].
// A trait that only one capture shows, as when the other lacks the CM exchange, is no difference.
func (r *Report) Compare(good *Report) {
	r.Differences = []Difference{}
	list := func(values map[string]bool) string { return strings.Join(slices.Sorted(maps.Keys(values)), ", ") }
	for key, values := range r.profile {
		if others := good.profile[key]; others != nil && !maps.Equal(values, others) {
			r.Differences = append(r.Differences, Difference{key.name, key.side, list(others), list(values), key.harmless, key.effect})
		}
	}
	for side, here := range r.payloads {
		if there := good.payloads[side]; here.exceeds(there) || there.exceeds(here) {
			r.Differences = append(r.Differences, Difference{mtuTrait.name, side, there.String(), here.String(), false, mtuTrait.effect})
		}
	}
	order := func(d Difference) string { return fmt.Sprint(d.Harmless, " ", d.Trait, " ", d.Side) }
	slices.SortFunc(r.Differences, func(x, y Difference) int { return strings.Compare(order(x), order(y)) })
}
