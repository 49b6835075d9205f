package conformance

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// What an agent would do through verbs, a static target does with packets of its own.

// How much of a long region the cases use, in MTUs.
const headMTUs, tailMTUs = 24, 2

// patienceShares is how often a silent QP is asked within the usual patience. After a reset it may take a while to answer.
const patienceShares = 5

// ask sends one request at the PSN that the QP should expect, outside the case's own sequence.
// It returns the first answer, and waits for some shares of the usual patience.
func (s *static) ask(t *T, request Packet, shares time.Duration) (answer Arrival, answered bool) {
	path, _ := t.target.path(s.Addr.Is6())
	qp := &QP{t: t, transport: wire.RC, number: s.QPN, label: "[between cases] ", acked: -1}
	qp.setup.QPAttr = verbs.QPAttr{Path: path, MTU: t.target.pathMTU(), DestQPN: s.RemoteQPN, RecvPSN: s.psn}
	qps, injected, refused := t.qps, t.injected, t.refused
	defer func() { t.qps, t.injected, t.refused = qps, injected, refused }()
	t.qps = []*QP{qp}
	qp.Inject(request)
	if !t.within(timedPatience*t.reactionTime()*shares/patienceShares, func() bool { return len(qp.inbox) > 0 }) {
		return answer, false
	}
	answer = qp.inbox[0]
	if answer.Opcode == wire.RCReadResponseFirst {
		t.await(func() bool { return qp.inbox[len(qp.inbox)-1].Opcode.Has(wire.IsLast) })
	}
	if last := qp.inbox[len(qp.inbox)-1]; answer.flaw == "" && answer.Seq == 0 && last.AETH.Syndrome.IsAck() {
		s.psn, s.msn = last.PSN.Add(1), last.AETH.MSN
	}
	return answer, true
}

// must is ask for a request that a working QP answers in one way.
func (s *static) must(t *T, request, response Packet) Arrival {
	answer, answered := s.ask(t, request, patienceShares)
	t.Require(answered, "expected %v for %v between the cases, saw nothing%s", response, request, t.linkTrouble())
	_, differs := response.mismatch(&answer)
	t.Require(!differs, "expected %v for %v between the cases, saw %v", response, request, answer)
	return answer
}

// find learns the PSN that the QP expects, by writing the region's first bytes until that is acknowledged.
func (s *static) find(t *T, data []byte) {
	for silences, tries := 0, 0; tries < 2*patienceShares; tries++ {
		switch a, answered := s.ask(t, Write(0, s.Region, data), 1); {
		case !answered:
			silences++
			t.Require(silences < patienceShares, "the QP does not answer a WRITE%s: check the addresses, both QP numbers and the PSN, and that it is connected to the peer's address", t.linkTrouble())
		case a.flaw == "" && a.AETH.Syndrome == wire.NakSequence:
			s.psn = a.PSN
		case !a.acks(math.MaxInt):
			t.Failf("the QP answers a WRITE to the start of its region with %v: check the key, the address and the right to write", a)
		case a.Seq == 0:
			if tries > 0 {
				t.Settle() // an earlier try may be answered too
			}
			return
		case a.Seq > 0: // it was a duplicate
			s.psn = a.PSN.Add(1)
		}
	}
	t.Failf("the QP does not take a WRITE at the PSN that it asks for")
}

// confirm checks the PSN of a QP that an earlier run may have used. The ACK of a duplicate
// may name the duplicate's own PSN, so only the NAK for an early request names the expected PSN for sure.
func (s *static) confirm(t *T) {
	const farAhead = 1 << 22
	if a, answered := s.ask(t, Write(farAhead, s.Region, t.Data(8)), 1); answered && a.flaw == "" && a.AETH.Syndrome == wire.NakSequence {
		s.psn = a.PSN
	}
	s.find(t, t.Data(8))
}

// catchUp follows a case that has ended early. It sends a WRITE under each PSN that the case has used, and the whole
// of each WRITE that the case has begun. The QP ignores those that are duplicates and carries out the rest. So it then
// expects the next PSN and a new message, even if the case failed because the QP sends no NAKs or no ACKs for duplicates.
func (s *static) catchUp(t *T, qp *QP) {
	const window = 1 << 10 // a PSN beyond this was never meant to be taken
	end, begun := 0, map[int]wire.RETH{}
	for _, sent := range t.packets {
		var p wire.Packet
		if sent.dir != wire.Inbound || p.Decode(sent.packet) != nil || !p.Opcode.Has(wire.IsRequest) {
			continue
		}
		if psn := p.PSN.Sub(qp.setup.RecvPSN); psn >= 0 && psn < window && uint64(p.RETH.Length) <= s.Length {
			end = max(end, psn+1+(max(int(p.RETH.Length), 1)-1)/qp.setup.MTU)
			if p.Opcode == wire.RCWriteFirst {
				begun[psn] = p.RETH
			}
		}
	}
	kept, psn := len(t.packets), 0
	for psn < end {
		write := Write(psn, s.Region, t.Data(8))
		if reth, ok := begun[psn]; ok {
			write = Write(psn, verbs.Remote{Addr: reth.Addr, Key: reth.RKey}, t.Data(int(reth.Length)))
		}
		packets := qp.Cut(write)
		qp.inbox = nil
		qp.Inject(packets...)
		t.within(t.reactionTime(), func() bool { return len(qp.inbox) > 0 })
		psn += len(packets)
	}
	t.Settle()
	s.psn, t.packets = qp.setup.RecvPSN.Add(psn), t.packets[:kept]
}

