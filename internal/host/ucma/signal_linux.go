package ucma

import (
	"slices"
	"time"
)

// On Linux, a thread takes an event in one step. Here it first reads the descriptor's one byte, and
// then asks for the event. If the event were withdrawn in between, a thread that poll has told of
// the event would block for good. So the channel keeps track of who has the byte.

const (
	// readerPatience is how long a thread that has read the byte may take to ask. After that, the
	// thread is taken to have died.
	readerPatience = time.Second
	// pollerGrace is how long a thread may take from the event to reading the byte.
	pollerGrace = 5 * time.Millisecond
)

// A token is the state of a channel's byte.
type token struct {
	offered  time.Time // when it was written; zero once it is back
	missed   time.Time // when it was first found to have been read
	unheeded bool      // the last grace was wasted, and no event has been taken since
}

func (t *token) out() bool { return !t.offered.IsZero() }

// held reports whether a thread has read the byte and has yet to ask for its event.
func (ch *Channel) held() bool {
	t := &ch.token
	if !t.out() || ch.pipe.Unread() > 0 {
		return false
	}
	if t.missed.IsZero() {
		t.missed = time.Now()
		time.AfterFunc(2*readerPatience, func() {
			ch.s.lock()
			defer ch.s.unlock()
			ch.signal()
		})
	} else if time.Since(t.missed) > readerPatience {
		*t = token{}
	}
	return t.out()
}

// takeBack makes the descriptor unreadable, and reports whether the byte was still there.
func (ch *Channel) takeBack() bool {
	if ch.token.out() && ch.pipe.Withdraw(1, func([]byte) bool { return true }) == 0 && ch.pipe.Unread() == 0 {
		return false
	}
	ch.token = token{unheeded: ch.token.unheeded}
	return true
}

// signal makes the descriptor readable if and only if an event is queued that no thread is about to take.
func (ch *Channel) signal() {
	if len(ch.events) == 0 {
		ch.takeBack()
	} else if !ch.held() && !ch.token.out() {
		ch.pipe.Send([]byte{0})
		ch.token.offered = time.Now()
	}
}

// returned notes that a thread has asked for an event, and so has given the byte back.
func (ch *Channel) returned() {
	if ch.pipe.Unread() == 0 {
		ch.token = token{}
	}
}

// letReaderFinish comes before the withdrawal of the doomed events. If they are all that the channel
// has, it waits for a thread that is about to take the first.
func (c *call) letReaderFinish(ch *Channel, doomed func(*event) bool) {
	const pause = 100 * time.Microsecond
	t := &ch.token
	for len(ch.events) > 0 && !slices.ContainsFunc(ch.events, func(e *event) bool { return !doomed(e) }) {
		fresh := t.out() && !t.unheeded && time.Since(t.offered) < pollerGrace
		if !fresh && !ch.held() && ch.takeBack() {
			t.unheeded = true // so that a program that reads no events waits only once
			return
		}
		c.unlocked(func() { time.Sleep(pause) })
	}
}
