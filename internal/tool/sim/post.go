package sim

import (
	"errors"
	"math/rand/v2"
	"sync"
	"syscall"

	"github.com/softrdma/softrdma/internal/tool/sim/model"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

const (
	wordLen     = 8
	maxDatagram = wire.MaxMTU
)

// noise is what all payloads are cut from. Nothing writes to it.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 4*maxLargest)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
})

func (r *run) data(size int) []byte { return noise()[r.random.IntN(2*maxLargest):][:size] }

// register returns a new buffer and its spans.
func (r *run) register(e *end, size, spans int) (registered, []verbs.Span) {
	b := registered{Buffer: r.model.NewBuffer(size, spans)}
	b.mr = own(e.host, must(e.host.pd.Register(b.Memory, verbs.LocalWrite)))
	e.buffers = append(e.buffers, b)
	list := make([]verbs.Span, spans)
	for i, s := range b.Spans {
		list[i] = b.mr.Slice(s.From, s.To)
	}
	return b, list
}

func (b registered) revoke() {
	check(b.mr.Close())
	b.Revoke()
}

func (r *run) postReceive(e *end, step *Step) {
	if e.closed {
		return
	}
	b, spans := r.register(e, step.Size+r.header(e), 1+step.ExtraSpans)
	id := r.newID()
	request := verbs.Recv(spans[0]).WithSpans(spans[1:]...).WithID(id | isReceive)
	if e.pair.SRQ {
		must(e.host.srq.PostRecv(request))
	} else {
		must(e.qp.PostRecv(request))
	}
	e.Receives.Post(model.Receive{ID: id, Buffer: b.Buffer})
}

// header returns the room that a receive needs beside the payload. An SRQ may serve UD too.
func (r *run) header(e *end) int {
	if e.Transport == model.UD || e.pair.SRQ {
		return verbs.GRHLen
	}
	return 0
}

// suits reports whether the end can post that kind of request now.
func (e *end) suits(op model.Op) bool {
	switch {
	case e.closed || !e.ready:
		return false
	case op == model.Bind:
		return e.Transport == model.RC && !e.window.busy && !e.revoked
	}
	return op == model.Send || op == model.Write && e.Transport == model.UC || e.Transport == model.RC
}

func (r *run) postRequest(e *end, step *Step) {
	if r.awaitHandshake(e); !e.suits(model.Op(step.Do)) || !r.makeRoom(e) {
		return
	}
	q := &model.Request{ID: r.newID(), Op: model.Op(step.Do), Size: step.Size, Offset: step.Offset, Probe: r.calm}
	// A queue full of unsignaled requests would never have room again.
	q.Signaled = !step.Unsignaled || q.Op == model.Bind || e.Outstanding() == e.pair.SendDepth-1
	request := r.describe(e, step, q).WithID(q.ID)
	if step.Imm && q.Invalidates == 0 && (q.Op == model.Send || q.Op == model.Write) {
		q.Imm, q.HasImm = r.random.Uint32(), true
		request = request.WithImm(q.Imm)
	}
	if step.Fence && e.Transport == model.RC || e.NeedsFence(q) {
		request = request.Fenced()
	}
	if !q.Signaled {
		request = request.Unsignaled()
	}
	r.tracef("  %s posts %v", e.Name, q)
	must(e.qp.PostSend(request))
	e.Post(q)
}

// makeRoom checks that a full send queue refuses a request, and then gives it a few round trips.
func (r *run) makeRoom(e *end) bool {
	if e.Outstanding() < e.pair.SendDepth {
		return true
	}
	if _, err := e.qp.PostSend(e.address(verbs.Send(verbs.Span{}), false, qkey)); !errors.Is(err, syscall.ENOMEM) {
		violatef("%s: a full send queue answers a request with %v", e.Name, err)
	}
	r.network.Advance(4 * r.scenario.Latency)
	r.collect()
	return e.Outstanding() < e.pair.SendDepth
}

func (e *end) address(request verbs.SendRequest, toGroup bool, key uint32) verbs.SendRequest {
	switch {
	case e.Transport != model.UD:
		return request
	case toGroup:
		return request.To(e.toGroup, wire.MulticastQPN, key)
	}
	return request.To(e.toPeer, e.peer.qp.Number(), key)
}

