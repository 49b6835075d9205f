package pingpong

import (
	"bytes"
	"fmt"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A stock program has one buffer, so it sends back whatever it last received. It
// starts as stockFill, and with -c it wants a zero at the start of every page.
const (
	stockFill = 0x7b
	pageSize  = 4096
)

func fillAsStock(b []byte) {
	for i := range b {
		b[i] = stockFill
	}
	for i := 0; i < len(b); i += pageSize {
		b[i] = 0
	}
}

// turn numbers this end's ith message among those of both ends.
func (e *end) turn(i int) int {
	if e.Host == "" {
		return 2*i + 1
	}
	return 2 * i
}

func patternByte(turn, i int) byte {
	if i%pageSize == 0 {
		return 0
	}
	return byte((uint32(i)*2654435761 + uint32(turn+1)*2246822519) >> 24)
}

func fill(b []byte, turn int) {
	for i := range b {
		b[i] = patternByte(turn, i)
	}
}

// verify checks the message that has just come. A peer that verifies sends the
// pattern of its own turn, and any other echoes this end's last message.
func (e *end) verify(length int) error {
	if e.Transport == wire.UD {
		length -= verbs.GRHLen
	}
	if length != e.Size {
		return fmt.Errorf("message %d has %d bytes, not %d: give both ends the same --size", e.received+1, length, e.Size)
	}
	turn := e.turn(e.received) ^ 1
	if turn > 0 && bytes.Equal(e.in, e.out) || turn == 0 && isStock(e.in) {
		return nil
	}
	for i, b := range e.in {
		if b != patternByte(turn, i) {
			return fmt.Errorf("message %d is wrong: it is neither an echo nor the peer's pattern, from which it departs at byte %d", e.received+1, i)
		}
	}
	return nil
}

func isStock(b []byte) bool {
	for i := range b {
		if b[i] != stockFill && (b[i] != 0 || i%pageSize != 0) {
			return false
		}
	}
	return true
}
