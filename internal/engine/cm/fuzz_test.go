package cm

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// A player turns bytes into calls, losses, replays and forgeries. Some calls
// are made from inside handlers.
type player struct {
	*pair
	script []byte
	ids    []*ID
	seen   map[*ID]map[EventKind]bool
}

func (p *player) next() int {
	if len(p.script) == 0 {
		return 0
	}
	b := p.script[0]
	p.script = p.script[1:]
	return int(b)
}

func (p *player) handle(e Event) {
	if e.Kind == ConnectRequest {
		p.ids = append(p.ids, e.ID)
	}
	if p.seen[e.ID] == nil {
		p.seen[e.ID] = map[EventKind]bool{}
	}
	seen := p.seen[e.ID]
	if e.ID.phase == closed || seen[e.Kind] || seen[Rejected] || seen[Unreachable] || seen[Disconnected] != (e.Kind == TimewaitExit) {
		p.Fatalf("%v for an ID that %v, after %v", e.Kind, e.ID.phase, seen)
	}
	seen[e.Kind] = true
	if e.Kind > RouteResolved && p.next()%2 == 1 {
		p.call(e.ID)
	}
}

// call makes a call that may well be refused.
func (p *player) call(id *ID) {
	switch n := p.next(); n % 10 {
	case 0, 1, 2, 3:
		if id.Accept(Params{QPN: uint32(n / 10)}) != nil {
			_ = id.Establish()
		}
	case 4:
		_ = id.Reject(wire.RejectReason(n/5), nil)
	case 5:
		_ = id.Notify()
	case 6, 7:
		_ = id.Disconnect()
	case 8:
		id.Claim()
	case 9:
		id.Close()
	}
}

func (p *player) open(m *Manager, transport wire.Transport) *ID {
	id, err := m.NewID(wire.PortSpaceIB, transport, p.handle)
	p.must(err)
	p.ids = append(p.ids, id)
	return id
}

func (p *player) step() {
	switch n := p.next(); n % 8 {
	case 0:
		from := [...]*Manager{p.client, p.client, p.server}[p.next()%3]
		id := p.open(from, [...]wire.Transport{wire.RC, wire.RC, wire.UC, wire.UD}[n/8%4])
		p.start(id, serverAddr, Params{QPN: uint32(1 + p.next()%32)})
	case 1, 2:
		p.call(p.ids[len(p.ids)-1-p.next()%len(p.ids)])
	case 3:
		p.run(0)
	case 4:
		p.run(time.Duration(n) * 20 * time.Millisecond)
	case 5:
		p.lose(wire.CMReq+wire.CMKind(n/8%9), p.next()%20)
	case 6, 7:
		if len(p.sent) == 0 {
			return
		}
		packet := *p.sent[len(p.sent)-1-p.next()%len(p.sent)]
		if n%8 == 7 {
			packet = *altered(&packet, func(m *wire.CMMessage) { m.Kind = wire.CMReq + wire.CMKind(n/8%10) })
			packet.Payload[p.next()] ^= byte(p.next())
		}
		p.deliver(&packet)
	}
}

func play(t testing.TB, script []byte) {
	p := &player{pair: newPair(t), script: script, seen: map[*ID]map[EventKind]bool{}}
	l := p.open(p.server, AnyTransport)
	l.Options.MTU = 4096 >> (p.next() % 2)
	p.must(l.Bind(netip.AddrPortFrom(netip.IPv6Unspecified(), serverAddr.Port())))
	p.must(l.Listen(4))
	for len(p.script) > 0 {
		p.step()
	}
	for _, id := range p.ids {
		id.Close()
	}
	p.expectEmpty()
}

func FuzzManager(f *testing.F) {
	f.Add([]byte{0, 0, 0, 0, 3, 1, 0, 1, 0, 0, 1, 0, 6, 3, 1, 9})
	f.Fuzz(func(t *testing.T, script []byte) { play(t, script[:min(len(script), 1024)]) })
}

func TestRandomScriptsLeaveNothing(t *testing.T) {
	seeds := 500
	if testing.Short() {
		seeds = 50
	}
	for seed := range seeds {
		script := make([]byte, 300)
		_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(script)
		if play(t, script); t.Failed() {
			t.Fatalf("with seed %d", seed)
		}
	}
}
