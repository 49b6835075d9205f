// Package wake holds the ways in which one goroutine wakes others, where [sync.Cond] will not
// do because the waiter also selects on a context or a deadline.
package wake

import "context"

// A Signal wakes one waiter, now or at its next receive. The waiter passes the signal on
// if others may have cause to wake too.
type Signal chan struct{}

// NewSignal returns a signal that is not set.
func NewSignal() Signal { return make(Signal, 1) }

// Set never blocks. To set a signal twice is to set it once.
func (s Signal) Set() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A Broadcast wakes every waiter. Its owner's lock guards it, and the zero value is ready.
type Broadcast struct{ next chan struct{} }

// Next returns a channel that the next All closes.
func (b *Broadcast) Next() <-chan struct{} {
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// All wakes those who have called Next.
func (b *Broadcast) All() {
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// Await blocks until it can receive from done or the context ends. If both hold from the
// start, done wins, so that a replay gives the same result.
func Await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A Lock is a mutex that may be held across a wait. A goroutine that waits for a [sync.Mutex]
// keeps the clock of a synctest bubble from moving, and so the holder's wait from ending.
type Lock chan struct{}

// NewLock returns a lock that is free.
func NewLock() Lock { return make(Lock, 1) }

// Lock waits until the lock is free, and takes it.
func (l Lock) Lock() { l <- struct{}{} }

// Unlock frees the lock.
func (l Lock) Unlock() { <-l }
