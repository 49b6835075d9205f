package wire

import "time"

// A Direction is the way that a packet passes a device.
type Direction uint8

// The two directions.
const (
	Inbound Direction = iota
	Outbound
)

// A Recorder is shown every packet that a device sends or receives, and a
// packet between two QPs of one device once. Its methods run while the device
// is locked, so they must not call the device.
type Recorder interface {
	// Record takes one IP packet, which is valid only during the call. The note
	// is empty unless something befell the packet. It then reads "fault: ACTION
	// (RULE)" for a fault rule, where ACTION is a word such as "drop", or
	// "refused: CAUSE" when the device would not take the packet, where CAUSE
	// is the name of the counter. A packet that a fault dropped is recorded
	// although it never reached the other side.
	Record(when time.Time, dir Direction, packet []byte, note string)
	// Flush follows each batch of packets.
	Flush()
}
