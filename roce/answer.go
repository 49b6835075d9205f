package roce

import (
	"encoding/binary"
	"math/bits"

	"github.com/softrdma/softrdma/wire"
)

// An answer is what the responder keeps of a request that has a response of its
// own: a READ, an atomic, a FLUSH or an ATOMIC WRITE. It serves a duplicate too.
type answer struct {
	request    wire.Opcode
	first, end seqNum // the request's sequence numbers
	msn        uint32
	found      uint64 // by an atomic
	delivered  bool   // its last packet has been sent once

	// The response in progress, which for a duplicate READ may be only a part.
	from, next, to seqNum
	source         wire.RETH // what remains to be read
}

// maxAnswers bounds the FLUSH requests of a peer that does not count them against its READ depth.
const maxAnswers = 2 * MaxReadDepth

func (r *responder) executeAnswered(p *wire.Packet) rejection {
	qp := r.qp
	if !p.Opcode.Has(wire.HasPayload) && len(p.Payload) > 0 {
		return invalidRequest("it must have no payload")
	}
	m := &qp.device.model
	if feature := missing(m, p.Opcode); feature != "" {
		return invalidRequest("%v", m.Lacks(feature))
	}
	if m.NoDepthDeniesAccess && qp.attr.PeerReadDepth == 0 && p.Opcode.Has(wire.IsRead|wire.IsAtomic) {
		return accessDenied("the QP takes no READs and atomics: its MAX_DEST_RD_ATOMIC is 0")
	}
	if rejected := r.makeRoom(p.Opcode); rejected.cause != accepted {
		return rejected
	}
	a := answer{request: p.Opcode, first: r.expected, end: r.expected + 1}
	var rejected rejection
	if p.Opcode == wire.RCReadRequest {
		rejected = r.checkRead(p)
		a.source, a.end = p.RETH, a.first+packetCount(p.RETH.Length, qp.attr.MTU)
	} else {
		// The others act at once, so every earlier write must be in memory.
		if qp.device.catchUp(); qp.attr.State == StateError {
			return rejection{cause: DropWrongState}
		}
		if p.Opcode == wire.RCFlush {
			rejected = r.checkFlush(p)
		} else {
			a.found, rejected = r.executeAtomic(p)
		}
	}
	if rejected.cause != accepted {
		return rejected
	}
	r.msn++
	r.expected = a.end
	a.msn, a.from, a.next, a.to = r.msn, a.first, a.first, a.end
	*r.answers.Push() = a
	r.owes = r.owes && r.owed == wire.NakSequence // the answer acknowledges all before it
	r.asked = r.asked[:0]
	qp.scheduleResponder()
	return rejected
}

// roundDepth rounds a READ depth up to a power of two. rxe and ConnectX do so at both ends,
// so a peer that has agreed to 3 READs sends 4, and may ask for any of the 4 again.
func roundDepth(depth uint8) int {
	if depth == 0 {
		return 0
	}
	return 1 << bits.Len8(depth-1)
}

// makeRoom forgets the oldest answers. A peer within its READ depth has had those.
func (r *responder) makeRoom(code wire.Opcode) rejection {
	depth := roundDepth(r.qp.attr.PeerReadDepth)
	for r.answers.Len() >= max(depth, 1) && r.answers.Front().delivered {
		r.answers.Pop()
	}
	r.answering = max(r.answering, r.answers.Head())
	if r.answers.Len() >= maxAnswers || r.answers.Len() >= depth && code.Has(wire.IsRead|wire.IsAtomic) {
		return invalidRequest("the QP takes only %d READs and atomics at a time (MAX_DEST_RD_ATOMIC)", depth)
	}
	return rejection{}
}

func (r *responder) checkRead(p *wire.Packet) rejection {
	switch {
	case r.qp.attr.Access&RemoteRead == 0:
		return invalidRequest("the QP's access flags do not allow remote reads")
	case p.RETH.Length > MaxMessage:
		return invalidRequest("it asks for %d bytes, and a message has at most 2 GiB", p.RETH.Length)
	}
	c := readClaim(p.RETH)
	if _, why := r.qp.locateRemote(c, 0); why != "" {
		return accessDenied(c.explain(why))
	}
	return rejection{}
}

