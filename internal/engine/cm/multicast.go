package cm

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// DefaultQKey is the Q_Key of multicast groups, and of UD services that choose none.
const DefaultQKey = 0x01234567

// maxGroups is the most groups that one ID may join.
const maxGroups = 1024

// Join reports MulticastJoin, which says how to send to a group. Nothing is
// sent: a RoCE group needs no manager. To receive, the owner attaches its QP,
// and that is what makes the link announce itself by IGMP or MLD.
func (id *ID) Join(group netip.Addr) error {
	group = plain(group)
	switch {
	case id.phase != bound && id.phase != addrResolved:
		return id.refuse("join a group")
	case id.transport != wire.UD:
		return refusal.Invalid("cannot join %v: only UD has multicast, so use the UDP port space", group)
	case !group.IsMulticast():
		return refusal.Invalid("cannot join %v: multicast addresses lie in 224.0.0.0/4 and ff00::/8", group)
	case slices.Contains(id.groups, group):
		return refusal.New(syscall.EADDRINUSE, "cannot join %v twice", group)
	case len(id.groups) >= maxGroups:
		return refusal.New(syscall.ENOMEM, "cannot join %v: an ID has at most %d groups", group, maxGroups)
	}
	local := id.path.Local
	if !local.IsValid() || local.Is4() != group.Is4() {
		var err error
		if local, err = id.m.source(group); err != nil {
			return err
		}
	}
	id.groups = append(id.groups, group)
	id.emit(Event{Kind: MulticastJoin, Params: Params{QPN: wire.MulticastQPN, QKey: id.qkey}, Path: id.route(local, group)})
	return nil
}

// Leave undoes Join.
func (id *ID) Leave(group netip.Addr) error {
	group = plain(group)
	if !slices.Contains(id.groups, group) {
		return refusal.New(syscall.EADDRNOTAVAIL, "cannot leave %v: the ID has not joined it", group)
	}
	id.groups = without(id.groups, group)
	return nil
}
