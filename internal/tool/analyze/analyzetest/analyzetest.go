// Package analyzetest makes large captures, for tests and benchmarks of the analyser.
package analyzetest

import (
	"io"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

// Traffic is WRITEs of eight packets on several connections, with some loss.
type Traffic struct {
	Packets     int
	Connections int
	Clients     int // hosts that share the connections; 0 means 1
	MTU         int
	LossEvery   int // messages, on average; 0 for no loss
}

// Losses counts what the analyser should find.
type Losses struct{ Naks, Timeouts int64 }

// Write writes about [Traffic.Packets] packets, always the same.
func (t Traffic) Write(out io.Writer) (Losses, error) {
	const perMessage = 8
	var (
		losses  Losses
		w       = capture.NewWriter(out)
		random  = rand.New(rand.NewPCG(1, 2))
		b       = netip.MustParseAddr("198.18.0.2")
		now     = time.Unix(1_700_000_000, 0)
		next    = make([]wire.PSN, t.Connections)
		payload = make([]byte, t.MTU)
		buffer  []byte
		written int
	)
	for i := range next {
		next[i] = wire.PSN(random.Uint32()) & wire.MaxPSN
	}
	record := func(p *wire.Packet, wait time.Duration) {
		p.HopLimit, p.PKey, p.SrcPort = 64, wire.DefaultPKey, 49152
		now, buffer = now.Add(wait), p.Append(buffer[:0])
		w.Record(now, wire.Outbound, buffer, "")
		written++
	}
	for message := 0; written < t.Packets; message++ {
		c := message % t.Connections
		a := netip.AddrFrom4([4]byte{198, 18, byte(c % max(t.Clients, 1)), 1})
		send := func(from int) {
			for i := from; i < perMessage; i++ {
				p := wire.Packet{IP: wire.IP{Src: a, Dst: b}, Payload: payload}
				p.BTH = wire.BTH{Opcode: wire.RCWriteMiddle, DestQP: uint32(0x100 + c), PSN: next[c].Add(i)}
				switch i {
				case 0:
					p.Opcode, p.RETH = wire.RCWriteFirst, wire.RETH{Addr: 1 << 20, RKey: 7, Length: uint32(perMessage * t.MTU)}
				case perMessage - 1:
					p.Opcode, p.AckReq = wire.RCWriteLast, true
				}
				record(&p, time.Microsecond)
			}
		}
		answer := func(i int, syndrome wire.Syndrome) {
			p := wire.Packet{IP: wire.IP{Src: b, Dst: a}}
			p.BTH = wire.BTH{Opcode: wire.RCAck, DestQP: uint32(0x800000 + c), PSN: next[c].Add(i)}
			p.AETH = wire.AETH{Syndrome: syndrome, MSN: uint32(message/t.Connections + 1)}
			record(&p, 4*time.Microsecond)
		}
		send(0)
		if t.LossEvery > 0 && random.IntN(t.LossEvery) == 0 {
			if lost := random.IntN(perMessage); lost < perMessage-1 {
				losses.Naks++
				answer(lost, wire.NakSequence)
				send(lost)
			} else {
				losses.Timeouts++
				now = now.Add(wire.AckTimeout(14))
				send(0)
			}
		}
		answer(perMessage-1, wire.Ack)
		next[c] = next[c].Add(perMessage)
	}
	return losses, w.Close()
}
