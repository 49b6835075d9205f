package cm

import "github.com/softrdma/softrdma/verbs"

// slots are a run of receive buffers, each with room for a GRH and a message.
type slots struct {
	mr           *verbs.MR
	srq          *verbs.SRQ // nil if they belong to one QP
	first, count int
	size         int
}

// newSlots posts the slots to an SRQ of their own, if they are shared.
func newSlots(pd *verbs.PD, first, count, messageSize int, shared bool) (s *slots, err error) {
	s = &slots{first: first, count: count, size: verbs.GRHLen + messageSize}
	if s.mr, err = pd.Register(make([]byte, count*s.size), verbs.LocalWrite); err != nil {
		return nil, err
	}
	if shared {
		if s.srq, err = pd.CreateSRQ(verbs.SRQConfig{Depth: count, Spans: 1}); err == nil {
			err = s.post(s.srq)
		}
	}
	if err != nil {
		_ = s.close() // err says more
		return nil, err
	}
	return s, nil
}

func (s *slots) bytes(slot int) []byte { return s.mr.Bytes()[(slot-s.first)*s.size:][:s.size] }

func (s *slots) receive(slot int) verbs.RecvRequest {
	from := (slot - s.first) * s.size
	return verbs.Recv(s.mr.Slice(from, from+s.size)).WithID(uint64(slot))
}

type receiver interface {
	PostRecv(...verbs.RecvRequest) (int, error)
}

func (s *slots) post(to receiver) error {
	requests := make([]verbs.RecvRequest, s.count)
	for i := range requests {
		requests[i] = s.receive(s.first + i)
	}
	_, err := to.PostRecv(requests...)
	return err
}

// close takes nil too.
func (s *slots) close() error {
	if s == nil {
		return nil
	}
	var err error
	if s.srq != nil {
		err = s.srq.Close()
	}
	return firstFailure([]error{err, s.mr.Close()})
}
