package uverbs

import (
	"cmp"
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/check"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

var transports = map[uint8]wire.Transport{2: wire.RC, 3: wire.UC, 4: wire.UD}

// A qp is a queue pair with its rings.
type qp struct {
	*roce.QP
	subject
	handle         uint32
	pd             *roce.PD
	caps           qpCaps
	signalAll      bool
	path           qpPath // as the program gave it
	migration      uint8  // which means nothing on RoCE, but is kept
	sendCQ, recvCQ *cq
	sends          ring
	epoch, holds   int          // see hold
	freed          uint32       // the oldest send slot that no completion has covered
	receives       receiveQueue // unless it has an SRQ
	srq            *srq
	groups         []netip.Addr
	toldFull       bool // the user has heard that the send queue was full

	checked *check.QP
	stamped *atomic.Uint32 // see ringStampedAt
}

func (x *Context) findQP(handle uint32) (*qp, error) {
	if qp := x.page.qps.Get(handle); qp != nil && qp.context == x {
		return qp, nil
	}
	return nil, missing("QP", handle)
}

// grant returns what a QP gets when it asks for caps. It is never more than the program could ask for.
func (x *Context) grant(caps qpCaps, transport wire.Transport, hasSRQ bool) (qpCaps, error) {
	p := x.device.profile
	if hasSRQ {
		caps.RecvWR, caps.RecvSGE = 0, 0
	}
	inline := profile.Inline
	if transport == wire.UD && p.Get(profile.DatagramInline) < p.Get(inline) {
		inline = profile.DatagramInline
	}
	// No query gives the inline limit, so libraries search for it with tiny QPs. A profile explains the first try.
	if uint64(caps.Inline) > p.Get(inline) && caps.SendWR == 1 {
		if p.Name() == "" || x.toldOfInline {
			return caps, syscall.EINVAL
		}
		x.toldOfInline = true
	}
	err := cmp.Or(
		p.AtMost(profile.QueueDepth, "max_send_wr", caps.SendWR),
		p.AtMost(profile.QueueDepth, "max_recv_wr", caps.RecvWR),
		p.AtMost(profile.Spans, "max_send_sge", caps.SendSGE),
		p.AtMost(profile.Spans, "max_recv_sge", caps.RecvSGE),
		p.AtMost(inline, "max_inline_data", caps.Inline),
	)
	if caps.SendWR = max(caps.SendWR, 1); !p.Has(profile.SlotsWaitForPoll) {
		caps.SendWR = within(p, profile.QueueDepth, roundUp(caps.SendWR))
	}
	// SGEs and inline data share their room, so asking for either grants the other too.
	caps.SendSGE = within(p, profile.Spans, max(caps.SendSGE, caps.Inline/spanSize, 1))
	caps.Inline = within(p, inline, max(caps.Inline, caps.SendSGE*spanSize))
	if !hasSRQ {
		caps.RecvWR, caps.RecvSGE = within(p, profile.QueueDepth, roundUp(caps.RecvWR)), max(caps.RecvSGE, 1)
	}
	return caps, devfile.Doing("create QP", err)
}

// within lowers a value to a limit.
func within(p *profile.Profile, limit profile.Figure, value uint32) uint32 {
	return uint32(min(uint64(value), p.Get(limit)))
}

func (c *call) createQP(in *createQP, out *createQPResponse) error {
	a := &in.Attr
	transport, known := transports[a.Type]
	if !known {
		return refuseType(a.Type)
	}
	qp := &qp{subject: subject{context: c.Context, user: a.User}, signalAll: a.SignalAll}
	var errs [5]error
	qp.caps, errs[4] = c.grant(a.Caps, transport, a.HasSRQ)
	qp.pd, errs[1] = find(&c.pds, "PD", a.PD)
	qp.sendCQ, errs[2] = c.findCQ(a.SendCQ)
	qp.recvCQ, errs[3] = c.findCQ(a.RecvCQ)
	if a.HasSRQ {
		qp.srq, errs[0] = find(&c.srqs, "SRQ", a.SRQ)
	}
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	if err := qp.open(transport); err != nil {
		qp.releaseRings()
		return err
	}
	qp.handle = c.page.qps.Add(qp)
	qp.sendCQ.users++
	qp.recvCQ.users++
	c.page.inspector.createdQP(c, qp, a)
	qp.showState()
	*out = createQPResponse{Handle: qp.handle, QPN: qp.Number(), Caps: qp.caps}
	c.driverOut = devfile.Encode([2]place{qp.receives.place, qp.sends.place})
	c.watch = []uint64{qp.sendCQ.user, qp.recvCQ.user} // the provider has finished making them by now
	return nil
}

// refuseType tells the types that Linux knows from those that it does not.
func refuseType(t uint8) error {
	const rawPacket, xrcSend, xrcRecv, driver = 8, 9, 10, 0xff
	errno := syscall.EINVAL
	if t == rawPacket || t == xrcSend || t == xrcRecv || t == driver {
		errno = syscall.EOPNOTSUPP
	}
	return refusal.New(errno, "create QP: the device has RC, UC and UD, and not type %d", t)
}

func (qp *qp) open(transport wire.Transport) (err error) {
	x, caps := qp.context, qp.caps
	config := roce.QPConfig{
		Transport: transport, SendDepth: int(roundUp(caps.SendWR)), SendSpans: int(caps.SendSGE), MaxInline: int(caps.Inline),
		SignalAll: qp.signalAll, SendSink: (*sendSink)(qp), RecvSink: qp.recvCQ,
		OnEvent: qp.raise, Explain: x.explain,
	}
	extras := inside.Of(&config)
	extras.Lenient, extras.OnFailure, extras.OnDeparture = true, qp.failing, x.page.inspector.departures(qp)
	// The rings are made in the order in which the provider maps them: see arena.
	if qp.srq != nil {
		config.SRQ = qp.srq.SRQ
	} else {
		config.Receives = &qp.receives
		if qp.receives, err = x.newReceiveQueue(caps.RecvWR, caps.RecvSGE); err != nil {
			return err
		}
	}
	if qp.sends, err = x.arena.newRing(caps.SendWR, sendDataAt+max(caps.Inline, caps.SendSGE*spanSize)); err != nil {
		return err
	}
	qp.showRoom(0)
	qp.QP, err = qp.pd.CreateQP(config)
	return err
}

func (qp *qp) releaseRings() {
	qp.context.arena.release(&qp.sends)
	qp.context.arena.release(&qp.receives.ring)
}

// showState tells the shim which of the QP's doorbells it may ring without a call.
func (qp *qp) showState() {
	page := qp.context.page.shared
	page.Sending.Set(qp.handle, qp.State() >= roce.StateRTS)
	page.Flushing.Set(qp.handle, qp.State() == roce.StateError)
}

// failing comes before the flush, so that a receive that is posted too late for it rings the doorbell.
func (qp *qp) failing() { qp.context.page.shared.Flushing.Set(qp.handle, true) }

func (c *call) createQPEx(in *createQPEx, out *extended[createQPResponse]) error {
	if in.Mask != 0 || in.Flags != 0 {
		return refusal.New(syscall.EOPNOTSUPP, "create QP: the device has no RSS and none of the create flags %#x", in.Flags)
	}
	*out = extend(c, createQPResponse{})
	return c.createQP(&createQP{Attr: in.Attr}, &out.Base)
}

func (c *call) destroyQP(in *handleQuery, out *eventCount) error {
	qp, err := c.findQP(in.Handle)
	if err == nil {
		c.page.inspector.changingQP(qp)
		err = qp.destroy()
	}
	if err == nil {
		out.Events = qp.retire()
		c.awaitAcks(&qp.subject, "a QP", out.Events)
	}
	return err
}

func (qp *qp) destroy() error {
	if err := qp.Close(); err != nil {
		return err
	}
	qp.leaveCQs(qp.context.device.profile.Has(profile.DestroyPurges))
	qp.sendCQ.users--
	qp.recvCQ.users--
	qp.context.page.inspector.destroyedQP(qp)
	qp.showState()
	qp.context.page.qps.Remove(qp.handle)
	qp.releaseRings()
	return nil
}