// describe completes the model's request, and returns the same for the device.
func (r *run) describe(e *end, step *Step, q *model.Request) verbs.SendRequest {
	spanCount := 1 + step.ExtraSpans
	switch q.Op {
	case model.CompareSwap, model.FetchAdd, model.AtomicWrite:
		q.Size, q.Offset, q.Operand, spanCount = wordLen, q.Offset&^(wordLen-1), r.random.Uint64(), 1
		if q.Compare = e.PeerWord(q.Offset); step.Imm {
			q.Compare++
		}
	case model.Send:
		if e.Transport == model.UD {
			q.Size = min(q.Size, maxDatagram)
		}
	}
	b, spans := r.register(e, q.Size, spanCount)
	q.Buffer = b.Buffer
	if q.Op == model.Send || q.Op == model.Write {
		q.Data = r.data(q.Size)
		b.Store(q.Data)
		if step.Inline && q.Size <= maxInline {
			spans = []verbs.Span{verbs.Inline(q.Data)}
		}
	}
	if step.Flaw == closedMR {
		b.revoke()
	}
	switch q.Op {
	case model.Send:
		return e.send(step, q, verbs.Send(spans[0]).WithSpans(spans[1:]...))
	case model.Write:
		return verbs.Write(spans[0], e.aim(step, q)).WithSpans(spans[1:]...)
	case model.Read:
		return verbs.Read(spans[0], e.aim(step, q)).WithSpans(spans[1:]...)
	case model.CompareSwap:
		return verbs.CompareSwap(spans[0], e.aim(step, q), q.Compare, q.Operand)
	case model.FetchAdd:
		return verbs.FetchAdd(spans[0], e.aim(step, q), q.Operand)
	case model.AtomicWrite:
		return verbs.AtomicWrite(q.Operand, e.aim(step, q))
	case model.Flush:
		q.Size = max(q.Size, 1)
		return verbs.Flush(e.aim(step, q), uint32(q.Size), verbs.FlushGlobal)
	}
	return e.bind(q)
}

func (e *end) send(step *Step, q *model.Request, request verbs.SendRequest) verbs.SendRequest {
	if w := &e.peer.window; step.Window && w.valid {
		q.Invalidates, w.valid = w.remote.Key, false
		return request.WithInvalidate(q.Invalidates)
	}
	key := uint32(qkey)
	if e.Transport == model.UD {
		if q.ToGroup, q.Denied = step.Group, step.Flaw == wrongKey; q.Denied {
			key++
		}
	}
	return e.address(request, q.ToGroup, key)
}

func (e *end) bind(q *model.Request) (request verbs.SendRequest) {
	w := &e.window
	if w.mw == nil {
		w.mw = own(e.host, must(e.host.pd.AllocMW(verbs.WindowType2)))
	}
	w.busy, w.binding = true, q.ID
	request, w.next = w.mw.Bind(e.exposed.All(), remoteAccess)
	return request
}

// aim returns the peer's memory for a request, with the step's flaw.
func (e *end) aim(step *Step, q *model.Request) verbs.Remote {
	base, w := e.peer.exposed.Remote(0), &e.peer.window
	flawed := step.Flaw == wrongKey && q.Size > 0
	switch useWindow := step.Window && q.Op != model.Flush; {
	case useWindow && flawed && !w.valid && w.remote.Key != 0:
		base, q.Denied = w.remote, true // its key has been invalidated
	case flawed:
		base.Key, q.Denied = base.Key^1, true
	case useWindow && w.valid:
		base = w.remote
	}
	atomic := q.Op == model.CompareSwap || q.Op == model.FetchAdd || q.Op == model.AtomicWrite
	switch size := len(e.peer.Initial); {
	case step.Flaw == misaligned && atomic:
		q.Offset, q.Misaligned = q.Offset+1, true
	case step.Flaw == wrongRange && atomic:
		q.Offset, q.Denied = size&^(wordLen-1), true
	case step.Flaw == wrongRange && q.Size > 0:
		q.Offset, q.Denied = size-q.Size+1, true
	}
	return base.Add(q.Offset)
}
