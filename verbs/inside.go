package verbs

import (
	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/roce"
)

// What the rest of this module may ask of a device, a CQ and a QP, through package inside.

type (
	deviceDoor = inside.Door[deviceInside]
	cqDoor     = inside.Door[cqInside]
	qpDoor     = inside.Door[qpInside]

	deviceInside struct{ device *Device }
	cqInside     struct{ cq *CQ }
	qpInside     struct{ qp *QP }
)

func (i deviceInside) Backend() backend.Device { return i.device.backend }

// Idle and Linger are those of [backend.Pacer]. On a system device they do nothing.

func (i deviceInside) Idle() {
	if pacer := i.device.pacer; pacer != nil {
		pacer.Idle()
	}
}

func (i deviceInside) Linger(finish func()) bool {
	return i.device.pacer != nil && i.device.pacer.Linger(finish)
}

// PollEvent is [Device.NextEvent] without the wait.
func (i deviceInside) PollEvent() (Event, bool, error) {
	for {
		e, found, err := i.device.backend.PollEvent()
		if !found {
			return Event{}, false, err
		}
		if event, open := i.device.translate(e); open {
			return event, true, nil
		}
	}
}

// WithLocalKey returns a span's bytes under another local key, which no correct program would use.
func (deviceInside) WithLocalKey(s Span, key uint32) Span {
	alias := *s.mr
	alias.lkey, s.mr = key, &alias
	return s
}

// Poll is [CQ.Poll] for a caller that does not spin.
func (i cqInside) Poll(done []Completion) (int, error) { return i.cq.poll(done) }

// PollEvent is [CQ.WaitEvent] without the wait.
func (i cqInside) PollEvent() (bool, error) { return i.cq.backend.PollEvent() }

func (i qpInside) Backend() backend.QP { return i.qp.backend }

// Tuning returns the timers, counts and depths that the options mean.
func (i qpInside) Tuning(options *ConnectOptions) (roce.QPAttr, error) {
	a, err := i.qp.connectAttr(Endpoint{}, options)
	return a.engine(), err
}
