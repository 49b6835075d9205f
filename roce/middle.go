package roce

import (
	"encoding/binary"

	"github.com/softrdma/softrdma/wire"
)

// The middle packets of a message differ only in their PSN, AckReq and payload. So one is built and
// checked like any packet, and those that follow in the same turn are copies of its headers. Its key
// was checked for the whole message, and nothing can withdraw a key during a turn.

// sendMiddles follows a packet from inside a request with as many more as the turn and the windows allow.
func (r *requester) sendMiddles(w *wqe, start batchSize) {
	qp := r.qp
	if w.op.answered || w.inline() || len(w.Spans) != 1 {
		return
	}
	reliable, cost := qp.config.Transport == wire.RC, qp.attr.MTU+wire.PacketCost
	most := int(w.end - 1 - r.next)
	if reliable {
		most = min(most, r.spareRoom()/cost)
	}
	count := qp.emitMiddles(r.next-1, most, start)
	upTo := r.next + seqNum(count)
	if reliable && count > 0 {
		r.noteSent(r.next, count*cost)
		interval := qp.device.model.AckInterval
		for back := int(upTo-w.first) % interval; back < count; back += interval {
			qp.device.batch.askForAck(&qp.ip, back)
		}
	}
	if r.next < r.high {
		qp.count(Retransmitted, int(min(upTo, r.high)-r.next))
	}
	r.next, r.high, r.unseen = upTo, max(r.high, upTo), max(r.unseen, upTo)
}

// emitMiddles adds packets like the batch's newest, which is numbered seq and has its payload from one
// extent. Each has the next PSN, no AckReq, and the next bytes. It returns how many, up to most, fit the turn.
func (qp *QP) emitMiddles(seq seqNum, most int, start batchSize) (count int) {
	b, mtu := &qp.device.batch, qp.attr.MTU
	count = min(most, turnPackets-(len(b.packets)-start.packets), (turnBytes-(b.bytes-start.bytes)+mtu-1)/mtu)
	if count <= 0 || qp.paced() {
		return 0
	}
	model, fault, read := b.packets[len(b.packets)-1], b.faults[len(b.faults)-1], len(b.reads.segments)-1
	bthAt, size := qp.ip.IPLen(), len(model)
	payloadAt := bthAt + wire.BTHLen
	b.reserve(count * size)
	for i := 1; i <= count; i++ {
		at := len(b.buffer)
		b.buffer = b.buffer[:at+size]
		packet := b.buffer[at : at+size : at+size]
		copy(packet, model[:bthAt+psnWordAt])
		binary.BigEndian.PutUint32(packet[bthAt+psnWordAt:], uint32(psnOf(seq+seqNum(i))))
		binary.BigEndian.PutUint32(packet[size-wire.ICRCLen:], 0)
		b.packets, b.faults = append(b.packets, packet), append(b.faults, fault)
		b.reads.addLater(read, i, packet[payloadAt:][:mtu])
	}
	b.bytes += count * mtu
	qp.count(PacketsSent, count)
	qp.count(BytesSent, count*mtu)
	return count
}

// addLater stages data for the packet that comes so many after the packet of an earlier segment.
func (t *transfer) addLater(segment, packets int, data []byte) {
	t.segments = append(t.segments, Segment{t.segments[segment].Addr + uint64(packets*len(data)), data})
	t.memories = append(t.memories, t.memories[segment])
	t.origins = append(t.origins, t.origins[segment])
	o := &t.origins[len(t.origins)-1]
	o.seq += seqNum(packets)
	o.packet += packets
}
