package cm

import (
	"bytes"
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/wire"
)

var (
	ip       = netip.MustParseAddr
	addrPort = netip.MustParseAddrPort
)

func TestSharingAPort(t *testing.T) {
	reuse, only := Options{ReuseAddr: true}, Options{AFOnly: true}
	for _, c := range []struct {
		first, second string
		options       Options
		want          error
	}{
		{"198.18.0.2:1", "198.18.0.2:2", Options{}, nil},
		{"198.18.0.2:1", "198.18.0.2:1", Options{}, syscall.EADDRINUSE},
		{"198.18.0.2:1", "[::ffff:198.18.0.2]:1", Options{}, syscall.EADDRINUSE},
		{"198.18.0.2:1", "127.0.0.1:1", Options{}, syscall.EADDRNOTAVAIL},
		{"127.0.0.1:1", "127.0.0.2:1", Options{}, syscall.EADDRNOTAVAIL},
		{"0.0.0.0:1", "[::1]:1", Options{}, syscall.EADDRNOTAVAIL},
		{"198.18.0.2:1", "0.0.0.0:1", Options{}, syscall.EADDRNOTAVAIL},
		{"198.18.0.2:1", "0.0.0.0:1", reuse, nil},
		{"[::]:1", "0.0.0.0:1", Options{}, syscall.EADDRNOTAVAIL},
		{"[::]:1", "0.0.0.0:1", only, nil},
		{"198.18.0.2:1", "198.18.0.9:2", Options{}, syscall.EADDRNOTAVAIL},
	} {
		p := newPair(t)
		first, second := p.newID(p.server, wire.RC), p.newID(p.server, wire.RC)
		first.Options, second.Options = c.options, c.options
		p.must(first.Bind(addrPort(c.first)))
		if err := second.Bind(addrPort(c.second)); !errors.Is(err, c.want) {
			t.Errorf("%+v: %v", c, err)
		}
		if err := first.Listen(0); errors.Is(err, syscall.EADDRNOTAVAIL) != c.options.ReuseAddr {
			t.Errorf("%+v: listening gives %v", c, err)
		}
		p.must(p.newID(p.server, wire.UD).Bind(addrPort(c.first)))
	}
}

func TestResolveChoosesTheAddresses(t *testing.T) {
	for _, c := range []struct {
		device             []netip.Addr
		dst, via           string
		local, from, reach string // the ID's address, and the path's
	}{
		{[]netip.Addr{ip("198.18.0.3"), ip("198.19.0.3"), ip("fe80::3")}, "198.19.0.7", "", "198.19.0.3", "198.19.0.3", "198.19.0.7"},
		{[]netip.Addr{ip("fe80::3"), ip("fd00::3")}, "fd00::7", "", "fd00::3", "fd00::3", "fd00::7"},
		{[]netip.Addr{ip("198.18.0.3")}, "0.0.0.0", "", "198.18.0.3", "198.18.0.3", "198.18.0.3"},
		{[]netip.Addr{ip("198.18.0.3")}, "127.0.0.1", "", "127.0.0.1", "198.18.0.3", "198.18.0.3"},
		{[]netip.Addr{ip("127.0.0.2")}, "127.0.0.1", "", "127.0.0.2", "127.0.0.2", "127.0.0.1"},
		{[]netip.Addr{ip("127.0.0.2")}, "127.0.0.1", "127.0.0.5", "127.0.0.1", "127.0.0.2", "127.0.0.5"},
		{[]netip.Addr{ip("127.0.0.2")}, "::1", "", "::1", "127.0.0.2", "127.0.0.2"},
	} {
		p := newPair(t)
		p.client.cfg.Addrs = c.device
		p.client.addrs = p.client.cfg.Addrs
		id := p.newID(p.client, wire.RC)
		if c.via != "" {
			p.must(id.Via(ip(c.via)))
		}
		p.must(id.ResolveAddr(netip.AddrPort{}, netip.AddrPortFrom(ip(c.dst), 1)))
		if path := id.Path(); id.LocalAddr().Addr() != ip(c.local) || path.Local != ip(c.from) || path.Remote != ip(c.reach) {
			t.Errorf("%+v: got %v and %+v", c, id.LocalAddr(), path)
		}
	}

	p := newPair(t)
	p.must(p.newID(p.client, wire.RC).ResolveAddr(netip.AddrPort{}, addrPort("[fd00::1]:1")))
	p.expect(0, "client:ADDR_ERROR")
}

