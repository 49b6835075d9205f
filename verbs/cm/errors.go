package cm

import (
	"errors"
	"syscall"

	"github.com/softrdma/softrdma/wire"
)

// ErrDisconnected comes from work that cannot be done because the peer has
// closed the connection. A message that failed with it may still have arrived.
var ErrDisconnected = errors.New("the peer has disconnected")

// A RejectError says why the peer refused a connection. It matches [syscall.ECONNREFUSED].
type RejectError struct {
	Reason wire.RejectReason
	// Private is what the peer passed to [Request.Reject], padded with zeros.
	Private []byte
}

func (e *RejectError) Error() string { return "rejected: " + e.Reason.String() }

// Unwrap returns the errno.
func (e *RejectError) Unwrap() error { return syscall.ECONNREFUSED }
