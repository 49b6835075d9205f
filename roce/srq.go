package roce

import (
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// An SRQ lets many QPs take their receives from one source.
type SRQ struct {
	pd      *PD
	source  RecvSource
	onLimit func()
	limit   int
	users   int
	closed  bool
}

// CreateSRQ returns a shared receive queue, whose receives are checked against
// this PD. It calls onLimit, unless that is nil, for [EventSRQLimit].
func (pd *PD) CreateSRQ(source RecvSource, onLimit func()) *SRQ {
	pd.users++
	return &SRQ{pd: pd, source: source, onLimit: onLimit}
}

// SetLimit asks for one event when a message leaves fewer than limit receives. 0 asks for none.
func (s *SRQ) SetLimit(limit int) { s.limit = limit }

// Limit returns the limit, which is 0 again after its event.
func (s *SRQ) Limit() int { return s.limit }

func (s *SRQ) checkLimit() {
	if s.limit > 0 && s.source.Len() < s.limit {
		s.limit = 0
		if s.onLimit != nil {
			s.onLimit()
		}
	}
}

// Close fails with EBUSY while QPs use the queue.
func (s *SRQ) Close() error {
	if s.users > 0 {
		return refusal.New(syscall.EBUSY, "close SRQ: %d QPs still use it", s.users)
	}
	if !s.closed {
		s.closed = true
		s.pd.users--
	}
	return nil
}
