package roce

import (
	"fmt"
	"strings"

	"github.com/softrdma/softrdma/wire"
)

// A verdict says what became of the packet of the latest [Device.Receive]. It is valid until the device is next used.
type verdict struct {
	device *Device
	qp     *QP // that the packet named, or nil
	err    error
	cause  Counter
	repeat bool   // it is a request whose PSN has passed
	why    string // as the responder rejected it
}

// Unused reports whether the packet was dropped, or was taken for a duplicate and so had no effect.
func (v *verdict) Unused() bool { return v.cause != accepted || v.repeat }

// Routine reports whether an unused packet is of a kind that correct programs
// cause too, or one that its QP explains by [QPConfig.Explain].
func (v *verdict) Routine() bool {
	p, qp := &v.device.in, v.qp
	switch v.cause {
	case accepted, DropStaleRequest:
		return qp.responder.msn > 0 || qp.responder.offset > 0 // otherwise the packet can be no duplicate
	case DropNoQP, DropWrongState:
		if peer := v.device.peers[p.Src]; p.Opcode.Has(wire.IsResponse) || p.Opcode == wire.CNP {
			return qp != nil || peer == nil || peer.young+peer.old == 0 // late, since nothing waits for an answer
		}
		return p.Dst.IsMulticast() || qp != nil && qp.attr.State == StateError
	case DropWrongAddress:
		return qp != nil
	case DropMalformed, DropBadICRC, DropBadPKey, DropWrongTransport, DropOutOfSequence, DropGhostResponse:
		return false
	}
	return qp != nil
}

// String says why an unused packet was not used, and what was expected instead.
func (v *verdict) String() string {
	p, qp := &v.device.in, v.qp
	switch {
	case v.cause == DropBadICRC:
		return "the ICRC is wrong"
	case v.err != nil:
		return v.err.Error()
	case v.cause == DropMalformed && p.Version != 0:
		return fmt.Sprintf("the transport version in its BTH is %d, and must be 0", p.Version)
	case v.cause == DropBadPKey:
		return fmt.Sprintf("its P_Key is %#04x, and the device's is %#04x", p.PKey, wire.DefaultPKey)
	case p.Dst.IsMulticast():
		return fmt.Sprintf("no QP took it: multicast is a UD SEND to QP %#06x, for QPs that are attached to %v", wire.MulticastQPN, p.Dst)
	case qp == nil && v.cause == DropWrongAddress:
		return fmt.Sprintf("it is for %v, and the device has %v", p.Dst, v.device.addrs)
	case p.DestQP == wire.ManagementQPN:
		return fmt.Sprintf("QP 1 takes only connection management: a UD SEND with the Q_Key %#x", managementQKey)
	case qp == nil:
		return fmt.Sprintf("there is no QP %#06x: %s", p.DestQP, v.device.listQPs())
	}
	return v.atQP()
}

func (v *verdict) atQP() string {
	p, qp := &v.device.in, v.qp
	switch {
	case v.cause == DropWrongTransport:
		return fmt.Sprintf("its opcode %#02x is not one of %v, which is the QP's transport", uint8(p.Opcode), qp.config.Transport)
	case v.cause == DropWrongAddress:
		return fmt.Sprintf("it is from %v to %v, and the QP expects packets from %v to %v", p.Src, p.Dst, qp.attr.Path.Dst, qp.attr.Path.Src)
	case v.cause == DropBadQKey:
		return fmt.Sprintf("its Q_Key is %#x, and the QP's is %#x", p.DETH.QKey, qp.attr.QKey)
	case v.why != "" && qp.attr.State == StateError:
		return v.why + "; the QP has failed"
	case v.why != "":
		return v.why
	case qp.attr.State == StateError:
		return "the QP has failed: " + qp.why
	case v.cause == DropWrongState && qp.requester.halted:
		return "the request that it answers has failed"
	case v.cause == DropWrongState:
		return fmt.Sprintf("the QP is still in %v", qp.attr.State)
	case p.Opcode.Has(wire.IsResponse):
		return v.atRequester()
	}
	expected := psnText(qp.responder.expected)
	switch {
	case v.cause == DropStaleRequest:
		return fmt.Sprintf("the QP expects PSN %s, and remembers no such request with this earlier PSN", expected)
	case v.repeat:
		return fmt.Sprintf("the QP expects PSN %s, so this earlier PSN makes it a duplicate, which is answered but has no effect", expected)
	case qp.config.Transport == wire.UC:
		return "an earlier packet of its message is missing"
	}
	return fmt.Sprintf("the QP expects PSN %s, and has asked for that with a NAK", expected)
}

func (v *verdict) atRequester() string {
	r := &v.qp.requester
	switch {
	case v.cause == DropMalformed:
		return "an ACK must have no payload"
	case v.cause == DropBadResponse && !r.halted:
		return fmt.Sprintf("the syndrome %#02x in its AETH is not valid there", uint8(v.device.in.AETH.Syndrome))
	case r.halted:
		return r.current().why
	case r.acked == r.high:
		return fmt.Sprintf("no request waits for an answer, and the QP's next request will have PSN %s", psnText(r.high))
	}
	return fmt.Sprintf("the QP expects an answer for PSN %s, and has sent up to PSN %s", psnText(r.acked), psnText(r.high-1))
}

func psnText(seq seqNum) string { return fmt.Sprintf("%d (%#[1]x)", uint32(psnOf(seq))) }

func (d *Device) listQPs() string {
	const most = 4
	if n := len(d.qps); n == 0 || n > most {
		return fmt.Sprintf("the device has %d QPs", n)
	}
	var numbers []string
	for _, qp := range d.QPs() {
		numbers = append(numbers, fmt.Sprintf("%#06x", qp.number))
	}
	return "the device expects QP " + strings.Join(numbers, " or ")
}
