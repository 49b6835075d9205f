package stream

import (
	"context"
	"errors"
	"syscall"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/verbs"
)

// flow is the state of both directions. Positions count bytes from the start of the stream.
type flow struct {
	// acked ≤ posted ≤ written. What lies from acked to written is in the out ring.
	written, posted, acked uint64
	room                   int // in the peer's ring, beyond written
	inFlight               int // WRITEs in the send queue
	ending                 bool
	endPosted, endAcked    bool

	// granted ≤ read ≤ arrived. The peer may fill the in ring up to a window past granted.
	arrived, read, granted uint64
	peerEnded              bool
}

// writable returns how many bytes both rings have room for.
func (c *Conn) writable() int { return min(c.room, len(c.out.Bytes())-int(c.written-c.acked)) }

// transmit posts what is due, as far as the send queue has room. It needs mu.
func (c *Conn) transmit() {
	for c.inFlight < sendDepth && c.broken == nil {
		var data verbs.Span
		var n notice
		at := int(c.posted % uint64(c.peer.Window))
		switch free := int(c.read - c.granted); {
		case free >= len(c.in.Bytes())/4 && !c.peerEnded:
			n, c.granted = noticeRoom|notice(free), c.read
		case c.posted < c.written:
			from, to := c.out.run(c.posted, min(int(c.written-c.posted), int(c.peer.Window)-at))
			data, n = c.out.Slice(from, to), noticeData|notice(to-from)
			c.posted += uint64(to - from)
		case c.ending && !c.endPosted:
			n, c.endPosted = noticeEnd, true
		default:
			return
		}
		c.post(data, at, n)
	}
}

// probe hands back no room, for the sake of the acknowledgement. It needs mu.
func (c *Conn) probe() {
	if c.inFlight == 0 {
		c.post(verbs.Span{}, 0, noticeRoom)
	}
}

func (c *Conn) post(data verbs.Span, at int, n notice) {
	c.inFlight++
	if _, err := c.qp.PostSend(verbs.Write(data, c.peer.Ring.Add(at)).WithImm(uint32(n)).WithID(uint64(n))); err != nil {
		c.fail(err)
	}
}

// pump takes completions until the QP fails or is closed. It keeps receives
// posted, so a disconnection always shows as one that is flushed.
func (c *Conn) pump() {
	defer close(c.stopped)
	var done [64]verbs.Completion
	for {
		n, err := c.cq.Wait(context.Background(), done[:])
		c.mu.Lock()
		if err == nil {
			err = c.takeAll(done[:n])
		}
		if err != nil {
			c.fail(err)
		}
		c.transmit()
		c.changed.All()
		c.mu.Unlock()
		if err != nil {
			_ = c.link.Close() // so that the peer does not wait for ever
			return
		}
	}
}

func (c *Conn) takeAll(done []verbs.Completion) error {
	used := 0
	for _, d := range done {
		switch {
		case d.Status != verbs.Success:
			return d.Err()
		case d.Op == verbs.OpWrite:
			c.takeAck(notice(d.ID))
		case d.Op != verbs.OpRecvWrite || !c.takeNotice(notice(d.Imm)):
			return errViolation
		default:
			used++
		}
	}
	if used == 0 {
		return nil
	}
	_, err := c.qp.PostRecv(emptyReceives[:used]...)
	return err
}

func (c *Conn) takeAck(n notice) {
	c.inFlight--
	switch n.kind() {
	case noticeData:
		c.acked += uint64(n.count())
	case noticeEnd:
		c.endAcked = true
	}
}

// takeNotice reports whether the peer had the right to send the notice.
func (c *Conn) takeNotice(n notice) bool {
	switch n.kind() {
	case noticeData:
		if c.peerEnded || c.arrived+uint64(n.count()) > c.granted+uint64(len(c.in.Bytes())) {
			return false
		}
		c.arrived += uint64(n.count())
	case noticeRoom:
		if c.room+n.count() > int(c.peer.Window) {
			return false
		}
		c.room += n.count()
	case noticeEnd:
		c.peerEnded = true
	default:
		return false
	}
	return true
}

func (c *Conn) fail(err error) {
	if errors.Is(err, verbs.Flushed) {
		err = syscall.ECONNRESET
	}
	if errors.Is(err, backend.ErrKilled) { // a crashed host reads no more
		c.read, c.peerEnded = c.arrived, false
	}
	if c.broken == nil {
		c.broken = err
	}
	c.changed.All()
}
