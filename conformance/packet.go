package conformance

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A Packet is something to inject or to expect. Its PSN counts from zero, for
// each direction's requests. A field that is not set takes its usual value in a
// packet that is injected, and may have any value in one that is expected.
//
// [Send], [Write] and [Response] stand for whole messages: they take the QP's
// transport and are cut at its MTU. [Op] is exactly one packet, right or wrong.
// Each method returns a copy.
type Packet struct {
	op      wire.Opcode
	psn     int
	message bool // op is RC's opcode for a message of one packet
	data    []byte
	hasData bool
	fields  []field
	mangle  func([]byte) []byte
}

// A field sets part of a packet. A packet matches it if setting changes nothing.
type field struct {
	text  string
	needs wire.Trait // 0 for a field of every packet
	plain bool       // wire.Packet.String shows it
	set   func(*wire.Packet)
}

// Op returns one packet with any opcode.
func Op(code wire.Opcode, psn int) Packet { return Packet{op: code, psn: psn} }

func message(only wire.Opcode, psn int, data []byte) Packet {
	return Packet{op: only, psn: psn, message: true}.Data(data)
}

// Send returns a SEND that starts at a PSN.
func Send(psn int, data []byte) Packet { return message(wire.RCSendOnly, psn, data) }

// Write returns a WRITE that starts at a PSN.
func Write(psn int, to verbs.Remote, data []byte) Packet {
	return message(wire.RCWriteOnly, psn, data).At(to, len(data))
}

// Read returns a READ request.
func Read(psn int, from verbs.Remote, n int) Packet { return Op(wire.RCReadRequest, psn).At(from, n) }

// Response returns the responses to a READ request.
func Response(psn int, data []byte) Packet {
	return message(wire.RCReadResponseOnly, psn, data).positive()
}

// FetchAdd returns a request to add to a word.
func FetchAdd(psn int, word verbs.Remote, add uint64) Packet {
	return atomic(wire.RCFetchAdd, psn, word, add)
}

// CompareSwap returns a request to set a word to swap if it equals compare.
func CompareSwap(psn int, word verbs.Remote, compare, swap uint64) Packet {
	return atomic(wire.RCCompareSwap, psn, word, swap).header(wire.HasAtomicETH, fmt.Sprintf("compare=%#x", compare),
		func(p *wire.Packet) { p.AtomicETH.Compare = compare })
}

func atomic(code wire.Opcode, psn int, word verbs.Remote, operand uint64) Packet {
	return Op(code, psn).header(wire.HasAtomicETH, fmt.Sprintf("addr=%#x rkey=%#x operand=%#x", word.Addr, word.Key, operand),
		func(p *wire.Packet) {
			p.AtomicETH.Addr, p.AtomicETH.RKey, p.AtomicETH.SwapAdd = word.Addr, word.Key, operand
		})
}

// AtomicAck returns the response to an atomic, with the value that it found.
func AtomicAck(psn int, found uint64) Packet {
	return Op(wire.RCAtomicAck, psn).positive().header(wire.HasAtomicAck, fmt.Sprintf("found=%#x", found),
		func(p *wire.Packet) { p.AtomicAck = found })
}

// Ack returns an ACK with any credit code.
func Ack(psn int) Packet { return Op(wire.RCAck, psn).positive() }

// Nak returns an acknowledgement with exactly this syndrome, such as [wire.NakSequence].
func Nak(psn int, syndrome wire.Syndrome) Packet {
	return Op(wire.RCAck, psn).header(wire.HasAETH, syndrome.String(), func(p *wire.Packet) { p.AETH.Syndrome = syndrome })
}

func (p Packet) positive() Packet {
	return p.header(wire.HasAETH, "ACK", func(p *wire.Packet) {
		if !p.AETH.Syndrome.IsAck() {
			p.AETH.Syndrome = wire.Ack
		}
	})
}

func (p Packet) add(f field) Packet {
	p.fields = append(slices.Clip(p.fields), f)
	return p
}

func (p Packet) header(needs wire.Trait, text string, set func(*wire.Packet)) Packet {
	return p.add(field{text, needs, true, set})
}

// Data sets the payload.
func (p Packet) Data(data []byte) Packet {
	p.data, p.hasData = data, true
	return p
}

// At sets the RETH.
func (p Packet) At(r verbs.Remote, length int) Packet {
	h := wire.RETH{Addr: r.Addr, RKey: r.Key, Length: uint32(length)}
	return p.header(wire.HasRETH, fmt.Sprintf("addr=%#x rkey=%#x length=%d", h.Addr, h.RKey, h.Length), func(p *wire.Packet) { p.RETH = h })
}

// Imm sets the immediate data, and has a SEND or WRITE carry it.
func (p Packet) Imm(imm uint32) Packet {
	if p.message && !p.op.Has(wire.HasImm) {
		p.op++
	}
	return p.header(wire.HasImm, fmt.Sprintf("imm=%#x", imm), func(p *wire.Packet) { p.Imm = imm })
}

// Invalidate sets the key to invalidate, and has a SEND carry it.
func (p Packet) Invalidate(key uint32) Packet {
	if p.message {
		p.op = wire.RCSendOnlyInvalidate
	}
	return p.header(wire.HasIETH, fmt.Sprintf("invalidate=%#x", key), func(p *wire.Packet) { p.IETH = key })
}

