package roce

import (
	"fmt"

	"github.com/softrdma/softrdma/wire"
)

// executeMessage carries out one packet of a SEND or WRITE. A packet that finds
// no receive changes nothing, so that it can come again.
func (r *responder) executeMessage(p *wire.Packet) (rejected rejection) {
	code, n, mtu := p.Opcode, len(p.Payload), r.qp.attr.MTU
	first, last := code.Has(wire.IsFirst), code.Has(wire.IsLast)
	if n > mtu || !last && n != mtu || !first && n == 0 {
		return invalidRequest("it has %d bytes, and this end's path MTU is %d: both ends need the same", n, mtu)
	}
	if first {
		r.message++
		r.offset, r.target = 0, p.RETH
	}
	kind := wire.IsSend
	if code.Has(wire.IsWrite) {
		kind, rejected = wire.IsWrite, r.placeWrite(p)
	} else {
		rejected = r.placeSend(p.Payload)
	}
	if rejected.cause == accepted && code.Has(wire.HasIETH) {
		rejected = r.invalidateFor(p.IETH)
	}
	if rejected.cause != accepted {
		return rejected
	}
	r.qp.count(BytesReceived, n)
	r.kind = kind
	r.expected++
	if last {
		r.kind = 0
		r.msn++
		if kind == wire.IsSend || code.Has(wire.HasImm) {
			r.completeReceive(p)
		}
	}
	return rejected
}

func (r *responder) placeWrite(p *wire.Packet) rejection {
	qp, t := r.qp, &r.target
	n, left := uint64(len(p.Payload)), uint64(t.Length)-r.offset
	switch {
	case qp.attr.Access&RemoteWrite == 0:
		return rejection{cause: DropInvalidRequest, why: "the QP's access flags do not allow remote writes"}
	case t.Length > MaxMessage || n > left || p.Opcode.Has(wire.IsLast) != (n == left):
		return invalidRequest("%d bytes after %d do not suit a WRITE of %d", n, r.offset, t.Length)
	}
	c := claim{t.RKey, t.Addr + r.offset, left, RemoteWrite}
	extents, why := qp.locateRemote(c, int(n))
	if why != "" {
		rejected := accessDenied(c.explain(why))
		if p.Opcode.Has(wire.HasImm) && qp.config.Transport == wire.RC && r.holdReceive().cause == accepted {
			rejected.status = LocalAccessError // of the receive that the message would have used
		}
		return rejected
	}
	if p.Opcode.Has(wire.HasImm) {
		if rejected := r.holdReceive(); rejected.cause != accepted {
			return rejected
		}
	}
	r.stage(extents, p.Payload, true)
	return rejection{}
}

// placeSend appends data to the receive in use, or to the next.
func (r *responder) placeSend(data []byte) rejection {
	if rejected := r.holdReceive(); rejected.cause != accepted {
		return rejected
	}
	n := uint64(len(data))
	if r.offset+n > r.room {
		why := fmt.Sprintf("the message is longer than its receive of %d bytes", r.room)
		return rejection{DropReceiveFailed, LocalLengthError, why}
	}
	pd := r.qp.pd
	if srq := r.qp.config.SRQ; srq != nil {
		pd = srq.pd
	}
	extents, problem := pd.locate(r.receive.Spans, r.offset, n, LocalWrite)
	if problem != "" && r.qp.extras.Lenient {
		extents, problem = r.locateTrimmed(pd, n, problem)
	}
	if problem != "" {
		return rejection{DropReceiveFailed, LocalProtectionError, "its receive names " + problem}
	}
	r.stage(extents, data, false)
	return rejection{}
}

func (r *responder) stage(extents []extent, data []byte, remote bool) {
	r.qp.device.writes.add(extents, data, origin{qp: r.qp, fault: &r.fault, seq: r.expected, message: r.message, remote: remote})
	r.offset += uint64(len(data))
}

// invalidateFor carries out the second half of a SEND with invalidate, once the first has succeeded.
func (r *responder) invalidateFor(key uint32) rejection {
	if r.qp.device.catchUp(); r.qp.attr.State == StateError {
		return rejection{cause: DropWrongState}
	}
	if problem := r.qp.invalidate(key, true); problem != "" {
		return rejection{DropAccessDenied, LocalAccessError, problem}
	}
	return rejection{}
}

func (r *responder) holdReceive() rejection {
	switch {
	case !r.holding && !r.takeReceive():
		return noReceive
	case r.receive.Broken != "":
		return rejection{DropReceiveFailed, LocalQPError, r.receive.Broken}
	}
	return rejection{}
}

func (r *responder) takeReceive() bool {
	if r.holding = r.qp.receives().Take(&r.receive); !r.holding {
		return false
	}
	r.room = min(totalLength(r.receive.Spans), MaxMessage)
	if srq := r.qp.config.SRQ; srq != nil {
		srq.checkLimit()
	}
	return true
}

// completeReceive ends the receive in use with the last packet of its message.
// The application hears of it when the bytes are in memory.
func (r *responder) completeReceive(p *wire.Packet) {
	d, code := r.qp.device, p.Opcode
	r.holding = false
	d.arrivals = append(d.arrivals, arrival{r.qp, r.message, Completion{
		ID: r.receive.ID, Op: OpRecv, Len: uint32(r.offset), Solicited: p.Solicited,
		Imm: p.Imm, HasImm: code.Has(wire.HasImm), Invalidated: p.IETH, HasInvalidated: code.Has(wire.HasIETH),
		SrcQPN: p.DETH.SrcQP, HasGRH: code.Has(wire.HasDETH), IPv6: p.Src.Is6(),
	}})
	if code.Has(wire.IsWrite) {
		d.arrivals[len(d.arrivals)-1].completion.Op = OpRecvWrite
	}
}

// failReceive ends the receive in use at once. Earlier ones must have been completed by catchUp.
func (r *responder) failReceive(status Status, why string) {
	r.holding = false
	r.qp.device.completion = Completion{ID: r.receive.ID, Op: OpRecv, Status: status, Why: why}
	r.qp.complete(r.qp.config.RecvSink)
}