func readClaim(h wire.RETH) claim { return claim{h.RKey, h.Addr, uint64(h.Length), RemoteRead} }

// checkFlush is all that a FLUSH needs: memory here has no cache to empty.
func (r *responder) checkFlush(p *wire.Packet) rejection {
	const wholeRegion = 1
	c := claim{p.RETH.RKey, p.RETH.Addr, uint64(p.RETH.Length), Access(p.FETH.Placement) * FlushGlobal}
	switch {
	case p.FETH.Placement == 0 || p.FETH.Placement > 3 || p.FETH.Selectivity > wholeRegion:
		return invalidRequest("placement %d with selectivity %d is not defined", p.FETH.Placement, p.FETH.Selectivity)
	case c.need&^r.qp.attr.Access != 0:
		return invalidRequest("the QP's access flags do not allow that kind of flush")
	}
	g, why := r.qp.lookupRemote(c.key)
	if why == "" {
		if p.FETH.Selectivity == wholeRegion {
			c.addr, c.length = g.iova, g.length
		}
		why = g.allows(c)
	}
	if why != "" {
		return accessDenied(c.explain(why))
	}
	return rejection{}
}

// executeAtomic changes one word, in this host's byte order, and returns its old value.
func (r *responder) executeAtomic(p *wire.Packet) (found uint64, rejected rejection) {
	qp, d, h := r.qp, r.qp.device, &p.AtomicETH
	c := claim{h.RKey, h.Addr, atomicLen, RemoteAtomic}
	if p.Opcode == wire.RCAtomicWrite {
		c = claim{p.RETH.RKey, p.RETH.Addr, atomicLen, RemoteWrite}
		if len(p.Payload) != atomicLen || p.RETH.Length != atomicLen {
			return 0, invalidRequest("it must have exactly %d bytes", atomicLen)
		}
	}
	switch {
	case c.need&^qp.attr.Access != 0:
		return 0, invalidRequest("the QP's access flags do not allow it")
	case c.addr%atomicLen != 0:
		return 0, invalidRequest("its address %#x is not a multiple of %d", c.addr, atomicLen)
	}
	extents, why := qp.locateRemote(c, atomicLen)
	if why != "" {
		return 0, accessDenied(c.explain(why))
	}
	if !d.moveWord(Memory.Read, extents[0]) {
		return 0, accessDenied(faultText)
	}
	found = binary.NativeEndian.Uint64(d.word[:])
	switch {
	case p.Opcode == wire.RCAtomicWrite:
		copy(d.word[:], p.Payload)
		qp.count(BytesReceived, atomicLen)
	case p.Opcode == wire.RCFetchAdd:
		binary.NativeEndian.PutUint64(d.word[:], found+h.SwapAdd)
	case found == h.Compare:
		binary.NativeEndian.PutUint64(d.word[:], h.SwapAdd)
	default:
		return found, rejected
	}
	if !d.moveWord(Memory.Write, extents[0]) {
		return 0, accessDenied(faultText)
	}
	return found, rejected
}

// answerAgain repeats an answer. A READ reads memory again, from wherever the duplicate starts.
func (r *responder) answerAgain(p *wire.Packet, seq seqNum) Counter {
	for i := r.answers.Head(); i < r.answers.Tail(); i++ {
		a := r.answers.At(i)
		if seq < a.first || seq >= a.end || a.request != p.Opcode {
			continue
		}
		to := a.end
		if p.Opcode == wire.RCReadRequest {
			if to = seq + packetCount(p.RETH.Length, r.qp.attr.MTU); to > a.end {
				break
			}
			if rejected := r.checkRead(p); rejected.cause != accepted {
				r.refuseRepeat(rejected, seq)
				return rejected.cause
			}
			a.source = p.RETH
		}
		a.from, a.next, a.to = seq, seq, to
		r.answering = min(r.answering, i)
		r.qp.scheduleResponder()
		return accepted
	}
	return DropStaleRequest
}
