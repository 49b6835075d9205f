package uverbs

import (
	"encoding/binary"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/engine/check"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// What the shim adds to a send ring under --check, in fields that only the kernel would use.
const (
	ringStampedAt   = 8 // the index up to which the slots have these:
	sendDigestAt    = 152
	sendSiteAt      = 160
	sendDigestedAt  = 164
	sendWritesAt    = 168
	sendThreadAt    = 172
	sendDelegatedAt = 180
)

// An inspector feeds the checker with what the processes of one page do. Without --check it is nil,
// and its methods do nothing. They need the device's lock.
type inspector struct {
	*check.Program
	page    *Page
	device  *Device
	shared  *shim.Checks
	marks   markCounts
	origins map[*Context]map[object]origin

	timer    *time.Timer
	timerDue time.Duration
}

func newInspector(p *Page) *inspector {
	d := p.device
	if d.checker == nil {
		return nil
	}
	in := &inspector{Program: d.checker.NewProgram(true), page: p, device: d, shared: &p.shared.Checks, marks: markCounts{}, timerDue: wire.Never}
	in.origins = map[*Context]map[object]origin{}
	in.WriteCount = &in.shared.Writes
	in.timer = time.AfterFunc(wire.Never, in.expire)
	return in
}

func (c *call) origin() check.Origin { return check.Origin{Process: c.owner, Stack: c.caller.Stack()} }

// asked notes a figure that some adapter would refuse.
func (in *inspector) asked(c *call, object string, f profile.Figure, value uint32) {
	if in != nil {
		in.device.checker.Asked(object, f, uint64(value), c.origin())
	}
}

// An object is one that has no state of its own in the checker. Its entry lasts until its handle is used again.
type object struct {
	kind   string
	handle uint32
}

type origin struct {
	check.Origin
	depth int // of an SRQ, as the program asked for it
}

// The kinds of object.
const aPD, aWindow, anAH, anSRQ = "a PD", "a window", "an address handle", "an SRQ"

func (in *inspector) created(c *call, kind string, handle uint32) {
	if in != nil {
		in.remember(c, object{kind, handle}, 0)
	}
}

func (in *inspector) remember(c *call, o object, depth uint32) {
	if in.origins[c.Context] == nil {
		in.origins[c.Context] = map[object]origin{}
	}
	in.origins[c.Context][o] = origin{c.origin(), int(depth)}
}

// ---- Queues ----

func (in *inspector) createdSRQ(c *call, handle uint32, a srqAttr) {
	if in != nil {
		in.remember(c, object{anSRQ, handle}, a.Size)
		in.asked(c, anSRQ, profile.SRQDepth, a.Size)
		in.asked(c, anSRQ, profile.SRQSpans, a.SGE)
	}
}

func (in *inspector) createdCQ(c *call, cq *cq, size uint32) {
	if in != nil {
		cq.checked = &check.CQ{Made: c.origin(), Size: int(size)}
		in.shared.ArmedAt[cq.handle%shim.Handles].Store(0)
		in.asked(c, "a CQ", profile.CQSize, size)
	}
}

func (in *inspector) resizedCQ(c *call, cq *cq, size uint32) {
	if in != nil {
		cq.checked.Size = int(size)
		in.asked(c, "a CQ", profile.CQSize, size)
	}
}

// departures returns the transport's OnDeparture for a QP.
func (in *inspector) departures(qp *qp) func(int, bool) {
	if in == nil {
		return nil
	}
	qp.checked = new(check.QP)
	return qp.checked.Departing
}

func (in *inspector) createdQP(c *call, qp *qp, a *qpInitAttr) {
	if in == nil {
		return
	}
	*qp.checked = check.QP{
		Made: c.origin(), SendCQ: qp.sendCQ.checked, RecvCQ: qp.recvCQ.checked, SignalAll: a.SignalAll,
		SendDepth: int(a.Caps.SendWR), SendSpans: int(a.Caps.SendSGE), MaxInline: int(a.Caps.Inline),
	}
	if a.HasSRQ {
		qp.checked.SRQ, qp.checked.SRQDepth = c.srqs.Get(a.SRQ).SRQ, in.origins[c.Context][object{anSRQ, a.SRQ}].depth
	} else {
		qp.checked.RecvDepth, qp.checked.RecvSpans = int(a.Caps.RecvWR), int(a.Caps.RecvSGE)
	}
	in.AddQP(qp.checked, qp.QP)
	in.shared.SendRings[qp.handle%shim.Handles].Store(0)
}

// changingQP comes before a call that may end a QP's requests. Without --check they would have left by now.
func (in *inspector) changingQP(qp *qp) {
	if in != nil && qp.checked.Release() {
		in.device.nic.SendNow()
	}
}

func (in *inspector) modifiedQP(c *call, qp *qp, attr *roce.QPAttr, mask roce.AttrMask) {
	if in != nil {
		qp.checked.Modified(attr, mask, c.caller.Stack())
	}
}

func (in *inspector) destroyedQP(qp *qp) {
	if in != nil {
		qp.checked.Remove()
	}
}

// closing comes before a context destroys what its program has left.
func (in *inspector) closing(x *Context) {
	if in == nil {
		return
	}
	checker := in.device.checker
	for qp := range x.page.qps.All() {
		if qp.context == x {
			checker.Leaked("a QP", qp.checked.Made)
		}
	}
	for cq := range x.page.cqs.All() {
		if cq.context == x {
			checker.Leaked("a CQ", cq.checked.Made)
		}
	}
	for r := range x.mrs.All() {
		checker.Leaked("a region", r.checked.Made)
		in.removeRegion(r)
	}
	for o, made := range in.origins[x] {
		if o.kind == aPD && x.pds.Get(o.handle) != nil || o.kind == aWindow && x.mws.Get(o.handle) != nil ||
			o.kind == anAH && x.ahs.Get(o.handle) != nil || o.kind == anSRQ && x.srqs.Get(o.handle) != nil {
			checker.Leaked(o.kind, made.Origin)
		}
	}
	delete(in.origins, x)
}

// ---- Posts ----

// findSendRing tells the shim where a QP's ring is. From then on, a request counts as posted only once the shim has stamped it.
func (x *Context) findSendRing(caller Caller, handle uint32) error {
	return x.locked(func() error {
		qp, err := x.findQP(handle)
		if err != nil || qp.checked == nil || qp.stamped != nil {
			return err
		}
		address := []byte{1, 7: 0}
		if offset, found := findRing(caller, qp.user, qp.sends.place); found && caller.CopyIn(qp.user+offset, address) == nil {
			qp.stamped = (*atomic.Uint32)(unsafe.Pointer(&qp.sends.memory[ringStampedAt]))
			qp.stamped.Store(qp.sends.next)
		}
		x.page.shared.Checks.SendRings[handle%shim.Handles].Store(binary.LittleEndian.Uint64(address))
		return nil
	})
}

// ready returns the number of send requests that may be read from the ring.
func (qp *qp) ready() uint32 {
	if qp.stamped == nil {
		return qp.sends.posted()
	}
	return (qp.stamped.Load() - qp.sends.next) & qp.sends.mask
}

// posted follows each request that the transport has taken. It is given nil for a broken one.
func (in *inspector) posted(qp *qp, r *roce.SendRequest, slot []byte) {
	if in == nil {
		return
	}
	var post check.Post
	if order := binary.NativeEndian; qp.stamped != nil {
		post = check.Post{
			Stack: in.stack(order.Uint32(slot[sendSiteAt:])), Thread: order.Uint32(slot[sendThreadAt:]), Writes: order.Uint32(slot[sendWritesAt:]),
			Delegated: order.Uint32(slot[sendDelegatedAt:]) != 0,
			Digest:    order.Uint64(slot[sendDigestAt:]), Digested: order.Uint32(slot[sendDigestedAt:]) != 0,
		}
		in.shared.Holding.Store(1)
	}
	qp.checked.Posted(r, post, in.device.nic.Now())
	in.setTimer()
}

func (in *inspector) stack(site uint32) *diag.Stack { return in.device.config.Stacks.Get(site) }

// stackAt returns the stack of a site that the shim has left in the page.
func (in *inspector) stackAt(site *atomic.Uint32) *diag.Stack {
	if in == nil {
		return nil
	}
	return in.stack(site.Load())
}
