package analyze_test

import (
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/wire"
)

var (
	hostA = netip.MustParseAddr("198.18.0.1")
	hostB = netip.MustParseAddr("198.18.0.2")
)

const (
	qpA, qpB = 0x11, 0x22
	firstPSN = wire.MaxPSN - 2 // so that every script wraps
	timeout  = 67 * time.Millisecond
)

// A script writes a capture by hand. A sends requests and B responses, with PSNs counted from zero.
type script struct {
	tape
	now time.Duration
}

type edit func(*wire.Packet)

func size(n int) edit { return func(p *wire.Packet) { p.Payload = make([]byte, n) } }

func length(n uint32) edit { return func(p *wire.Packet) { p.RETH.Length = n } }

func (s *script) wait(d time.Duration) { s.now += d }

func (s *script) packet(src, dst netip.Addr, qp uint32, op wire.Opcode, pos int, edits ...edit) *frame {
	p := wire.Packet{IP: wire.IP{Src: src, Dst: dst, HopLimit: 64, SrcPort: 49152}}
	p.BTH = wire.BTH{Opcode: op, PKey: wire.DefaultPKey, DestQP: qp, PSN: firstPSN.Add(pos), AckReq: op.Has(wire.IsRequest)}
	p.AETH = wire.AETH{Syndrome: wire.Ack, MSN: 1}
	for _, edit := range edits {
		edit(&p)
	}
	s.Record(time.Unix(1e9, int64(s.now)), wire.Outbound, p.Append(nil), "")
	s.wait(10 * time.Microsecond)
	return &s.tape[len(s.tape)-1]
}

func (s *script) a(op wire.Opcode, pos int, edits ...edit) *frame {
	return s.packet(hostA, hostB, qpB, op, pos, edits...)
}

func (s *script) b(op wire.Opcode, pos int, edits ...edit) *frame {
	return s.packet(hostB, hostA, qpA, op, pos, edits...)
}

func (s *script) send(positions ...int) {
	for _, pos := range positions {
		s.a(wire.RCSendOnly, pos, size(8))
	}
}

func (s *script) ack(pos int) { s.b(wire.RCAck, pos) }

func (s *script) nak(pos int, syndrome wire.Syndrome) {
	s.b(wire.RCAck, pos, func(p *wire.Packet) { p.AETH.Syndrome = syndrome })
}

// exchange sends messages that are each acknowledged.
func (s *script) exchange(positions ...int) {
	for _, pos := range positions {
		s.send(pos)
		s.ack(pos)
	}
}

// retry repeats something with a timeout after each time.
func (s *script) retry(times int, send func()) {
	for range times {
		send()
		s.wait(timeout)
	}
}

func (s *script) cm(src, dst netip.Addr, kind wire.CMKind, m wire.CMMessage) {
	m.MAD = wire.CMHeader(kind, 1)
	s.packet(src, dst, wire.ManagementQPN, wire.UDSendOnly, 0, func(p *wire.Packet) { p.Payload = m.Append(nil) })
}

func (s *script) req(id uint32) {
	s.cm(hostA, hostB, wire.CMReq, wire.CMMessage{LocalID: id, Service: wire.PortSpaceTCP.Service(7174), QPN: qpA, StartPSN: 500, MTU: 3})
}

func (s *script) rep(id uint32) {
	s.cm(hostB, hostA, wire.CMRep, wire.CMMessage{LocalID: id + 100, RemoteID: id, QPN: qpB, StartPSN: firstPSN})
}
