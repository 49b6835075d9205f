package fabric

import (
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
)

// maxOther is how many packets may wait for a host's kernel. No reader of those pauses a sender.
const maxOther = 1024

// An inbox holds the packets of one class that have arrived at a port.
type inbox struct {
	packets ring.Ring[*event]
	bytes   int
	lent    []*event // what the latest Receive returned
}

func (p *Port) arrive(e *event) {
	in := &p.inboxes[e.class]
	full := in.packets.Len() >= maxBacklog && !p.s.config.Lossless || e.class == Other && in.packets.Len() >= maxOther
	if p.closed || full {
		p.stats.Dropped++
	}
	if p.closed || full || p.down || p.detached && e.class == RoCE {
		p.s.pool.put(e)
		return
	}
	p.stats.Delivered++
	*in.packets.Push() = e
	in.bytes += len(e.data)
	p.notify(Notice(e.class))
}

// Arrived returns how many packets of a class wait to be received.
func (p *Port) Arrived(class Class) int { return p.inboxes[class].packets.Len() }

// Receive points packets at those of a class that have arrived, and returns their number.
// They are valid until the next Receive of that class.
func (p *Port) Receive(now time.Duration, class Class, packets [][]byte) int {
	in := &p.inboxes[class]
	for _, e := range in.lent {
		p.s.pool.put(e)
	}
	in.lent = in.lent[:0]
	for i := range min(len(packets), in.packets.Len()) {
		e := in.packets.Take()
		in.bytes -= len(e.data)
		in.lent, packets[i] = append(in.lent, e), e.data
	}
	if len(in.lent) > 0 {
		p.reconsider(now)
	}
	return len(in.lent)
}
