package conformance

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// maxPackets bounds what a case keeps of a device that never stops sending.
const maxPackets = 1 << 14

// A recorded packet is kept for the capture. Its direction is as the device sees it.
type recorded struct {
	at     time.Duration
	dir    wire.Direction
	packet []byte
}

// An Arrival is a packet that the device sent.
type Arrival struct {
	wire.Packet
	Seq  int           // its PSN, counted from zero
	Time time.Duration // when the peer read it, by [T.Now]

	flaw string // what no packet may have
}

// The columns of a ladder's lines.
const (
	toDevice   = "peer --> device"
	fromDevice = "peer <-- device"
	atAgent    = "         device"
)

func (t *T) note(column, format string, args ...any) {
	ms := float64(t.Now()) / float64(time.Millisecond)
	t.ladder = append(t.ladder, fmt.Sprintf("%9.3f ms  %s  %s", ms, column, fmt.Sprintf(format, args...)))
}

// transmit sends packets in one batch.
func (t *T) transmit(packets ...[]byte) {
	for _, b := range packets {
		t.packets = append(t.packets, recorded{t.target.now(), wire.Inbound, slices.Clone(b)})
	}
	if err := t.target.link.Send(packets); err != nil {
		t.sendErr = err
	}
}

// read waits for packets for at most d of the link's time, and reports whether any came.
func (t *T) read(d time.Duration) bool {
	link := t.target.link
	if err := t.ctx.Err(); err != nil {
		t.abort(err)
	}
	link.Wait(min(d, time.Second))
	var batch [64][]byte
	n, err := link.Receive(batch[:])
	if err != nil {
		t.abort(fmt.Errorf("the peer's link broke: %w", err))
	}
	for _, b := range batch[:n] {
		t.unread = append(t.unread, slices.Clone(b))
	}
	t.Require(len(t.unread) < maxPackets, "the case has had more than %d packets", maxPackets)
	if !t.target.hasClock() { // else their time is known only when the agent has answered
		t.deliver()
	}
	return n > 0
}

// deliver hands the packets that have been read to their QPs.
func (t *T) deliver() {
	packets := t.unread
	t.unread = nil
	for _, b := range packets {
		t.receive(b)
	}
}

func (t *T) receive(b []byte) {
	t.heard = true
	intact := wire.Verify(b) || t.Link().HidesID && wire.RecoverID(b)
	t.Require(len(t.packets) < maxPackets, "the case has had more than %d packets", maxPackets)
	t.packets = append(t.packets, recorded{t.target.now(), wire.Outbound, b})
	a := Arrival{Time: t.Now()}
	switch err := a.Decode(b); {
	case err != nil:
		a.flaw = err.Error()
	case !intact:
		a.flaw = "its ICRC is wrong"
	case a.Version != 0:
		a.flaw = "its transport version is not 0"
	case a.PKey|0x8000 != wire.DefaultPKey:
		a.flaw = "its P_Key is not the default partition's"
	}
	if a.DestQP == wire.ManagementQPN {
		t.receiveManagement(a)
		return
	}
	// What is for no QP of this case is left over from an earlier one.
	for _, qp := range t.qps {
		if a.DestQP == qp.setup.DestQPN || a.DestQP == wire.MulticastQPN && qp.transport == wire.UD {
			qp.arrive(a)
			return
		}
	}
}

// describe is [wire.Packet.String] with a PSN that counts from zero.
func describe(p *wire.Packet, seq int) string {
	_, rest, _ := strings.Cut(p.String(), " psn="+p.PSN.String())
	return fmt.Sprintf("%v psn=%d%s", p.Opcode, seq, rest)
}

// String describes the packet in one line.
func (a Arrival) String() string {
	if a.flaw != "" {
		return describe(&a.Packet, a.Seq) + ", but " + a.flaw
	}
	return describe(&a.Packet, a.Seq)
}
