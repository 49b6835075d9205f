package ucma

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/internal/engine/nic"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/devfile/devfiletest"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

const commandAt, responseAt = 0x1000, 0

// A program has two channels on a device in virtual time.
type program struct {
	devfiletest.Caller
	t        testing.TB
	network  *emu.Network
	service  *Service
	lock     interleaver
	channels [2]*Channel
	ports    map[portKey]bool // that it advertises
}

func (p *program) Advertise(space, port uint16, listening bool) {
	p.ports[portKey{space, port}] = listening
}
func (p *program) Find(uint16, uint16) []netip.Addr { return nil }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newProgram(t testing.TB) *program {
	network, err := emu.New(emu.Config{Seed: 1})
	must(t, err)
	link, err := network.Link()
	must(t, err)
	n, err := nic.Open(link, nic.Config{})
	must(t, err)
	p := &program{t: t, network: network, lock: interleaver{Locker: new(sync.Mutex)}, ports: map[portKey]bool{}}
	t.Cleanup(func() { p.Exit(); n.Close() })
	p.service = New(Config{Neighbours: p, Explain: func(string) {}})
	p.service.mu = &p.lock
	p.service.Add(Device{NIC: n, GIDs: n.Addrs()})
	for i := range p.channels {
		file, err := p.service.Open(devfile.Owner{Name: "test"})
		must(t, err)
		p.Files = append(p.Files, file)
		id, err := p.Lookup(int32(i))
		must(t, err)
		p.channels[i] = p.service.Channel(id)
	}
	return p
}

// A step is one command on one channel.
type step struct {
	channel, command byte
	body             []byte
}

func on[T any](channel, command byte, body T) step {
	return step{channel, command, devfile.Encode(body)}
}

func (p *program) do(s step) error {
	defer p.network.Advance(time.Millisecond)
	n := copy(p.Bytes[commandAt:], append(devfile.Encode(header{uint32(s.command), uint16(len(s.body)), 1024}), s.body...))
	return p.channels[s.channel%2].Write(p, commandAt, uint64(n))
}

var (
	host     = devfile.NewSockaddr(netip.MustParseAddrPort("127.0.0.1:7000"))
	getEvent = [2]step{on(0, 12, uint64(responseAt)), on(1, 12, uint64(responseAt))}

	// request leaves a listener (ID 1) on channel 0, with a request (3) from a client (2) on channel 1.
	request = []step{
		on(0, 0, createID{UID: 10, Space: uint16(wire.PortSpaceTCP)}), on(0, 2, bindIP{Addr: host, ID: 1}), on(0, 7, idValue{1, 0}),
		on(1, 0, createID{UID: 20, Space: uint16(wire.PortSpaceTCP)}), on(1, 3, resolveIP{Dst: host, ID: 2}), on(1, 4, idValue{2, 0}),
		getEvent[1], getEvent[1], on(1, 6, connect{Param: connParam{QPN: 5, Valid: true}, ID: 2}),
	}
	establish = []step{
		on(0, 11, idQuery{ID: 3, Value: uint32(roce.StateRTR)}), on(0, 8, accept{UID: 30, Param: connParam{QPN: 6, Valid: true}, ID: 3}),
		on(1, 11, idQuery{ID: 2, Value: uint32(roce.StateRTS)}), on(1, 8, accept{ID: 2}), on(0, 5, idQuery{ID: 3}),
	}
	multicast = []step{
		on(0, 0, createID{UID: 10, Space: uint16(wire.PortSpaceUDP)}), on(0, 2, bindIP{Addr: host, ID: 1}),
		on(0, 16, joinIP{UID: 40, Addr: devfile.NewSockaddr(netip.MustParseAddrPort("239.1.1.1:0")), ID: 1}),
	}
)

func (p *program) run(steps ...step) {
	p.t.Helper()
	for _, s := range steps {
		must(p.t, p.do(s))
	}
}

// expect takes a channel's events, each given as a UID and a kind, until there are none.
func (p *program) expect(channel int, want ...[2]uint64) {
	p.t.Helper()
	var got [][2]uint64
	for p.channels[channel].pipe.Unread() > 0 {
		p.run(getEvent[channel])
		e, err := devfile.Load[eventResponse](p, responseAt)
		must(p.t, err)
		got = append(got, [2]uint64{e.UID, uint64(e.Kind)})
	}
	if err := p.do(getEvent[channel]); !slices.Equal(got, want) || !errors.Is(err, syscall.EAGAIN) {
		p.t.Fatalf("channel %d gave %v and then %v, want %v", channel, got, err, want)
	}
}

func kind(uid uint64, k cm.EventKind) [2]uint64 { return [2]uint64{uid, uint64(k)} }

func TestLastCloseDisconnects(t *testing.T) {
	p := newProgram(t)
	p.run(request...)
	p.expect(0, kind(10, cm.ConnectRequest))
	p.run(establish...)
	p.expect(0, kind(30, cm.Established))
	p.expect(1, kind(20, cm.ConnectResponse))
	p.Files[0].Close()
	p.run(on(1, 0, createID{Space: uint16(wire.PortSpaceTCP)}))
	listener, err := devfile.Load[uint32](p, responseAt)
	must(t, err)
	p.run(on(1, 2, bindIP{Addr: host, ID: *listener}))
	// If the channel's own goroutine noticed the close first, it may have yet to wake the device.
	for end := time.Now().Add(time.Minute); p.channels[1].pipe.Unread() == 0 && time.Now().Before(end); {
		p.network.Advance(time.Millisecond)
	}
	p.expect(1, kind(20, cm.Disconnected))
}

