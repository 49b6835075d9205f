package cm

import (
	"cmp"
	"net/netip"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// DefaultQKey is the Q_Key of multicast groups, and of UD services that choose none.
const DefaultQKey = 0x01234567

// Join reports MulticastJoin, which says how to send to a group. Nothing is
// sent or remembered: a RoCE group needs no manager. To receive, the owner attaches its QP,
// and that is what makes the link announce itself by IGMP or MLD.
//
// As on Linux, any specified address is taken for a group.
func (id *ID) Join(group netip.Addr) error {
	group = plain(group)
	switch {
	case id.phase != bound && id.phase != addrResolved:
		return id.refuse("join a group")
	case id.transport != wire.UD:
		return refusal.Invalid("cannot join %v: only UD has multicast, so use the UDP port space", group)
	case !group.IsValid() || group.IsUnspecified():
		return NotAGroup(group)
	}
	m, err := id.deviceFor(group, netip.Addr{})
	if err != nil {
		return err
	}
	local := id.path.Local
	if !local.IsValid() || local.Is4() != group.Is4() {
		if local, err = m.source(group); err != nil {
			return err
		}
	}
	id.attach(m)
	id.path.Local = cmp.Or(id.path.Local, local)
	id.emit(Event{Kind: MulticastJoin, Params: Params{QPN: wire.MulticastQPN, QKey: id.qkey}, Path: id.route(m, local, group)})
	return nil
}

// NotAGroup is the error for a join of an address that is not a multicast address.
func NotAGroup(addr netip.Addr) error {
	return refusal.Invalid("cannot join %v: multicast addresses lie in 224.0.0.0/4 and ff00::/8", addr)
}
