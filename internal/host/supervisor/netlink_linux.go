package supervisor

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/eintr"
	"github.com/softrdma/softrdma/internal/host/netlink"
)

// answerNetlink serves one of a program's RDMA netlink sockets until the program closes it.
func (h *host) answerNetlink(conn, pid int) {
	server := netlink.Host{Devices: h.indexed, CM: h.cm}
	explain := func(err error) { h.explain(fmt.Sprintf("%v: %v", process{pid: pid}, err)) }
	request := make([]byte, netlink.MaxRequest)
	for {
		var n int
		if eintr.Retry(func() (err error) { n, err = unix.Read(conn, request); return err }) != nil || n == 0 {
			return
		}
		for _, reply := range server.Answer(request[:n], explain) {
			if eintr.Retry(func() error { return unix.Send(conn, reply, unix.MSG_NOSIGNAL) }) != nil {
				return
			}
		}
	}
}

// indexed returns the devices that are plugged in, with their indexes.
func (h *host) indexed() (all []netlink.Device) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for _, d := range h.devices {
		if d.verbs != nil && !d.unplugged {
			all = append(all, netlink.Device{Index: d.index, Verbs: d.verbs})
		}
	}
	return all
}