func TestDestructionCountsOnlyEventsThatWereRead(t *testing.T) {
	for read := range 2 {
		p := newProgram(t)
		p.run(request...)
		p.run(getEvent[:read]...)
		p.run(on(0, 1, idQuery{ID: 1}))
		if count, err := devfile.Load[uint32](p, responseAt); err != nil || int(*count) != read {
			t.Errorf("%d events were read, and %d reported (%v)", read, *count, err)
		}
		p.expect(0)
		if survives := p.do(on(0, 5, idQuery{ID: 3})) == nil; survives != (read == 1) {
			t.Errorf("with %d events read, the request survives: %v", read, survives)
		}
	}
}

// Destroying it and then migrating its listener would bring it back, under a handle that another program may have by then.
func TestRequestCannotBeNamedBeforeItsEvent(t *testing.T) {
	p := newProgram(t)
	p.run(request...)
	if err := p.do(on(0, 1, idQuery{ID: 3})); !errors.Is(err, syscall.ENOENT) {
		t.Errorf("destroying it gave %v", err)
	}
	p.run(getEvent[0], on(0, 1, idQuery{ID: 3}))
}

func TestLeavingWithdrawsTheJoin(t *testing.T) {
	p := newProgram(t)
	p.run(multicast...)
	p.run(on(0, 17, idQuery{ID: 1}))
	p.expect(0)
	p.run(multicast[2])
	p.expect(0, kind(40, cm.MulticastJoin))
}

// An interleaver lets another thread's work in when the lock is next released.
type interleaver struct {
	sync.Locker
	next func()
}

func (l *interleaver) Unlock() {
	next := l.next
	l.next = nil
	l.Locker.Unlock()
	if next != nil {
		next()
	}
}

func TestAnEventThatIsBeingTakenIsNotWithdrawn(t *testing.T) {
	for name, withdraw := range map[string]step{
		"destroy": on(0, 1, idQuery{ID: 1}), "leave": on(0, 17, idQuery{ID: 1}), "migrate": on(1, 18, idQuery{ID: 1}),
	} {
		t.Run(name, func(t *testing.T) {
			p := newProgram(t)
			p.run(multicast...)
			_, err := p.Files[0].Read(make([]byte, 1)) // the first half of rdma_get_cm_event
			must(t, err)
			p.run(on(0, 5, idQuery{ID: 1})) // another command must not make it look as if nobody had read
			p.lock.Lock()
			p.lock.next = func() { p.run(getEvent[0]) }
			p.lock.Locker.Unlock()
			p.run(withdraw)
			if reported := binary.NativeEndian.Uint32(p.Bytes[responseAt:]); reported != 1 {
				t.Errorf("the library is to wait for %d events, want 1", reported)
			}
		})
	}
}

func TestAThreadThatPollHasWokenGetsItsEvent(t *testing.T) {
	p := newProgram(t)
	p.run(multicast...)
	p.lock.Lock()
	p.channels[0].token.offered = time.Now().Add(time.Hour) // however slow the machine, the event is fresh
	p.lock.next = func() {
		_, err := p.Files[0].Read(make([]byte, 1))
		must(t, err)
		p.run(getEvent[0])
	}
	p.lock.Locker.Unlock()
	p.run(on(0, 1, idQuery{ID: 1}))
	if reported := *response[uint32](p); reported != 1 {
		t.Errorf("the library is to wait for %d events, want 1", reported)
	}
}

// FuzzChannels runs any commands. A descriptor must be readable just when it has an event, and the
// last close must release everything.
func FuzzChannels(f *testing.F) {
	add := func(steps ...step) {
		var script []byte
		for _, s := range steps {
			script = append(append(script, s.channel, s.command, byte(len(s.body)/4)), s.body...)
		}
		f.Add(script)
	}
	for number := range commands {
		last := step{0, byte(number), bytes.Repeat([]byte{1, 0, 0, 0}, 76)}
		add(append(slices.Concat(request, getEvent[:1], establish), last)...)
		add(append(slices.Clone(multicast), last)...)
	}
	add(append(slices.Clone(request), on(1, 18, idQuery{ID: 1}), on(1, 1, idQuery{ID: 3}), getEvent[1])...)

	f.Fuzz(func(t *testing.T, script []byte) {
		p := newProgram(t)
		for len(script) >= 3 {
			body := script[3:min(len(script), 3+4*int(script[2]))]
			_ = p.do(step{script[0], script[1], body}) // any error is a fair answer
			script = script[3+len(body):]
			for i, ch := range p.channels {
				if ch.pipe.Unread() != min(len(ch.events), 1) {
					t.Fatalf("channel %d has %d events and %d bytes", i, len(ch.events), ch.pipe.Unread())
				}
			}
		}
		s := p.service
		s.Close()
		s.lock()
		defer s.unlock()
		if s.ids.Len()+s.groups.Len()+s.devices[0].NIC.CM().Counters().IDs > 0 || slices.Contains(slices.Collect(maps.Values(p.ports)), true) {
			t.Errorf("left are %d handles, %d groups, %d IDs and the ports %v", s.ids.Len(), s.groups.Len(), s.devices[0].NIC.CM().Counters().IDs, p.ports)
		}
	})
}
