// Package poll is how a link on raw descriptors sleeps, is woken and is closed.
// It exists on Linux only, and imports nothing else of this module.
//
// Go's own poller rounds short waits up to a millisecond and hands each packet
// from one thread to another, so the links do without it. What they lose by
// that, and get back here, is a Close that is safe while a descriptor is in use.
package poll
