package udp

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

const (
	// backlogBytes holds the largest window, with its headers.
	backlogBytes = 1280 << 10
	// backlogRetry is the time between attempts. Polling for room would not
	// do: a full queue on the interface refuses packets and never signals.
	backlogRetry = 100 * time.Microsecond
	// backlogPatience is how long the kernel may take nothing before the backlog is dropped.
	backlogPatience = 250 * time.Millisecond
)

var errCongested = refusal.New(unix.ENOBUFS,
	"this host's send queue stays full, so packets were dropped: send less at once, or raise net.core.wmem_max and the interface's txqueuelen")

// A backlog holds copies of the packets that the kernel had no room for, in order.
type backlog struct {
	packets [][]byte
	spare   [][]byte // buffers to use again
	cost    int      // of packets, counted as a window is
	retry   time.Duration
	giveUp  time.Duration
}

func (d *sockets) postpone(packets [][]byte) {
	b := &d.backlog
	if len(b.packets) == 0 {
		now := d.poller.Now()
		b.retry, b.giveUp = now+backlogRetry, now+backlogPatience
	}
	for _, packet := range packets {
		if b.cost >= backlogBytes {
			d.report(packet, errCongested)
			return
		}
		var buffer []byte
		if last := len(b.spare) - 1; last >= 0 {
			buffer, b.spare = b.spare[last], b.spare[:last]
		}
		b.packets = append(b.packets, append(buffer[:0], packet...))
		b.cost += len(packet) + wire.PacketCost
	}
}

func (d *sockets) retryBacklog() {
	b, now := &d.backlog, d.poller.Now()
	if now < b.retry {
		return
	}
	n := d.transmit(b.packets)
	if n == 0 && now >= b.giveUp {
		d.report(b.packets[0], errCongested)
		n = len(b.packets)
	}
	if n > 0 {
		b.giveUp = now + backlogPatience
	}
	b.retry = now + backlogRetry
	for _, packet := range b.packets[:n] {
		b.cost -= len(packet) + wire.PacketCost
	}
	b.spare = append(b.spare, b.packets[:n]...)
	b.packets = append(b.packets[:0], b.packets[n:]...)
}
