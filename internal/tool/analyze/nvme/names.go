package nvme

import "fmt"

const (
	fabrics    = 0x7f
	asyncEvent = 0x0c

	invalidField   = 0x002
	invalidLogPage = 0x109
)

var (
	fabricsCommands = map[uint8]string{
		0x00: "Property Set", 0x01: "Connect", 0x04: "Property Get", 0x05: "Authentication Send", 0x06: "Authentication Receive", 0x08: "Disconnect",
	}
	adminCommands = map[uint8]string{
		0x02: "Get Log Page", 0x06: "Identify", 0x08: "Abort", 0x09: "Set Features", 0x0a: "Get Features",
		asyncEvent: "Asynchronous Event Request", 0x0d: "Namespace Management", 0x10: "Firmware Commit",
		0x11: "Firmware Image Download", 0x15: "Namespace Attachment", 0x18: "Keep Alive", 0x80: "Format NVM", 0x84: "Sanitize",
	}
	ioCommands = map[uint8]string{
		0x00: "Flush", 0x01: "Write", 0x02: "Read", 0x04: "Write Uncorrectable", 0x05: "Compare", 0x08: "Write Zeroes",
		0x09: "Dataset Management", 0x0c: "Verify", 0x0d: "Reservation Register", 0x0e: "Reservation Report",
		0x11: "Reservation Acquire", 0x15: "Reservation Release",
	}

	statuses = map[uint16]string{
		0x001: "invalid opcode", invalidField: "invalid field", 0x003: "command ID conflict", 0x004: "data transfer error",
		0x005: "power loss", 0x006: "internal error", 0x007: "abort requested", 0x008: "aborted with its queue",
		0x00b: "invalid namespace", 0x00c: "command sequence error", 0x00f: "invalid SGL data length", 0x011: "invalid SGL type",
		0x015: "operation denied", 0x016: "invalid SGL offset", 0x019: "keep-alive timer expired", 0x020: "namespace is write-protected",
		0x021: "command interrupted", 0x022: "transient transport error", 0x080: "LBA out of range", 0x081: "capacity exceeded",
		0x082: "namespace not ready", 0x083: "reservation conflict", invalidLogPage: "invalid log page", 0x182: "write to a read-only range",
		0x280: "write fault", 0x281: "unrecovered read error", 0x282: "guard check error", 0x285: "compare failure", 0x286: "access denied",
		0x300: "internal path error", 0x301: "ANA persistent loss", 0x302: "ANA inaccessible", 0x303: "ANA transition",
	}
	fabricsStatuses = map[uint16]string{
		0x180: "incompatible format", 0x181: "controller busy", 0x182: "invalid Connect parameters, such as an unknown subsystem",
		0x183: "restart discovery", 0x184: "host not allowed", 0x190: "restart discovery", 0x191: "authentication required",
	}
)

var rejections = [...]string{
	1: "the private data has the wrong length", "the record format is unknown", "the queue ID is invalid", "the host's send queue size is invalid",
	"the host's receive queue size is invalid", "the target has no resources", "the inbound READ depth is invalid",
	"the outbound READ depth is invalid", "the controller ID is invalid",
}

// Name names a command on the queue with that ID.
func (c Capsule) Name(queue int) string {
	names, code, kind := ioCommands, c.opcode, "I/O"
	if c.IsFabrics() {
		names, code, kind = fabricsCommands, c.fabricsType, "fabrics"
	} else if queue == AdminQueue {
		names, kind = adminCommands, "admin"
	}
	if name, known := names[code]; known {
		return name
	}
	return fmt.Sprintf("%s %#02x", kind, code)
}

// StatusText names the status with which a command completed. Fabrics commands have their own command-specific statuses.
func (c Capsule) StatusText(status uint16) string {
	name, known := fabricsStatuses[status]
	if !known || !c.IsFabrics() {
		name, known = statuses[status]
	}
	if !known {
		return fmt.Sprintf("status %#x", status)
	}
	return fmt.Sprintf("status %#x (%s)", status, name)
}
