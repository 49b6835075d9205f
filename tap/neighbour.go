package tap

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

const (
	maxNeighbours = 4096
	// maxAsking is how many neighbours may be asked for at once.
	maxAsking = 256
	// The packets that wait for one neighbour, and for all, counted as a window is.
	maxQueue  = 1 << 20
	maxQueued = 4 << 20

	// A question is repeated after firstRetry, and then after twice as long
	// each time, for 3.1 s in all. A QP with the usual timeout gives up in half
	// a second, so the customary second between questions would be too long,
	// and so would waiting for the end before saying what is wrong.
	firstRetry   = 100 * time.Millisecond
	maxQuestions = 5
	// The other end of a socket may be a slow simulation, or start late. It is asked for ten minutes, at the last interval.
	maxSocketQuestions = 375
	// overdueAfter is the number of unanswered questions from which Send complains.
	overdueAfter = 2

	// freshFor is how long a MAC is used before it is checked again.
	freshFor = 30 * time.Second
)

// A neighbour is a host on the same Ethernet.
type neighbour struct {
	addr        netip.Addr
	mac         mac // zero until it has answered
	heard, used time.Duration
	dst         netip.Addr // of the latest packet: addr, unless this is a gateway

	// While it is being asked for:
	questions int
	retry     time.Duration
	queue     [][]byte
	cost      int
	silence   error // made once, for all the packets that it explains
}

func (n *neighbour) known() bool { return n.mac != mac{} }

type neighbours struct {
	table       map[netip.Addr]*neighbour
	asking      []*neighbour
	overheard   netip.Addr // the source of the latest RoCE packet
	overheardAt time.Duration
	queued      int // the cost of all queues
}

var errTooManyQuestions = refusal.New(syscall.ENOBUFS, "%d other neighbours have yet to answer, which is the limit: try again in a few seconds", maxAsking)

// resolve returns the MAC of the next hop to dst. If that is not known, it asks
// for it and keeps a copy of the packet, if any. A stale MAC stays in use while it is checked.
func (h *host) resolve(hop, dst netip.Addr, packet []byte) (to mac, known bool) {
	if fixed := h.Neighbours[hop]; fixed != nil {
		return mac(fixed), true
	}
	all := &h.neighbours
	n, mayAsk := all.table[hop], len(all.asking) < maxAsking
	if n == nil {
		if !mayAsk {
			h.reports.Add(h.now, dst, errTooManyQuestions)
			return mac{}, false
		}
		n = all.add(hop)
	}
	n.used, n.dst = h.now, dst
	if n.questions == 0 && mayAsk && (!n.known() || h.now-n.heard >= freshFor) {
		all.asking = append(all.asking, n)
		h.ask(n)
	}
	if n.known() {
		return n.mac, true
	}
	if packet == nil {
		return mac{}, false
	}
	if cost := len(packet) + wire.PacketCost; n.cost+cost <= maxQueue && all.queued+cost <= maxQueued {
		n.queue, n.cost, all.queued = append(n.queue, slices.Clone(packet)), n.cost+cost, all.queued+cost
	}
	if n.questions > overdueAfter {
		h.reportSilence(n)
	}
	return mac{}, false
}

// add makes an entry, if need be in place of the one that has lain unused for longest.
func (all *neighbours) add(addr netip.Addr) *neighbour {
	if len(all.table) == maxNeighbours {
		var oldest *neighbour
		for _, n := range all.table {
			if n.questions == 0 && (oldest == nil || n.used < oldest.used) {
				oldest = n
			}
		}
		delete(all.table, oldest.addr) // there is one, as maxAsking < maxNeighbours
	}
	n := &neighbour{addr: addr}
	all.table[addr] = n
	return n
}

func (h *host) sendQuestion(n *neighbour) {
	if n.addr.Is4() {
		h.sendARP(arpRequest, broadcast, h.sourceFor(n.addr), mac{}, n.addr)
	} else {
		h.sendSolicit(n.addr)
	}
}

func (h *host) ask(n *neighbour) {
	h.sendQuestion(n)
	n.retry = h.now + firstRetry<<min(n.questions, maxQuestions-1)
	n.questions++
	h.wakeAt(n.retry)
}

// stopAsking ends the asking for a neighbour, and returns the packets that waited.
func (all *neighbours) stopAsking(n *neighbour) (queue [][]byte) {
	if i := slices.Index(all.asking, n); i >= 0 {
		all.asking = slices.Delete(all.asking, i, i+1)
	}
	all.queued -= n.cost
	queue, n.queue, n.cost, n.questions = n.queue, nil, 0, 0
	return queue
}

// learn notes a neighbour's MAC. One that has no entry gets one only if it is
// about to talk to this host, and never at the cost of another's.
func (h *host) learn(addr netip.Addr, at mac, caller bool) {
	if !at.isHost() || !isHost(addr) || h.owns(addr) {
		return
	}
	all := &h.neighbours
	n := all.table[addr]
	if n == nil {
		if !caller || len(all.table) == maxNeighbours {
			return
		}
		n = all.add(addr)
	}
	n.mac, n.heard = at, h.now
	for _, packet := range all.stopAsking(n) {
		h.reports.Forget(wire.Destination(packet))
		h.sendPacket(at, packet)
	}
}

// overhear learns a neighbour from its RoCE packet, for the sake of simple devices that do not answer ARP.
// It never overrules an answer.
func (h *host) overhear(addr netip.Addr, at mac) {
	all := &h.neighbours
	if addr == all.overheard && h.now-all.overheardAt < firstRetry {
		return
	}
	all.overheard, all.overheardAt = addr, h.now
	if n := all.table[addr]; onLink(h.Addrs, addr) && (n == nil || !n.known() || n.mac == at) {
		h.learn(addr, at, true)
	}
}

func (h *host) expireNeighbours() {
	all := &h.neighbours
	for i := len(all.asking) - 1; i >= 0; i-- { // backwards, as stopAsking deletes
		switch n := all.asking[i]; {
		case h.now < n.retry:
			h.wakeAt(n.retry)
		case n.questions < maxQuestions:
			h.ask(n)
		case h.onSocket && n.questions < maxSocketQuestions:
			h.ask(n)
			h.reportSilence(n)
		default:
			delete(all.table, n.addr)
			all.stopAsking(n)
			h.reportSilence(n)
		}
	}
}

func (h *host) reportSilence(n *neighbour) {
	if n.silence == nil {
		who, protocol, where := "it", "neighbour discovery", h.Name
		if slices.Contains(h.Gateways, n.addr) {
			who = "the gateway " + n.addr.String()
		}
		if n.addr.Is4() {
			protocol = "ARP"
		}
		if h.VLAN != 0 {
			where = fmt.Sprintf("VLAN %d of %s", h.VLAN, h.Name)
		}
		cure := "check the address, that the host is up, and that " + h.Name + " is bridged to its network"
		if h.onSocket {
			cure = "check the address, or give its MAC (--neighbour IP=MAC)"
		}
		n.silence = refusal.New(syscall.EHOSTUNREACH, "%s does not answer %s on %s: %s", who, protocol, where, cure)
	}
	h.reports.Add(h.now, n.dst, cmp.Or(h.unheard, n.silence))
}
