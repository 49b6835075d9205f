package wire

import "fmt"

// An Opcode is the first byte of the BTH. Its top three bits are the
// [Transport] and the rest name the operation.
type Opcode uint8

// The opcodes of RC, UC and UD, and the congestion notification.
const (
	RCSendFirst          Opcode = 0x00
	RCSendMiddle         Opcode = 0x01
	RCSendLast           Opcode = 0x02
	RCSendLastImm        Opcode = 0x03
	RCSendOnly           Opcode = 0x04
	RCSendOnlyImm        Opcode = 0x05
	RCWriteFirst         Opcode = 0x06
	RCWriteMiddle        Opcode = 0x07
	RCWriteLast          Opcode = 0x08
	RCWriteLastImm       Opcode = 0x09
	RCWriteOnly          Opcode = 0x0a
	RCWriteOnlyImm       Opcode = 0x0b
	RCReadRequest        Opcode = 0x0c
	RCReadResponseFirst  Opcode = 0x0d
	RCReadResponseMiddle Opcode = 0x0e
	RCReadResponseLast   Opcode = 0x0f
	RCReadResponseOnly   Opcode = 0x10
	RCAck                Opcode = 0x11
	RCAtomicAck          Opcode = 0x12
	RCCompareSwap        Opcode = 0x13
	RCFetchAdd           Opcode = 0x14
	RCSendLastInvalidate Opcode = 0x16
	RCSendOnlyInvalidate Opcode = 0x17
	RCFlush              Opcode = 0x1c
	RCAtomicWrite        Opcode = 0x1d

	UCSendFirst    Opcode = 0x20
	UCSendMiddle   Opcode = 0x21
	UCSendLast     Opcode = 0x22
	UCSendLastImm  Opcode = 0x23
	UCSendOnly     Opcode = 0x24
	UCSendOnlyImm  Opcode = 0x25
	UCWriteFirst   Opcode = 0x26
	UCWriteMiddle  Opcode = 0x27
	UCWriteLast    Opcode = 0x28
	UCWriteLastImm Opcode = 0x29
	UCWriteOnly    Opcode = 0x2a
	UCWriteOnlyImm Opcode = 0x2b

	UDSendOnly    Opcode = 0x64
	UDSendOnlyImm Opcode = 0x65

	CNP Opcode = 0x81
)

// A Transport is a service type, as the top three bits of an [Opcode] give it.
type Transport uint8

// The transports that this package knows.
const (
	RC Transport = 0 // reliable connection
	UC Transport = 1 // unreliable connection
	UD Transport = 3 // unreliable datagram
)

// String gives the transport's abbreviation.
func (t Transport) String() string {
	switch t {
	case RC:
		return "RC"
	case UC:
		return "UC"
	case UD:
		return "UD"
	}
	return fmt.Sprintf("transport %d", uint8(t))
}

// A Trait is a set of properties of an [Opcode].
type Trait uint32

// What a packet holds after its BTH, in the order of the wire.
const (
	HasDETH Trait = 1 << iota
	HasFETH
	HasRETH
	HasAtomicETH
	HasAETH
	HasAtomicAck
	HasImm
	HasIETH
	HasPayload
)

// A packet's direction, its place in its message and its operation. An "only"
// packet is both first and last. A response has the trait of the request that
// its opcode is named after.
const (
	IsRequest Trait = HasPayload << (1 + iota)
	IsResponse
	IsFirst
	IsLast
	IsSend
	IsWrite
	IsRead
	IsAtomic
	IsFlush
	IsAtomicWrite
)

const (
	only     = IsFirst | IsLast
	send     = IsRequest | IsSend | HasPayload
	write    = IsRequest | IsWrite | HasPayload
	readData = IsResponse | IsRead | HasPayload

	cnpReservedLen = 16
)

type opcodeInfo struct {
	name      string
	traits    Trait
	headerLen int
}

