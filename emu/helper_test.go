package emu_test

import (
	"context"
	"net/netip"
	"testing"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
	"github.com/softrdma/softrdma/wire"
)

// plug returns a network with so many links.
func plug(config emu.Config, count int) (*emu.Network, []*emu.Link) {
	network := must(emu.New(config))
	links := make([]*emu.Link, count)
	for i := range links {
		links[i] = must(network.Link())
	}
	return network, links
}

func addr(l *emu.Link) netip.Addr { return l.Info().Addrs[0] }

// packet returns an ECN-capable SEND of 44 bytes plus the payload.
func packet(src, dst netip.Addr, psn, payload int) []byte {
	p := wire.Packet{IP: wire.IP{Src: src, Dst: dst, TrafficClass: wire.ECNCapable}, Payload: make([]byte, payload)}
	p.Opcode, p.PSN = wire.RCSendOnly, wire.PSN(psn)
	return p.Append(nil)
}

func send(t testing.TB, from *emu.Link, to netip.Addr, count, payload int) {
	t.Helper()
	for psn := range count {
		if err := from.Send([][]byte{packet(addr(from), to, psn, payload)}); err != nil {
			t.Fatal(err)
		}
	}
}

// drain returns the headers of the packets that have arrived.
func drain(t testing.TB, l *emu.Link) (packets []wire.Packet) {
	t.Helper()
	batch := make([][]byte, 7)
	for n := must(l.Receive(batch)); n > 0; n = must(l.Receive(batch)) {
		for _, b := range batch[:n] {
			var p wire.Packet
			if err := p.Decode(b); err != nil || !wire.Verify(b) {
				t.Fatalf("a damaged packet arrived: %x (%v)", b, err)
			}
			p.Payload = nil
			packets = append(packets, p)
		}
	}
	return packets
}

// seeds returns how many seeds a property test tries.
func seeds(count int) int {
	if testing.Short() {
		return count / 5
	}
	return count
}

// A host is a device with its link.
type host struct {
	*verbs.Device
	link *emu.Link
}

func newHost(t testing.TB, network *emu.Network, faults ...string) *host {
	return openHost(t, must(network.Link()), faults...)
}

func openHost(t testing.TB, link *emu.Link, faults ...string) *host {
	h := &host{must(verbs.Open(link, &verbs.Options{Faults: faults})), link}
	t.Cleanup(func() { h.Close() })
	return h
}

// end makes a QP with a CQ and a region.
func (h *host) end() end { return h.endOf(64) }

func (h *host) endOf(size int) end {
	pd, cq := must(h.AllocPD()), must(h.CreateCQ(16))
	mr := must(pd.Register(make([]byte, size), verbs.LocalWrite|verbs.RemoteWrite))
	return end{device: h.Device, cq: cq, mr: mr, qp: must(pd.CreateQP(verbs.QPConfig{SendCQ: cq}))}
}

// join connects two ends.
func join(a, b end, options *verbs.ConnectOptions) (end, end) {
	check(a.qp.Connect(b.qp.Endpoint(), options))
	check(b.qp.Connect(a.qp.Endpoint(), options))
	return a, b
}

func (h *host) at(port uint16) netip.AddrPort { return netip.AddrPortFrom(addr(h.link), port) }

// echo answers every message of every connection to port 1, until the device closes.
func (h *host) echo() {
	ctx, l := context.Background(), must(cm.Listen(h.Device, h.at(1), &cm.Config{MessageSize: 64}))
	go func() {
		for conn, err := l.Accept(ctx); err == nil; conn, err = l.Accept(ctx) {
			go func(conn *cm.Conn) {
				defer conn.Close()
				for message, err := conn.Recv(ctx); err == nil; message, err = conn.Recv(ctx) {
					_ = conn.Send(ctx, message)
				}
			}(conn)
		}
	}()
}

func ping(ctx context.Context, conn *cm.Conn) error {
	if err := conn.Send(ctx, []byte("ping")); err != nil {
		return err
	}
	return second(conn.Recv(ctx))
}
