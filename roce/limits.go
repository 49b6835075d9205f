package roce

import (
	"fmt"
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

// nameOf returns the name of an enumeration's value, or its number.
func nameOf[T ~uint8](names []string, kind string, value T) string {
	if int(value) < len(names) && names[value] != "" {
		return names[value]
	}
	return fmt.Sprintf("%s %d", kind, uint8(value))
}
