package analyze

import "fmt"

const (
	nvmeFabrics    = 0x7f
	nvmeAsyncEvent = 0x0c

	nvmeInvalidField   = 0x002
	nvmeInvalidLogPage = 0x109
)

var (
	nvmeFabricsCommands = map[uint8]string{
		0x00: "Property Set", 0x01: "Connect", 0x04: "Property Get", 0x05: "Authentication Send", 0x06: "Authentication Receive", 0x08: "Disconnect",
	}
	nvmeAdminCommands = map[uint8]string{
		0x02: "Get Log Page", 0x06: "Identify", 0x08: "Abort", 0x09: "Set Features", 0x0a: "Get Features",
		nvmeAsyncEvent: "Asynchronous Event Request", 0x0d: "Namespace Management", 0x10: "Firmware Commit",
		0x11: "Firmware Image Download", 0x15: "Namespace Attachment", 0x18: "Keep Alive", 0x80: "Format NVM", 0x84: "Sanitize",
	}
	nvmeIOCommands = map[uint8]string{
		0x00: "Flush", 0x01: "Write", 0x02: "Read", 0x04: "Write Uncorrectable", 0x05: "Compare", 0x08: "Write Zeroes",
		0x09: "Dataset Management", 0x0c: "Verify", 0x0d: "Reservation Register", 0x0e: "Reservation Report",
		0x11: "Reservation Acquire", 0x15: "Reservation Release",
	}

	nvmeStatuses = map[uint16]string{
		0x001: "invalid opcode", nvmeInvalidField: "invalid field", 0x003: "command ID conflict", 0x004: "data transfer error",
		0x005: "power loss", 0x006: "internal error", 0x007: "abort requested", 0x008: "aborted with its queue",
		0x00b: "invalid namespace", 0x00c: "command sequence error", 0x00f: "invalid SGL data length", 0x011: "invalid SGL type",
		0x015: "operation denied", 0x016: "invalid SGL offset", 0x019: "keep-alive timer expired", 0x020: "namespace is write-protected",
		0x021: "command interrupted", 0x022: "transient transport error", 0x080: "LBA out of range", 0x081: "capacity exceeded",
		0x082: "namespace not ready", 0x083: "reservation conflict", nvmeInvalidLogPage: "invalid log page", 0x182: "write to a read-only range",
		0x280: "write fault", 0x281: "unrecovered read error", 0x282: "guard check error", 0x285: "compare failure", 0x286: "access denied",
		0x300: "internal path error", 0x301: "ANA persistent loss", 0x302: "ANA inaccessible", 0x303: "ANA transition",
	}
	nvmeFabricsStatuses = map[uint16]string{
		0x180: "incompatible format", 0x181: "controller busy", 0x182: "invalid Connect parameters, such as an unknown subsystem",
		0x183: "restart discovery", 0x184: "host not allowed", 0x190: "restart discovery", 0x191: "authentication required",
	}
)

// nvmeStatus names a status, whose high byte is its type. Fabrics commands have their own command-specific ones.
func nvmeStatus(status uint16, fabrics bool) string {
	name, known := nvmeFabricsStatuses[status]
	if !known || !fabrics {
		name, known = nvmeStatuses[status]
	}
	if !known {
		return fmt.Sprintf("status %#x", status)
	}
	return fmt.Sprintf("status %#x (%s)", status, name)
}
