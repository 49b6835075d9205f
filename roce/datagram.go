package roce

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// ownQKey is the bit with which a request asks for its QP's Q_Key.
const ownQKey = 1 << 31

// address aims a datagram at the destination of its request.
func (qp *QP) address(p *wire.Packet, w *wqe) {
	p.IP = qp.device.header(&w.AH.path, qp.number, w.DestQPN)
	p.DestQP = w.DestQPN
	p.DETH = wire.DETH{QKey: w.QKey, SrcQP: qp.number}
	if w.QKey&ownQKey != 0 {
		p.DETH.QKey = qp.attr.QKey
	}
}

// grhPadding goes before an IPv4 header, which fills only the end of a GRH.
var grhPadding [GRHLen / 2]byte

func (r *responder) receiveDatagram(p *wire.Packet, packet []byte, condition Condition) Counter {
	return r.dropMessage(p, r.executeDatagram(p, packet, condition))
}

func (r *responder) executeDatagram(p *wire.Packet, packet []byte, condition Condition) rejection {
	qp := r.qp
	switch {
	case !p.Opcode.Known():
		return rejection{cause: DropInvalidRequest, why: "the opcode is not supported"}
	case p.DETH.QKey != qp.attr.QKey:
		return rejection{cause: DropBadQKey, why: "its Q_Key is not the QP's"}
	case len(p.Payload) > qp.attr.MTU:
		return rejection{cause: DropInvalidRequest, why: "it is longer than the MTU"}
	case condition == ForceRNR:
		return noReceive
	}
	if rejected := r.holdReceive(); rejected.cause != accepted {
		return rejected
	}
	if r.room < uint64(GRHLen+len(p.Payload)) {
		why := fmt.Sprintf("a datagram of %d bytes needs %d more for its GRH, but the receive has %d in all", len(p.Payload), GRHLen, r.room)
		if qp.config.SRQ == nil && !qp.device.model.ShortReceiveFails {
			return rejection{cause: DropReceiveFailed, why: why}
		}
		return rejection{DropReceiveFailed, LocalLengthError, why} // a receive cannot go back into an SRQ
	}
	r.message++
	r.offset = 0
	var padding []byte
	if p.Src.Is4() {
		padding = grhPadding[:]
	}
	for _, part := range [...][]byte{padding, packet[:GRHLen-len(padding)], p.Payload} {
		if rejected := r.placeSend(part); rejected.cause != accepted {
			return rejected
		}
	}
	qp.count(BytesReceived, len(p.Payload))
	r.completeReceive(p)
	return rejection{}
}

// receiveMulticast gives a copy to each attached QP, which counts its own drops.
func (d *Device) receiveMulticast(p *wire.Packet, packet []byte) Counter {
	members := d.groups[p.Dst]
	switch {
	case p.Opcode.Transport() != wire.UD:
		return DropWrongTransport
	case len(members) == 0 || p.DestQP != wire.MulticastQPN:
		return DropNoQP
	}
	verdict := DropNoQP
	for _, qp := range members {
		cause := qp.receive(p, packet, Intact)
		qp.counters.values[PacketsReceived]++
		qp.counters.values[cause]++
		if verdict != accepted {
			verdict = cause
		}
	}
	return verdict
}

// AttachMulticast gives a UD QP a copy of every datagram for a multicast group, and
// reports whether it did not get them already. Joining the group on the link is up to the caller.
func (qp *QP) AttachMulticast(group netip.Addr) (added bool, err error) {
	d := qp.device
	group = plain(group)
	members, m := d.groups[group], &d.model
	switch {
	case m.Groups == 0:
		return false, fmt.Errorf("attach QP %#06x to %v: %w", qp.number, group, m.Lacks("multicast"))
	case qp.closed || qp.config.Transport != wire.UD:
		return false, refusal.Invalid("attach QP %#06x to %v: only an open UD QP can receive multicast", qp.number, group)
	case !group.IsMulticast():
		return false, refusal.Invalid("attach QP %#06x to %v: that is not a multicast address", qp.number, group)
	case slices.Contains(members, qp):
		return false, nil
	case len(members) >= m.GroupQPs || members == nil && len(d.groups) >= m.Groups:
		return false, refusal.New(syscall.ENOMEM, "attach QP %#06x to %v: the limit of %s is %d groups of %d QPs", qp.number, group, m.Name, m.Groups, m.GroupQPs)
	}
	d.groups[group] = append(members, qp)
	qp.groups++
	return true, nil
}

// DetachMulticast undoes [QP.AttachMulticast].
func (qp *QP) DetachMulticast(group netip.Addr) error {
	d := qp.device
	group = plain(group)
	i := slices.Index(d.groups[group], qp)
	if i < 0 {
		return refusal.Invalid("detach QP %#06x from %v: it is not attached", qp.number, group)
	}
	if d.groups[group] = slices.Delete(d.groups[group], i, i+1); len(d.groups[group]) == 0 {
		delete(d.groups, group)
	}
	qp.groups--
	return nil
}