// MSN sets the count of completed messages. The default is the right one.
func (p Packet) MSN(n int) Packet {
	return p.header(wire.HasAETH, fmt.Sprint("msn=", n), func(p *wire.Packet) { p.AETH.MSN = uint32(n) })
}

// QKey sets a datagram's Q_Key. The default is the QP's.
func (p Packet) QKey(key uint32) Packet {
	return p.header(wire.HasDETH, fmt.Sprintf("qkey=%#x", key), func(p *wire.Packet) { p.DETH.QKey = key })
}

// AckReq sets the bit that asks for an ACK. By default the last packet of an RC request has it.
func (p Packet) AckReq(ask bool) Packet {
	return p.With(fmt.Sprint("ackreq=", ask), func(p *wire.Packet) { p.AckReq = ask })
}

// Solicited sets the bit that asks for an event: as given in a message's last packet, and clear in the others.
func (p Packet) Solicited(solicited bool) Packet {
	return p.With(fmt.Sprint("solicited=", solicited), func(p *wire.Packet) { p.Solicited = solicited && p.Opcode.Has(wire.IsLast) })
}

// With sets any fields of the IP and transport headers. An expected packet must
// be one that the function leaves as it is. The text is for the ladder.
func (p Packet) With(text string, set func(*wire.Packet)) Packet {
	return p.add(field{text: text, set: set})
}

// Mangled has a function change an injected IP packet once it has its ICRC.
// The function calls [wire.Seal] if the ICRC is to be right again.
func (p Packet) Mangled(text string, mangle func(packet []byte) []byte) Packet {
	p.mangle = mangle
	return p.With(text, func(*wire.Packet) {})
}

// String describes the fields that are set.
func (p Packet) String() string {
	words := []string{fmt.Sprintf("%v psn=%d", p.op, p.psn)}
	for _, f := range p.fields {
		if f.needs == 0 || p.op.Has(f.needs) {
			words = append(words, f.text)
		}
	}
	if p.hasData {
		words = append(words, fmt.Sprint("bytes=", len(p.data)))
	}
	return strings.Join(words, " ")
}

// extras describes the fields that [describe] leaves out.
func (p Packet) extras() (text string) {
	for _, f := range p.fields {
		if !f.plain {
			text += " " + f.text
		}
	}
	return text
}

func (p Packet) apply(to *wire.Packet) {
	if p.hasData {
		to.Payload = p.data
	}
	for _, f := range p.fields {
		f.set(to)
	}
}

// mismatch returns what keeps an arrival from being this packet, beyond what their descriptions show.
func (p Packet) mismatch(a *Arrival) (detail string, differs bool) {
	if a.flaw != "" || a.Opcode != p.op || a.Seq != p.psn || p.hasData && len(p.data) != len(a.Payload) {
		return "", true
	}
	for _, f := range p.fields {
		changed := a.Packet
		f.set(&changed)
		if changed.IP != a.IP || !bytes.Equal(changed.AppendHeaders(nil), a.AppendHeaders(nil)) {
			if f.plain {
				return "", true
			}
			return ", which lacks " + f.text, true
		}
	}
	if p.hasData && !bytes.Equal(p.data, a.Payload) {
		return ", with other bytes", true
	}
	return "", false
}

// segmentOpcodes gives the first, middle and last opcodes for that of a message in one packet.
var segmentOpcodes = map[wire.Opcode][3]wire.Opcode{
	wire.RCSendOnly:           {wire.RCSendFirst, wire.RCSendMiddle, wire.RCSendLast},
	wire.RCSendOnlyImm:        {wire.RCSendFirst, wire.RCSendMiddle, wire.RCSendLastImm},
	wire.RCSendOnlyInvalidate: {wire.RCSendFirst, wire.RCSendMiddle, wire.RCSendLastInvalidate},
	wire.RCWriteOnly:          {wire.RCWriteFirst, wire.RCWriteMiddle, wire.RCWriteLast},
	wire.RCWriteOnlyImm:       {wire.RCWriteFirst, wire.RCWriteMiddle, wire.RCWriteLastImm},
	wire.RCReadResponseOnly:   {wire.RCReadResponseFirst, wire.RCReadResponseMiddle, wire.RCReadResponseLast},
}

// Cut returns the single packets of messages, so that a case can lose, repeat or change some.
func (qp *QP) Cut(messages ...Packet) (packets []Packet) {
	service := wire.Opcode(qp.transport) << 5
	for _, m := range messages {
		if !m.message {
			packets = append(packets, m)
			continue
		}
		m.message = false
		if len(m.data) <= qp.setup.MTU || qp.transport == wire.UD {
			m.op |= service
			packets = append(packets, m)
			continue
		}
		codes, chunks := segmentOpcodes[m.op], slices.Collect(slices.Chunk(m.data, qp.setup.MTU))
		for i, chunk := range chunks {
			p := m.Data(chunk)
			p.op, p.psn = codes[min(i, 1)]|service, m.psn+i
			if i == len(chunks)-1 {
				p.op = codes[2] | service
			}
			packets = append(packets, p)
		}
	}
	return packets
}
