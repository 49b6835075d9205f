package roce

import (
	"slices"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// Bounds on the work of one step. A full batch takes no further turn, but cuts
// none short, since the QP would then wait a whole round for the rest.
const (
	batchPackets = 256
	batchBytes   = 256 << 10 // of payload
	batchTurns   = 1024
	turnPackets  = 128
	turnBytes    = 64 << 10
)

// A turnEnd says why a role stopped sending.
type turnEnd uint8

const (
	turnIdle    turnEnd = iota // it must wait for something that will schedule it again
	turnUsed                   // it has more, and goes to the back of the line
	turnHeld                   // it waits until its peer's window has room
	turnStarved                // it keeps its place until the budget has room
)

// A batch holds the packets of one Transmit. Their payloads are read last, all at once.
type batch struct {
	packets [][]byte
	faults  []*memoryFault // of the role that made each packet
	buffer  []byte
	bytes   int
	reads   transfer
}

// A batchSize is how much a batch holds.
type batchSize struct{ packets, bytes int }

func (b *batch) size() batchSize { return batchSize{len(b.packets), b.bytes} }
func (b *batch) full() bool      { return len(b.packets) >= batchPackets || b.bytes >= batchBytes }

func (b *batch) turnIsOver(start batchSize) bool {
	return len(b.packets)-start.packets >= turnPackets || b.bytes-start.bytes >= turnBytes
}

// Transmit expires timers and returns a bounded batch of IP packets, which are
// valid until the next call. They still need [wire.Seal]. Packets for the
// device's own addresses are among them, and the caller brings those back.
func (d *Device) Transmit(now time.Duration) [][]byte {
	d.now = now
	b := &d.batch
	b.packets, b.faults, b.buffer, b.bytes = b.packets[:0], b.faults[:0], b.buffer[:0], 0
	d.expireTimers()
	d.startProbes()
	d.catchUp()
	for d.looseAcks.Len() > 0 && !b.full() {
		b.add(d.looseAcks.Front(), 0, nil)
		d.looseAcks.Pop()
		d.counters.values[PacketsSent]++
	}
	for range batchTurns {
		if b.full() {
			break
		}
		// A short ACK after a request can share its datagram on a UDP link, but not before it.
		if requested, responded := d.serveRequester(), d.serveResponder(); !requested && !responded {
			break
		}
	}
	b.gather()
	b.packets = slices.DeleteFunc(b.packets, d.exceedsLink)
	d.Commit()
	return b.packets
}

// exceedsLink reports whether a packet is too long to leave, as those of a lenient QP can be.
func (d *Device) exceedsLink(packet []byte) bool {
	return len(packet) > d.config.Link.MTU && !d.Owns(wire.Destination(packet))
}

func (d *Device) serveResponder() bool {
	if d.responders.Len() == 0 {
		return false
	}
	qp := d.responders.Take()
	qp.responder.transmit()
	qp.responding = false
	qp.scheduleResponder()
	qp.setTimer()
	return true
}

// schedule puts the QP in line for whatever it can do now, and sets its timer.
func (qp *QP) schedule() {
	if r := &qp.requester; qp.waitsAt == nil && r.hasWork() && !qp.paused(asRequester) {
		r.peer.enqueue(qp)
	}
	qp.scheduleResponder()
	qp.setTimer()
}

func (qp *QP) scheduleResponder() {
	if !qp.responding && qp.responder.hasWork() {
		qp.responding = true
		*qp.device.responders.Push() = qp
	}
}

func (qp *QP) setTimer() {
	qp.wakeAt(min(qp.requester.deadline, qp.pauseEnds()))
}

// newPacket prepares the device's scratch packet for the QP's peer.
func (qp *QP) newPacket(code wire.Opcode, seq seqNum) *wire.Packet {
	p := &qp.device.out
	p.IP = qp.ip
	p.BTH = wire.BTH{Opcode: code, MigReq: true, PKey: wire.DefaultPKey, DestQP: qp.attr.DestQPN, PSN: psnOf(seq)}
	return p
}

// emit adds a packet to the batch, and returns the room for its payload of n bytes.
func (qp *QP) emit(p *wire.Packet, n int, fault *memoryFault) []byte {
	qp.count(PacketsSent, 1)
	qp.count(BytesSent, n)
	qp.pace(p, n)
	return qp.device.batch.add(p, n, fault)
}

func (b *batch) reserve(need int) {
	if cap(b.buffer)-len(b.buffer) < need {
		b.buffer = make([]byte, 0, 2*cap(b.buffer)+need) // earlier packets stay in the old one
	}
}

func (b *batch) add(p *wire.Packet, n int, fault *memoryFault) (payload []byte) {
	b.reserve(n + 2*wire.MaxOverhead)
	start := len(b.buffer)
	b.buffer, payload = p.Reserve(b.buffer, n)
	b.packets, b.faults = append(b.packets, b.buffer[start:len(b.buffer):len(b.buffer)]), append(b.faults, fault)
	b.bytes += n
	return payload
}

// The last word of the BTH holds AckReq and the PSN.
const psnWordAt, ackReqBit = 8, 0x80

// askForAck sets AckReq in the packet that is so many before the newest.
func (b *batch) askForAck(ip *wire.IP, back int) {
	b.packets[len(b.packets)-1-back][ip.IPLen()+psnWordAt] |= ackReqBit
}

// gather reads the payloads. Where that fails, it withdraws the packet and all later ones of its role.
func (b *batch) gather() {
	b.reads.run(Memory.Read)
	kept := b.packets[:0]
	for i, f := range b.faults {
		if f == nil || !f.hit || i < f.at.packet {
			kept = append(kept, b.packets[i])
		}
	}
	b.packets = kept
}
