package wire

import (
	"encoding/binary"
	"errors"
)

// Sizes and well-known values of the transport.
const (
	BTHLen  = 12
	ICRCLen = 4

	// DefaultPKey is full membership of the default partition, the only one that RoCE uses.
	DefaultPKey = 0xffff
	// ManagementQPN is the QP that connection management messages go to.
	ManagementQPN = 1
	// MulticastQPN is the destination QP of every multicast datagram.
	MulticastQPN = 0xffffff
)

// ErrShortHeaders reports a packet that ends inside its transport headers.
var ErrShortHeaders = errors.New("the packet ends inside the headers that its opcode calls for")

var be = binary.BigEndian

// BTH is the base transport header, which starts every packet.
type BTH struct {
	Opcode    Opcode
	Solicited bool  // asks for a completion event at the receiver
	MigReq    bool  // path migration state: adapters set it and rxe does not
	Pad       uint8 // bytes after the payload, 0 to 3
	Version   uint8 // always 0
	PKey      uint16
	FECN      bool
	BECN      bool
	Reserved6 uint8 // the bits after BECN, outside the ICRC
	DestQP    uint32
	AckReq    bool
	Reserved7 uint8 // the bits after AckReq
	PSN       PSN
}

// DETH is the datagram extended transport header.
type DETH struct {
	QKey  uint32
	SrcQP uint32
}

// FETH is the flush extended transport header.
type FETH struct {
	Selectivity uint8 // 0: the range in the RETH; 1: its whole region
	Placement   uint8 // bit 0: global visibility; bit 1: persistence
}

// RETH is the RDMA extended transport header. Length is that of the whole message.
type RETH struct {
	Addr   uint64
	RKey   uint32
	Length uint32
}

// AtomicETH is the atomic extended transport header.
type AtomicETH struct {
	Addr    uint64
	RKey    uint32
	SwapAdd uint64
	Compare uint64
}

// AETH is the ACK extended transport header. MSN counts the messages that the
// responder has completed, in 24 bits.
type AETH struct {
	Syndrome Syndrome
	MSN      uint32
}

// Headers are a packet's transport headers. Of the fields after the BTH, only
// those that the opcode has mean anything.
type Headers struct {
	BTH
	DETH      DETH
	FETH      FETH
	RETH      RETH
	AtomicETH AtomicETH
	AETH      AETH
	AtomicAck uint64 // the value that an atomic found
	Imm       uint32 // immediate data, read as a big-endian number
	IETH      uint32 // the key to invalidate
}

const mask24 = 1<<24 - 1

// DecodeHeaders reads the headers at the start of b, and ignores what follows.
// If b holds a BTH and too little else, the BTH is set and the error is
// [ErrShortHeaders]. An unknown opcode has a BTH alone.
func (h *Headers) DecodeHeaders(b []byte) error {
	*h = Headers{}
	if len(b) < BTHLen {
		return ErrShortHeaders
	}
	h.decode(b)
	op := h.Opcode
	if len(b) < op.HeaderLen() {
		return ErrShortHeaders
	}
	if op.HeaderLen() == BTHLen {
		return nil
	}
	b = b[BTHLen:]
	if op.Has(HasDETH) {
		h.DETH, b = DETH{QKey: be.Uint32(b), SrcQP: be.Uint32(b[4:]) & mask24}, b[8:]
	}
	if op.Has(HasFETH) {
		h.FETH, b = FETH{Selectivity: b[3] >> 4 & 3, Placement: b[3] & 0xf}, b[4:]
	}
	if op.Has(HasRETH) {
		h.RETH, b = RETH{Addr: be.Uint64(b), RKey: be.Uint32(b[8:]), Length: be.Uint32(b[12:])}, b[16:]
	}
	if op.Has(HasAtomicETH) {
		h.AtomicETH = AtomicETH{Addr: be.Uint64(b), RKey: be.Uint32(b[8:]), SwapAdd: be.Uint64(b[12:]), Compare: be.Uint64(b[20:])}
	}
	if op.Has(HasAETH) {
		h.AETH, b = AETH{Syndrome: Syndrome(b[0]), MSN: be.Uint32(b) & mask24}, b[4:]
	}
	switch {
	case op.Has(HasAtomicAck):
		h.AtomicAck = be.Uint64(b)
	case op.Has(HasImm):
		h.Imm = be.Uint32(b)
	case op.Has(HasIETH):
		h.IETH = be.Uint32(b)
	}
	return nil
}

// AppendHeaders appends the BTH and the headers that its opcode has.
func (h *Headers) AppendHeaders(b []byte) []byte {
	op := h.Opcode
	b = h.append(b)
	if op.Has(HasDETH) {
		b = be.AppendUint32(b, h.DETH.QKey)
		b = be.AppendUint32(b, h.DETH.SrcQP&mask24)
	}
	if op.Has(HasFETH) {
		b = append(b, 0, 0, 0, h.FETH.Selectivity&3<<4|h.FETH.Placement&0xf)
	}
	if op.Has(HasRETH) {
		b = be.AppendUint64(b, h.RETH.Addr)
		b = be.AppendUint32(b, h.RETH.RKey)
		b = be.AppendUint32(b, h.RETH.Length)
	}
	if op.Has(HasAtomicETH) {
		b = be.AppendUint64(b, h.AtomicETH.Addr)
		b = be.AppendUint32(b, h.AtomicETH.RKey)
		b = be.AppendUint64(b, h.AtomicETH.SwapAdd)
		b = be.AppendUint64(b, h.AtomicETH.Compare)
	}
	if op.Has(HasAETH) {
		b = be.AppendUint32(b, uint32(h.AETH.Syndrome)<<24|h.AETH.MSN&mask24)
	}
	switch {
	case op.Has(HasAtomicAck):
		b = be.AppendUint64(b, h.AtomicAck)
	case op.Has(HasImm):
		b = be.AppendUint32(b, h.Imm)
	case op.Has(HasIETH):
		b = be.AppendUint32(b, h.IETH)
	case op == CNP:
		var reserved [cnpReservedLen]byte
		b = append(b, reserved[:]...)
	}
	return b
}

func (h *BTH) decode(b []byte) {
	b = b[:BTHLen]
	h.Opcode, h.PKey = Opcode(b[0]), be.Uint16(b[2:])
	h.Solicited, h.MigReq, h.Pad, h.Version = b[1]&0x80 != 0, b[1]&0x40 != 0, b[1]>>4&3, b[1]&0xf
	h.FECN, h.BECN, h.Reserved6, h.DestQP = b[4]&0x80 != 0, b[4]&0x40 != 0, b[4]&0x3f, be.Uint32(b[4:])&mask24
	h.AckReq, h.Reserved7, h.PSN = b[8]&0x80 != 0, b[8]&0x7f, PSN(be.Uint32(b[8:]))&MaxPSN
}

func (h *BTH) append(b []byte) []byte {
	flags := bit(h.Solicited, 0x80) | bit(h.MigReq, 0x40) | h.Pad&3<<4 | h.Version&0xf
	congestion := bit(h.FECN, 0x80) | bit(h.BECN, 0x40) | h.Reserved6&0x3f
	ack := bit(h.AckReq, 0x80) | h.Reserved7&0x7f
	b = be.AppendUint32(b, uint32(h.Opcode)<<24|uint32(flags)<<16|uint32(h.PKey))
	b = be.AppendUint32(b, uint32(congestion)<<24|h.DestQP&mask24)
	return be.AppendUint32(b, uint32(ack)<<24|uint32(h.PSN&MaxPSN))
}

func bit(set bool, value uint8) uint8 {
	if set {
		return value
	}
	return 0
}
