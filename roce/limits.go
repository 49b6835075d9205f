package roce

import (
	"fmt"
	"syscall"
)

// The limits of a device. A later release may raise all but MaxMessage, which is the protocol's.
const (
	MaxQPs        = 1 << 18
	MaxKeys       = 1 << 20 // regions and windows together
	MaxQueueDepth = 1 << 15 // requests in a send, receive or shared receive queue
	MaxSpans      = 32      // in one request
	MaxInline     = 1024    // bytes in one request
	MaxMessage    = 1 << 31 // bytes
	MaxReadDepth  = 128     // READs and atomics in progress, for each QP and direction
	MaxGroups     = 1024    // multicast groups
	MaxGroupQPs   = 256     // QPs attached to one group
)

// GRHLen is the room for the network header at the start of a UD receive.
const GRHLen = 40

// A refusal is an errno with a sentence that says more.
type refusal struct {
	errno syscall.Errno
	text  string
}

func (r *refusal) Error() string { return r.text }
func (r *refusal) Unwrap() error { return r.errno }

func refuse(errno syscall.Errno, format string, args ...any) error {
	return &refusal{errno, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return refuse(syscall.EINVAL, format, args...) }

// inRange refuses a value outside low to high, by name.
func inRange(name string, value, low, high int) error {
	if value < low || value > high {
		return invalid("%s is %d: it must be from %d to %d", name, value, low, high)
	}
	return nil
}

// nameOf returns the name of an enumeration's value, or its number.
func nameOf[T ~uint8](names []string, kind string, value T) string {
	if int(value) < len(names) && names[value] != "" {
		return names[value]
	}
	return fmt.Sprintf("%s %d", kind, uint8(value))
}
