package roce

import "github.com/softrdma/softrdma/wire"

// An operation is what the requester knows about an [Op].
type operation struct {
	name       string
	completion CompletionOp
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
	OpSend: {name: "SEND", completion: CompletedSend, transports: onAll,
		first: wire.RCSendFirst, middle: wire.RCSendMiddle, last: wire.RCSendLast, only: wire.RCSendOnly},
	OpSendImm: {name: "SEND with immediate", completion: CompletedSend, transports: onAll,
		first: wire.RCSendFirst, middle: wire.RCSendMiddle, last: wire.RCSendLastImm, only: wire.RCSendOnlyImm},
	OpSendInvalidate: {name: "SEND with invalidate", completion: CompletedSend, transports: onRC,
		first: wire.RCSendFirst, middle: wire.RCSendMiddle, last: wire.RCSendLastInvalidate, only: wire.RCSendOnlyInvalidate},
	OpWrite: {name: "WRITE", completion: CompletedWrite, transports: onConnected,
		first: wire.RCWriteFirst, middle: wire.RCWriteMiddle, last: wire.RCWriteLast, only: wire.RCWriteOnly},
	OpWriteImm: {name: "WRITE with immediate", completion: CompletedWrite, transports: onConnected,
		first: wire.RCWriteFirst, middle: wire.RCWriteMiddle, last: wire.RCWriteLastImm, only: wire.RCWriteOnlyImm},
	OpRead: {name: "READ", completion: CompletedRead, transports: onRC,
		only: wire.RCReadRequest, answered: true, fetches: true},
	OpCompareSwap: {name: "compare and swap", completion: CompletedCompareSwap, transports: onRC,
		only: wire.RCCompareSwap, answered: true, fetches: true},
	OpFetchAdd: {name: "fetch and add", completion: CompletedFetchAdd, transports: onRC,
		only: wire.RCFetchAdd, answered: true, fetches: true},
	OpFlush: {name: "FLUSH", completion: CompletedFlush, transports: onRC,
		only: wire.RCFlush, answered: true},
	OpAtomicWrite: {name: "ATOMIC WRITE", completion: CompletedAtomicWrite, transports: onRC,
		only: wire.RCAtomicWrite, answered: true},
	OpLocalInvalidate: {name: "local invalidate", completion: CompletedLocalInvalidate, transports: onConnected, local: true},
	OpBind:            {name: "window bind", completion: CompletedBind, transports: onConnected, local: true},
}

// unknownOperation stands for every Op that is not in the table.
var unknownOperation = operation{local: true}

func (o Op) operation() *operation {
	if int(o) < len(operations) && operations[o].name != "" {
		return &operations[o]
	}
	return &unknownOperation
}

// String gives a name such as "SEND with immediate".
func (o Op) String() string {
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
func packetCount(length uint32, mtu int) uint64 {
	return max((uint64(length)+uint64(mtu)-1)/uint64(mtu), 1)
}

// The state machines count packets in 64 bits, which never wrap, and the PSN
// is the low 24. Such a number is called seq.

func psnOf(seq uint64) wire.PSN { return wire.PSN(seq) & wire.MaxPSN }

// firstSeq leaves room below a starting PSN for the numbers of stale packets.
func firstSeq(psn wire.PSN) uint64 { return 1<<24 | uint64(psn&wire.MaxPSN) }

// seqNear returns the number nearest to near that has the given PSN.
func seqNear(near uint64, psn wire.PSN) uint64 { return near + uint64(psn.Sub(psnOf(near))) }