var opcodes = completeTable([256]opcodeInfo{
	RCSendFirst:          {name: "SEND_FIRST", traits: send | IsFirst},
	RCSendMiddle:         {name: "SEND_MIDDLE", traits: send},
	RCSendLast:           {name: "SEND_LAST", traits: send | IsLast},
	RCSendLastImm:        {name: "SEND_LAST_IMM", traits: send | IsLast | HasImm},
	RCSendOnly:           {name: "SEND_ONLY", traits: send | only},
	RCSendOnlyImm:        {name: "SEND_ONLY_IMM", traits: send | only | HasImm},
	RCWriteFirst:         {name: "WRITE_FIRST", traits: write | IsFirst | HasRETH},
	RCWriteMiddle:        {name: "WRITE_MIDDLE", traits: write},
	RCWriteLast:          {name: "WRITE_LAST", traits: write | IsLast},
	RCWriteLastImm:       {name: "WRITE_LAST_IMM", traits: write | IsLast | HasImm},
	RCWriteOnly:          {name: "WRITE_ONLY", traits: write | only | HasRETH},
	RCWriteOnlyImm:       {name: "WRITE_ONLY_IMM", traits: write | only | HasRETH | HasImm},
	RCReadRequest:        {name: "READ_REQUEST", traits: IsRequest | IsRead | only | HasRETH},
	RCReadResponseFirst:  {name: "READ_RESPONSE_FIRST", traits: readData | IsFirst | HasAETH},
	RCReadResponseMiddle: {name: "READ_RESPONSE_MIDDLE", traits: readData},
	RCReadResponseLast:   {name: "READ_RESPONSE_LAST", traits: readData | IsLast | HasAETH},
	RCReadResponseOnly:   {name: "READ_RESPONSE_ONLY", traits: readData | only | HasAETH},
	RCAck:                {name: "ACK", traits: IsResponse | only | HasAETH},
	RCAtomicAck:          {name: "ATOMIC_ACK", traits: IsResponse | IsAtomic | only | HasAETH | HasAtomicAck},
	RCCompareSwap:        {name: "COMPARE_SWAP", traits: IsRequest | IsAtomic | only | HasAtomicETH},
	RCFetchAdd:           {name: "FETCH_ADD", traits: IsRequest | IsAtomic | only | HasAtomicETH},
	RCSendLastInvalidate: {name: "SEND_LAST_INVALIDATE", traits: send | IsLast | HasIETH},
	RCSendOnlyInvalidate: {name: "SEND_ONLY_INVALIDATE", traits: send | only | HasIETH},
	RCFlush:              {name: "FLUSH", traits: IsRequest | IsFlush | only | HasFETH | HasRETH},
	RCAtomicWrite:        {name: "ATOMIC_WRITE", traits: IsRequest | IsAtomicWrite | only | HasRETH | HasPayload},
	UDSendOnly:           {name: "SEND_ONLY", traits: send | only | HasDETH},
	UDSendOnlyImm:        {name: "SEND_ONLY_IMM", traits: send | only | HasDETH | HasImm},
})

// completeTable derives UC's rows from RC's, and each row's header length from its traits.
func completeTable(table [256]opcodeInfo) [256]opcodeInfo {
	copy(table[UCSendFirst:UCWriteOnlyImm+1], table[RCSendFirst:])
	sizes := map[Trait]int{
		HasDETH: 8, HasFETH: 4, HasRETH: 16, HasAtomicETH: 28,
		HasAETH: 4, HasAtomicAck: 8, HasImm: 4, HasIETH: 4,
	}
	for i := range table {
		row := &table[i]
		if row.name != "" {
			row.name = Opcode(i).Transport().String() + "_" + row.name
		}
		row.headerLen = BTHLen
		for header, size := range sizes {
			if row.traits&header != 0 {
				row.headerLen += size
			}
		}
	}
	table[CNP] = opcodeInfo{name: "CNP", traits: only, headerLen: BTHLen + cnpReservedLen}
	return table
}

// Transport returns the service type that the opcode belongs to.
func (o Opcode) Transport() Transport { return Transport(o >> 5) }

// Known reports whether the opcode is one of this package's constants.
func (o Opcode) Known() bool { return opcodes[o].traits != 0 }

// Has reports whether the opcode has at least one of the traits in t.
func (o Opcode) Has(t Trait) bool { return opcodes[o].traits&t != 0 }

// HeaderLen returns the length of the BTH and the opcode's extension headers.
func (o Opcode) HeaderLen() int { return opcodes[o].headerLen }

// String gives a name such as "RC_SEND_FIRST", or the number of an unknown opcode.
func (o Opcode) String() string {
	if !o.Known() {
		return fmt.Sprintf("OPCODE_0x%02x", uint8(o))
	}
	return opcodes[o].name
}
