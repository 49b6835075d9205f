package analyze

import (
	"bytes"
	"encoding/binary"

	"github.com/softrdma/softrdma/wire"
)

// A Protocol is what an application speaks over a connection.
type Protocol string

// The protocols that are recognised.
const (
	NVMeOF    Protocol = "NVMe-oF"
	NFS       Protocol = "NFS"
	ISER      Protocol = "iSER"
	SMBDirect Protocol = "SMB Direct"
)

var le = binary.LittleEndian

var protocolsByPort = map[uint16]Protocol{
	4420: NVMeOF, 8009: NVMeOF, 20049: NFS, 2050: NFS, 3260: ISER, 860: ISER, 445: SMBDirect, 5445: SMBDirect,
}

// protocolOf names the protocol of a REQ: by its private data where that is unmistakable, and otherwise by
// its port. The queue is that of NVMe-oF, or unknownQueue.
func protocolOf(m *wire.CMMessage, whole bool) (protocol Protocol, queue int) {
	_, port, isPort := m.Service.Port()
	if !isPort {
		return "", unknownQueue
	}
	protocol = protocolsByPort[port]
	var addressing wire.CMAddressing
	data, err := addressing.Decode(m.Private)
	if err != nil || !whole {
		return protocol, unknownQueue
	}
	// NVMe-oF has a format of 0, the queue's ID, the sizes of both queues, the controller's ID, and then zeros.
	const nvmeFields = 10
	receive, send := le.Uint16(data[4:]), le.Uint16(data[6:])
	switch {
	case bytes.HasPrefix(data, []byte{0xf6, 0xab, 0x0e, 0x18}): // RFC 8797
		return NFS, unknownQueue
	case le.Uint16(data) == 0 && send > 0 && (protocol == NVMeOF || protocol == "" && receive == send+1 && len(bytes.TrimRight(data, "\x00")) <= nvmeFields):
		return NVMeOF, int(le.Uint16(data[2:]))
	}
	return protocol, unknownQueue
}

func (c *connection) protocol() Protocol {
	if c.nvme != nil && c.nvme.confirmed {
		return NVMeOF
	}
	if h := c.lane.handshake; h != nil {
		return h.protocol
	}
	return ""
}

var nvmeRejections = [...]string{
	1: "the private data has the wrong length", "the record format is unknown", "the queue ID is invalid", "the host's send queue size is invalid",
	"the host's receive queue size is invalid", "the target has no resources", "the inbound READ depth is invalid",
	"the outbound READ depth is invalid", "the controller ID is invalid",
}

// explainRejection adds what the protocol's private data says to the reason of a REJ.
func (h *handshake) explainRejection(m *wire.CMMessage) string {
	if h.protocol == NVMeOF && m.Reason == wire.RejectConsumer && len(m.Private) >= 4 {
		if status := int(le.Uint16(m.Private[2:])); status > 0 && status < len(nvmeRejections) {
			return m.Reason.String() + ": " + nvmeRejections[status]
		}
	}
	return m.Reason.String()
}
