package wire

import "fmt"

// A PSN is a packet sequence number. It has 24 bits and wraps, so PSNs are
// compared with [PSN.Sub] and never with < or >.
type PSN uint32

// MaxPSN is the last PSN before the wrap.
const MaxPSN PSN = 1<<24 - 1

// Add returns the PSN that lies n packets after p; n may be negative.
func (p PSN) Add(n int) PSN { return (p + PSN(n)) & MaxPSN }

// Sub returns how far p lies after q, from -2²³ to 2²³-1: half of the number
// space counts as the past.
func (p PSN) Sub(q PSN) int { return int(int32((p-q)<<8) >> 8) }

// String gives the PSN in hexadecimal.
func (p PSN) String() string { return fmt.Sprintf("%#x", uint32(p)) }
