package demo

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// maxLines is how many events of an act are told one by one.
const maxLines = 6

// A narrator watches the client's packets and notes each loss and each step of recovery.
type narrator struct {
	next wire.Recorder // may be nil

	mu sync.Mutex
	chapter
}

// A chapter is what is known about one act. It counts packets from 0.
type chapter struct {
	begun    bool
	first    wire.PSN
	sent     int       // the number of the latest request packet
	sentAt   time.Time // when that went
	awaited  int       // the READ response that should come next
	asked    bool      // something has shown a loss since the last retry
	lines    []string
	packets  int
	lost     int
	retries  int
	timeouts int
}

func (n *narrator) Flush() {
	if n.next != nil {
		n.next.Flush()
	}
}

func (n *narrator) Record(when time.Time, dir wire.Direction, packet []byte, note string) {
	if n.next != nil {
		n.next.Record(when, dir, packet, note)
	}
	var p wire.Packet
	if p.Decode(packet) != nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.begun {
		if dir == wire.Inbound {
			return
		}
		n.chapter = chapter{begun: true, first: p.PSN, sent: -1}
	}
	n.packets++
	number := p.PSN.Sub(n.first)
	if dir == wire.Outbound {
		n.request(when, &p, number)
	}
	if action, ok := strings.CutPrefix(note, "fault: "); ok {
		action, _, _ = strings.Cut(action, " ")
		if action == "drop" {
			n.lost++
			n.say("lost", "packet %d, %v", number, p.Opcode)
			return
		}
		n.say(action, "packet %d, %v", number, p.Opcode)
	}
	if dir == wire.Inbound {
		n.response(&p, number)
	}
}

func (c *chapter) say(word, format string, args ...any) {
	c.lines = append(c.lines, fmt.Sprintf("  %-7s %s", word, fmt.Sprintf(format, args...)))
}

func (c *chapter) request(when time.Time, p *wire.Packet, number int) {
	read := p.Opcode == wire.RCReadRequest
	if number <= c.sent || read && number > 0 {
		if c.retries++; !c.asked {
			c.timeouts++
			c.say("timeout", "no answer for %v", when.Sub(c.sentAt).Round(time.Millisecond))
		}
		if c.asked = false; read {
			c.say("again", "the client asks for the last %d bytes, from packet %d", p.RETH.Length, number)
		} else {
			c.say("again", "the client goes back to packet %d", number)
		}
	}
	c.sent, c.sentAt = number, when
}

func (c *chapter) response(p *wire.Packet, number int) {
	switch read := p.Opcode.Has(wire.IsRead); {
	case read && number == c.awaited:
		c.awaited++
	case read && number > c.awaited && !c.asked && c.sent < c.awaited:
		c.asked = true
		c.say("gap", "response %d comes in place of %d", number, c.awaited)
	case p.Opcode == wire.RCAck && p.AETH.Syndrome == wire.NakSequence:
		c.asked = true
		c.say("NAK", "the server has seen a gap and asks for packet %d", number)
	}
}

// tell prints the act that has just ended, and starts the next.
func (n *narrator) tell(out io.Writer, summarize bool) {
	n.mu.Lock()
	c := n.chapter
	n.chapter = chapter{}
	n.mu.Unlock()
	if summarize || len(c.lines) > maxLines {
		c.lines = nil
		c.say("lost", "%d of %d packets", c.lost, c.packets)
		c.say("again", "the client went back %d times, %d of them after a timeout", c.retries, c.timeouts)
	}
	for _, line := range c.lines {
		fmt.Fprintln(out, line)
	}
}