// prepare makes sure that the QP works, and that its PSN and its memory are known. It ends the run if it cannot.
func (s *static) prepare(t *T) {
	attempt := func() *ending {
		return catch(func() {
			s.find(t, t.Data(8))
			if !s.probed {
				s.confirm(t)
				s.probe(t)
			}
			s.fill(t)
		})
	}
	if !s.known {
		end := attempt()
		if end.verdict == Fail && s.Reset != nil {
			s.reset(t)
			end = attempt()
		}
		switch {
		case end.verdict == Pass:
		case end.err != nil:
			t.abort(end.err)
		case s.probed && s.Reset == nil:
			t.abort(errors.New("an earlier case has broken the QP: give --reset, or --skip that case. " + end.message))
		default:
			t.abort(errors.New(end.message))
		}
	}
	s.known, t.target.info = true, s.Info()
}

func (s *static) reset(t *T) {
	s.broken = true
	t.call(protocol.Call{Verb: protocol.VerbReset})
}

// probe finds whether the QP serves READs and atomics, with its path MTU and its byte order.
func (s *static) probe(t *T) {
	if s.noRead = !t.has(protocol.CanServeRead); !s.noRead {
		n := int(min(s.Length, wire.MaxMTU+1))
		a, served := s.tries(t, Read(0, s.Region, n), protocol.CanServeRead)
		// If the whole region fits one packet, the least MTU that holds it serves as well as the true one.
		if s.noRead = !served; served && s.MTU == 0 {
			s.MTU = min(max(MTU, 1<<bits.Len(uint(max(len(a.Payload), 1)-1))), wire.MaxMTU)
		}
	}
	if s.Atomics = (s.Atomics || s.Reset != nil) && !slices.Contains(t.target.options.Without, protocol.CanServeAtomic); s.Atomics {
		const value = 0x0102030405060708
		t.target.info = s.Info()
		word := s.Region.Add(int(-s.Region.Addr & 7))
		s.must(t, Write(0, word, binary.BigEndian.AppendUint64(nil, value)), Ack(0))
		a, served := s.tries(t, FetchAdd(0, word, 0), protocol.CanServeAtomic)
		s.Atomics, s.bigEndian = served, a.AtomicAck == value
	}
	s.probed, t.target.info = true, s.Info()
}

// tries reports whether the QP serves a request, and gets the QP working again if it does not.
func (s *static) tries(t *T, request Packet, ability protocol.Ability) (Arrival, bool) {
	a, answered := s.ask(t, request, patienceShares)
	switch {
	case answered && a.Opcode != wire.RCAck:
		return a, true
	case answered && a.AETH.Syndrome.IsNak():
		t.Require(s.Reset != nil, "the QP answers %v with %v: connect it again, and add --without %s", request, a, ability)
		s.reset(t)
	}
	s.find(t, t.Data(8))
	return a, false
}

// fill gives the parts of the region that cases use new bytes.
func (s *static) fill(t *T) {
	mtu := t.target.pathMTU()
	copyOf := func(offset uint64, n int) *region {
		r := &region{t, 0, verbs.Remote{Addr: s.Region.Addr + offset, Key: s.Region.Key}, t.Data(n), make([]bool, n)}
		s.write(t, r.remote, r.want)
		return r
	}
	if s.Length <= uint64((headMTUs+tailMTUs)*mtu) {
		s.copies = []*region{copyOf(0, int(s.Length))}
	} else {
		s.copies = []*region{copyOf(0, headMTUs*mtu), copyOf(s.Length-uint64(tailMTUs*mtu), tailMTUs*mtu)}
	}
}

func (s *static) write(t *T, to verbs.Remote, data []byte) {
	for chunk := range slices.Chunk(data, t.target.pathMTU()) {
		s.must(t, Write(0, to, chunk), Ack(0))
		to = to.Add(len(chunk))
	}
}

// store writes for the application, which is possible only before the case's first packet.
func (s *static) store(t *T, b Buffer, data []byte) {
	if t.injected {
		t.Skipf("%s", needsAgent)
	}
	s.write(t, b.Remote(), data)
	t.target.info = s.Info()
	for _, qp := range t.qps {
		qp.setup.RecvPSN, qp.msnBase = s.psn, s.msn
	}
}

// conclude checks the memory that the case has used, unless the QP is broken.
func (s *static) conclude(t *T) {
	if t.refused || !t.injected {
		return
	}
	head := s.copies[0]
	s.psn = s.psn.Add(t.qps[0].acked + 1)
	first := Buffer{head, 0, min(t.arena.from+guardLen, len(head.want))}
	if !s.noRead {
		for _, b := range append(s.ends, first) {
			s.verify(t, b)
		}
	}
	s.find(t, head.want[:8]) // also ends any gap that the case has left open
}

func (s *static) verify(t *T, b Buffer) {
	var got []byte
	for len(got) < b.Len() {
		n := min(b.Len()-len(got), t.target.pathMTU())
		answer := s.must(t, Read(0, b.Remote().Add(len(got)), n), Op(wire.RCReadResponseOnly, 0))
		t.Require(len(answer.Payload) == n, "expected %d bytes for a READ between the cases, saw %v", n, answer)
		got = append(got, answer.Payload...)
	}
	problem := b.compare(got)
	t.Require(problem == "", "%s", problem)
	b.define(got)
}
