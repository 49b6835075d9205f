package uverbs

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"runtime"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/check"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/roce"
)

const completionSize = 48

// compVectors differ in nothing, but programs spread their CQs over them. rxe has one for each processor.
var compVectors = uint32(max(8, runtime.NumCPU()))

// A cq is a completion queue.
type cq struct {
	subject
	handle   uint32
	size     uint32
	ring     ring
	channel  *devfile.Events // or nil
	users    int
	notified uint32 // events sent to the channel

	pushed position
	holds  holds
	purged []position // in order; some may have been polled since

	fresh, solicited bool // what has been pushed and not published
	overrun          bool
	timed            bool // its completions have timestamps

	vigil   vigil
	checked *check.CQ
}

func (x *Context) findCQ(handle uint32) (*cq, error) {
	if cq := x.page.cqs.Get(handle); cq != nil && cq.context == x {
		return cq, nil
	}
	return nil, missing("CQ", handle)
}

func (d *Device) checkCQSize(action string, size uint32) error {
	if size == 0 {
		return refusal.Invalid("%s: cqe is 0", action)
	}
	return devfile.Doing(action, d.profile.AtMost(profile.CQSize, "cqe", size))
}

// newCQRing returns the size that a CQ is granted, and a ring that can take in so many entries of an older one.
func (x *Context) newCQRing(asked, entries uint32) (size uint32, r ring, err error) {
	p := x.device.profile
	size = within(p, profile.CQSize, roundUp(asked))
	room := size
	if p.Has(profile.DestroyPurges) || p.Has(profile.ResetPurges) {
		room = 2*size + 1 // purged entries keep their slots until the program polls
	}
	r, err = x.arena.newRing(max(room, entries), completionSize)
	return size, r, err
}

func (c *call) createCQ(in *createCQ, out *createCQResponse) error {
	const action = "create CQ"
	a := in.Attr
	err := cmp.Or(c.device.checkCQSize(action, a.Size), devfile.Doing(action, refusal.InRange("comp_vector", int(int32(a.Vector)), 0, int(compVectors)-1)))
	if err != nil {
		return err
	}
	cq := &cq{subject: subject{context: c.Context, user: a.User}}
	if a.Channel >= 0 {
		var file devfile.ID
		err := c.unlocked(func() (err error) { file, err = c.caller.Lookup(a.Channel); return err })
		if cq.channel = c.channels[file]; err != nil || cq.channel == nil {
			return refusal.New(syscall.EBADF, "%s: descriptor %d is not a completion channel of this context", action, a.Channel)
		}
	}
	if err := room(c.device.profile, profile.CQs, "CQs", c.page, c.device.pages.All(), func(p *Page) int { return p.cqs.Len() }); err != nil {
		return devfile.Doing(action, err)
	}
	if cq.size, cq.ring, err = c.newCQRing(a.Size, 0); err != nil {
		return err
	}
	cq.handle, cq.vigil.process = c.page.cqs.Add(cq), c.caller.Process()
	c.page.inspector.createdCQ(c, cq, a.Size)
	c.page.shared.Armed[cq.handle%shim.Handles].Store(0)
	*out, c.driverOut = createCQResponse{cq.handle, cq.size}, devfile.Encode(cq.ring.place)
	return nil
}

func (c *call) createCQEx(in *createCQEx, out *extended[createCQResponse]) error {
	if in.Mask != 0 || in.Flags != 0 {
		return refusal.New(syscall.EOPNOTSUPP, "create CQ: the device has no timestamps and cannot ignore overruns (flags %#x)", in.Flags)
	}
	*out = extend(c, createCQResponse{})
	return c.createCQ(&createCQ{Attr: in.Attr}, &out.Base)
}

// resizeCQ runs while the provider holds the CQ's lock, so nobody consumes meanwhile.
func (c *call) resizeCQ(in *handleQuery, out *resizeCQResponse) error {
	cq, err := c.findCQ(in.Handle)
	if err = cmp.Or(err, c.device.checkCQSize("resize CQ", in.Value)); err != nil {
		return err
	}
	held := cq.ring.unread()
	if live := cq.live(); live > in.Value {
		return refusal.Invalid("resize CQ: it holds %d completions, which is more than %d", live, in.Value)
	}
	size, resized, err := c.newCQRing(in.Value, held)
	if err != nil {
		return err
	}
	resized.copyFrom(&cq.ring, cq.ring.next-held, held)
	c.arena.release(&cq.ring)
	cq.size, cq.ring = size, resized
	out.Size, c.driverOut = size, devfile.Encode(resized.place)
	c.page.inspector.resizedCQ(c, cq, in.Value)
	return nil
}

