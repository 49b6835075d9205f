package sim

import (
	"io"
	"slices"

	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/tool/sim/model"
	"github.com/softrdma/softrdma/verbs"
)

// queueSize is that of every CQ and receive queue, which never fill up.
const queueSize = 1 << 14

// A host is a device with the objects that its QPs share.
type host struct {
	link   *meter
	device *verbs.Device
	pd     *verbs.PD
	cq     *verbs.CQ
	srq    *verbs.SRQ
	shared model.Queue
	ends   map[uint32]*end // by QP number
	owned  []io.Closer     // oldest first
	closed bool
	failed bool

	holdsBack bool // it has had a rule that delays packets
}

func (r *run) newHost() *host {
	h := &host{link: &meter{Link: must(r.network.Link()), run: r}, shared: model.Queue{Shared: true}, ends: make(map[uint32]*end)}
	h.device = must(verbs.Open(h.link, &verbs.Options{Recorder: watcher{run: r, atDevice: true}}))
	h.pd = own(h, must(h.device.AllocPD()))
	h.cq = own(h, must(h.device.CreateCQ(queueSize)))
	h.srq = own(h, must(h.pd.CreateSRQ(verbs.SRQConfig{Depth: queueSize})))
	check(h.cq.Arm(false))
	return h
}

func own[T io.Closer](h *host, object T) T {
	h.owned = append(h.owned, object)
	return object
}

// release closes the objects one by one, which fails if the device thinks that one is still in use.
func (h *host) release() {
	for _, object := range slices.Backward(h.owned) {
		check(object.Close())
	}
}

var (
	statuses = map[verbs.Status]model.Status{
		verbs.Success: model.Success, verbs.Flushed: model.Flushed,
		verbs.LocalLengthError: model.TooLong, verbs.LocalProtectionError: model.LocalProtection,
		verbs.RemoteAccessError: model.RemoteAccess, verbs.RemoteInvalidRequest: model.RemoteInvalid,
		verbs.RemoteOperationError: model.RemoteOperation, verbs.LocalAccessError: model.LocalAccess,
		verbs.RetryExceeded: model.NoAnswer, verbs.RNRRetryExceeded: model.NoReceive,
	}
	sendOps = map[verbs.Op]model.Op{
		verbs.OpSend: model.Send, verbs.OpWrite: model.Write, verbs.OpRead: model.Read, verbs.OpCompareSwap: model.CompareSwap,
		verbs.OpFetchAdd: model.FetchAdd, verbs.OpAtomicWrite: model.AtomicWrite, verbs.OpFlush: model.Flush, verbs.OpBind: model.Bind,
	}
	receiveOps = map[verbs.Op]model.Op{verbs.OpRecv: model.Send, verbs.OpRecvWrite: model.Write}
	failures   = map[verbs.EventKind]model.Event{
		verbs.EventQPFatal: model.Fatal, verbs.EventQPAccessError: model.AccessError, verbs.EventQPRequestError: model.RequestError,
	}
)

// collect tells the model of all completions and events, and lets no time pass.
func (r *run) collect() {
	for _, h := range r.hosts {
		if !h.closed {
			r.collectEvents(h)
			r.collectCompletions(h)
		}
	}
	r.noteEndings()
	r.model.Reconcile()
	r.judge()
	r.answerNotices()
}

func (r *run) collectEvents(h *host) {
	for {
		event, found, _ := inside.Of(h.device).PollEvent() // a closed device has none
		if !found {
			return
		}
		r.tracef("  event: %v: %s", event.Kind, event.Why)
		h.failed = h.failed || event.Kind == verbs.EventDeviceFatal
		if failure, ok := failures[event.Kind]; ok {
			h.ends[event.QP.Number()].Raised(failure)
		}
	}
}

// collectCompletions polls only after an event, because an empty poll would run the network.
func (r *run) collectCompletions(h *host) {
	if !must(inside.Of(h.cq).PollEvent()) {
		return
	}
	check(h.cq.Arm(false))
	waiting := h.shared.Len()
	for _, e := range h.ends {
		waiting += e.Outstanding() + e.Receives.Len()
	}
	done := make([]verbs.Completion, waiting+1)
	for _, c := range done[:must(h.cq.Poll(done))] {
		e := h.ends[c.QPN]
		status, ok := statuses[c.Status]
		if e == nil || !ok {
			violatef("a completion that nothing explains: %+v", c)
		}
		if r.Trace != nil {
			r.tracef("  %s: %d completes: %s %s", e.Name, c.ID&^isReceive, status, why(c))
		}
		if c.Status == verbs.Success {
			r.Succeeded++
		} else if c.Status != verbs.Flushed {
			r.Failed++
		}
		if c.ID&isReceive != 0 {
			e.received(c, status)
		} else {
			e.completed(c, status)
		}
	}
}

func why(c verbs.Completion) string {
	if err := c.Err(); err != nil {
		return "(" + err.Error() + ")"
	}
	return ""
}
