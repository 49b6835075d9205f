package roce

import (
	"time"

	"github.com/softrdma/softrdma/wire"
)

// wakeAt makes sure that the QP is looked at no later than the given time. Its timer may stay
// earlier than the QP needs, so that an ACK, which only postpones the deadline, costs no heap work.
func (qp *QP) wakeAt(at time.Duration) {
	if at == wire.Never {
		qp.device.timers.Stop(&qp.timer)
	} else {
		qp.device.timers.Schedule(&qp.timer, qp, at)
	}
}

func (d *Device) expireTimers() {
	for d.timers.Next() <= d.now {
		qp := d.timers.Pop()
		if qp.requester.deadline <= d.now {
			qp.requester.expire()
		}
		qp.schedule()
	}
}
