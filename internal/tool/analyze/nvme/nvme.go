// Package nvme decodes what NVMe over Fabrics puts into SENDs and into the private data of the connection manager.
//
// A command is a SEND of 64 bytes or more from the host. Its completion is
// a SEND of 16 bytes from the target, with the same command ID.
package nvme

import (
	"bytes"
	"encoding/binary"
)

// CommandLen is how much of a SEND [Decode] needs at most.
const CommandLen = 64

const completionLen = 16

// AdminQueue is the ID of the admin queue.
const AdminQueue = 0

var le = binary.LittleEndian

// A Capsule is a command, a completion or, as the zero value, neither.
type Capsule struct {
	IsCommand, IsCompletion bool
	opcode, fabricsType     uint8
	ID                      uint16
	Status                  uint16 // of a completion: the type in the high byte, and the code
	Queue                   uint16 // of a completion
}

// Decode reads the start of a SEND whose first packet has size bytes. Other protocols' messages can have the same form.
func Decode(start []byte, size int) Capsule {
	const usesSGL, sglType = 0x40, 39
	switch b := start; {
	case size == completionLen && len(b) == completionLen:
		return Capsule{IsCompletion: true, Queue: le.Uint16(b[10:]), ID: le.Uint16(b[12:]), Status: le.Uint16(b[14:]) >> 1 & 0x7ff}
	case size < CommandLen || len(b) <= sglType || b[1]&^3 != usesSGL:
	case b[sglType] == 0x01, b[sglType] == 0x40, b[sglType] == 0x4f, b[sglType] == 0: // data in the capsule, under a key, or none
		return Capsule{IsCommand: true, opcode: b[0], ID: le.Uint16(b[2:]), fabricsType: b[4]}
	}
	return Capsule{}
}

// IsFabrics reports whether the command is one that any queue takes, such as Connect.
func (c Capsule) IsFabrics() bool { return c.opcode == fabrics }

// AwaitsEvent reports whether a command of the admin queue is one that the target completes only when something happens.
func (c Capsule) AwaitsEvent() bool { return c.opcode == asyncEvent }

// IsProbe reports whether a command of the admin queue that failed with the status merely asked for an optional feature.
func (c Capsule) IsProbe(status uint16) bool {
	return !c.IsFabrics() && (status <= invalidField || status == invalidLogPage)
}

// QueueOf returns the ID of the queue that a REQ's private data asks for, if the data is that of NVMe-oF.
// The data has a format of 0, the queue's ID, the sizes of both queues, the controller's ID, and then zeros.
// On a port that NVMe-oF is known to use, less of that form is required.
func QueueOf(private []byte, onItsPort bool) (queue int, ok bool) {
	const fields = 10
	if len(private) < fields {
		return 0, false
	}
	receive, send := le.Uint16(private[4:]), le.Uint16(private[6:])
	unmistakable := receive == send+1 && len(bytes.TrimRight(private, "\x00")) <= fields
	return int(le.Uint16(private[2:])), le.Uint16(private) == 0 && send > 0 && (onItsPort || unmistakable)
}

// Rejection returns the target's reason in the private data of a REJ, or "".
func Rejection(private []byte) string {
	if len(private) < 4 || int(le.Uint16(private[2:])) >= len(rejections) {
		return ""
	}
	return rejections[le.Uint16(private[2:])]
}
