package nic

import (
	"fmt"
	"net/netip"

	"github.com/softrdma/softrdma/roce"
)

// Attach attaches a QP to a multicast group, which the link joins for the first. It needs the lock.
func (n *NIC) Attach(qp *roce.QP, group netip.Addr) error {
	group = group.Unmap().WithZone("")
	added, err := qp.AttachMulticast(group)
	if !added {
		return err
	}
	if n.groups[group] == 0 {
		if err := n.link.Join(group); err != nil {
			_ = qp.DetachMulticast(group) // it has just been attached
			return fmt.Errorf("attach QP %#06x to %v: %w", qp.Number(), group, err)
		}
	}
	n.groups[group]++
	return nil
}

// Detach undoes Attach. It needs the lock.
func (n *NIC) Detach(qp *roce.QP, group netip.Addr) error {
	group = group.Unmap().WithZone("")
	if err := qp.DetachMulticast(group); err != nil {
		return err
	}
	if n.groups[group]--; n.groups[group] > 0 {
		return nil
	}
	delete(n.groups, group)
	if n.closed {
		return nil
	}
	return n.link.Leave(group)
}
