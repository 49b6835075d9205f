package wire

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Limits on the size of a packet.
const (
	// MinMTU and MaxMTU bound the path MTU, which is a power of two and counts payload alone.
	MinMTU = 256
	MaxMTU = 4096
	// MaxOverhead is the most that a packet adds to a full payload: IPv6, UDP,
	// BTH, RETH, immediate data and ICRC.
	MaxOverhead = ipv6Len + udpLen + BTHLen + 16 + 4 + ICRCLen
	// MaxPacket is the length of the largest valid IP packet.
	MaxPacket = MaxMTU + MaxOverhead
)

// ErrBadPad reports a pad count that does not suit the packet's length.
var ErrBadPad = errors.New("the payload and its pad do not fill whole 4-byte words")

// PathMTU returns the largest path MTU that fits IP packets of linkMTU bytes,
// or 0 if none does.
func PathMTU(linkMTU int) int {
	for mtu := MaxMTU; mtu >= MinMTU; mtu /= 2 {
		if mtu+MaxOverhead <= linkMTU {
			return mtu
		}
	}
	return 0
}

// A Packet is a whole RoCEv2 packet, from the IP header on.
type Packet struct {
	IP
	Headers
	Payload []byte // without the pad
}

// Decode reads an IP packet. Payload then points into b. It checks the
// packet's form only: see [Verify] for the ICRC.
func (p *Packet) Decode(b []byte) error {
	p.Payload = nil
	b, err := p.DecodeIP(b)
	if err != nil {
		return err
	}
	b = b[:max(len(b)-ICRCLen, 0)]
	if err := p.DecodeHeaders(b); err != nil {
		return err
	}
	b = b[p.Opcode.HeaderLen():]
	if len(b)%4 != 0 || len(b) < int(p.Pad) {
		return ErrBadPad
	}
	p.Payload = b[:len(b)-int(p.Pad)]
	return nil
}

// Append appends the packet with its ICRC. It sets Pad to suit the payload.
func (p *Packet) Append(b []byte) []byte {
	start := len(b)
	b, payload := p.Reserve(b, len(p.Payload))
	copy(payload, p.Payload)
	Seal(b[start:])
	return b
}

// Reserve is [Packet.Append] for a payload that is still elsewhere. It ignores
// p.Payload and leaves room for n bytes, which it returns too. The caller
// fills them and then calls [Seal].
func (p *Packet) Reserve(b []byte, n int) (extended, payload []byte) {
	p.Pad = uint8(-n & 3)
	tail := n + int(p.Pad) + ICRCLen
	b = p.AppendIP(b, p.Opcode.HeaderLen()+tail)
	b = p.AppendHeaders(b)
	at := len(b)
	b = slices.Grow(b, tail)[:at+tail]
	clear(b[at+n:])
	return b, b[at : at+n]
}

// String describes the transport headers and the payload's length in one line.
func (p *Packet) String() string {
	var s strings.Builder
	op := p.Opcode
	fmt.Fprintf(&s, "%v qp=%#06x psn=%v", op, p.DestQP, p.PSN)
	if op.Has(HasDETH) {
		fmt.Fprintf(&s, " qkey=%#x from=%#06x", p.DETH.QKey, p.DETH.SrcQP)
	}
	if op.Has(HasRETH) {
		fmt.Fprintf(&s, " addr=%#x rkey=%#x length=%d", p.RETH.Addr, p.RETH.RKey, p.RETH.Length)
	}
	if op.Has(HasAtomicETH) {
		a := p.AtomicETH
		fmt.Fprintf(&s, " addr=%#x rkey=%#x operand=%#x compare=%#x", a.Addr, a.RKey, a.SwapAdd, a.Compare)
	}
	if op.Has(HasAETH) {
		fmt.Fprintf(&s, " %v msn=%d", p.AETH.Syndrome, p.AETH.MSN)
	}
	switch {
	case op.Has(HasAtomicAck):
		fmt.Fprintf(&s, " found=%#x", p.AtomicAck)
	case op.Has(HasImm):
		fmt.Fprintf(&s, " imm=%#x", p.Imm)
	case op.Has(HasIETH):
		fmt.Fprintf(&s, " invalidate=%#x", p.IETH)
	}
	if op.Has(HasPayload) || len(p.Payload) > 0 {
		fmt.Fprintf(&s, " bytes=%d", len(p.Payload))
	}
	return s.String()
}
