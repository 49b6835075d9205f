package cm

import (
	"sync"

	"github.com/softrdma/softrdma/verbs"
)

// maxSpare is the most buffers that are kept for later calls.
const maxSpare = 64

// An operation is one place in a send queue, from before its post until both
// the device and the caller are done with it.
type operation struct {
	id     uint64
	conn   *Conn
	buffer *verbs.MR
	posted bool // the caller's, until it abandons the operation

	completion verbs.Completion
	done       bool
	abandoned  bool
}

// operations are the sends of a set of queues. But for lending, queues.mu guards them.
type operations struct {
	running map[uint64]*operation
	issued  uint64

	lending sync.RWMutex // keeps the queues from closing while a buffer is registered or released
	buffers map[*verbs.MR]struct{}
	spare   []*verbs.MR // of the message size
}

// newOperation needs mu.
func (q *queues) newOperation(c *Conn) *operation {
	o := &operation{id: q.firstSend() + q.issued, conn: c}
	q.issued++
	q.running[o.id] = o
	c.sending++
	return o
}

// retire frees an operation's place. It needs mu.
func (q *queues) retire(o *operation) {
	if q.running[o.id] != nil {
		delete(q.running, o.id)
		o.conn.sending--
	}
}

// lend gives an operation a registered buffer of at least n bytes.
func (q *queues) lend(o *operation, n int) error {
	q.lending.RLock()
	defer q.lending.RUnlock()
	q.mu.Lock()
	closed := q.closed
	if last := len(q.spare) - 1; last >= 0 && n <= q.messageSize {
		o.buffer, q.spare = q.spare[last], q.spare[:last]
	}
	q.mu.Unlock()
	switch {
	case closed:
		return verbs.ErrClosed
	case o.buffer != nil:
		return nil
	}
	mr, err := q.pd.Register(make([]byte, max(n, q.messageSize)), verbs.LocalWrite)
	if err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	o.buffer, q.buffers[mr] = mr, struct{}{}
	return nil
}

// abandon ends the caller's interest. If the device still has the buffer, its completion releases it.
func (q *queues) abandon(o *operation) {
	q.mu.Lock()
	if !o.posted {
		q.retire(o)
		q.wake()
	}
	o.abandoned = true
	idle := q.running[o.id] == nil
	q.mu.Unlock()
	if idle {
		q.release(o.buffer)
	}
}

// cancelOperations ends those of a connection whose QP has been destroyed.
func (q *queues) cancelOperations(c *Conn) {
	var idle []*verbs.MR
	q.update(func() {
		for _, o := range q.running {
			if o.conn != c {
				continue
			}
			if q.retire(o); o.abandoned {
				idle = append(idle, o.buffer)
			}
		}
	})
	for _, mr := range idle {
		q.release(mr)
	}
}

func (q *queues) release(mr *verbs.MR) {
	if mr == nil {
		return
	}
	q.lending.RLock()
	defer q.lending.RUnlock()
	q.mu.Lock()
	keep := !q.closed && len(mr.Bytes()) == q.messageSize && len(q.spare) < maxSpare
	if keep {
		q.spare = append(q.spare, mr)
	} else {
		delete(q.buffers, mr)
	}
	q.mu.Unlock()
	if !keep {
		_ = mr.Close() // fails only for a region with windows
	}
}
