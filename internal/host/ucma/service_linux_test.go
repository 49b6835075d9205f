package ucma

import (
	"context"
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/internal/engine/nic"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/wire"
)

func sockaddr(text string) devfile.Sockaddr {
	return devfile.NewSockaddr(netip.MustParseAddrPort(text))
}

// plug gives the program's host another device, on a link that wrap may change.
func (p *program) plug(addr string, index uint32, wrap func(wire.Link) wire.Link) *nic.NIC {
	p.t.Helper()
	inner, err := p.network.Link(netip.MustParseAddr(addr))
	must(p.t, err)
	var link wire.Link = inner
	if wrap != nil {
		link = wrap(link)
	}
	n, err := nic.Open(link, nic.Config{})
	must(p.t, err)
	p.t.Cleanup(func() { n.Close() })
	p.service.Add(Device{NIC: n, Index: index, GIDs: n.Addrs()})
	return n
}

// create returns the handle of a new RC ID.
func (p *program) create(channel byte, uid uint64) uint32 {
	p.t.Helper()
	p.run(on(channel, 0, createID{UID: uid, Space: uint16(wire.PortSpaceTCP)}))
	return *response[uint32](p)
}

func response[T any](p *program) *T {
	p.t.Helper()
	out, err := devfile.Load[T](p, responseAt)
	must(p.t, err)
	return out
}

func (p *program) deviceOf(channel byte, id uint32) uint32 {
	p.t.Helper()
	p.run(on(channel, 5, idQuery{ID: id}))
	return response[queryRouteResponse](p).Index
}

// dial sends a request from channel 1.
func (p *program) dial(src devfile.Sockaddr, dst string) {
	p.t.Helper()
	id := p.create(1, 20)
	p.run(on(1, 3, resolveIP{Src: src, Dst: sockaddr(dst), ID: id}), on(1, 4, idValue{id, 1}), getEvent[1], getEvent[1],
		on(1, 6, connect{Param: connParam{QPN: 100 + id, Valid: true}, ID: id}))
}

func TestTheAddressAndTheRouteChooseTheDevice(t *testing.T) {
	p := newProgram(t)
	p.plug("198.19.1.1", 1, nil)
	p.plug("198.19.2.1", 2, nil)
	p.service.Route = func(dst netip.Addr) netip.Addr {
		return map[string]netip.Addr{"198.19.1.77": netip.MustParseAddr("198.19.2.1")}[dst.String()]
	}
	for _, c := range []struct {
		src  devfile.Sockaddr
		dst  string
		want uint32
	}{
		{dst: "198.19.1.9:1", want: 1},
		{dst: "198.19.2.9:1", want: 2},
		{dst: "198.19.2.1:1", want: 2},
		{dst: "198.19.1.77:1", want: 2},
		{src: sockaddr("198.19.1.1:0"), dst: "198.19.2.9:1", want: 1},
	} {
		id := p.create(0, 10)
		p.run(on(0, 3, resolveIP{Src: c.src, Dst: sockaddr(c.dst), ID: id}))
		p.expect(0, kind(10, cm.AddrResolved))
		if got := p.deviceOf(0, id); got != c.want {
			t.Errorf("%s is reached by device %d, want %d", c.dst, got, c.want)
		}
	}
}

