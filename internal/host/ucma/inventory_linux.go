package ucma

import (
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/internal/engine/nic"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/wire"
)

// An Entry is what netlink says of an ID.
type Entry struct {
	Number    uint32
	PID       int
	Space     wire.PortSpace
	Transport wire.Transport
	Stage     cm.Stage
	QPN       uint32 // 0 until it connects or accepts
	Wildcard  bool   // a listener that has no device of its own
	Src, Dst  devfile.Sockaddr
}

// Inventory lists a device's IDs. As on Linux, a listener on an unspecified address is on every device's list.
func (s *Service) Inventory(n *nic.NIC) (list []Entry) {
	s.lock()
	defer s.unlock()
	for id := range s.ids.All() {
		if m := id.Device(); !id.Closed() && (m == n.CM() || m == nil && id.Listening()) {
			e := Entry{Number: id.handle, PID: id.ch.owner.PID, Space: id.Space(), Transport: id.Transport(), Stage: id.Stage(), QPN: id.QPN(), Wildcard: m == nil}
			e.Src, e.Dst = id.addresses()
			list = append(list, e)
		}
	}
	return list
}
