package roce

import "github.com/softrdma/softrdma/wire"

// An operation is what the requester knows about a [RequestOp].
type operation struct {
	name       string
	completion Op
	transports uint8 // a bit for each wire.Transport that has it
	// The opcodes are RC's. An operation that takes one request packet has only the last.
	first, middle, last, only wire.Opcode

	local    bool // sends no packet
	answered bool // ends with a response of its own, which no ACK can stand in for
	fetches  bool // the response fills its spans
}

const (
	onRC        = 1 << wire.RC
	onConnected = onRC | 1<<wire.UC
	onAll       = onConnected | 1<<wire.UD
)

var operations = [...]operation{
	RequestSend: {name: "SEND", completion: OpSend, transports: onAll,
		first: wire.RCSendFirst, middle: wire.RCSendMiddle, last: wire.RCSendLast, only: wire.RCSendOnly},
	RequestSendImm: {name: "SEND with immediate", completion: OpSend, transports: onAll,
		first: wire.RCSendFirst, middle: wire.RCSendMiddle, last: wire.RCSendLastImm, only: wire.RCSendOnlyImm},
	RequestSendInvalidate: {name: "SEND with invalidate", completion: OpSend, transports: onRC,
		first: wire.RCSendFirst, middle: wire.RCSendMiddle, last: wire.RCSendLastInvalidate, only: wire.RCSendOnlyInvalidate},
	RequestWrite: {name: "WRITE", completion: OpWrite, transports: onConnected,
		first: wire.RCWriteFirst, middle: wire.RCWriteMiddle, last: wire.RCWriteLast, only: wire.RCWriteOnly},
	RequestWriteImm: {name: "WRITE with immediate", completion: OpWrite, transports: onConnected,
		first: wire.RCWriteFirst, middle: wire.RCWriteMiddle, last: wire.RCWriteLastImm, only: wire.RCWriteOnlyImm},
	RequestRead: {name: "READ", completion: OpRead, transports: onRC,
		only: wire.RCReadRequest, answered: true, fetches: true},
	RequestCompareSwap: {name: "compare and swap", completion: OpCompareSwap, transports: onRC,
		only: wire.RCCompareSwap, answered: true, fetches: true},
	RequestFetchAdd: {name: "fetch and add", completion: OpFetchAdd, transports: onRC,
		only: wire.RCFetchAdd, answered: true, fetches: true},
	RequestFlush: {name: "FLUSH", completion: OpFlush, transports: onRC,
		only: wire.RCFlush, answered: true},
	RequestAtomicWrite: {name: "ATOMIC WRITE", completion: OpAtomicWrite, transports: onRC,
		only: wire.RCAtomicWrite, answered: true},
	RequestInvalidate: {name: "local invalidate", completion: OpInvalidate, transports: onConnected, local: true},
	RequestBind:       {name: "window bind", completion: OpBind, transports: onConnected, local: true},
}

// unknownOperation stands for every RequestOp that is not in the table.
var unknownOperation = operation{local: true}

func (o RequestOp) operation() *operation {
	if int(o) < len(operations) && operations[o].name != "" {
		return &operations[o]
	}
	return &unknownOperation
}

// String gives a name such as "SEND with immediate".
func (o RequestOp) String() string {
	if name := o.operation().name; name != "" {
		return name
	}
	return nameOf(nil, "operation", o)
}

// opcode returns the opcode of a packet at the given place in its message.
func (o *operation) opcode(t wire.Transport, first, last bool) wire.Opcode {
	code := o.middle
	switch {
	case o.answered || first && last:
		code = o.only
	case first:
		code = o.first
	case last:
		code = o.last
	}
	return code | wire.Opcode(t)<<5
}

// atomicLen is the size and alignment of every atomic operation.
const atomicLen = 8

// packetCount returns how many packets carry a message. An empty one takes one too.
func packetCount(length uint32, mtu int) seqNum {
	return seqNum(max((uint64(length)+uint64(mtu)-1)/uint64(mtu), 1))
}

// A seqNum numbers a packet. It has 64 bits, which never wrap, and the PSN is the low 24.
// A request's place in its queue is a [ring.Place], so the compiler keeps the two apart.
type seqNum uint64

func psnOf(seq seqNum) wire.PSN { return wire.PSN(seq) & wire.MaxPSN }

// firstSeq leaves room below a starting PSN for the numbers of stale packets.
func firstSeq(psn wire.PSN) seqNum { return 1<<24 | seqNum(psn&wire.MaxPSN) }

// seqNear returns the number nearest to near that has the given PSN.
func seqNear(near seqNum, psn wire.PSN) seqNum { return near + seqNum(psn.Sub(psnOf(near))) }