func TestAWildcardListenerHearsDevicesThatComeAndGo(t *testing.T) {
	p := newProgram(t)
	first := p.plug("198.19.1.1", 1, nil)
	listener := p.create(0, 10)
	p.run(on(0, 2, bindIP{Addr: sockaddr("0.0.0.0:7000"), ID: listener}), on(0, 7, idValue{listener, 0}))
	hears := func(dst string, index uint32) {
		t.Helper()
		p.dial(sockaddr("198.19.2.1:0"), dst)
		p.run(getEvent[0])
		if got := p.deviceOf(0, response[eventResponse](p).ID); got != index {
			t.Errorf("the request for %s is on device %d, want %d", dst, got, index)
		}
	}
	p.plug("198.19.2.1", 2, nil)
	hears("198.19.1.1:7000", 1)
	hears("198.19.2.1:7000", 2)

	p.service.Remove(first)
	must(t, first.Close())
	p.expect(0)
	p.plug("198.19.1.1", 3, nil)
	hears("198.19.1.1:7000", 3)

	if err := p.do(on(0, 2, bindIP{Addr: sockaddr("198.19.2.1:7000"), ID: p.create(0, 11)})); !errors.Is(err, syscall.EADDRNOTAVAIL) {
		t.Errorf("binding to the listener's port on one device gave %v", err)
	}
}

func TestRemovalLeavesAnIDThatCanOnlyBeDestroyed(t *testing.T) {
	p := newProgram(t)
	removed := p.plug("198.19.1.1", 1, nil)
	p.plug("198.19.2.1", 2, nil)
	doomed, spared := p.create(0, 10), p.create(0, 11)
	p.run(on(0, 2, bindIP{Addr: sockaddr("198.19.1.1:7000"), ID: doomed}), on(0, 7, idValue{doomed, 0}),
		on(0, 2, bindIP{Addr: sockaddr("198.19.2.1:7000"), ID: spared}), on(0, 7, idValue{spared, 0}))
	p.dial(sockaddr("198.19.2.1:0"), "198.19.1.1:7000")
	p.expect(0, kind(10, cm.ConnectRequest))

	p.service.Remove(removed)
	p.expect(0, kind(10, cm.DeviceRemoval))
	p.expect(1, kind(20, cm.Rejected))
	if err := p.do(on(0, 5, idQuery{ID: doomed})); !errors.Is(err, syscall.ENXIO) {
		t.Errorf("a query gave %v", err)
	}
	p.run(on(0, 1, idQuery{ID: doomed}), on(0, 5, idQuery{ID: spared}))
}

func TestAnAddressThatGoesIsAnnounced(t *testing.T) {
	p := newProgram(t)
	n := p.plug("198.19.1.1", 1, nil)
	bind := func(uid uint64) error {
		return p.do(on(0, 2, bindIP{Addr: sockaddr("198.19.1.1:0"), ID: p.create(0, uid)}))
	}
	must(t, bind(10))
	n.Lock()
	n.CM().SetAddrs(nil)
	n.Unlock()
	p.expect(0, kind(10, cm.AddrChange))
	if err := bind(11); !errors.Is(err, syscall.EADDRNOTAVAIL) {
		t.Errorf("binding to it gave %v", err)
	}
}

// A lonelyLink has one neighbour.
type lonelyLink struct{ wire.Link }

func (lonelyLink) Resolve(ctx context.Context, dst netip.Addr) error {
	if dst.As4()[3] != 2 {
		<-ctx.Done()
	}
	return ctx.Err()
}

func TestAnAddressThatNobodyAnswersForIsAnError(t *testing.T) {
	p := newProgram(t)
	p.plug("198.19.1.1", 1, func(l wire.Link) wire.Link { return lonelyLink{l} })
	id := p.create(0, 10)
	for _, c := range []struct {
		dst    string
		kind   cm.EventKind
		status int32
	}{{"198.19.1.3:1", cm.AddrError, -int32(syscall.ETIMEDOUT)}, {"198.19.1.2:1", cm.AddrResolved, 0}} {
		p.run(on(0, 3, resolveIP{Dst: sockaddr(c.dst), ID: id, Timeout: 1}))
		for end := time.Now().Add(time.Minute); p.do(getEvent[0]) != nil && time.Now().Before(end); {
			time.Sleep(time.Millisecond)
		}
		if e := response[eventResponse](p); e.Kind != uint32(c.kind) || e.Status != c.status {
			t.Errorf("%s gave event %d with status %d, want %v and %d", c.dst, e.Kind, e.Status, c.kind, c.status)
		}
	}
}
