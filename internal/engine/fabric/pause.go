package fabric

import "time"

// In a lossless switch, a packet that finds its queue full is held at the port that it came
// from, and so is everything behind it, wherever that is going. The port is then paused. A queue
// takes one packet from each of its paused senders in turn.
//
// A port that holds packets is in the waiting line of exactly one queue, that of its first
// packet. A queue with a line either has its admission scheduled or waits for a Receive.

const (
	// A sender is blocked while its cable is booked further ahead than this, or has so many packets
	// on their way. A driver in wall time can be a millisecond late without leaving the cable idle.
	sendAhead   = 2 * time.Millisecond
	softBacklog = 4096
)

// Blocked reports whether the port's owner should offer nothing now, because the port is paused
// or its cable is busy. If so, [Resumed] follows. Packets that are offered anyway wait their turn.
func (p *Port) Blocked(now time.Duration) bool {
	if p.closed {
		return false
	}
	busy := p.upIdle-now > sendAhead
	if busy {
		p.s.schedule(&p.resumption, p.upIdle-sendAhead/2)
	}
	blocked := busy || p.held.Len() > 0 || p.backlog >= softBacklog
	p.toldBlocked = p.toldBlocked || blocked
	return blocked
}

// ClearAt returns when a long backlog will have arrived, or 0 if the port has none.
func (p *Port) ClearAt() time.Duration {
	if p.backlog < softBacklog {
		return 0
	}
	return Later(p.upIdle, p.s.config.Latency)
}

func (p *Port) resume() {
	if p.toldBlocked && !p.Blocked(p.s.now) {
		p.toldBlocked = false
		p.notify(Resumed)
	}
}

func (s *Switch) mustWait(e *event) bool {
	return s.config.Lossless && s.obstacle(e) == "" && (e.to.waiting.Len() > 0 || !e.to.hasRoom(e))
}

func (p *Port) hold(e *event) {
	if *p.held.Push() = e; p.held.Len() == 1 {
		p.pausedAt = p.s.now
		p.stats.Pauses++
		e.to.await(p)
	}
}

// await puts a paused sender at the end of the port's line.
func (p *Port) await(sender *Port) {
	*p.waiting.Push() = sender
	p.planAdmission()
}

// planAdmission works out when the queue will have room for the first in line.
func (p *Port) planAdmission() {
	if p.waiting.Len() == 0 {
		return
	}
	s, e := p.s, *(*p.waiting.Front()).held.Front()
	switch spare := s.config.Queue - len(e.data) - p.inboxes[RoCE].bytes; {
	case s.obstacle(e) != "" || p.hasRoom(e):
		s.schedule(&p.admission, s.now)
	case spare >= 0:
		s.schedule(&p.admission, max(p.downIdle-time.Duration(float64(spare)*8e9/float64(max(p.rate, 1))), s.now+1))
	}
}

// admit lets paused senders go on while the queue has room.
func (p *Port) admit() {
	s := p.s
	for p.waiting.Len() > 0 {
		if e := *(*p.waiting.Front()).held.Front(); s.obstacle(e) == "" && !p.hasRoom(e) {
			break
		}
		sender := p.waiting.Take()
		s.enqueue(sender.held.Take())
		sender.release()
	}
	p.planAdmission()
}

// release passes on what the port holds, until a packet must wait again.
func (p *Port) release() {
	for p.held.Len() > 0 {
		if e := *p.held.Front(); p.s.mustWait(e) {
			e.to.await(p)
			return
		}
		p.s.enqueue(p.held.Take())
	}
	p.stats.Paused += p.s.now - p.pausedAt
	p.resume()
}
