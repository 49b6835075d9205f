package uverbs

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/roce"
)

// This file answers for what happens between the program and the rxe provider, which Linux never sees.

// Notify takes the [shim.Note] at addr.
func (x *Context) Notify(caller Caller, addr uint64) error {
	note, err := devfile.Load[shim.Note](caller, addr)
	if err != nil {
		return err
	}
	switch note.Kind {
	case shim.SendRefused, shim.BatchRefused:
		return x.explainSend(caller, note)
	case shim.RecvRefused, shim.SRQRefused:
		return x.explainReceive(caller, note)
	case shim.Reclaim:
		return x.reclaim(note.Handle)
	case shim.FindRing:
		return x.findSendRing(caller, note.Handle)
	case shim.Timestamps:
		if err := x.device.profile.Need(profile.Timestamps, "completion timestamps"); err != nil {
			return devfile.Doing("create CQ", err)
		}
		if err := x.startTimestamps(caller, note); err != nil {
			return err
		}
		return caller.CopyOut(addr, devfile.Encode(note))
	}
	return syscall.ENOSYS
}

// listedRequest is the start of a struct ibv_recv_wr or ibv_send_wr.
type listedRequest struct {
	ID, Next, Spans uint64
	SpanCount       int32
}

// listedSend is the start of a struct ibv_send_wr.
type listedSend struct {
	listedRequest
	Op, Flags, Imm uint32
	RemoteAddr     uint64
}

// length adds up a request's SGEs. It gives 0 for a list that is too long or out of reach.
func (r *listedRequest) length(caller Caller) (total uint64) {
	if r.SpanCount <= 0 || r.SpanCount > roce.MaxSpans {
		return 0
	}
	data := make([]byte, r.SpanCount*spanSize)
	if caller.CopyIn(r.Spans, data) != nil {
		return 0
	}
	for _, span := range appendSpans(nil, data, uint32(r.SpanCount)) {
		total += uint64(span.Length)
	}
	return total
}

// explainSend returns the reason why the provider refused a send request.
func (x *Context) explainSend(caller Caller, note *shim.Note) error {
	r, length := new(listedSend), uint64(0)
	if loaded, err := devfile.Load[listedSend](caller, note.Address); err == nil {
		r, length = loaded, loaded.length(caller)
	}
	return x.locked(func() error {
		qp, err := x.findQP(note.Handle)
		if err != nil {
			return err
		}
		errno, caps, op := syscall.Errno(note.Value), qp.caps, roce.RequestOp(min(r.Op, 0xff))
		atomic := op == roce.RequestCompareSwap || op == roce.RequestFetchAdd
		why := "the provider refused it"
		switch {
		case errno != syscall.EINVAL && qp.toldFull:
			return errno // some programs find the end of the queue in this way
		case note.Kind == shim.BatchRefused:
			qp.toldFull = true
			return refusal.New(errno, "ibv_wr_complete on QP %#06x: the batch does not fit its send queue of %d, or a request has more than %d SGEs or %d inline bytes",
				qp.Number(), caps.SendWR, caps.SendSGE, caps.Inline)
		case errno == syscall.ENOMEM:
			qp.toldFull = true
			why = fmt.Sprintf("its send queue of %d is full: a place is free only after a completion (on an adapter, once that is polled), so signal some requests and poll for them", caps.SendWR)
		case uint32(r.SpanCount) > caps.SendSGE:
			why = fmt.Sprintf("the request has %d SGEs, but the QP was made for at most %d", r.SpanCount, caps.SendSGE)
		case atomic && r.RemoteAddr%8 != 0:
			why = fmt.Sprintf("its remote address %#x is not a multiple of 8", r.RemoteAddr)
		case atomic && length < 8:
			why = fmt.Sprintf("its result needs 8 bytes, and it has %d", length)
		case op == roce.RequestBind:
			why = "a bind needs an RC or UC QP, takes no SGEs and no immediate data, and cannot make a window of type 1 zero-based"
		case r.Flags&uint32(roce.Inline) != 0:
			why = fmt.Sprintf("%d bytes are inline, but the QP was made for at most %d", length, caps.Inline)
		}
		return refusal.New(errno, "post %v to QP %#06x: %s", op, qp.Number(), why)
	})
}

// explainReceive returns the reason why the provider refused a receive.
func (x *Context) explainReceive(caller Caller, note *shim.Note) error {
	r, err := devfile.Load[listedRequest](caller, note.Address)
	if err != nil {
		r = new(listedRequest)
	}
	errno := syscall.Errno(note.Value)
	return x.locked(func() error {
		if note.Kind == shim.SRQRefused {
			s, err := find(&x.srqs, "SRQ", note.Handle)
			if err != nil {
				return err
			}
			return s.queue.explainRefusal("an SRQ", errno, r)
		}
		qp, err := x.findQP(note.Handle)
		switch {
		case err != nil:
			return err
		case qp.receives.slots == nil:
			return refusal.New(errno, "post receive to QP %#06x: it takes its receives from an SRQ: post there", qp.Number())
		case qp.State() == roce.StateReset:
			return refusal.New(errno, "post receive to QP %#06x: it is in RESET: move it to INIT first", qp.Number())
		}
		return qp.receives.explainRefusal(fmt.Sprintf("QP %#06x", qp.Number()), errno, r)
	})
}

func (q *receiveQueue) explainRefusal(owner string, errno syscall.Errno, r *listedRequest) error {
	why := "the provider refused it"
	switch {
	case errno == syscall.ENOMEM && q.toldFull:
		return errno
	case errno == syscall.ENOMEM:
		q.toldFull = true
		why = fmt.Sprintf("its receive queue of %d is full", q.capacity())
	case uint32(r.SpanCount) > q.maxSpans:
		why = fmt.Sprintf("the receive has %d SGEs, but its queue was made for at most %d", r.SpanCount, q.maxSpans)
	}
	return refusal.New(errno, "post receive to %s: %s", owner, why)
}

// findRing returns where, in the provider's private object, the address of a ring is kept. In every
// version the address follows the ring's place.
func findRing(caller Caller, object uint64, p place) (offset uint64, found bool) {
	const longest, word = 1024, 8
	want, data := devfile.Encode(p), make([]byte, longest)
	for len(data) > 0 && caller.CopyIn(object, data) != nil { // the object may end its mapping
		data = data[:len(data)-8*word]
	}
	at := bytes.Index(data, want)
	return uint64(at + len(want)), at >= 0
}

// The device's clock is CLOCK_MONOTONIC, so it ticks once a nanosecond.
const clockKHz = 1e6

func (x *Context) startTimestamps(caller Caller, note *shim.Note) error {
	var object uint64
	var ring place
	err := x.locked(func() error {
		cq, err := x.findCQ(note.Handle)
		if err == nil {
			cq.timed, object, ring = true, cq.user, cq.ring.place
			x.page.beyondRxe = true
		}
		return err
	})
	if err != nil {
		return err
	}
	var found bool
	if note.Value, found = findRing(caller, object, ring); !found {
		return refusal.New(syscall.EOPNOTSUPP, "create CQ: this version of the rxe provider cannot be given timestamps")
	}
	return nil
}

// putTimestamps fills the spare end of a CQ's slot with the device's clock and the time of day.
func putTimestamps(spare []byte) {
	for i, clock := range []int32{unix.CLOCK_MONOTONIC, unix.CLOCK_REALTIME} {
		var now unix.Timespec
		_ = unix.ClockGettime(clock, &now) // both clocks exist
		binary.NativeEndian.PutUint64(spare[8*i:], uint64(now.Nano()))
	}
}
