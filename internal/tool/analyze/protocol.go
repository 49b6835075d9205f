package analyze

import (
	"bytes"

	"github.com/softrdma/softrdma/internal/tool/analyze/nvme"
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
	if bytes.HasPrefix(data, []byte{0xf6, 0xab, 0x0e, 0x18}) { // RFC 8797
		return NFS, unknownQueue
	}
	if queue, ok := nvme.QueueOf(data, protocol == NVMeOF); ok && (protocol == NVMeOF || protocol == "") {
		return NVMeOF, queue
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

// explainRejection adds what the protocol's private data says to the reason of a REJ.
func (h *handshake) explainRejection(m *wire.CMMessage) string {
	if why := nvme.Rejection(m.Private); why != "" && h.protocol == NVMeOF && m.Reason == wire.RejectConsumer {
		return m.Reason.String() + ": " + why
	}
	return m.Reason.String()
}
