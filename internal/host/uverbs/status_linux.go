package uverbs

import "github.com/softrdma/softrdma/internal/host/status"

// CQs describes the device's completion queues. It needs the lock.
func (d *Device) CQs() []status.CQ {
	cqs := []status.CQ{}
	for page := range d.pages.All() {
		for cq := range page.cqs.All() {
			cqs = append(cqs, status.CQ{
				Owner: cq.context.owner, Size: cq.ring.capacity(), Unread: cq.ring.unread(), WorkQueues: cq.users,
				Events: cq.notified, Overrun: cq.overrun,
			})
		}
	}
	return cqs
}