func (c *call) destroyCQ(in *handleQuery, out *destroyCQResponse) error {
	cq, err := c.findCQ(in.Handle)
	if err != nil {
		return err
	}
	if cq.users > 0 {
		return refusal.New(syscall.EBUSY, "destroy CQ: %d work queues still use it: destroy their QPs first", cq.users)
	}
	*out = destroyCQResponse{cq.withdraw(cq.channel, cq.notified), cq.retire()}
	c.awaitCQAcks(cq, out)
	cq.destroy()
	return nil
}

func (cq *cq) destroy() {
	cq.fresh = false
	cq.context.page.cqs.Remove(cq.handle)
	cq.context.arena.release(&cq.ring)
}

// notifyCQ arms a CQ on which the shim has no hook yet.
func (c *call) notifyCQ(in *notifyCQ, _ *none) error {
	cq, err := c.findCQ(in.Handle)
	if err != nil {
		return err
	}
	how := uint32(shim.ArmedAll)
	if in.SolicitedOnly != 0 {
		how = shim.ArmedSolicited
	}
	c.page.shared.Armed[cq.handle%shim.Handles].Or(how)
	return nil
}

// Push implements [roce.CompletionSink].
func (cq *cq) Push(c *roce.Completion) bool {
	if !cq.overrun && (cq.ring.unread() == cq.ring.capacity() || cq.live() >= cq.size) {
		cq.overrun = true
		cq.context.explain(fmt.Sprintf("a CQ of %d entries overran: poll it sooner or make it larger", cq.size))
		cq.raise(roce.EventCQError)
	}
	if cq.overrun {
		return false
	}
	slot := cq.ring.advance()
	cq.pushed++
	putCompletion((*[completionSize]byte)(slot), c)
	cq.watch(c)
	if cq.timed {
		putTimestamps(slot[completionSize:])
	}
	cq.fresh, cq.solicited = true, cq.solicited || c.Solicited
	return true
}

// Publish implements [roce.CompletionSink].
func (cq *cq) Publish() { cq.publish(true) }

// publish wakes tired pollers only if urgent. The program arms and then polls, and this publishes and
// then looks at the arming, so one of the two sees the other.
func (cq *cq) publish(urgent bool) {
	if !cq.fresh {
		return
	}
	page, wanted := cq.context.page, uint32(shim.ArmedAll)
	if cq.solicited {
		wanted |= shim.ArmedSolicited
	}
	cq.fresh, cq.solicited = false, false
	cq.ring.producer.Store(cq.ring.next)
	if armed := &page.shared.Armed[cq.handle%shim.Handles]; armed.Load()&wanted != 0 {
		armed.Store(0)
		var event [8]byte
		binary.NativeEndian.PutUint64(event[:], cq.user)
		if cq.context.send(cq.channel, event[:]) {
			cq.notified++
		}
	}
	page.progress(urgent)
}

// putCompletion writes a struct ibv_wc.
func putCompletion(wc *[completionSize]byte, c *roce.Completion) {
	const flagGRH, flagImm, flagInvalidated = 1, 2, 8
	order := binary.NativeEndian
	*wc = [completionSize]byte{46: devicePort}
	order.PutUint64(wc[0:], c.ID)
	order.PutUint32(wc[8:], uint32(c.Status))
	order.PutUint32(wc[12:], uint32(c.Op))
	order.PutUint32(wc[20:], c.Len)
	order.PutUint32(wc[28:], c.QPN)
	var flags uint32
	switch {
	case c.HasImm:
		flags = flagImm
		binary.BigEndian.PutUint32(wc[24:], c.Imm)
	case c.HasInvalidated:
		flags = flagInvalidated
		order.PutUint32(wc[24:], c.Invalidated)
	}
	if c.HasGRH {
		flags |= flagGRH
		order.PutUint32(wc[32:], c.SrcQPN)
		// The service level gives the packet's type, as on ConnectX. UCX reads the GRH by it.
		wc[44] = 2
		if c.IPv6 {
			wc[44] = 1
		}
	}
	order.PutUint32(wc[36:], flags)
}
