package verbs

import (
	"fmt"

	"github.com/softrdma/softrdma/roce"
)

// A Status says how a request ended. Its values are those of libibverbs. Each
// is an error too, so that errors.Is(c.Err(), RetryExceeded) works.
type Status uint8

// The statuses.
const (
	Success              Status = 0
	LocalLengthError     Status = 1 // the message was longer than its receive
	LocalQPError         Status = 2
	LocalProtectionError Status = 4 // a span's region is closed, too short, of another PD or lacks a right
	Flushed              Status = 5 // the QP was in error
	WindowBindError      Status = 6
	BadResponse          Status = 7
	LocalAccessError     Status = 8
	RemoteInvalidRequest Status = 9
	RemoteAccessError    Status = 10 // the peer refused the key, its rights or the range
	RemoteOperationError Status = 11
	RetryExceeded        Status = 12 // the peer did not answer
	RNRRetryExceeded     Status = 13 // the peer had no receive posted
)

// Error describes the status in a few words.
func (s Status) Error() string { return roce.Status(s).String() }

// An Op says what kind of request completed. Its values are those of libibverbs.
type Op uint8

// The kinds of completion.
const (
	OpSend        Op = 0
	OpWrite       Op = 1
	OpRead        Op = 2
	OpCompareSwap Op = 3
	OpFetchAdd    Op = 4
	OpBind        Op = 5
	OpInvalidate  Op = 6
	OpFlush       Op = 8
	OpAtomicWrite Op = 9
	OpRecv        Op = 128
	OpRecvWrite   Op = 129 // the receive that a WRITE with immediate used
)

var opNames = map[Op]string{
	OpSend: "SEND", OpWrite: "WRITE", OpRead: "READ", OpCompareSwap: "compare and swap", OpFetchAdd: "fetch and add",
	OpBind: "bind", OpInvalidate: "invalidate", OpFlush: "FLUSH", OpAtomicWrite: "ATOMIC WRITE",
	OpRecv: "receive", OpRecvWrite: "receive of a WRITE",
}

// String names the operation.
func (o Op) String() string {
	if name, ok := opNames[o]; ok {
		return name
	}
	return fmt.Sprintf("operation %d", uint8(o))
}

// A Completion reports the end of a request. After a failure, only ID, Status and QPN can be relied on.
type Completion struct {
	ID     uint64
	Status Status
	Op     Op
	QPN    uint32 // the local QP
	Len    int    // the bytes that a receive or a READ got

	Imm            uint32
	HasImm         bool
	Invalidated    uint32 // the key of the window that the peer's SEND unbound
	HasInvalidated bool
	SrcQPN         uint32 // the sender of a datagram

	why string
}

// Err returns nil after a success, and otherwise an error that matches the
// status and gives the cause where the device knows it.
func (c Completion) Err() error {
	switch {
	case c.Status == Success:
		return nil
	case c.why == "":
		return fmt.Errorf("request %d on QP %#06x: %w", c.ID, c.QPN, c.Status)
	}
	return fmt.Errorf("request %d on QP %#06x: %w: %s", c.ID, c.QPN, c.Status, c.why)
}

func (c *Completion) set(from *roce.Completion) {
	*c = Completion{
		ID: from.ID, Status: Status(from.Status), Op: Op(from.Op), QPN: from.QPN, Len: int(from.Len),
		Imm: from.Imm, HasImm: from.HasImm, Invalidated: from.Invalidated, HasInvalidated: from.HasInvalidated,
		SrcQPN: from.SrcQPN, why: from.Why,
	}
}
