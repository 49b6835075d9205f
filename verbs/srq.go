package verbs

import (
	"cmp"

	"github.com/softrdma/softrdma/internal/backend"
)

// SRQConfig describes a shared receive queue.
type SRQConfig struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	Depth int // receives; the default is 128
	Spans int // in one receive; the default is 4
}

// An SRQ is a shared receive queue, from which many QPs take their receives.
// Each completes on the receive CQ of the QP that took it.
type SRQ struct {
	device  *Device
	backend backend.SRQ
}

// CreateSRQ makes a shared receive queue, for regions of this PD.
func (pd *PD) CreateSRQ(config SRQConfig) (*SRQ, error) {
	b, err := pd.backend.CreateSRQ(cmp.Or(config.Depth, defaultDepth), cmp.Or(config.Spans, defaultSpans))
	if err != nil {
		return nil, err
	}
	return remember(pd.device, pd.device.srqs, b, &SRQ{pd.device, b}), nil
}

// PostRecv queues receives as [QP.PostRecv] does.
func (s *SRQ) PostRecv(requests ...RecvRequest) (int, error) { return postRecv(s.backend, requests) }

// SetLimit asks for one [EventSRQLimit] when a message leaves fewer than limit receives.
func (s *SRQ) SetLimit(limit int) error { return s.backend.SetLimit(limit) }

// Limit returns the limit, which is 0 again after its event.
func (s *SRQ) Limit() (int, error) { return s.backend.Limit() }

// Close fails with EBUSY while a QP uses the queue.
func (s *SRQ) Close() error { return forget(s.device, s.device.srqs, s.backend) }
