package uverbs

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
)

// The layout of struct rxe_recv_wqe.
const (
	recvSpansAt = 28
	recvDataAt  = 40
)

// A receiveQueue is the ring of a QP's receives or an SRQ's.
type receiveQueue struct {
	ring
	maxSpans uint32
	toldFull bool // the user has heard that it was full
}

func (x *Context) newReceiveQueue(size, spans uint32) (receiveQueue, error) {
	r, err := x.arena.newRing(size, recvDataAt+spans*spanSize)
	return receiveQueue{ring: r, maxSpans: spans}, err
}

// Len implements [roce.RecvSource].
func (q *receiveQueue) Len() int { return int(q.posted()) }

// Take implements [roce.RecvSource].
func (q *receiveQueue) Take(r *roce.RecvRequest) bool {
	if q.posted() == 0 {
		return false
	}
	slot := q.advance()
	*r = roce.RecvRequest{ID: binary.NativeEndian.Uint64(slot), Spans: r.Spans[:0]}
	if n := binary.NativeEndian.Uint32(slot[recvSpansAt:]); n <= q.maxSpans {
		r.Spans = appendSpans(r.Spans, slot[recvDataAt:], n)
	} else {
		r.Broken = fmt.Sprintf("a receive has %d SGEs, but its queue was made for at most %d", n, q.maxSpans)
	}
	q.consumer.Store(q.next)
	return true
}

// An srq is a shared receive queue.
type srq struct {
	*roce.SRQ
	subject
	pd    *roce.PD
	queue receiveQueue
}

func (d *Device) checkSRQ(action string, a srqAttr) error {
	if a.Size == 0 {
		return refusal.Invalid("%s: max_wr is 0", action)
	}
	return devfile.Doing(action, cmp.Or(d.profile.AtMost(profile.SRQDepth, "max_wr", a.Size), d.profile.AtMost(profile.SRQSpans, "max_sge", a.SGE)))
}

// createSRQ ignores the limit, as the manual says: only modifySRQ arms it.
func (c *call) createSRQ(in *createSRQ, out *createSRQResponse) error {
	pd, err := find(&c.pds, "PD", in.PD)
	room := c.room(profile.SRQs, "SRQs", func(x *Context) int { return x.srqs.Len() })
	if err = cmp.Or(err, devfile.Doing("create SRQ", room), c.device.checkSRQ("create SRQ", in.Attr)); err != nil {
		return err
	}
	s := &srq{subject: subject{context: c.Context, user: in.User}, pd: pd}
	if s.queue, err = c.newReceiveQueue(in.Attr.Size, max(in.Attr.SGE, 1)); err != nil {
		return err
	}
	s.SRQ = pd.CreateSRQ(&s.queue, func() { s.raise(roce.EventSRQLimit) })
	*out = createSRQResponse{Handle: c.srqs.Add(s), Size: s.size(), SGE: s.queue.maxSpans}
	c.page.inspector.createdSRQ(c, out.Handle, in.Attr)
	c.driverOut = append(devfile.Encode(s.queue.place), devfile.Encode(uint64(out.Handle))...)
	return nil
}

func (c *call) createSRQEx(in *createSRQEx, out *createSRQResponse) error {
	if in.Type != 0 {
		return refusal.New(syscall.EOPNOTSUPP, "create SRQ: the device has no XRC and no tag matching")
	}
	return c.createSRQ(&createSRQ{User: in.User, PD: in.PD, Attr: in.Attr}, out)
}

func (c *call) modifySRQ(in *modifySRQ, _ *none) error {
	const action, changeSize, changeLimit = "modify SRQ", 1, 2
	s, err := find(&c.srqs, "SRQ", in.Handle)
	if err != nil {
		return err
	}
	size, limit := s.queue.capacity(), uint32(s.Limit())
	if in.Mask&changeSize != 0 {
		if p := c.device.profile; !p.Has(profile.SRQResize) {
			return refusal.Invalid("%s: %v cannot resize an SRQ", action, p)
		}
		size = in.Size
	}
	if in.Mask&changeLimit != 0 {
		limit = in.Limit
	}
	if limit > max(size, s.queue.capacity()) || limit > size && in.Mask&changeLimit == 0 {
		return refusal.Invalid("%s: srq_limit is %d, which is more than its max_wr of %d", action, limit, size)
	}
	if in.Mask&changeSize != 0 {
		if err := cmp.Or(c.device.checkSRQ(action, srqAttr{Size: size}), s.checkHolds(size)); err != nil {
			return err
		}
		if err := c.resizeSRQ(s, size); err != nil {
			return err
		}
	}
	s.SetLimit(int(limit))
	return nil
}

func (s *srq) size() uint32 {
	return within(s.context.device.profile, profile.SRQDepth, s.queue.capacity())
}

func (s *srq) checkHolds(size uint32) error {
	if held := s.queue.posted(); held > roundUp(size) {
		return refusal.Invalid("modify SRQ: it holds %d receives, which is more than %d", held, size)
	}
	return nil
}

// resizeSRQ answers at an address that the driver's part of the command gives.
func (c *call) resizeSRQ(s *srq, size uint32) error {
	at, _, err := devfile.Decode[uint64](c.driverIn)
	if err != nil {
		return err
	}
	resized, err := c.newReceiveQueue(size, s.queue.maxSpans)
	if err != nil {
		return err
	}
	resized.copyFrom(&s.queue.ring, s.queue.next, min(s.queue.posted(), resized.capacity()))
	resized.next = 0
	c.arena.release(&s.queue.ring)
	s.queue = resized
	c.driverOut = devfile.Encode(resized.place)
	c.driverResponse = buffer{*at, len(c.driverOut)}
	return nil
}

func (c *call) querySRQ(in *handleQuery, out *querySRQResponse) error {
	s, err := find(&c.srqs, "SRQ", in.Handle)
	if err == nil {
		out.Attr = srqAttr{s.size(), s.queue.maxSpans, uint32(s.Limit())}
	}
	return err
}

func (c *call) destroySRQ(in *handleQuery, out *eventCount) error {
	return remove(&c.srqs, "SRQ", in.Handle, func(s *srq) error {
		if err := s.Close(); err != nil {
			return err
		}
		out.Events = s.retire()
		c.awaitAcks(&s.subject, "an SRQ", out.Events)
		c.arena.release(&s.queue.ring)
		return nil
	})
}