func TestLoopbackListenerHearsOnlyItsHost(t *testing.T) {
	for _, c := range []struct{ client, server, want string }{
		{"127.0.0.2", "127.0.0.3", "REQ server:CONNECT_REQUEST"},
		{"198.18.0.3", "198.18.0.2", "REQ REJ8 client:REJECTED"},
	} {
		p := newPair(t)
		p.client.cfg.Addrs, p.server.cfg.Addrs = []netip.Addr{ip(c.client)}, []netip.Addr{ip(c.server)}
		p.client.addrs, p.server.addrs = p.client.cfg.Addrs, p.server.cfg.Addrs
		l, id := p.newID(p.server, wire.RC), p.newID(p.client, wire.RC)
		p.must(l.Bind(addrPort("127.0.0.1:7")))
		p.must(l.Listen(0))
		p.must(id.Via(ip(c.server)))
		p.start(id, l.LocalAddr(), Params{})
		p.expect(0, c.want)
	}
}

func TestLookup(t *testing.T) {
	p := newPair(t)
	p.connect(wire.UD, Params{})
	p.expect(0, "SIDR_REQ SIDR_REP client:UNREACHABLE")
	if got := p.events[Unreachable].Status; got != wire.SIDRUnsupported {
		t.Errorf("with no listener: %v", got)
	}

	p.listen(wire.UD, 0)
	p.connect(wire.UD, Params{Private: []byte("who")})
	p.expect(retry, "SIDR_REQ server:CONNECT_REQUEST SIDR_REQ")
	request := p.events[ConnectRequest]
	p.lose(wire.CMSIDRRep, 1)
	p.must(request.ID.Accept(Params{QPN: 9, Private: []byte("me")}))
	request.ID.Close()
	p.expect(time.Hour, "(SIDR_REP) SIDR_REQ SIDR_REP client:ESTABLISHED")
	e := p.events[Established]
	if !bytes.Equal(request.Params.Private, padded("who", 180)) || !bytes.Equal(e.Params.Private, padded("me", 136)) ||
		e.Params.QPN != 9 || e.Params.QKey != DefaultQKey || e.Path.Remote != serverIP {
		t.Errorf("asked %+v, answered %+v", request, e)
	}

	p.connect(wire.UD, Params{})
	p.expect(0, "SIDR_REQ server:CONNECT_REQUEST")
	p.events[ConnectRequest].ID.Close()
	p.expect(0, "SIDR_REP client:UNREACHABLE")
	if got := p.events[Unreachable].Status; got != wire.SIDRRejected {
		t.Errorf("after Close: %v", got)
	}
}

func TestJoin(t *testing.T) {
	p := newPair(t)
	id, group := p.newID(p.client, wire.UD), ip("239.1.2.3")
	p.must(id.ResolveAddr(netip.AddrPort{}, netip.AddrPortFrom(group, 0)))
	p.must(id.Join(group))
	p.expect(0, "client:MULTICAST_JOIN")
	if e := p.events[MulticastJoin]; e.Params.QPN != 0xffffff || e.Params.QKey != 0x01234567 || e.Path.Local != clientIP || e.Path.Remote != group {
		t.Errorf("%+v", e)
	}
	for i, c := range []struct{ got, want error }{
		{id.Join(group), nil},
		{id.Join(ip("0.0.0.0")), syscall.EINVAL},
		{id.Join(ip("ff0e::1")), syscall.ENETUNREACH},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("call %d: got %v, want %v", i, c.got, c.want)
		}
	}
}
