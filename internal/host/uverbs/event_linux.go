package uverbs

import (
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
)

// completionEventSize is that of the CQ's address, which is all that such an event holds.
const completionEventSize = 8

// createChannel has no limit of its own: as on Linux, descriptors run out.
func (c *call) createChannel(_ *uint64, _ *handleOnly) error {
	channel, theirs, err := devfile.NewEvents(completionEventSize)
	if err != nil {
		return devfile.Doing("create completion channel", err)
	}
	x := c.Context
	x.channels[channel.ID], c.descriptor = channel, theirs
	go func() {
		channel.Wait()
		x.device.nic.Lock()
		defer x.device.nic.Unlock()
		delete(x.channels, channel.ID)
		channel.Close()
	}()
	return nil
}

// A subject is an object that has events. Its destruction tells the library how many of them the
// program has read, and the library waits until as many are acknowledged.
type subject struct {
	context *Context
	user    uint64 // the program's name for it
	raised  uint32
}

func (s *subject) raise(e roce.EventKind) {
	if s.context.send(s.context.events, devfile.Encode(asyncEvent{Element: s.user, Kind: uint32(e)})) {
		s.raised++
	}
}

// retire withdraws the events that are unread, and returns the number of the others.
func (s *subject) retire() uint32 { return s.withdraw(s.context.events, s.raised) }

func (s *subject) withdraw(from *devfile.Events, sent uint32) (read uint32) {
	if sent == 0 {
		return 0
	}
	return sent - uint32(from.Withdraw(s.user))
}

func (x *Context) send(to *devfile.Events, event []byte) bool {
	if to == nil {
		return false
	}
	sent := to.Send(event)
	if !sent {
		x.explain("an event is lost, because too many are waiting to be read")
	}
	return sent
}
