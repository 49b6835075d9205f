package supervisor

import "github.com/softrdma/softrdma/internal/host/uverbs"

// unplugOnRemoval unplugs a device when its network interface is deleted, as rxe does.
func (s *supervisor) unplugOnRemoval(d *device, verbs *uverbs.Device) {
	if !verbs.NIC().AwaitRemoval() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.finished && d.current() == verbs {
		d.unplug()
	}
}
