package cm

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/wire"
)

var (
	clientIP   = netip.MustParseAddr("198.18.0.3")
	serverIP   = netip.MustParseAddr("198.18.0.2")
	serverAddr = netip.AddrPortFrom(serverIP, 7174)
)

// A pair is two managers on a wire with no delay, in virtual time.
type pair struct {
	testing.TB
	client, server *Manager
	now            time.Duration
	drop           func(*wire.CMMessage) bool
	sent           []*wire.Packet
	log            []string // messages and events since the last expect
	events         map[EventKind]Event
	qpn            uint32
}

func newPair(t testing.TB) *pair {
	rng := rand.New(rand.NewPCG(1, 2))
	manager := func(addr netip.Addr, guid uint64) *Manager {
		return New(Config{Addrs: []netip.Addr{addr}, GUID: guid, MTU: 4096, MaxReads: 16, Rand: rng.Uint64})
	}
	return &pair{TB: t, client: manager(clientIP, 3), server: manager(serverIP, 2), events: map[EventKind]Event{}}
}

func (p *pair) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *pair) newID(m *Manager, transport wire.Transport) *ID {
	p.Helper()
	space, side := wire.PortSpaceTCP, "client"
	if transport == wire.UD {
		space = wire.PortSpaceUDP
	}
	if m == p.server {
		side = "server"
	}
	id, err := m.NewID(space, transport, func(e Event) {
		p.events[e.Kind] = e
		if e.Kind != AddrResolved && e.Kind != RouteResolved {
			p.log = append(p.log, side+":"+e.Kind.String())
		}
	})
	p.must(err)
	return id
}

func (p *pair) listen(transport wire.Transport, backlog int) *ID {
	p.Helper()
	l := p.newID(p.server, transport)
	p.must(l.Bind(serverAddr))
	p.must(l.Listen(backlog))
	return l
}

func (p *pair) connect(transport wire.Transport, params Params) *ID {
	p.Helper()
	id := p.newID(p.client, transport)
	p.start(id, serverAddr, params)
	return id
}

func (p *pair) start(id *ID, to netip.AddrPort, params Params) {
	p.Helper()
	if params.QPN == 0 {
		params.QPN = p.params().QPN
	}
	p.must(id.ResolveAddr(netip.AddrPort{}, to))
	p.must(id.ResolveRoute())
	p.must(id.Connect(params))
}

// params returns parameters with a QP number that has not been used.
func (p *pair) params() Params {
	p.qpn++
	return Params{QPN: 100 + p.qpn}
}

// requested returns both ends of a connection that awaits Accept.
func (p *pair) requested() (active, passive *ID) {
	p.Helper()
	if p.server.host.Listener(wire.PortSpaceTCP, serverAddr) == nil {
		p.listen(wire.RC, 0)
	}
	active = p.connect(wire.RC, Params{})
	p.expect(0, "REQ server:CONNECT_REQUEST")
	return active, p.events[ConnectRequest].ID
}

// accepted returns both ends of a connection that awaits Establish.
func (p *pair) accepted() (active, passive *ID) {
	p.Helper()
	active, passive = p.requested()
	p.must(passive.Accept(p.params()))
	p.expect(0, "REP client:CONNECT_RESPONSE")
	return active, passive
}

func (p *pair) established() (active, passive *ID) {
	p.Helper()
	active, passive = p.accepted()
	p.must(active.Establish())
	p.expect(0, "RTU server:ESTABLISHED")
	return active, passive
}

// lose drops the next n messages of a kind.
func (p *pair) lose(kind wire.CMKind, n int) {
	p.drop = func(m *wire.CMMessage) bool {
		if m.Kind != kind || n == 0 {
			return false
		}
		n--
		return true
	}
}

// run carries packets for d.
func (p *pair) run(d time.Duration) {
	end := p.now + d
	for {
		next := min(p.client.Deadline(), p.server.Deadline())
		if next > end {
			p.now = end
			return
		}
		p.now = max(p.now, next)
		for _, m := range []*Manager{p.client, p.server} {
			for packet := new(wire.Packet); m.Next(p.now, packet); packet = new(wire.Packet) {
				p.sent = append(p.sent, packet)
				p.deliver(packet)
			}
		}
	}
}

func (p *pair) deliver(packet *wire.Packet) {
	msg := decode(packet)
	name := msg.Kind.String()
	if msg.Kind == wire.CMRej {
		name += fmt.Sprint(uint16(msg.Reason))
	}
	if p.drop != nil && p.drop(msg) {
		p.log = append(p.log, "("+name+")")
		return
	}
	p.log = append(p.log, name)
	for _, m := range []*Manager{p.client, p.server} {
		if m.owns(packet.Dst) {
			m.Receive(packet)
		}
	}
}

// last returns the latest packet of a kind.
func (p *pair) last(kind wire.CMKind) *wire.Packet {
	for _, packet := range slices.Backward(p.sent) {
		if decode(packet).Kind == kind {
			return packet
		}
	}
	p.Fatalf("no %v has been sent", kind)
	return nil
}

// expect runs for d and compares what happened, with lost messages in brackets.
func (p *pair) expect(d time.Duration, want string) {
	p.Helper()
	p.run(d)
	if got := strings.Join(p.log, " "); got != strings.TrimSpace(want) {
		p.Fatalf("by %v:\n got %s\nwant %s", p.now, got, want)
	}
	p.log = nil
}

// expectEmpty lets every timer run out, and checks that nothing is left.
func (p *pair) expectEmpty() {
	p.Helper()
	p.run(time.Hour)
	for _, m := range []*Manager{p.client, p.server} {
		left := [...]int{m.Counters().IDs, len(m.host.ports), len(m.unclaimed), len(m.byLocal), len(m.byRemote), len(m.byQP), m.orphans, m.waiting, m.timers.Len()}
		if left != [len(left)]int{} {
			p.Errorf("%v is left with %v", m.cfg.Addrs, left)
		}
	}
}

func decode(p *wire.Packet) *wire.CMMessage {
	var msg wire.CMMessage
	_ = msg.Decode(p.Payload) // what is no message then has no kind
	return &msg
}

// altered returns a copy of a packet with another message.
func altered(p *wire.Packet, change func(*wire.CMMessage)) *wire.Packet {
	msg, out := decode(p), *p
	change(msg)
	out.Payload = msg.Append(nil)
	return &out
}
