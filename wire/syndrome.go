package wire

import (
	"fmt"
	"time"
)

// A Syndrome is the first byte of the AETH: an ACK with a credit code, an RNR
// NAK with a timer code, or a NAK with its reason.
type Syndrome uint8

// The syndromes that take no argument. See also [RNRNak].
const (
	// Ack acknowledges and gives no credit count.
	Ack Syndrome = 0x1f

	NakSequence        Syndrome = 0x60
	NakInvalidRequest  Syndrome = 0x61
	NakRemoteAccess    Syndrome = 0x62
	NakRemoteOperation Syndrome = 0x63
)

// RNRNak returns the syndrome that asks the requester to wait for the time
// that [RNRDelay] gives for the code.
func RNRNak(code uint8) Syndrome { return 0x20 | Syndrome(code&0x1f) }

// IsAck reports whether s is a positive acknowledgement, with any credit code.
func (s Syndrome) IsAck() bool { return s>>5&3 == 0 }

// IsRNR reports whether s says "receiver not ready".
func (s Syndrome) IsRNR() bool { return s>>5&3 == 1 }

// IsNak reports whether s is a NAK other than an RNR NAK.
func (s Syndrome) IsNak() bool { return s>>5&3 == 3 }

// Code returns the credit code, timer code or NAK code.
func (s Syndrome) Code() uint8 { return uint8(s & 0x1f) }

// String describes the syndrome in a few words.
func (s Syndrome) String() string {
	switch {
	case s.IsAck():
		return "ACK"
	case s.IsRNR():
		return fmt.Sprintf("RNR NAK (wait %v)", RNRDelay(s.Code()))
	case s == NakSequence:
		return "NAK (PSN sequence error)"
	case s == NakInvalidRequest:
		return "NAK (invalid request)"
	case s == NakRemoteAccess:
		return "NAK (remote access error)"
	case s == NakRemoteOperation:
		return "NAK (remote operational error)"
	}
	return fmt.Sprintf("reserved syndrome 0x%02x", uint8(s))
}

// RNRDelay returns the wait that an RNR timer code stands for. In units of
// 10 µs the codes from 1 mean 1, 2, 3, 4, 6, 8, 12 and so on; code 0 comes
// after 31 and is the longest, 655.36 ms.
func RNRDelay(code uint8) time.Duration {
	const unit = 10 * time.Microsecond
	switch code &= 0x1f; code {
	case 0:
		return unit << 16
	case 1:
		return unit
	default:
		return time.Duration(2+code&1) * unit << (code/2 - 1)
	}
}

// AckTimeout returns the time that a timeout code stands for: 4.096 µs times
// two to the power of the code. The connection manager's timeouts use the same scale.
func AckTimeout(code uint8) time.Duration { return 4096 * time.Nanosecond << (code & 0x1f) }
