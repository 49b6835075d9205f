package cm

import (
	"context"
	"fmt"
	"slices"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/verbs"
)

// Shared is one PD, one CQ and one SRQ for any number of connections, which
// name it in [Config.Shared]. Their receive buffers then cost the same however
// many they are, and one goroutine can serve them all. A message that nobody
// receives keeps a buffer from the others. UD connections receive datagrams
// up to the MTU whatever the message size, in as many buffers again if that is smaller.
type Shared struct {
	q       *queues
	regions regions // guarded by q.members
}

// NewShared makes queues for the MessageSize and Depth of a configuration, which may be nil.
func NewShared(device *verbs.Device, config *Config) (*Shared, error) {
	config, err := config.complete(device)
	var q *queues
	if err == nil {
		q, err = newQueues(device, config, true)
	}
	if err != nil {
		return nil, fmt.Errorf("make shared queues: %w", err)
	}
	return &Shared{q: q}, nil
}

// Register registers memory for all the connections, until the region or s is closed.
func (s *Shared) Register(buf []byte, access verbs.Access) (*verbs.MR, error) {
	s.q.members.Lock()
	defer s.q.members.Unlock()
	return s.regions.register(s.q.pd, buf, access)
}

// Recv returns the next message of any connection. It reports each
// connection's end once, with the error that [Conn.Recv] gives: the caller
// then closes that connection and goes on. With other errors, from is nil.
func (s *Shared) Recv(ctx context.Context) (from *Conn, data []byte, err error) {
	q := s.q
	var m message
	var found bool
	if err := q.await(ctx, func() bool {
		if m, found = q.take(func(c *Conn) bool { return c.published }); found {
			return true
		}
		i := slices.IndexFunc(q.finished, func(c *Conn) bool { return c.published })
		if i >= 0 {
			from = q.finished[i]
			q.finished = slices.Delete(q.finished, i, i+1)
		}
		return i >= 0
	}); err != nil {
		return nil, nil, err
	}
	if !found {
		return from, nil, from.whyOver()
	}
	data, err = q.open(m)
	return m.from, data, err
}

// Close fails with EBUSY while connections use the queues.
func (s *Shared) Close() error {
	s.q.members.Lock()
	defer s.q.members.Unlock()
	if s.q.count > 0 {
		return refusal.New(syscall.EBUSY, "close shared queues: %d connections still use them", s.q.count)
	}
	return firstFailure([]error{s.regions.close(), s.q.close()})
}
